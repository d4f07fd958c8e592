//! Anthropic's Messages API.

use flyball_actors::record::conversation::Message;
use serde_json::{Value, json};

use super::shapes::{Dialect, Events, Form, Splicer, WireCall, WireResult, list, set, text};

/// The starts of the types of the tools that Anthropic defines and the agent runs.
const CLIENT_TOOLS: [&str; 4] = ["bash_", "text_editor_", "computer_", "memory_"];

pub(super) struct Anthropic;

fn blocks<'a>(item: &'a Value, kind: &'a str) -> impl Iterator<Item = (usize, &'a Value)> {
    list(&item["content"]).enumerate().filter(move |(_, block)| block["type"] == kind)
}

impl Dialect for Anthropic {
    fn is_agents(&self, tool: &Value) -> bool {
        let kind = text(&tool["type"]);
        matches!(kind, "" | "custom") || CLIENT_TOOLS.iter().any(|it| kind.starts_with(it))
    }

    fn calls(&self, item: &Value) -> Vec<WireCall> {
        let call = |(at, block): (usize, &Value)| WireCall {
            id: text(&block["id"]).into(),
            name: text(&block["name"]).into(),
            kind: String::new(),
            at: format!("/content/{at}/input"),
            form: Form::Object,
        };
        blocks(item, "tool_use").map(call).collect()
    }

    fn results(&self, item: &Value) -> Vec<WireResult> {
        let result = |(at, block): (usize, &Value)| WireResult {
            id: text(&block["tool_use_id"]).into(),
            at: format!("/content/{at}/content"),
            is_error: block["is_error"] == true,
        };
        blocks(item, "tool_result").map(result).collect()
    }

    fn refusals(&self, refused: Vec<(WireCall, String)>) -> Vec<Value> {
        let block = |(call, why): (WireCall, _)| json!({ "type": "tool_result", "tool_use_id": call.id, "content": why, "is_error": true });
        vec![json!({ "role": "user", "content": Vec::from_iter(refused.into_iter().map(block)) })]
    }

    fn items_of(&self, reply: &Value) -> Vec<Value> {
        vec![json!({ "role": "assistant", "content": reply["content"] })]
    }

    fn set_items(&self, reply: &mut Value, mut items: Vec<Value>) {
        set(reply, "content", items.pop().map(|mut it| it["content"].take()));
    }

    fn splicer(&self, _: bool) -> Box<dyn Splicer> {
        Box::<AnthropicSplicer>::default()
    }
}

#[derive(Default)]
struct AnthropicSplicer {
    has_started: bool,
    /// How many blocks of refused replies the agent has got.
    offset: u64,
    /// How many blocks of this reply it has got.
    passed: u64,
    /// The index of this reply's first call.
    first_call: Option<u64>,
    held: Vec<Value>,
}

impl Splicer for AnthropicSplicer {
    fn take(&mut self, mut event: Value, out: &mut Events) {
        let index = event["index"].as_u64();
        if event["content_block"]["type"] == "tool_use" {
            self.first_call = self.first_call.into_iter().chain([index.unwrap_or(0)]).min();
        }
        index.into_iter().for_each(|it| set(&mut event, "index", it.saturating_add(self.offset)));
        match (text(&event["type"]), index) {
            ("message_start", _) if std::mem::replace(&mut self.has_started, true) => {}
            ("message_start", _) => {
                event.pointer_mut("/message/content").into_iter().for_each(|it| *it = json!([]));
                out.push(&event);
            }
            ("ping", _) => out.push(&event),
            (_, Some(index)) if self.first_call.is_none_or(|first| index < first) => {
                self.passed = self.passed.max(index.saturating_add(1));
                out.push(&event);
            }
            _ => self.held.push(event),
        }
    }

    fn items(&mut self, mut encoded: Vec<Value>, reply: &Message) -> Vec<Value> {
        let blocks = encoded.iter_mut().filter_map(|it| it.get_mut("content")?.as_array_mut());
        for (block, call) in
            blocks.flatten().filter(|it| it["type"] == "tool_use").zip(reply.calls())
        {
            (block["id"], block["name"]) = (call.id.as_str().into(), call.tool.as_str().into());
        }
        encoded
    }

    fn restart(&mut self) {
        let offset = self.offset.saturating_add(self.passed);
        *self = Self { has_started: true, offset, ..Self::default() };
    }

    fn finish(&mut self, items: &[Value], out: &mut Events) {
        let mut judged = items.iter().flat_map(|it| blocks(it, "tool_use")).map(|(_, it)| it);
        let mut replaced = Vec::new();
        for mut event in std::mem::take(&mut self.held) {
            let index = event["index"].clone();
            if event["content_block"]["type"] == "tool_use" {
                replaced.push(index.clone());
                let Some(call) = judged.next() else { continue };
                for (name, value) in
                    [("id", &call["id"]), ("name", &call["name"]), ("input", &json!({}))]
                {
                    set(&mut event["content_block"], name, value.clone());
                }
                let delta = json!({ "type": "input_json_delta", "partial_json": call["input"].to_string() });
                out.push(&event);
                out.push(&json!({ "type": "content_block_delta", "index": index, "delta": delta }));
                out.push(&json!({ "type": "content_block_stop", "index": index }));
            } else if !replaced.contains(&index) && event["type"] != "message_stop" {
                out.push(&event);
            }
        }
        out.push(&json!({ "type": "message_stop" }));
    }
}
