//! Joins the pieces of streamed tool calls, whose `index`, `id` and `name` can each be missing,
//! repeated or wrong.

use std::mem;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::models::wire::{Fault, room_for_a_call};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Piece {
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
pub(super) struct Draft {
    index: Option<i64>,
    pub(super) id: String,
    pub(super) name: String,
    pub(super) arguments: String,
    pub(super) extra_content: Option<String>,
    /// Whether the name came once more after the last of the arguments.
    named_again: bool,
    nesting: Nesting,
}

/// How far a call's arguments have been followed, so that no byte is read for each further piece.
#[derive(Default)]
struct Nesting {
    read: usize,
    depth: usize,
    in_text: bool,
    escaped: bool,
    /// Whether they are JSON, once their outermost brace has closed.
    is_whole: Option<bool>,
}

impl From<Piece> for Draft {
    fn from(piece: Piece) -> Self {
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
pub(super) struct Calls(pub(super) Vec<Draft>);

impl Calls {
    pub(super) fn open(&mut self, call: Draft) -> Result<(), Fault> {
        room_for_a_call(self.0.len())?;
        self.0.push(call);
        Ok(())
    }

    pub(super) fn join(&mut self, mut piece: Draft) -> Result<(), Fault> {
        let Some(call) = self.owner(&piece) else {
            let is_blank =
                piece.id.is_empty() && piece.name.is_empty() && piece.arguments.is_empty();
            return if is_blank { Ok(()) } else { self.open(piece) };
        };
        let named = !piece.name.is_empty();
        let renamed = named && !call.name.is_empty() && piece.name != call.name;
        let restarts = piece.arguments.trim_start().starts_with('{') && call.is_whole();
        if restarts && !piece.id.is_empty() && piece.id == call.id && !renamed {
            // The same call once more, whole or after a `{}` that held its place.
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

    /// The call that `piece` says that it belongs to.
    fn owner(&mut self, piece: &Draft) -> Option<&mut Draft> {
        let (has_id, has_name) = (!piece.id.is_empty(), !piece.name.is_empty());
        let fits = |call: &Draft| piece.index.is_none() || call.index == piece.index;
        let by_id = self.0.iter().rposition(|call| has_id && call.id == piece.id && fits(call));
        let place = by_id.or_else(|| match self.0.iter().rposition(fits) {
            None if has_id || has_name => None,
            None => self.0.len().checked_sub(1),
            Some(place) if !has_id => Some(place),
            // A new id opens a call, but some servers make one up for each nameless piece.
            Some(place) => {
                let call = &mut self.0[place];
                let goes_on = !has_name && !call.is_whole();
                (piece.index.is_some() && (call.id.is_empty() || goes_on)).then_some(place)
            }
        });
        self.0.get_mut(place?)
    }
}

impl Draft {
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

    /// Whether the arguments are one JSON object, as they stand.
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
