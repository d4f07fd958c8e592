//! The traits that each provider's API implements, and helpers for their JSON.

use flyball_actors::record::conversation::{Message, Part, Role, Usage};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::failure::ReplyError;
use crate::door::{RawApi, Reply, TextStream, ToolSchema};
use crate::models::settings::ModelSettings;

/// Stands in for a message with nothing in it. Providers refuse one, and some refuse two messages
/// in a row from the same side, so it cannot be left out either.
pub(crate) const NO_TEXT: &str = "(empty)";

/// The shape of one API's requests. A request is a JSON object whose last field is the history.
pub(crate) trait Api: Send + Sync {
    fn url(&self, base: Url, settings: &ModelSettings) -> Url;

    /// Returns the header that carries the key, and the prefix of its value.
    fn key_header(&self) -> (&'static str, &'static str) {
        ("authorization", "Bearer ")
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Returns every field of a request but the history.
    fn fields(&self, settings: &ModelSettings, system: Option<&str>, tools: &[ToolSchema])
    -> Value;

    /// The fields that hold the answer to `schema`, if the API takes that schema. They are merged into the others.
    fn answer_format(&self, _schema: &Value) -> Option<Value> {
        None
    }

    /// The name of the field that holds the history.
    fn history_field(&self) -> &'static str {
        "messages"
    }

    /// Whether the system prompt is the first item of the history, and so not among the fields.
    fn system_is_a_message(&self) -> bool {
        false
    }

    /// Adds `message` to the history. It may depend on the message before it, and on no later one.
    fn encode(
        &self,
        settings: &ModelSettings,
        before: Option<&Message>,
        message: &Message,
        items: &mut Items<'_>,
    ) -> serde_json::Result<()>;

    fn decoder(&self) -> Box<dyn Decoder>;

    /// Returns `Some` if other agents' requests can be passed on to the API as they are.
    fn raw(&self, _settings: &ModelSettings) -> Option<RawApi> {
        None
    }
}

/// Builds a reply from what a server sends.
pub(crate) trait Decoder: Send {
    /// Decodes one event of a stream, or a whole reply. Both are accepted, since servers do not
    /// always send the form that was asked for.
    fn take(&mut self, json: &str, stream: &mut dyn TextStream) -> Result<(), ReplyError>;

    /// Whether the server has sent all that it will.
    fn is_over(&self) -> bool;

    /// Whether the server has said that the reply is whole. Only its token counts may follow.
    fn is_finished(&self) -> bool {
        self.is_over()
    }

    /// The tokens that the server has reported so far.
    fn usage(&self) -> Option<Usage>;

    /// Returns the reply, with its opaque parts tagged with `format`, or
    /// [`ReplyError::Unfinished`].
    fn finish(self: Box<Self>, format: &str) -> Result<Reply, ReplyError>;
}

/// The open JSON array of a request's history.
pub(crate) struct Items<'a>(pub(super) &'a mut Vec<u8>);

impl Items<'_> {
    pub(crate) fn push(&mut self, item: &(impl Serialize + ?Sized)) -> serde_json::Result<()> {
        if self.0.last() != Some(&b'[') {
            self.0.push(b',');
        }
        serde_json::to_writer(&mut *self.0, item)
    }
}

/// Appends `path` to `base`, unless `base` already ends with it.
pub(crate) fn under(mut base: Url, path: &str) -> Url {
    let start = base.path().trim_end_matches('/');
    let whole = format!("{}{path}", start.strip_suffix(path).unwrap_or(start));
    base.set_path(&whole);
    base
}

/// A JSON object without its null fields, so that what is not set is not sent.
pub(crate) fn object(mut fields: Value) -> Value {
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    fields
}

pub(crate) fn or_no_text(text: &str) -> &str {
    if text.trim().is_empty() { NO_TEXT } else { text }
}

/// Whether `message` holds tool results and no text, so that no user message need follow them.
pub(crate) fn has_only_results(message: &Message) -> bool {
    message.role == Role::Tool && message.text().trim().is_empty()
}

/// Encodes a user message for OpenAI's two APIs: as plain text, or as a list of parts if it has
/// images.
pub(crate) fn user_content(
    message: &Message,
    text_type: &str,
    image: fn(String) -> Value,
) -> Value {
    if message.images().next().is_none() {
        return or_no_text(&message.text()).into();
    }
    let parts = message.parts.iter().filter_map(|part| match part {
        Part::Text(text) if !text.trim().is_empty() => {
            Some(json!({ "type": text_type, "text": text }))
        }
        Part::Image(it) => Some(image(format!("data:{};base64,{}", it.media_type(), it.base64()))),
        _ => None,
    });
    parts.collect()
}

/// Reads a text field. An absent or null field is empty.
pub(crate) fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

/// Reads a count field. An absent or null field is 0.
pub(crate) fn count(field: &Value) -> u64 {
    field.as_u64().unwrap_or_default()
}

/// Wraps `data` as an opaque part for `format`. JSON in `data` should be text, since a `Value`
/// sorts its keys.
pub(crate) fn keep(format: &str, data: &impl Serialize) -> serde_json::Result<Part> {
    Ok(Part::Opaque { format: format.to_owned(), data: serde_json::to_value(data)? })
}

/// Returns the data that [`keep`] put in `part`, unless it came from another provider.
pub(crate) fn kept<T: DeserializeOwned>(
    settings: &ModelSettings,
    part: &Part,
) -> serde_json::Result<Option<T>> {
    match part {
        Part::Opaque { format, data } if format == settings.api().as_str() => {
            T::deserialize(data).map(Some)
        }
        _ => Ok(None),
    }
}

/// Builds the reported usage. Every request has input, so an input count of 0 means that the server
/// does not count.
pub(crate) fn usage(input: u64, output: u64, cache_read: u64, cache_write: u64) -> Option<Usage> {
    let mut usage = Usage::new(input, output);
    (usage.cache_read_tokens, usage.cache_write_tokens) = (cache_read, cache_write);
    (input > 0).then_some(usage)
}
