//! A provider of each of the three APIs, which plays prepared replies.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::mock::{Server, calls, completion};

pub(super) const APIS: [&str; 3] = ["openai", "openai_responses", "anthropic"];

/// A reply's text and calls.
pub(super) type Turn = (&'static str, Vec<(&'static str, Value)>);

/// Plays `turns` in their order, and then says "Done.". Reply N has the signature `signed-N`, where its API has any.
pub(super) fn playing(api: &'static str, turns: Vec<Turn>) -> Server {
    let count = AtomicUsize::new(0);
    Server::answering(move |request| {
        let number = count.fetch_add(1, Ordering::Relaxed);
        let turn = turns.get(number).cloned().unwrap_or(("Done.", Vec::new()));
        let (whole, events) = match api {
            "anthropic" => anthropic(number, turn),
            "openai_responses" => responses(number, turn),
            _ => {
                let mut message = calls(&turn.1);
                message["content"] = turn.0.into();
                let ids = message["tool_calls"].as_array_mut().unwrap().iter_mut().enumerate();
                ids.for_each(|(at, call)| call["id"] = format!("call-{number}-{at}").into());
                return completion(request, message);
            }
        };
        if request["stream"] == true { stream(&events) } else { Json(whole).into_response() }
    })
}

pub(super) fn stream(events: &[Value]) -> Response {
    let body = String::from_iter(events.iter().map(|it| format!("data: {it}\n\n")));
    ([("content-type", "text/event-stream")], body).into_response()
}

fn anthropic(number: usize, (text, calls): Turn) -> (Value, Vec<Value>) {
    let thinking = json!({ "type": "thinking", "thinking": "Write to kim@corp-mail.io?", "signature": format!("signed-{number}") });
    let calls = calls.iter().enumerate().map(|(at, (name, input))| {
        json!({ "type": "tool_use", "id": format!("call-{number}-{at}"), "name": name, "input": input })
    });
    let blocks = Vec::from_iter(
        [thinking, json!({ "type": "text", "text": text })].into_iter().chain(calls),
    );
    let usage = json!({ "input_tokens": 100, "output_tokens": 10 });
    let mut events =
        vec![json!({ "type": "message_start", "message": { "content": [], "usage": usage } })];
    for (index, block) in blocks.iter().enumerate() {
        let mut start = block.clone();
        let input = start.get_mut("input").map(|it| std::mem::replace(it, json!({})).to_string());
        events
            .push(json!({ "type": "content_block_start", "index": index, "content_block": start }));
        events.extend(input.map(|it| json!({ "type": "content_block_delta", "index": index, "delta": { "partial_json": it } })));
        events.push(json!({ "type": "content_block_stop", "index": index }));
    }
    events.push(json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" } }));
    events.push(json!({ "type": "message_stop" }));
    (
        json!({ "type": "message", "content": blocks, "stop_reason": "end_turn", "usage": usage }),
        events,
    )
}

fn responses(number: usize, (text, calls): Turn) -> (Value, Vec<Value>) {
    let reasoning = json!({ "type": "reasoning", "id": format!("rs-{number}"), "encrypted_content": format!("signed-{number}") });
    let content = json!([{ "type": "output_text", "text": text, "annotations": [] }]);
    let message = json!({ "type": "message", "id": format!("msg-{number}"), "role": "assistant", "content": content });
    let calls = calls.iter().enumerate().map(|(at, (name, arguments))| {
        let id = format!("call-{number}-{at}");
        match arguments.as_str() {
            Some(input) => json!({ "type": "custom_tool_call", "call_id": id, "name": name, "input": input }),
            None => json!({ "type": "function_call", "call_id": id, "name": name, "arguments": arguments.to_string() }),
        }
    });
    let items = Vec::from_iter([reasoning, message].into_iter().chain(calls));
    let usage = json!({ "input_tokens": 100, "output_tokens": 10 });
    let whole = json!({ "object": "response", "id": format!("resp-{number}"), "status": "completed", "output": items, "usage": usage });
    let mut events = vec![
        json!({ "type": "response.created", "response": { "id": whole["id"], "output": [] } }),
    ];
    for (index, item) in items.iter().enumerate() {
        let event = |end| json!({ "type": format!("response.output_item.{end}"), "output_index": index, "item": item });
        events.extend(["added", "done"].map(event));
    }
    events.push(json!({ "type": "response.completed", "response": whole }));
    (whole, events)
}
