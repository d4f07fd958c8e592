//! What a model and a job say to each other, in no provider's own shape.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::call::CallResult;
use super::image::Image;
use super::provenance::Provenance;

/// Who a [`Message`] is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// A person, or the Supervisor on their behalf.
    User,
    /// The model.
    Assistant,
    /// The results of all the calls in the message before, in the order of those calls, and then
    /// their pictures.
    Tool,
}

/// One message of a conversation: a list of content parts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Who the message is from.
    pub role: Role,
    /// The message's content, in order.
    pub parts: Vec<Part>,
    /// Identifies the model that wrote the message, to which it goes back unchanged.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<Arc<str>>,
    /// The files that the text was derived from, if the message is a summary or the like.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drawn_from: Vec<PathBuf>,
}

/// A piece of a [`Message`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// Plain text.
    Text(String),
    /// A picture, from the user or from a tool.
    Image(Image),
    /// A call that the model asks for.
    ToolCall(ToolCall),
    /// The answer to a call.
    ToolResult(ToolResult),
    /// Reasoning, a signature or the like, which goes back to its provider exactly as it came.
    Opaque {
        /// The wire format that the data belongs to. Other formats leave the part out.
        format: String,
        /// The provider's own data.
        data: Value,
    },
}

/// A model's request to run a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// Pairs the call with its result on the wire, and means nothing else.
    pub id: String,
    /// The tool's name.
    pub tool: String,
    /// The arguments. An empty object if they are `unreadable`.
    pub arguments: Value,
    /// Why the arguments could not be read, such as having been cut off. Such a call never runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
}

/// What the model is told about one of its calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolResult {
    /// The [`ToolCall::id`] of the call.
    pub id: String,
    /// The tool's name.
    pub tool: String,
    /// The tool's output, or why there is none.
    pub text: String,
    /// Whether the call was refused or went wrong.
    pub is_error: bool,
    /// Where the text came from. No provider is sent this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Arc<Provenance>>,
}

/// The tokens of one model request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// All input tokens, those read from or written to a cache included.
    pub input_tokens: u64,
    /// All output tokens, reasoning included.
    pub output_tokens: u64,
    /// The input tokens that were read from the provider's cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_read_tokens: u64,
    /// The input tokens that were written to the provider's cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write_tokens: u64,
    /// Whether these are Flyball's estimates, because the server reported nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub estimated: bool,
}

/// Whether `value` can be a call's arguments. A deeper one could not be read back from the journal.
pub(crate) fn is_arguments(value: &Value) -> bool {
    fn fits(value: &Value, levels: usize) -> bool {
        match value {
            Value::Array(items) => levels > 0 && items.iter().all(|it| fits(it, levels - 1)),
            Value::Object(fields) => levels > 0 && fields.values().all(|it| fits(it, levels - 1)),
            _ => true,
        }
    }
    value.is_object() && fits(value, 64)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Message {
    /// A message of the given parts.
    pub fn new(role: Role, parts: Vec<Part>) -> Self {
        Self { role, parts, author: None, drawn_from: Vec::new() }
    }

    /// The files whose content the message holds, as far as that is known.
    #[doc(hidden)]
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let results = self.results().filter_map(|result| result.provenance.as_ref());
        let pictured = self.images().filter_map(|image| image.file.as_ref());
        results.flat_map(|provenance| &provenance.files).chain(pictured).chain(&self.drawn_from)
    }

    /// Adds a picture at the end of the message.
    #[must_use]
    pub fn with_image(mut self, image: Image) -> Self {
        self.parts.push(Part::Image(image));
        self
    }

    /// The pictures in the message, in order.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.parts.iter().filter_map(|part| match part {
            Part::Image(image) => Some(image),
            _ => None,
        })
    }

    /// Replaces each picture with `note`. The pictures' files still count as sources of the
    /// message.
    #[doc(hidden)]
    pub fn replace_images(&mut self, note: &str) {
        for part in &mut self.parts {
            if let Part::Image(image) = part {
                self.drawn_from.extend(image.file.take());
                *part = Part::Text(note.into());
            }
        }
    }

    /// All text parts of the message, joined.
    pub fn text(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    /// The calls that the message asks for, in order.
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| match part {
            Part::ToolCall(call) => Some(call),
            _ => None,
        })
    }

    /// The tool results in the message, in order.
    pub fn results(&self) -> impl Iterator<Item = &ToolResult> {
        self.parts.iter().filter_map(|part| match part {
            Part::ToolResult(result) => Some(result),
            _ => None,
        })
    }
}

/// Text becomes a message from the user.
impl<T: Into<String>> From<T> for Message {
    fn from(text: T) -> Self {
        Self::new(Role::User, vec![Part::Text(text.into())])
    }
}

impl ToolCall {
    /// A call with no id. Flyball gives one to each call that lacks it.
    pub fn new(tool: impl Into<String>, arguments: Value) -> Self {
        Self { id: String::new(), tool: tool.into(), arguments, unreadable: None }
    }
}

impl ToolResult {
    /// The answer to `call`.
    #[doc(hidden)]
    pub fn new(call: &ToolCall, text: impl Into<String>, is_error: bool) -> Self {
        Self {
            id: call.id.clone(),
            tool: call.tool.clone(),
            text: text.into(),
            is_error,
            provenance: None,
        }
    }

    /// The answer to `call` that the gate gave.
    #[doc(hidden)]
    pub fn of(call: &ToolCall, result: CallResult) -> Self {
        let is_error = !result.is_ok();
        Self { provenance: result.provenance, ..Self::new(call, result.text, is_error) }
    }
}

impl Usage {
    /// A usage with no cached tokens.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }

    /// The sum of input and output tokens.
    pub fn total(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}
