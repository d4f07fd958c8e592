//! What the three APIs have in common.

use flyball_actors::record::conversation::{Message, ToolCall};
use serde_json::{Value, json};

use crate::models::call_from_text;

pub(crate) trait Dialect: Sync {
    fn history_field(&self) -> &'static str {
        "messages"
    }

    /// The type of a part that holds text for the model.
    fn text_type(&self) -> &'static str {
        "text"
    }

    /// Whether the model has written `item`.
    fn is_models(&self, item: &Value) -> bool {
        item["role"] == "assistant"
    }

    /// Whether the agent runs `tool`, and not the provider.
    fn is_agents(&self, tool: &Value) -> bool;

    /// The calls in `item` that the agent would run.
    fn calls(&self, item: &Value) -> Vec<WireCall>;

    fn results(&self, item: &Value) -> Vec<WireResult>;

    /// The items that answer each of the calls with a text.
    fn refusals(&self, refused: Vec<(WireCall, String)>) -> Vec<Value>;

    /// The items of a reply that was not streamed.
    fn items_of(&self, reply: &Value) -> Vec<Value>;

    /// Makes `items` all that `reply` holds.
    fn set_items(&self, reply: &mut Value, items: Vec<Value>);

    /// `wants_usage` says whether the agent has asked for the usage, in an API where it must.
    fn splicer(&self, wants_usage: bool) -> Box<dyn Splicer>;

    /// The event that ends a stream with `error`.
    fn error_event(&self, error: &Value) -> Value {
        json!({ "type": "error", "error": error })
    }
}

/// Makes one stream of the replies to one request, of which all but the last were refused.
///
/// Text passes at once. A call's own events never do: they are made anew from what the gate has judged.
pub(crate) trait Splicer: Send {
    fn take(&mut self, event: Value, out: &mut Events);

    /// The items of the reply that has just ended. `reply` is how it was read, and `encoded` is that as items.
    fn items(&mut self, encoded: Vec<Value>, reply: &Message) -> Vec<Value>;

    /// Drops what is held back, since the model is asked again.
    fn restart(&mut self);

    /// Ends the stream with the calls in `items`.
    fn finish(&mut self, items: &[Value], out: &mut Events);
}

/// The bytes of server-sent events.
#[derive(Default)]
pub(crate) struct Events(pub(crate) String);

impl Events {
    pub(crate) fn push(&mut self, event: &Value) {
        if let Some(kind) = event["type"].as_str().filter(|it| !it.contains(['\n', '\r'])) {
            self.0.extend(["event: ", kind, "\n"]);
        }
        self.0.extend(["data: ", &event.to_string(), "\n\n"]);
    }
}

/// A call within an item.
#[derive(Clone)]
pub(crate) struct WireCall {
    pub(crate) id: String,
    pub(crate) name: String,
    /// The item's type, in an API that has several for calls.
    pub(super) kind: String,
    /// The JSON pointer to the arguments.
    pub(crate) at: String,
    pub(super) form: Form,
}

#[derive(Clone, Copy)]
pub(super) enum Form {
    Object,
    JsonText,
    /// Free text, which is judged as the argument `input`.
    Text,
}

impl WireCall {
    pub(crate) fn read(&self, item: &Value) -> ToolCall {
        let json = match (item.pointer(&self.at).unwrap_or(&Value::Null), self.form) {
            (input, Form::Text) => json!({ "input": input }).to_string(),
            (Value::String(json), Form::JsonText) => json.clone(),
            (object, _) => object.to_string(),
        };
        call_from_text(self.id.clone(), self.name.clone(), &json, false)
    }

    pub(crate) fn write(&self, item: &mut Value, arguments: &Value) {
        if let Some(place) = item.pointer_mut(&self.at) {
            *place = match self.form {
                Form::Object => arguments.clone(),
                Form::JsonText => arguments.to_string().into(),
                Form::Text => text(&arguments["input"]).into(),
            };
        }
    }
}

/// A call's result within an item.
pub(crate) struct WireResult {
    pub(crate) id: String,
    /// The JSON pointer to its text, or to its list of parts.
    pub(super) at: String,
    pub(crate) is_error: bool,
}

/// The fields in which a part of a result can have text.
const TEXT_FIELDS: [&str; 3] = ["text", "stdout", "stderr"];

impl WireResult {
    pub(crate) fn read(&self, item: &Value) -> String {
        item.pointer(&self.at).map(texts_of).unwrap_or_default().join("\n")
    }

    /// Puts `new` in the place of all the result's texts.
    pub(crate) fn write(&self, item: &mut Value, new: &str) {
        let mut new = Some(new);
        match item.pointer_mut(&self.at) {
            Some(Value::String(old)) => *old = new.unwrap_or_default().into(),
            Some(Value::Array(parts)) => parts.retain_mut(|part| {
                for field in TEXT_FIELDS {
                    if let Some(Value::String(old)) = part.get_mut(field) {
                        *old = new.take().unwrap_or_default().into();
                    }
                }
                part["text"] != ""
            }),
            _ => {}
        }
    }
}

/// The texts of `content`, which is a text or a list of parts.
pub(crate) fn texts_of(content: &Value) -> Vec<&str> {
    let in_parts = list(content).flat_map(|part| TEXT_FIELDS.map(|it| part[it].as_str()));
    content.as_str().into_iter().chain(in_parts.flatten()).collect()
}

pub(crate) fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

pub(super) fn list(field: &Value) -> impl Iterator<Item = &Value> {
    field.as_array().into_iter().flatten()
}

/// Sets a field, unless `object` is none. A provider's JSON can have any shape.
pub(super) fn set(object: &mut Value, name: &str, value: impl Into<Value>) {
    object.as_object_mut().map(|it| it.insert(name.into(), value.into()));
}

pub(super) fn remove(object: &mut Value, name: &str) -> Value {
    object.as_object_mut().and_then(|it| it.remove(name)).unwrap_or_default()
}
