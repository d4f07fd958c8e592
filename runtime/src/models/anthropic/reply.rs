//! Reads what the Messages API sends.

use std::collections::BTreeMap;

use flyball_actors::record::conversation::{Part, Usage};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::door::{Reply, TextStream};
use crate::models::wire::{
    Decoder, ReplyError, call_from_text, check_call_count, keep, text, usage,
};

/// An event of a stream, or a whole message.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AnthropicEvent {
    r#type: String,
    index: usize,
    content_block: Option<Box<RawValue>>,
    delta: Value,
    message: Value,
    content: Option<Vec<Box<RawValue>>>,
    stop_reason: Value,
    stop_details: Value,
    usage: Value,
    error: Value,
}

struct Block {
    /// The block's original JSON, unless deltas were added to it.
    whole: Option<Box<RawValue>>,
    fields: Map<String, Value>,
    arguments: String,
}

#[derive(Default)]
pub(super) struct AnthropicReply {
    blocks: BTreeMap<usize, Block>,
    counts: BTreeMap<String, u64>,
    /// The explanation of a refusal, which may be empty.
    refusal: Option<String>,
    finished: bool,
    cut_off: bool,
    over: bool,
}

impl Decoder for AnthropicReply {
    fn take(&mut self, json: &str, stream: &mut dyn TextStream) -> Result<(), ReplyError> {
        let event: AnthropicEvent = serde_json::from_str(json)?;
        if !event.error.is_null() {
            return Err(ReplyError::Reported(json.to_owned()));
        }
        self.count(&event.message["usage"]);
        self.count(&event.usage);
        match (event.r#type.as_str(), event.content_block, event.content) {
            ("content_block_start", Some(block), _) => self.open(event.index, block, stream)?,
            ("content_block_delta", ..) => self.extend(event.index, &event.delta, stream)?,
            ("message_delta", ..) => {
                self.stop(&event.delta["stop_reason"], &event.delta["stop_details"])?
            }
            ("message_stop", ..) => (self.finished, self.over) = (true, true),
            ("message", _, Some(blocks)) => {
                self.stop(&event.stop_reason, &event.stop_details)?;
                for (index, block) in blocks.into_iter().enumerate() {
                    self.open(index, block, stream)?;
                }
                (self.finished, self.over) = (true, true);
            }
            // Pings and unknown events are ignored.
            _ => {}
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.over
    }

    fn is_finished(&self) -> bool {
        self.finished
    }

    fn usage(&self) -> Option<Usage> {
        let count = |name| self.counts.get(name).copied().unwrap_or(0);
        let (read, written) =
            (count("cache_read_input_tokens"), count("cache_creation_input_tokens"));
        let input = count("input_tokens").saturating_add(read).saturating_add(written);
        usage(input, count("output_tokens"), read, written)
    }

    fn finish(self: Box<Self>, format: &str) -> Result<Reply, ReplyError> {
        if let Some(why) = &self.refusal {
            let said = self.blocks.values().filter_map(|it| it.fields.get("text")?.as_str());
            return Err(ReplyError::refusal(&format!("{} {why}", said.collect::<String>())));
        } else if !self.finished {
            return Err(ReplyError::Unfinished);
        }
        let usage = self.usage();
        let (mut parts, last) = (Vec::new(), self.blocks.len());
        for (number, block) in (1..).zip(self.blocks.into_values()) {
            parts.extend(block.into_part(format, self.cut_off && number == last)?);
        }
        Ok(Reply { usage, cut_off: self.cut_off, ..Reply::new(parts) })
    }
}

impl AnthropicReply {
    /// Counts are cumulative, and a later event may leave one out or give it as 0.
    fn count(&mut self, counts: &Value) {
        for (name, count) in counts.as_object().into_iter().flatten() {
            if let Some(count @ 1..) = count.as_u64() {
                self.counts.insert(name.clone(), count);
            }
        }
    }

    fn open(
        &mut self,
        index: usize,
        json: Box<RawValue>,
        stream: &mut dyn TextStream,
    ) -> Result<(), ReplyError> {
        check_call_count(self.blocks.len())?;
        let fields: Map<String, Value> = serde_json::from_str(json.get())?;
        stream.push(fields.get("text").map_or("", text));
        let block = Block { whole: Some(json), fields, arguments: String::new() };
        match self.blocks.insert(index, block) {
            None => Ok(()),
            Some(_) => Err(ReplyError::Broken(format!("block {index} of the reply began twice"))),
        }
    }

    fn extend(
        &mut self,
        index: usize,
        delta: &Value,
        stream: &mut dyn TextStream,
    ) -> Result<(), ReplyError> {
        let never_began = || ReplyError::Broken(format!("block {index} of the reply never began"));
        let block = self.blocks.get_mut(&index).ok_or_else(never_began)?;
        block.arguments += text(&delta["partial_json"]);
        for name in ["text", "thinking", "signature"] {
            let Some(more) = delta[name].as_str() else { continue };
            block.whole = None;
            match block.fields.get_mut(name) {
                Some(Value::String(so_far)) => *so_far += more,
                _ => drop(block.fields.insert(name.into(), more.into())),
            }
        }
        stream.push(text(&delta["text"]));
        stream.reasoning(text(&delta["thinking"]));
        stream.arguments(
            index,
            block.fields.get("name").map_or("", text),
            text(&delta["partial_json"]),
        );
        Ok(())
    }

    fn stop(&mut self, reason: &Value, details: &Value) -> Result<(), ReplyError> {
        match text(reason) {
            "" => return Ok(()),
            "max_tokens" => self.cut_off = true,
            "refusal" => self.refusal = Some(text(&details["explanation"]).into()),
            full @ "model_context_window_exceeded" => {
                return Err(ReplyError::Reported(json!({ "error": full }).to_string()));
            }
            _ => {}
        }
        self.finished = true;
        Ok(())
    }
}

impl Block {
    fn into_part(self, format: &str, cut_off: bool) -> Result<Option<Part>, ReplyError> {
        let fields = Value::Object(self.fields);
        let field = |name| text(&fields[name]).to_owned();
        Ok(match text(&fields["type"]) {
            "text" => Some(field("text")).filter(|it| !it.is_empty()).map(Part::Text),
            "tool_use" => {
                // Without streaming, arguments that were cut off arrive as a valid but incomplete
                // object.
                let arguments = match self.arguments.is_empty() && !cut_off {
                    true => fields["input"].to_string(),
                    false => self.arguments,
                };
                let call = call_from_text(field("id"), field("name"), &arguments, cut_off);
                Some(Part::ToolCall(call))
            }
            // Thinking that was stopped before its signature would fail every later request.
            "thinking" if cut_off && text(&fields["signature"]).is_empty() => None,
            _ => {
                let json = self.whole.map_or_else(|| fields.to_string(), |it| it.get().to_owned());
                Some(keep(format, &json)?)
            }
        })
    }
}
