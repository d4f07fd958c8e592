use serde_json::{Value, json};

use crate::door::{ModelError, Request};
use crate::models::stub::{Answer, Stub, calls, round, tokens};
use crate::models::{Effort, Provider};

fn lines(messages: &[Value], reason: &str) -> String {
    let end = json!({ "message": { "role": "assistant", "content": "" }, "done": true,
        "done_reason": reason, "prompt_eval_count": 30, "eval_count": 4 });
    let all = messages.iter().map(|it| json!({ "message": it, "done": false })).chain([end]);
    all.map(|line| format!("{line}\n")).collect()
}

#[tokio::test]
async fn a_request_sets_the_context_and_forbids_cutting_it() {
    let bare = Request::unchecked("".into(), [].into(), vec![]);
    let expected = json!({ "model": "m", "stream": true, "truncate": false, "shift": false,
        "options": { "num_ctx": 128_000, "num_predict": 8192 }, "messages": [] });
    for ending in ["", "/", "/v1", "/api/", "/api/chat"] {
        let stub = Stub::with(Provider::Ollama, |it| {
            it.base_url = Some(format!("{}{ending}", it.endpoint()))
        });
        let seen = stub.await.sent(&bare).await;
        assert!(seen.head.starts_with("POST /base/api/chat "), "{}", seen.head);
        assert_eq!(seen.json(), expected);
    }
    let stub = Stub::with(Provider::Ollama, |it| {
        (it.temperature, it.reasoning_effort) = (Some(0.0), Some(Effort::None));
        it.body.insert("options".into(), json!({ "seed": 7 }));
    });
    let sent = stub.await.sent_for(&[]).await.json();
    let options = json!({ "num_ctx": 128_000, "num_predict": 8192, "temperature": 0.0, "seed": 7 });
    assert_eq!((&sent["options"], &sent["think"]), (&options, &json!(false)));
    assert_eq!(sent["tools"][0]["function"]["name"], "read");
    assert_eq!(sent["messages"], json!([{ "role": "system", "content": "Be brief." }]));
}

#[tokio::test]
async fn thinking_text_and_calls_are_gathered_across_lines_and_all_go_back() {
    let call = |id, index, n| json!({ "id": id, "function": { "index": index, "name": "read", "arguments": { "n": n } } });
    let pieces = [
        json!({ "content": "", "thinking": "look " }),
        json!({ "content": "Größe", "thinking": "first" }),
        json!({ "tool_calls": [call("a", 0, 1)] }),
        json!({ "tool_calls": [call("b", 1, 2)] }),
    ];
    let (stub, body) = (Stub::new(Provider::Ollama).await, lines(&pieces, "stop"));
    let reply = stub.reply_at_every_split(&body).await;
    assert_eq!(calls(&reply), json!([["a", "read", { "n": 1 }], ["b", "read", { "n": 2 }]]));
    assert_eq!((tokens(&reply), reply.cut_off), ([30, 4, 0, 0], false));
    stub.fails_wherever_it_ends_before(&body, "\"done\":true").await;
    let message = json!({ "role": "assistant", "content": "Größe", "thinking": "look first",
        "tool_calls": [call("a", 0, 1), call("b", 1, 2)] });
    assert_eq!(
        stub.reply(json!({ "message": message, "done": true })).await.message,
        reply.message
    );

    let sent = stub.sent_for(&round(reply.message)).await.json();
    assert_eq!(sent["messages"][2], message);
    let result =
        json!({ "role": "tool", "tool_name": "read", "tool_call_id": "b", "content": "apple" });
    assert_eq!(sent["messages"][4], result);
    assert!(stub.reply(lines(&[], "length")).await.cut_off);
}

#[tokio::test]
async fn an_error_line_is_a_failure_and_an_overflow_is_known_as_one() {
    let stub = Stub::new(Provider::Ollama).await;
    let broken =
        "{\"message\":{\"content\":\"half\"},\"done\":false}\n{\"error\":\"runner died\"}\n";
    let outcome = stub.outcome(Answer::ok(broken)).await;
    assert!(
        matches!(outcome, Err(ModelError::Transient { message, .. }) if message.ends_with("runner died"))
    );
    let full = Answer::new(400, json!({ "error": "the input length exceeds the context length" }));
    assert!(matches!(stub.outcome(full).await, Err(ModelError::ContextFull(_))));
}
