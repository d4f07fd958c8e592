//! Reads what a Chat Completions server sends.

use flyball_actors::record::conversation::{Part, Usage};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::calls::{CallDelta, StreamedCalls};
use crate::door::{Reply, TextStream};
use crate::models::wire::{Decoder, ReplyError, call_from_text, count, keep, usage};

/// The fields of a reply that must be sent back unchanged. All variants but the first two hold JSON
/// text.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ChatOpaqueFields {
    ReasoningContent(String),
    Reasoning(String),
    ReasoningDetail(String),
    ExtraContent(String),
    /// Extra content that belongs to the next tool call.
    CallExtraContent(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChatChunk {
    choices: Option<Vec<Choice>>,
    usage: Value,
    x_groq: Value,
    error: Value,
    object: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    index: Option<u64>,
    delta: Option<Delta>,
    message: Option<Delta>,
    finish_reason: Option<String>,
    usage: Value,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    content: Value,
    refusal: Option<String>,
    tool_calls: Option<Vec<CallDelta>>,
    reasoning_content: Option<String>,
    reasoning: Value,
    reasoning_details: Option<Vec<Box<RawValue>>>,
    extra_content: Option<Box<RawValue>>,
}

/// An entry of OpenRouter's `reasoning_details`, which is streamed in fragments.
struct Detail {
    /// The entry's original JSON, unless fragments were joined.
    whole: Option<Box<RawValue>>,
    fields: Value,
}

#[derive(Default)]
pub(super) struct ChatReply {
    text: String,
    refusal: String,
    calls: StreamedCalls,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    details: Vec<Detail>,
    extra_content: Option<String>,
    usage: Option<Usage>,
    started: bool,
    finished: bool,
    cut_off: bool,
    over: bool,
}

impl Decoder for ChatReply {
    fn take(&mut self, json: &str, stream: &mut dyn TextStream) -> Result<(), ReplyError> {
        if json == "[DONE]" {
            // Some servers give no finish reason.
            self.finished |= !self.text.is_empty() || !self.calls.0.is_empty();
            self.over = true;
            return Ok(());
        }
        let chunk: ChatChunk = serde_json::from_str(json)?;
        if !chunk.error.is_null() || chunk.object == "error" {
            return Err(ReplyError::Reported(json.to_owned()));
        }
        let choices = chunk.choices.into_iter().flatten();
        for choice in choices.filter(|choice| choice.index.unwrap_or(0) == 0) {
            self.take_choice(choice, stream)?;
        }
        self.usage = tokens(&chunk.usage).or(tokens(&chunk.x_groq["usage"])).or(self.usage);
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.over
    }

    fn is_finished(&self) -> bool {
        self.finished
    }

    fn usage(&self) -> Option<Usage> {
        self.usage
    }

    fn finish(self: Box<Self>, format: &str) -> Result<Reply, ReplyError> {
        if !self.refusal.trim().is_empty() {
            return Err(ReplyError::refusal(&self.refusal));
        } else if !self.finished {
            return Err(ReplyError::Unfinished);
        }
        let details = self.details.into_iter().map(|detail| match detail.whole {
            Some(json) => json.get().to_owned(),
            None => detail.fields.to_string(),
        });
        let kept = (self.reasoning_content.map(ChatOpaqueFields::ReasoningContent).into_iter())
            .chain(self.reasoning.filter(|text| !text.is_empty()).map(ChatOpaqueFields::Reasoning))
            .chain(details.map(ChatOpaqueFields::ReasoningDetail))
            .chain(self.extra_content.map(ChatOpaqueFields::ExtraContent));
        let mut parts = kept.map(|it| keep(format, &it)).collect::<Result<Vec<_>, _>>()?;
        parts.extend((!self.text.is_empty()).then_some(Part::Text(self.text)));
        let last = self.calls.0.len();
        for (number, call) in (1..).zip(self.calls.0) {
            if let Some(json) = call.extra_content {
                parts.push(keep(format, &ChatOpaqueFields::CallExtraContent(json))?);
            }
            let cut_off = self.cut_off && number == last;
            parts.push(Part::ToolCall(call_from_text(
                call.id,
                call.name,
                &call.arguments,
                cut_off,
            )));
        }
        Ok(Reply { usage: self.usage, cut_off: self.cut_off, ..Reply::new(parts) })
    }
}

impl ChatReply {
    fn take_choice(
        &mut self,
        choice: Choice,
        stream: &mut dyn TextStream,
    ) -> Result<(), ReplyError> {
        if !choice.error.is_null() {
            return Err(ReplyError::Reported(choice.error.to_string()));
        }
        let delta = choice.delta.filter(|delta| choice.message.is_none() || !delta.is_empty());
        match (delta, choice.message) {
            (Some(delta), _) => self.take_delta(delta, false, stream)?,
            // After deltas, a whole message only repeats them.
            (None, Some(message)) if !self.started && !message.is_empty() => {
                self.take_delta(message, true, stream)?;
                self.finished = true;
            }
            _ => {}
        }
        self.usage = tokens(&choice.usage).or(self.usage);
        match choice.finish_reason.unwrap_or_default().as_str() {
            "" => return Ok(()),
            "length" | "model_length" | "max_tokens" => self.cut_off = true,
            "content_filter" => {
                return Err(ReplyError::Refused(
                    "the provider's content filter stopped the reply".into(),
                ));
            }
            reason @ ("error" | "abort" | "network_error" | "insufficient_system_resource") => {
                return Err(ReplyError::Broken(format!(
                    "the reply broke off with the reason `{reason}`"
                )));
            }
            _ => {}
        }
        self.finished = true;
        Ok(())
    }

    fn take_delta(
        &mut self,
        delta: Delta,
        whole: bool,
        stream: &mut dyn TextStream,
    ) -> Result<(), ReplyError> {
        self.started |= !delta.is_empty();
        let start = self.text.len();
        match &delta.content {
            Value::Array(blocks) => {
                self.text.extend(blocks.iter().filter_map(|it| it["text"].as_str()))
            }
            content => self.text.extend(content.as_str()),
        }
        self.refusal.extend(delta.refusal);
        stream.reasoning(
            delta.reasoning_content.as_deref().or(delta.reasoning.as_str()).unwrap_or_default(),
        );
        stream.push(&self.text[start..]);
        if let Some(text) = delta.reasoning_content {
            self.reasoning_content.get_or_insert_default().push_str(&text);
        }
        if let Some(text) = delta.reasoning.as_str() {
            self.reasoning.get_or_insert_default().push_str(text);
        }
        for detail in delta.reasoning_details.into_iter().flatten() {
            self.take_detail(detail, whole)?;
        }
        if let Some(json) = delta.extra_content {
            self.extra_content = Some(json.get().to_owned());
        }
        delta.tool_calls.into_iter().flatten().try_for_each(|piece| match whole {
            true => self.calls.open(piece.into()),
            false => self.calls.join(piece.into()),
        })?;
        self.calls.stream_new(stream);
        Ok(())
    }

    /// A signature covers the whole of a text, so its fragments must go back as one entry.
    fn take_detail(&mut self, json: Box<RawValue>, whole: bool) -> Result<(), ReplyError> {
        let fields: Value = serde_json::from_str(json.get())?;
        let is_text = fields["type"] == "reasoning.text" || fields["type"] == "reasoning.summary";
        let open = self.details.last_mut().filter(|last| {
            let is_signed = last.fields["signature"].as_str().is_some_and(|it| !it.is_empty());
            let is_same = ["type", "index"].iter().all(|key| last.fields[key] == fields[key]);
            is_text && is_same && !is_signed && !whole
        });
        match (open, fields) {
            (Some(open), Value::Object(more)) => {
                open.whole = None;
                for (key, value) in more.into_iter().filter(|(_, value)| !value.is_null()) {
                    match (key.as_str(), &mut open.fields[&key], value) {
                        ("text" | "summary", Value::String(text), Value::String(more)) => {
                            *text += &more
                        }
                        (_, field, value) => *field = value,
                    }
                }
            }
            (_, fields) => self.details.push(Detail { whole: Some(json), fields }),
        }
        Ok(())
    }
}

impl Delta {
    fn is_empty(&self) -> bool {
        (self.content.is_null() || self.content == "")
            && self.tool_calls.as_ref().is_none_or(Vec::is_empty)
            && self.refusal.is_none()
            && self.reasoning_content.is_none()
            && self.reasoning.is_null()
    }
}

fn tokens(counts: &Value) -> Option<Usage> {
    let (input, details) = (count(&counts["prompt_tokens"]), &counts["prompt_tokens_details"]);
    // Gemini and xAI count reasoning only in the total.
    let beyond_input = count(&counts["total_tokens"]).saturating_sub(input);
    let read =
        [&details["cached_tokens"], &counts["prompt_cache_hit_tokens"], &counts["cached_tokens"]];
    let of_mistral =
        [&counts["num_cached_tokens"], &counts["prompt_token_details"]["cached_tokens"]];
    let read = read.into_iter().chain(of_mistral).map(count).max().unwrap_or(0);
    let output = count(&counts["completion_tokens"]).max(beyond_input);
    usage(input, output, read, count(&details["cache_write_tokens"]))
}
