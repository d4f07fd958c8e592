//! Formats and shortens prompts, arguments and results, for users who opt in to exporting content.

use std::borrow::Cow;
use std::sync::LazyLock;

use flyball_actors::record::Record;
use flyball_actors::record::conversation::{Message, Part, Role};
use flyball_policies::privacy::Class;
use serde_json::{Value, json};

const VARIABLE: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
/// The limit on one exported text. It is needed because a collector rejects the whole of a batch
/// that is too large.
const MAX_TEXT_BYTES: usize = 4096;
/// Older messages, and further parts of one, are left out once this much is shown.
const MAX_LIST_BYTES: usize = 16_384;

/// Replaces the private values in every text of a JSON value.
pub(crate) type Redact<'a> = &'a dyn Fn(&mut Value);

/// Whether the user has asked for content.
pub(super) fn is_wanted() -> bool {
    static WANTED: LazyLock<bool> = LazyLock::new(|| {
        let value = std::env::var(VARIABLE).unwrap_or_default().trim().to_lowercase();
        matches!(value.as_str(), "true" | "span_only" | "span_and_event")
    });
    *WANTED
}

/// Whether content must stop being exported at `record`, because from then on the job may hold what
/// only a local model may see.
pub(super) fn ends_with(record: &Record) -> bool {
    match record {
        Record::ClassedRead { class } => *class > Class::Standard,
        // A file may get its class after it was read.
        Record::RequestMade(request) => {
            request.source_files.iter().any(|it| it.class > Class::Standard)
        }
        _ => false,
    }
}

/// Shortens a text, which must already be redacted: half a secret would not be recognised
/// afterwards.
pub(super) fn cut(text: &str) -> Cow<'_, str> {
    if text.len() <= MAX_TEXT_BYTES {
        return text.into();
    }
    let kept = text.floor_char_boundary(MAX_TEXT_BYTES);
    format!("{}… [{} more bytes]", &text[..kept], text.len() - kept).into()
}

/// Serialises a redacted value as JSON. A long value becomes a string that holds its start.
pub(super) fn json(value: &Value) -> String {
    bounded(value.clone()).to_string()
}

fn bounded(value: Value) -> Value {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match cut(&text) {
        Cow::Borrowed(_) => value,
        Cow::Owned(start) => start.into(),
    }
}

fn fit(mut value: Value, redact: Redact<'_>) -> Value {
    redact(&mut value);
    bounded(value)
}

/// Takes as many of `items` as fit the limit on a list, and at least one.
fn within_limit(items: impl Iterator<Item = Value>) -> Vec<Value> {
    let mut bytes = 0;
    let fits = |item: &Value| {
        let before = bytes;
        bytes += item.to_string().len();
        before == 0 || bytes <= MAX_LIST_BYTES
    };
    items.take_while(fits).collect()
}

fn text_part(text: &str, redact: Redact<'_>) -> Value {
    json!({ "type": "text", "content": fit(text.into(), redact) })
}

fn message(message: &Message, redact: Redact<'_>) -> Value {
    // The parts are redacted as one text, since a private value may be split between them.
    let text = Some(message.text()).filter(|it| !it.is_empty()).map(|it| text_part(&it, redact));
    let others = message.parts.iter().filter_map(|part| match part {
        Part::ToolCall(call) => Some(json!({
            "type": "tool_call",
            "id": super::plain(&call.id),
            "name": fit(call.tool.as_str().into(), redact),
            "arguments": fit(call.arguments.clone(), redact),
        })),
        Part::ToolResult(result) => Some(json!({
            "type": "tool_call_response",
            "id": super::plain(&result.id),
            "response": fit(result.text.as_str().into(), redact),
        })),
        _ => None,
    });
    let role = match message.role {
        Role::Assistant => "assistant",
        Role::Tool => "tool",
        _ => "user",
    };
    json!({ "role": role, "parts": within_limit(text.into_iter().chain(others)) })
}

/// The system prompt, if there is one.
pub(crate) fn instructions(system: &str, redact: Redact<'_>) -> Option<String> {
    (!system.is_empty()).then(|| json!([text_part(system, redact)]).to_string())
}

/// The newest of `messages`, oldest first.
pub(crate) fn input<'a>(
    messages: impl DoubleEndedIterator<Item = &'a Message>,
    redact: Redact<'_>,
) -> String {
    let mut newest = within_limit(messages.rev().map(|it| message(it, redact)));
    newest.reverse();
    Value::from(newest).to_string()
}

pub(crate) fn output(reply: &Message, finish_reason: &str, redact: Redact<'_>) -> String {
    let mut reply = message(reply, redact);
    reply["finish_reason"] = finish_reason.into();
    json!([reply]).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_history_is_shown_by_its_newest_messages_and_stays_json() {
        let history: Vec<Message> =
            (0..100).map(|n| format!("{n} {}", "€".repeat(5000)).into()).collect();
        let shown = input(history.iter(), &|_| {});
        assert!(shown.len() <= MAX_LIST_BYTES + 8, "{}", shown.len());
        let shown: Vec<Value> = serde_json::from_str(&shown).unwrap();
        let texts = shown.iter().map(|it| it["parts"][0]["content"].as_str().unwrap());
        assert_eq!(texts.map(|text| &text[..2]).collect::<Vec<_>>(), ["97", "98", "99"]);
    }

    #[test]
    fn a_value_is_redacted_before_the_text_is_cut() {
        let text = format!("{}hunter2", " ".repeat(MAX_TEXT_BYTES - 4));
        let redact = |it: &mut Value| *it = it.as_str().unwrap().replace("hunter2", "x").into();
        assert!(!instructions(&text, &redact).unwrap().contains("hunt"));
    }
}
