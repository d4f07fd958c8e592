//! Reads what Ollama sends. A whole reply is a stream of one line.

use flyball_actors::record::conversation::{Part, Usage};
use serde_json::Value;

use crate::door::{Reply, TextStream};
use crate::models::wire::{
    Decoder, ReplyError, call_from_value, check_call_count, count, keep, text, usage,
};

#[derive(Default)]
pub(super) struct OllamaReply {
    thinking: String,
    text: String,
    calls: Vec<Part>,
    usage: Option<Usage>,
    cut_off: bool,
    done: bool,
}

impl Decoder for OllamaReply {
    fn take(&mut self, json: &str, stream: &mut dyn TextStream) -> Result<(), ReplyError> {
        let line: Value = serde_json::from_str(json)?;
        if !line["error"].is_null() {
            return Err(ReplyError::Reported(json.to_owned()));
        }
        let message = &line["message"];
        self.thinking += text(&message["thinking"]);
        self.text += text(&message["content"]);
        stream.reasoning(text(&message["thinking"]));
        stream.push(text(&message["content"]));
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            check_call_count(self.calls.len())?;
            let function = &call["function"];
            stream.arguments(
                self.calls.len(),
                text(&function["name"]),
                &function["arguments"].to_string(),
            );
            self.calls.push(call_from_value(
                &call["id"],
                &function["name"],
                &function["arguments"],
            ));
        }
        if line["done"] == true {
            let [input, output, cached] =
                ["prompt_eval_count", "eval_count", "prompt_eval_cached_count"]
                    .map(|it| count(&line[it]));
            self.usage = usage(input, output, cached, 0);
            (self.cut_off, self.done) = (line["done_reason"] == "length", true);
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.done
    }

    fn usage(&self) -> Option<Usage> {
        self.usage
    }

    fn finish(self: Box<Self>, format: &str) -> Result<Reply, ReplyError> {
        if !self.done {
            return Err(ReplyError::Unfinished);
        }
        let thinking = (!self.thinking.is_empty()).then(|| keep(format, &self.thinking));
        let text = (!self.text.is_empty()).then_some(Part::Text(self.text));
        let parts = thinking.transpose()?.into_iter().chain(text).chain(self.calls).collect();
        Ok(Reply { usage: self.usage, cut_off: self.cut_off, ..Reply::new(parts) })
    }
}
