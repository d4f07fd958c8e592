//! Chat Completions.

use flyball_actors::record::conversation::Message;
use serde_json::{Value, json};

use super::shapes::{
    Dialect, Events, Form, Splicer, WireCall, WireResult, list, remove, set, text,
};

pub(super) struct Chat;

impl Dialect for Chat {
    fn is_agents(&self, tool: &Value) -> bool {
        tool["type"] == "function"
    }

    fn calls(&self, item: &Value) -> Vec<WireCall> {
        let call = |(at, call): (usize, &Value)| WireCall {
            id: id_of(&call["id"]),
            name: text(&call["function"]["name"]).into(),
            kind: String::new(),
            at: format!("/tool_calls/{at}/function/arguments"),
            form: Form::JsonText,
        };
        list(&item["tool_calls"]).enumerate().map(call).collect()
    }

    fn results(&self, item: &Value) -> Vec<WireResult> {
        let result = || WireResult {
            id: id_of(&item["tool_call_id"]),
            at: "/content".into(),
            is_error: false,
        };
        Vec::from_iter((item["role"] == "tool").then(result))
    }

    fn refusals(&self, refused: Vec<(WireCall, String)>) -> Vec<Value> {
        let item = |(call, why): (WireCall, _)| json!({ "role": "tool", "tool_call_id": call.id, "content": why });
        refused.into_iter().map(item).collect()
    }

    fn items_of(&self, reply: &Value) -> Vec<Value> {
        let mut message = reply["choices"][0]["message"].clone();
        // The older form of a call is not judged.
        message.get_mut("function_call").map(Value::take);
        vec![message]
    }

    fn set_items(&self, reply: &mut Value, mut items: Vec<Value>) {
        let mut choice = reply["choices"][0].clone();
        set(&mut choice, "message", items.pop());
        set(reply, "choices", vec![choice]);
    }

    fn splicer(&self, wants_usage: bool) -> Box<dyn Splicer> {
        Box::new(ChatSplicer { wants_usage, ..ChatSplicer::default() })
    }

    fn error_event(&self, error: &Value) -> Value {
        json!({ "error": error })
    }
}

/// Some servers give a number.
fn id_of(id: &Value) -> String {
    id.as_number().map_or_else(|| text(id).into(), ToString::to_string)
}

#[derive(Default)]
struct ChatSplicer {
    wants_usage: bool,
    /// The first chunk with a choice, without that.
    frame: Option<Value>,
    has_text: bool,
    /// Whether the next text follows that of a refused reply.
    is_new_paragraph: bool,
    has_role: bool,
    /// The chunks with the finish reason and the usage.
    held: Vec<Value>,
}

impl Splicer for ChatSplicer {
    fn take(&mut self, mut chunk: Value, out: &mut Events) {
        let (mut choices, usage) = (remove(&mut chunk, "choices"), remove(&mut chunk, "usage"));
        let choice =
            choices.get_mut(0).map(Value::take).filter(|it| it["index"].as_u64().unwrap_or(0) == 0);
        if choice.is_some() || self.frame.is_some() {
            let id = self.frame.get_or_insert_with(|| chunk.clone())["id"].clone();
            set(&mut chunk, "id", id);
        }
        let with = |choices: Vec<Value>, usage: &Value| {
            let mut chunk = chunk.clone();
            set(&mut chunk, "choices", choices);
            if !usage.is_null() {
                set(&mut chunk, "usage", usage.clone());
            }
            chunk
        };
        let Some(mut choice) = choice else {
            match usage.is_null() {
                true => out.push(&with(Vec::new(), &usage)),
                false => self.held.extend(self.wants_usage.then(|| with(Vec::new(), &usage))),
            }
            return;
        };
        remove(&mut choice, "message");
        let delta = self.live_part(remove(&mut choice, "delta"));
        let is_last = !text(&choice["finish_reason"]).is_empty();
        if is_last || !usage.is_null() {
            set(&mut choice, "delta", json!({}));
            self.held.retain(|it| !text(&it["choices"][0]["finish_reason"]).is_empty());
            self.held.push(with(vec![choice.clone()], &usage));
            set(&mut choice, "finish_reason", Value::Null);
        }
        if delta.as_object().is_some_and(|it| !it.is_empty()) {
            set(&mut choice, "delta", delta);
            out.push(&with(vec![choice], &Value::Null));
        }
    }

    fn items(&mut self, mut encoded: Vec<Value>, reply: &Message) -> Vec<Value> {
        let calls = encoded.iter_mut().filter_map(|it| it.get_mut("tool_calls")?.as_array_mut());
        for (wire, call) in calls.flatten().zip(reply.calls()) {
            wire["function"]["name"] = call.tool.as_str().into();
            if call.id.is_empty() {
                wire["id"] = format!("{:09x}", fastrand::u32(..)).into();
            }
        }
        encoded
    }

    fn restart(&mut self) {
        self.held.clear();
        self.is_new_paragraph = self.has_text;
    }

    fn finish(&mut self, items: &[Value], out: &mut Events) {
        for (index, call) in items.iter().flat_map(|it| list(&it["tool_calls"])).enumerate() {
            let (mut chunk, mut call) = (self.frame.clone().unwrap_or_default(), call.clone());
            set(&mut call, "index", index);
            let choice =
                json!({ "index": 0, "delta": { "tool_calls": [call] }, "finish_reason": null });
            set(&mut chunk, "choices", vec![choice]);
            out.push(&chunk);
        }
        self.held.iter().for_each(|chunk| out.push(chunk));
        out.0 += "data: [DONE]\n\n";
    }
}

impl ChatSplicer {
    /// What of `delta` goes to the agent at once.
    fn live_part(&mut self, mut delta: Value) -> Value {
        remove(&mut delta, "tool_calls");
        remove(&mut delta, "function_call");
        // OpenAI's SDK would join a second role to the first.
        if delta["role"].is_string() && std::mem::replace(&mut self.has_role, true) {
            remove(&mut delta, "role");
        }
        if let Some(Value::String(content)) = delta.get_mut("content").filter(|it| *it != "") {
            self.has_text = true;
            if std::mem::take(&mut self.is_new_paragraph) {
                content.insert_str(0, "\n\n");
            }
        }
        delta
    }
}
