//! Reads what the Responses API sends.

use flyball_actors::record::conversation::{Part, Usage};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::door::{Reply, TextStream};
use crate::models::wire::{
    Decoder, ReplyError, call_from_text, check_call_count, count, keep, text, usage,
};

/// The fields of an item that are stored as the text or call itself, and so are not kept as opaque
/// data.
const SAID: &[&str] = &["type", "role", "content", "call_id", "name", "arguments"];

/// The parts of a reply that must be sent back unchanged.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ResponsesOpaqueFields {
    /// The other fields, such as `id` and `phase`, of the text or call that follows it.
    Frame(Map<String, Value>),
    /// The JSON of reasoning, or of any other item that is neither text nor a call.
    Item(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponsesEvent {
    r#type: String,
    delta: Value,
    output_index: usize,
    item: Option<Box<RawValue>>,
    response: ResponsesBody,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponsesBody {
    status: Value,
    output: Option<Vec<Box<RawValue>>>,
    incomplete_details: Value,
    usage: Value,
    error: Value,
}

#[derive(Default)]
pub(super) struct ResponsesReply {
    items: Vec<(Box<RawValue>, Value)>,
    streamed: bool,
    usage: Option<Usage>,
    cut_off: bool,
    over: bool,
    /// The tool of the call that began last.
    tool: String,
}

impl Decoder for ResponsesReply {
    fn take(&mut self, json: &str, stream: &mut dyn TextStream) -> Result<(), ReplyError> {
        let event: ResponsesEvent = serde_json::from_str(json)?;
        match (event.r#type.as_str(), event.item) {
            ("", _) => return self.end(serde_json::from_str(json)?, stream),
            ("error", _) => return Err(ReplyError::Reported(json.to_owned())),
            ("response.completed" | "response.incomplete" | "response.failed", _) => {
                return self.end(event.response, stream);
            }
            ("response.output_text.delta", _) => {
                self.streamed = true;
                stream.push(text(&event.delta));
            }
            ("response.reasoning_summary_text.delta" | "response.reasoning_text.delta", _) => {
                stream.push("");
                stream.reasoning(text(&event.delta));
            }
            ("response.output_item.added", Some(item)) => {
                stream.push("");
                self.tool = text(&serde_json::from_str::<Value>(item.get())?["name"]).into();
            }
            ("response.function_call_arguments.delta", _) => {
                stream.push("");
                stream.arguments(event.output_index, &self.tool, text(&event.delta));
            }
            // An item's encrypted content is complete only in this event.
            ("response.output_item.done", Some(item)) => self.add(item, stream)?,
            (other, _) if other.starts_with("response.") => stream.push(""),
            _ => {}
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.over
    }

    fn usage(&self) -> Option<Usage> {
        self.usage
    }

    fn finish(mut self: Box<Self>, format: &str) -> Result<Reply, ReplyError> {
        if !self.over {
            return Err(ReplyError::Unfinished);
        }
        let refusal: String = self.items.iter().map(|(_, item)| content(item, "refusal")).collect();
        if !refusal.trim().is_empty() {
            return Err(ReplyError::refusal(&refusal));
        }
        // The server refuses reasoning that nothing follows, and cannot find reasoning that has
        // only an id.
        while self.items.pop_if(|(_, item)| item["type"] == "reasoning").is_some() {}
        let all = self.items.len();
        self.items.retain(|(_, item)| {
            item["type"] != "reasoning"
                || item["encrypted_content"].is_string()
                || item["content"].get(0).is_some()
        });
        let (mut parts, last) = (Vec::new(), self.items.len());
        for (number, (json, item)) in (1..).zip(&self.items) {
            let field = |name| text(&item[name]).to_owned();
            let part = match text(&item["type"]) {
                "message" => Part::Text(content(item, "text")),
                "function_call" => {
                    let (arguments, cut_off) = (field("arguments"), self.cut_off && number == last);
                    Part::ToolCall(call_from_text(
                        field("call_id"),
                        field("name"),
                        &arguments,
                        cut_off,
                    ))
                }
                _ => {
                    parts.push(keep(format, &ResponsesOpaqueFields::Item(json.get().to_owned()))?);
                    continue;
                }
            };
            // An id would make the server ask for the reasoning that was left out.
            let stays = |name: &str| !SAID.contains(&name) && (name != "id" || last == all);
            let frame = item.as_object().into_iter().flatten().filter(|(name, _)| stays(name));
            let frame = frame.map(|(name, value)| (name.clone(), value.clone())).collect();
            parts.extend([keep(format, &ResponsesOpaqueFields::Frame(frame))?, part]);
        }
        Ok(Reply { usage: self.usage, cut_off: self.cut_off, ..Reply::new(parts) })
    }
}

impl ResponsesReply {
    fn add(&mut self, json: Box<RawValue>, stream: &mut dyn TextStream) -> Result<(), ReplyError> {
        check_call_count(self.items.len())?;
        let item: Value = serde_json::from_str(json.get())?;
        if self.items.iter().any(|(_, other)| is_same(other, &item)) {
            return Ok(());
        } else if !self.streamed && item["type"] == "message" {
            stream.push(&content(&item, "text"));
        }
        self.items.push((json, item));
        Ok(())
    }

    fn end(
        &mut self,
        response: ResponsesBody,
        stream: &mut dyn TextStream,
    ) -> Result<(), ReplyError> {
        if !response.error.is_null() {
            return Err(ReplyError::Reported(response.error.to_string()));
        }
        match (text(&response.status), text(&response.incomplete_details["reason"])) {
            ("completed", _) => {}
            ("incomplete", "content_filter") => {
                return Err(ReplyError::Refused(
                    "the provider's content filter stopped the reply".into(),
                ));
            }
            ("incomplete", _) => self.cut_off = true,
            (status, _) => {
                return Err(ReplyError::Broken(format!(
                    "the reply ended with the status `{status}`"
                )));
            }
        }
        // The last event has the order. An item that was streamed is kept as it came then.
        let mut streamed = std::mem::take(&mut self.items);
        for json in response.output.into_iter().flatten() {
            let item = serde_json::from_str(json.get())?;
            match streamed
                .iter()
                .position(|(_, other)| is_same(other, &item) || says_the_same(other, &item))
            {
                Some(at) => self.items.extend(streamed.drain(..=at)),
                None => self.add(json, stream)?,
            }
        }
        self.items.append(&mut streamed);
        let (counts, details) = (&response.usage, &response.usage["input_tokens_details"]);
        self.usage = usage(
            count(&counts["input_tokens"]),
            count(&counts["output_tokens"]),
            count(&details["cached_tokens"]),
            count(&details["cache_write_tokens"]),
        );
        self.over = true;
        Ok(())
    }
}

/// Whether two items have one id. Some servers give all the calls of a reply the same, so their content counts too.
fn is_same(one: &Value, other: &Value) -> bool {
    let id =
        if one["type"] == "function_call" && one["call_id"].is_string() { "call_id" } else { "id" };
    !text(&one[id]).is_empty()
        && one[id] == other[id]
        && ["type", "name", "arguments"].iter().all(|it| one[it] == other[it])
}

/// Some servers leave out the ids, or make new ones for the last event.
fn says_the_same(one: &Value, other: &Value) -> bool {
    let parsed = |item: &Value| serde_json::from_str::<Value>(text(&item["arguments"])).ok();
    ["type", "name"].iter().all(|it| one[it] == other[it])
        && content(one, "text") == content(other, "text")
        && (parsed(one) == parsed(other)
            || (one["call_id"].is_string() && one["call_id"] == other["call_id"]))
}

/// Joins the `field` of each part of a message.
fn content(message: &Value, field: &str) -> String {
    message["content"].as_array().into_iter().flatten().map(|part| text(&part[field])).collect()
}
