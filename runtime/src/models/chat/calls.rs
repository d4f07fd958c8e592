//! Joins the pieces of streamed tool calls, whose `index`, `id` and `name` can each be missing,
//! repeated or wrong.

use std::mem;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::door::TextStream;
use crate::models::wire::{ReplyError, check_call_count};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct CallDelta {
    index: Option<i64>,
    id: Value,
    function: Option<Function>,
    extra_content: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Function {
    name: Option<String>,
    arguments: Value,
}

#[derive(Default)]
pub(super) struct PartialCall {
    index: Option<i64>,
    pub(super) id: String,
    pub(super) name: String,
    pub(super) arguments: String,
    pub(super) extra_content: Option<String>,
    /// Whether the name came once more after the last of the arguments.
    named_again: bool,
    /// How many bytes of the arguments observers have been given.
    streamed: usize,
    nesting: Nesting,
}

/// The state of an incremental scan of a call's arguments, so that each new piece does not cause a
/// rescan.
#[derive(Default)]
struct Nesting {
    read: usize,
    depth: usize,
    in_text: bool,
    escaped: bool,
    /// Whether the arguments are valid JSON. It is `None` until their outermost brace closes.
    is_whole: Option<bool>,
}

impl From<CallDelta> for PartialCall {
    fn from(piece: CallDelta) -> Self {
        let text = |value| match value {
            Value::Null => String::new(),
            Value::String(text) => text,
            other => other.to_string(),
        };
        let function = piece.function.unwrap_or_default();
        Self {
            index: piece.index,
            id: text(piece.id),
            name: function.name.unwrap_or_default(),
            arguments: text(function.arguments),
            extra_content: piece.extra_content.map(|json| json.get().to_owned()),
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub(super) struct StreamedCalls(pub(super) Vec<PartialCall>);

impl StreamedCalls {
    pub(super) fn open(&mut self, call: PartialCall) -> Result<(), ReplyError> {
        check_call_count(self.0.len())?;
        self.0.push(call);
        Ok(())
    }

    pub(super) fn join(&mut self, mut piece: PartialCall) -> Result<(), ReplyError> {
        let Some(call) = self.owner(&piece) else {
            let is_blank =
                piece.id.is_empty() && piece.name.is_empty() && piece.arguments.is_empty();
            return if is_blank { Ok(()) } else { self.open(piece) };
        };
        let named = !piece.name.is_empty();
        let renamed = named && !call.name.is_empty() && piece.name != call.name;
        let restarts = piece.arguments.trim_start().starts_with('{') && call.is_whole();
        if restarts && !piece.id.is_empty() && piece.id == call.id && !renamed {
            // Some servers repeat a call in full, or send `{}` first as a placeholder.
            if call.arguments == "{}" || call.arguments == piece.arguments {
                call.clear();
                call.extend(piece);
                return Ok(());
            }
        }
        if (restarts && (named || call.named_again)) || (renamed && !call.arguments.is_empty()) {
            if !named {
                piece.name.clone_from(&call.name);
            }
            return self.open(piece);
        }
        if restarts && call.arguments == "{}" {
            call.clear();
        }
        call.extend(piece);
        Ok(())
    }

    /// Passes on what is new of the arguments. A leading `{}` may yet be replaced, so it is held back.
    pub(super) fn stream_new(&mut self, stream: &mut dyn TextStream) {
        for (number, call) in self.0.iter_mut().enumerate().filter(|(_, it)| it.arguments != "{}") {
            stream.arguments(
                number,
                &call.name,
                call.arguments.get(call.streamed..).unwrap_or_default(),
            );
            call.streamed = call.streamed.max(call.arguments.len());
        }
    }

    /// Returns the call that `piece` belongs to, going by its index and id.
    fn owner(&mut self, piece: &PartialCall) -> Option<&mut PartialCall> {
        let (has_id, has_name) = (!piece.id.is_empty(), !piece.name.is_empty());
        let fits = |call: &PartialCall| piece.index.is_none() || call.index == piece.index;
        let by_id = self.0.iter().rposition(|call| has_id && call.id == piece.id && fits(call));
        let place = by_id.or_else(|| match self.0.iter().rposition(fits) {
            None if has_id || has_name => None,
            None => self.0.len().checked_sub(1),
            Some(place) if !has_id => Some(place),
            // A new id normally starts a call, but some servers invent an id for each piece that
            // has no name.
            Some(place) => {
                let call = &mut self.0[place];
                let goes_on = !has_name && !call.is_whole();
                (piece.index.is_some() && (call.id.is_empty() || goes_on)).then_some(place)
            }
        });
        self.0.get_mut(place?)
    }
}

impl PartialCall {
    fn extend(&mut self, piece: Self) {
        if self.id.is_empty() {
            self.id = piece.id;
        }
        if !piece.arguments.is_empty() {
            self.named_again = false;
        } else if !piece.name.is_empty() {
            self.named_again = true;
        }
        if piece.name != self.name {
            self.name.push_str(&piece.name);
        }
        self.arguments.push_str(&piece.arguments);
        self.extra_content = piece.extra_content.or(self.extra_content.take());
    }

    fn clear(&mut self) {
        (self.arguments, self.nesting) = Default::default();
    }

    /// Whether the arguments received so far form one JSON object.
    fn is_whole(&mut self) -> bool {
        let Nesting { read, depth, in_text, escaped, is_whole } = &mut self.nesting;
        for byte in &self.arguments.as_bytes()[mem::replace(read, self.arguments.len())..] {
            match (*in_text, byte) {
                (true, _) if mem::take(escaped) => {}
                _ if byte.is_ascii_whitespace() => {}
                _ if is_whole.is_some() => *is_whole = Some(false),
                (true, b'\\') => *escaped = true,
                (_, b'"') => *in_text = !*in_text,
                (false, b'{') => *depth += 1,
                (false, b'}') if *depth > 1 => *depth -= 1,
                (false, b'}') => {
                    *is_whole = Some(serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok());
                }
                _ => {}
            }
        }
        *is_whole == Some(true)
    }
}
