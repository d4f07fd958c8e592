//! OpenAI's Responses API.

use std::collections::BTreeMap;

use flyball_actors::record::conversation::Message;
use serde_json::{Value, json};

use super::shapes::{Dialect, Events, Form, Splicer, WireCall, WireResult, list, set, text};

/// The namespace of the tools that are in none.
const DEFAULT_NAMESPACE: &str = "functions";

pub(super) struct Responses;

fn call_of(item: &Value) -> Option<WireCall> {
    let (kind, id) = (text(&item["type"]), item["call_id"].as_str());
    // A search among the agent's tools does nothing but offer them.
    let tool = kind.strip_suffix("_call").filter(|it| *it != "tool_search")?;
    let (at, form) = match kind {
        "function_call" => ("/arguments", Form::JsonText),
        "custom_tool_call" => ("/input", Form::Text),
        "apply_patch_call" => ("/operation", Form::Object),
        // The provider has run a call that has no id.
        _ => id.map(|_| ("/action", Form::Object))?,
    };
    let name = match (item["namespace"].as_str(), item["name"].as_str().unwrap_or(tool)) {
        (None | Some("" | DEFAULT_NAMESPACE), name) => name.into(),
        (Some(namespace), name) => format!("{}__{name}", namespace.trim_end_matches('_')),
    };
    Some(WireCall {
        id: id.unwrap_or_default().into(),
        name,
        kind: kind.into(),
        at: at.into(),
        form,
    })
}

impl Dialect for Responses {
    fn history_field(&self) -> &'static str {
        "input"
    }

    fn text_type(&self) -> &'static str {
        "input_text"
    }

    fn is_models(&self, item: &Value) -> bool {
        let kind = text(&item["type"]);
        item["role"] == "assistant" || kind == "reasoning" || kind.ends_with("_call")
    }

    fn is_agents(&self, tool: &Value) -> bool {
        match text(&tool["type"]) {
            "function" | "custom" | "namespace" | "local_shell" | "apply_patch" => true,
            "shell" => matches!(text(&tool["environment"]["type"]), "" | "local"),
            "tool_search" => tool["execution"] == "client",
            _ => false,
        }
    }

    fn calls(&self, item: &Value) -> Vec<WireCall> {
        Vec::from_iter(call_of(item))
    }

    fn results(&self, item: &Value) -> Vec<WireResult> {
        let result = || WireResult {
            id: item["call_id"].as_str().unwrap_or(text(&item["id"])).into(),
            at: "/output".into(),
            is_error: item["status"] == "failed",
        };
        Vec::from_iter(text(&item["type"]).ends_with("_output").then(result))
    }

    fn refusals(&self, refused: Vec<(WireCall, String)>) -> Vec<Value> {
        let item = |(call, why): (WireCall, String)| {
            let mut item = json!({ "type": format!("{}_output", call.kind), "call_id": call.id, "output": why });
            let outcome = json!({ "type": "exit", "exit_code": 126 });
            match call.kind.as_str() {
                "shell_call" => {
                    item["output"] = json!([{ "stdout": "", "stderr": why, "outcome": outcome }])
                }
                "apply_patch_call" => item["status"] = "failed".into(),
                _ => {}
            }
            item
        };
        refused.into_iter().map(item).collect()
    }

    fn items_of(&self, reply: &Value) -> Vec<Value> {
        list(&reply["output"]).cloned().collect()
    }

    fn set_items(&self, reply: &mut Value, items: Vec<Value>) {
        set(reply, "output", items);
    }

    fn splicer(&self, _: bool) -> Box<dyn Splicer> {
        Box::<ResponsesSplicer>::default()
    }

    fn error_event(&self, error: &Value) -> Value {
        // OpenAI's SDKs raise `error`, and Codex reads the response.
        json!({ "type": "response.failed", "error": error, "response": { "status": "failed", "error": error } })
    }
}

#[derive(Default)]
struct ResponsesSplicer {
    sequence: u64,
    is_restarted: bool,
    /// The items of refused replies that the agent has got.
    earlier: Vec<Value>,
    /// This reply's items by their index.
    done: BTreeMap<u64, Value>,
    first_call: Option<u64>,
    held: Vec<Value>,
    last: Value,
}

impl Splicer for ResponsesSplicer {
    fn take(&mut self, mut event: Value, out: &mut Events) {
        let is_of_item = event["item"].is_object() || event.get("delta").is_some();
        // Some servers leave the index out.
        let index = event["output_index"].as_u64().or(is_of_item.then_some(self.done.len() as u64));
        if call_of(&event["item"]).is_some() {
            self.first_call = self.first_call.into_iter().chain(index).min();
        }
        if event["type"] == "response.output_item.done" {
            self.done.extend(index.map(|it| (it, event["item"].clone())));
        }
        match (text(&event["type"]), index) {
            ("response.completed" | "response.incomplete", _) => self.last = event,
            ("response.failed" | "error", _) => {}
            (_, Some(index)) if self.first_call.is_some_and(|first| index >= first) => {
                set(&mut event, "output_index", index);
                self.held.push(event);
            }
            (_, None) if self.is_restarted && event["response"].is_object() => {}
            _ => {
                event.pointer_mut("/response/output").into_iter().for_each(|it| *it = json!([]));
                self.send(event, out);
            }
        }
    }

    fn items(&mut self, _: Vec<Value>, _: &Message) -> Vec<Value> {
        for (index, item) in (0..).zip(list(&self.last["response"]["output"])) {
            self.done.entry(index).or_insert_with(|| item.clone());
        }
        let first_call = self.done.iter().find(|(_, it)| call_of(it).is_some()).map(|it| *it.0);
        self.first_call = self.first_call.into_iter().chain(first_call).min();
        self.done.values().cloned().collect()
    }

    fn restart(&mut self) {
        let passed = self.done.range(..self.first_call.unwrap_or(u64::MAX)).map(|it| it.1.clone());
        let earlier = std::mem::take(&mut self.earlier).into_iter().chain(passed).collect();
        *self = Self { sequence: self.sequence, is_restarted: true, earlier, ..Self::default() };
    }

    fn finish(&mut self, items: &[Value], out: &mut Events) {
        let (held, done) = (std::mem::take(&mut self.held), std::mem::take(&mut self.done));
        for (index, item) in done.into_keys().zip(items) {
            let events = match call_of(item) {
                Some(call) => call_events(index, item, &call),
                None => held.iter().filter(|it| it["output_index"] == index).cloned().collect(),
            };
            events.into_iter().for_each(|event| self.send(event, out));
        }
        let mut last = self.last.take();
        if let Some(response) = last.get_mut("response") {
            set(response, "output", [&self.earlier, items].concat());
        }
        self.send(last, out);
    }
}

impl ResponsesSplicer {
    fn send(&mut self, mut event: Value, out: &mut Events) {
        if let Some(index) = event["output_index"].as_u64() {
            set(&mut event, "output_index", index.saturating_add(self.earlier.len() as u64));
        }
        set(&mut event, "sequence_number", self.sequence);
        self.sequence += 1;
        out.push(&event);
    }
}

/// The events in which a server would stream `item`.
fn call_events(index: u64, item: &Value, call: &WireCall) -> Vec<Value> {
    let (mut added, field) = (item.clone(), call.at.trim_start_matches('/'));
    let mut events = Vec::new();
    if item[field].is_string() {
        set(&mut added, field, "");
        set(&mut added, "status", "in_progress");
        for (end, name) in [("delta", "delta"), ("done", field)] {
            let kind = format!("response.{}_{field}.{end}", call.kind);
            events.push(json!({ "type": kind, "output_index": index, "item_id": item["id"], "name": item["name"], name: item[field] }));
        }
    }
    let of_item = |end, item| json!({ "type": format!("response.output_item.{end}"), "output_index": index, "item": item });
    [vec![of_item("added", &added)], events, vec![of_item("done", item)]].concat()
}
