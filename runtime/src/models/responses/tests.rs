use serde_json::{Value, json};

use crate::door::{ModelError, Request};
use crate::models::stub::{Answer, Stub, calls, events, round, tokens};
use crate::models::{Effort, Provider};

fn response(status: &str, output: Value) -> Value {
    json!({ "object": "response", "status": status, "error": null, "output": output,
        "usage": { "input_tokens": 30, "output_tokens": 9,
            "input_tokens_details": { "cached_tokens": 16, "cache_write_tokens": 8 } } })
}

fn call(arguments: &str) -> Value {
    json!({ "type": "function_call", "id": "fc_1", "call_id": "call_1", "status": "completed",
        "name": "read", "arguments": arguments })
}

#[tokio::test]
async fn a_request_stores_nothing_and_holds_only_what_is_set() {
    let bare = Request::unchecked("".into(), [].into(), vec![]);
    let seen = Stub::new(Provider::OpenAiResponses).await.sent(&bare).await;
    assert!(seen.head.starts_with("POST /base/responses "));
    let expected = json!({ "model": "m", "stream": true, "store": false, "max_output_tokens": 8192,
        "include": ["reasoning.encrypted_content"], "input": [] });
    assert_eq!(seen.json(), expected);

    let stub =
        Stub::with(Provider::OpenAiResponses, |it| it.reasoning_effort = Some(Effort::XHigh));
    let sent = stub.await.sent_for(&["Go.".into()]).await.json();
    assert_eq!(
        (&sent["instructions"], &sent["reasoning"]),
        (&json!("Be brief."), &json!({ "effort": "xhigh" }))
    );
    let tool = json!({ "type": "function", "name": "read", "description": "Reads.", "strict": false,
        "parameters": { "type": "object", "properties": {} } });
    assert_eq!(
        (&sent["tools"][0], &sent["input"]),
        (&tool, &json!([{ "role": "user", "content": "Go." }]))
    );
}

#[tokio::test]
async fn streamed_or_whole_the_items_go_back_with_their_encrypted_reasoning() {
    let items = json!([
        { "type": "reasoning", "id": "rs_7", "summary": [], "encrypted_content": "d2hvbGU=" },
        { "type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "phase": "commentary",
            "content": [{ "type": "output_text", "text": "Größe", "annotations": [] }] },
        call(r#"{"n":1}"#),
    ]);
    let done = |at: usize| json!({ "type": "response.output_item.done", "item": items[at] });
    let body = events(&[
        json!({ "type": "response.created", "response": { "status": "in_progress", "output": [] } }),
        json!({ "type": "response.output_item.added", "item": { "type": "reasoning", "encrypted_content": "d2" } }),
        done(0),
        json!({ "type": "response.output_text.delta", "delta": "Größe" }),
        done(1),
        json!({ "type": "response.function_call_arguments.delta", "delta": "{\"n\":1}" }),
        done(2),
        json!({ "type": "response.completed", "response": response("completed", json!([])) }),
    ]);
    let stub = Stub::new(Provider::OpenAiResponses).await;
    let reply = stub.reply_at_every_split(&body).await;
    assert_eq!(
        (calls(&reply), tokens(&reply)),
        (json!([["call_1", "read", { "n": 1 }]]), [30, 9, 16, 8])
    );
    stub.fails_wherever_it_ends_before(&body, "\"usage\"").await;
    assert_eq!(stub.reply(response("completed", items.clone())).await, reply);

    let result = json!({ "type": "function_call_output", "call_id": "call_1", "output": "apple" });
    let expected =
        json!([{ "role": "user", "content": "Go." }, items[0], items[1], items[2], result]);
    assert_eq!(stub.sent_for(&round(reply.message)).await.json()["input"], expected);
}

#[tokio::test]
async fn reasoning_that_the_server_would_refuse_is_not_sent_back() {
    let stub = Stub::new(Provider::OpenAiResponses).await;
    let id_alone = json!({ "type": "reasoning", "id": "rs_7", "summary": [] });
    let reply = stub.reply(response("completed", json!([id_alone, call("{}")]))).await;
    let sent = stub.sent_for(&round(reply.message)).await.body;
    assert!(sent.contains("call_1") && !sent.contains("rs_7") && !sent.contains("fc_1"), "{sent}");
    let last = json!({ "type": "reasoning", "id": "rs_8", "encrypted_content": "eA==" });
    assert_eq!(stub.reply(response("incomplete", json!([last]))).await.message.parts, []);
}

#[tokio::test]
async fn each_way_of_ending_is_told_apart() {
    let stub = Stub::new(Provider::OpenAiResponses).await;
    let cut = stub.reply(response("incomplete", json!([call("{\"text\":\"hal")]))).await;
    assert_eq!((calls(&cut), cut.cut_off), (json!([["call_1", "read", null]]), true));
    let failed = async |code| {
        let response =
            json!({ "status": "failed", "error": { "code": code, "message": "So sorry." } });
        stub.outcome(Answer::ok(events(&[
            json!({ "type": "response.failed", "response": response }),
        ])))
        .await
    };
    assert!(
        matches!(failed("server_error").await, Err(ModelError::Transient { message, .. }) if message.ends_with("So sorry."))
    );
    assert!(matches!(failed("context_length_exceeded").await, Err(ModelError::ContextFull(_))));
    assert!(matches!(failed("insufficient_quota").await, Err(ModelError::Permanent(_))));
    let filtered =
        json!({ "status": "incomplete", "incomplete_details": { "reason": "content_filter" } });
    assert!(matches!(stub.outcome(Answer::ok(filtered)).await, Err(ModelError::Permanent(_))));
}
