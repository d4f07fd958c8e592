use serde_json::{Value, json};

use crate::door::{ModelError, Request};
use crate::models::stub::{Answer, KEY, Stub, awkward_history, calls, events, round, tokens};
use crate::models::{Effort, Provider};

/// A stream of blocks, each given as its start and its deltas.
fn stream(blocks: &[(Value, Vec<Value>)], reason: &str) -> String {
    let usage = json!({ "input_tokens": 5, "cache_read_input_tokens": 100,
        "cache_creation_input_tokens": 20, "output_tokens": 1 });
    let mut all = vec![
        json!({ "type": "message_start", "message": { "content": [], "usage": usage } }),
        json!({ "type": "ping" }),
        json!({ "type": "not_yet_invented" }),
    ];
    for (index, (start, deltas)) in blocks.iter().enumerate() {
        all.push(json!({ "type": "content_block_start", "index": index, "content_block": start }));
        let delta = |it| json!({ "type": "content_block_delta", "index": index, "delta": it });
        all.extend(deltas.iter().map(delta));
        all.push(json!({ "type": "content_block_stop", "index": index }));
    }
    all.push(json!({ "type": "message_delta", "delta": { "stop_reason": reason },
        "usage": { "output_tokens": 9, "input_tokens": null } }));
    all.push(json!({ "type": "message_stop" }));
    events(&all)
}

fn call(pieces: &[&str]) -> (Value, Vec<Value>) {
    let deltas = pieces.iter().map(|it| json!({ "type": "input_json_delta", "partial_json": it }));
    (json!({ "type": "tool_use", "id": "toolu_1", "name": "read", "input": {} }), deltas.collect())
}

#[tokio::test]
async fn a_request_asks_for_caching_and_holds_only_what_is_set() {
    let bare = Request::unchecked("".into(), [].into(), vec![]);
    let seen = Stub::new(Provider::Anthropic).await.sent(&bare).await;
    assert!(seen.head.starts_with("POST /base/messages "));
    assert!(seen.head.contains(&format!("x-api-key: {KEY}\r\n")));
    assert!(seen.head.contains("anthropic-version: 2023-06-01\r\n"));
    let expected = json!({ "model": "m", "stream": true, "max_tokens": 8192,
        "cache_control": { "type": "ephemeral" }, "messages": [] });
    assert_eq!(seen.json(), expected);

    let stub = Stub::with(Provider::Anthropic, |it| {
        (it.stream, it.temperature, it.reasoning_effort) = (false, Some(1.0), Some(Effort::High));
        it.body.insert("cache_control".into(), json!(false));
    });
    let expected = json!({ "model": "m", "stream": false, "max_tokens": 8192, "temperature": 1.0,
        "system": "Be brief.", "thinking": { "type": "adaptive" }, "output_config": { "effort": "high" },
        "tools": [{ "name": "read", "description": "Reads.",
            "input_schema": { "type": "object", "properties": {} } }],
        "messages": [{ "role": "user", "content": [{ "type": "text", "text": "Go." }] }] });
    assert_eq!(stub.await.sent_for(&["Go.".into()]).await.json(), expected);
}

#[tokio::test]
async fn streamed_or_whole_the_blocks_go_back_unchanged_and_in_order() {
    let thought = |it| json!({ "type": "thinking_delta", "thinking": it });
    let signature = json!({ "type": "signature_delta", "signature": "c2ln" });
    let thinking = json!({ "type": "thinking", "thinking": "" });
    let hidden = json!({ "type": "redacted_thinking", "data": "b3BhcXVl" });
    let blocks = [
        (thinking.clone(), vec![thought("ask ops@"), thought("example.org"), signature.clone()]),
        (hidden.clone(), vec![]),
        (
            json!({ "type": "text", "text": "" }),
            vec![json!({ "type": "text_delta", "text": "Größe" })],
        ),
        (thinking, vec![signature]),
        call(&["", "{\"n\"", ":1}"]),
    ];
    let content = json!([
        { "type": "thinking", "thinking": "ask ops@example.org", "signature": "c2ln" },
        hidden,
        { "type": "text", "text": "Größe" },
        { "type": "thinking", "thinking": "", "signature": "c2ln" },
        { "type": "tool_use", "id": "toolu_1", "name": "read", "input": { "n": 1 } },
    ]);
    let (stub, body) = (Stub::new(Provider::Anthropic).await, stream(&blocks, "tool_use"));
    let reply = stub.reply_at_every_split(&body).await;
    assert_eq!(tokens(&reply), [125, 9, 100, 20]);
    stub.fails_wherever_it_ends_before(&body, "\"stop_reason\"").await;
    let whole = json!({ "type": "message", "content": content, "stop_reason": "tool_use",
        "usage": { "input_tokens": 5, "output_tokens": 9 } });
    assert_eq!(stub.reply(whole).await.message, reply.message);

    let sent = stub.sent_for(&round(reply.message)).await.json();
    assert_eq!(sent["messages"][1], json!({ "role": "assistant", "content": content }));
    let result = json!({ "type": "tool_result", "tool_use_id": "toolu_1", "content": "apple" });
    assert_eq!(sent["messages"][2], json!({ "role": "user", "content": [result] }));
}

#[tokio::test]
async fn what_the_output_limit_cut_is_neither_run_nor_sent_back() {
    let stub = Stub::new(Provider::Anthropic).await;
    let no_arguments = stub.reply(stream(&[call(&[""])], "tool_use")).await;
    assert_eq!(calls(&no_arguments), json!([["toolu_1", "read", {}]]));
    let whole = json!({ "type": "message", "stop_reason": "max_tokens", "content": [
        { "type": "tool_use", "id": "toolu_1", "name": "read", "input": { "path": "a" } }] });
    for body in [stream(&[call(&["{\"text\":\"hal"])], "max_tokens"), whole.to_string()] {
        let reply = stub.reply(body).await;
        assert_eq!((calls(&reply), reply.cut_off), (json!([["toolu_1", "read", null]]), true));
    }
    let unsigned = (json!({ "type": "thinking", "thinking": "so" }), vec![]);
    assert_eq!(stub.reply(stream(&[unsigned], "max_tokens")).await.message.parts, []);
}

#[tokio::test]
async fn each_way_of_failing_within_a_reply_is_told_apart() {
    let stub = Stub::new(Provider::Anthropic).await;
    let ended = async |reason| stub.outcome(Answer::ok(stream(&[], reason))).await;
    assert!(matches!(ended("refusal").await, Err(ModelError::Permanent(_))));
    assert!(matches!(
        ended("model_context_window_exceeded").await,
        Err(ModelError::ContextFull(_))
    ));
    let error = json!({ "type": "error", "error": { "type": "overloaded_error", "message": "Overloaded" } });
    for body in [events(std::slice::from_ref(&error)), error.to_string()] {
        let outcome = stub.outcome(Answer::ok(body)).await;
        assert!(
            matches!(outcome, Err(ModelError::Transient { message, .. }) if message.ends_with("Overloaded"))
        );
    }
}

#[tokio::test]
async fn an_awkward_history_is_sent_in_a_form_that_is_accepted() {
    let sent = Stub::new(Provider::Anthropic).await.sent_for(&awkward_history()).await.json();
    let content = |at: usize| &sent["messages"][at]["content"];
    assert_eq!([content(0), content(1)], [&json!([{ "type": "text", "text": "(empty)" }]); 2]);
    let call = json!({ "type": "tool_use", "id": "functions_read_0", "name": "fs_read_file", "input": {} });
    assert_eq!(content(3), &json!([call]));
    let result = json!({ "type": "tool_result", "tool_use_id": "functions_read_0",
        "content": "(empty)", "is_error": true });
    assert_eq!(content(4), &json!([result]));
}
