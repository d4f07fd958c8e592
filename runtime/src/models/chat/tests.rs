use serde_json::{Value, json};

use crate::door::{ModelError, Request};
use crate::models::stub::{Answer, KEY, Stub, awkward_history, calls, events, round, tokens};
use crate::models::{Effort, ModelSettings, Provider};

const ONE: &str = r#"{"n":1}"#;
const TWO: &str = r#"{"n":2}"#;

fn delta(delta: Value) -> Value {
    json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": null }], "usage": null })
}

fn finish(reason: &str) -> Value {
    json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": reason }] })
}

/// A stream of call pieces, each given as `[index, id, name, arguments]`.
fn pieces(pieces: &Value, reason: &str) -> String {
    let chunks = pieces.as_array().unwrap().iter().map(|it| {
        let function = json!({ "name": it[2], "arguments": it[3] });
        delta(json!({ "tool_calls": [{ "index": it[0], "id": it[1], "function": function }] }))
    });
    events(&chunks.chain([finish(reason)]).collect::<Vec<_>>()) + "data: [DONE]\n\n"
}

#[tokio::test]
async fn a_request_holds_only_what_is_set() {
    let stub = Stub::new(Provider::OpenAi).await;
    let seen = stub.sent(&Request::unchecked("".into(), [].into(), vec![])).await;
    assert!(seen.head.starts_with("POST /base/chat/completions "));
    assert!(seen.head.contains(&format!("authorization: Bearer {KEY}\r\n")));
    let expected = json!({ "model": "m", "stream": true, "stream_options": { "include_usage": true },
        "max_tokens": 8192, "messages": [] });
    assert_eq!(seen.json(), expected);
}

#[tokio::test]
async fn settings_and_tools_pass_through() {
    let stub = Stub::with(Provider::OpenAi, |it| {
        (it.stream, it.temperature, it.top_p) = (false, Some(0.2), Some(0.9));
        it.reasoning_effort = Some(Effort::Low);
        it.body.insert("max_completion_tokens".into(), json!(100));
    });
    let function = json!({ "name": "read", "description": "Reads.",
        "parameters": { "type": "object", "properties": {} } });
    let expected = json!({ "model": "m", "stream": false, "temperature": 0.2, "top_p": 0.9,
        "reasoning_effort": "low", "max_completion_tokens": 100,
        "tools": [{ "type": "function", "function": function }],
        "messages": [{ "role": "system", "content": "Be brief." }, { "role": "user", "content": "Go." }] });
    assert_eq!(stub.await.sent_for(&["Go.".into()]).await.json(), expected);
}

#[test]
fn openai_itself_gets_the_newer_name_of_the_limit() {
    use crate::models::wire::Api;
    let fields = super::Chat.fields(&ModelSettings::new(Provider::OpenAi, "m"), None, &[]);
    assert_eq!((&fields["max_completion_tokens"], fields.get("max_tokens")), (&json!(8192), None));
}

#[tokio::test]
async fn a_stream_reads_the_same_at_every_split_and_fails_when_unfinished() {
    let call = |function| {
        delta(json!({ "tool_calls": [{ "index": 0, "id": "a", "function": function }] }))
    };
    let body = format!(
        ": ping\n\n{}data: [DONE]\n\n",
        events(&[
            delta(json!({ "role": "assistant", "content": "Größe 字", "tool_calls": null })),
            call(json!({ "name": "read", "arguments": "{\"n\"" })),
            call(json!({ "arguments": ":1}" })),
            finish("tool_calls"),
            json!({ "choices": [], "usage": { "prompt_tokens": 30, "completion_tokens": 4,
                "total_tokens": 39, "prompt_tokens_details": { "cached_tokens": 16 } } }),
        ])
    );
    let stub = Stub::new(Provider::OpenAi).await;
    let reply = stub.reply_at_every_split(&body).await;
    assert_eq!(reply.message.text(), "Größe 字");
    assert_eq!(calls(&reply), json!([["a", "read", { "n": 1 }]]));
    assert_eq!(tokens(&reply), [30, 9, 16, 0]);
    assert_eq!(stub.reply_at_every_split(&body.replace('\n', "\r\n")).await, reply);
    for other in
        [body.replace('\n', "\r"), body.replace("\n\n", "\n"), body.replace("data: ", "data:")]
    {
        assert_eq!(stub.reply(format!("\u{feff}{}", other.trim_end())).await, reply);
    }
    stub.fails_wherever_it_ends_before(&body, "\"finish_reason\":\"tool_calls\"").await;
}

#[tokio::test]
async fn calls_are_joined_however_a_server_labels_their_pieces() {
    let one = |id| json!([[id, "read", { "n": 1 }]]);
    let two = |a, b| json!([[a, "read", { "n": 1 }], [b, "read", { "n": 2 }]]);
    let (start, end) = ONE.split_at(3);
    let cases = [
        (json!([[null, "a", "read", null], [null, "", null, ONE]]), one("a")),
        (json!([[null, "a", "read", ONE], [null, "b", "read", TWO]]), two("a", "b")),
        (json!([[0, "a", "read", ONE], [0, "b", "read", TWO]]), two("a", "b")),
        (json!([[0, "", "read", ONE], [0, "", "read", TWO]]), two("", "")),
        (json!([[0, "", "read", ONE], [0, "", "read", ""], [0, "", null, TWO]]), two("", "")),
        (json!([[0, "a", "read", ONE], [1, "a", "read", TWO]]), two("a", "a")),
        (
            json!([[1, "a", "read", start], [2, "b", "read", TWO], [1, null, null, end]]),
            two("a", "b"),
        ),
        (json!([[0, "a", "read", { "n": 1 }]]), one("a")),
        (json!([[0, 7, "read", ONE]]), one("7")),
        (json!([[0, "a", "read", start], [0, "a", "read", end], [0, "a", "read", ""]]), one("a")),
        (json!([[0, "a", "re", ""], [0, null, "ad", ONE]]), one("a")),
        (json!([[0, "a", "read", start], [0, "b", null, end]]), one("a")),
        (json!([[0, "a", "read", start], [1, null, null, end]]), one("a")),
        (json!([[0, "a", "read", "{}"], [0, null, null, ONE]]), one("a")),
        (json!([[0, "a", "read", ONE], [0, "a", "read", ONE]]), one("a")),
        (json!([[0, null, null, ""]]), json!([])),
        (
            json!([[0, "a", "list", ""], [1, "b", "list", "null"]]),
            json!([["a", "list", {}], ["b", "list", {}]]),
        ),
    ];
    let stub = Stub::new(Provider::OpenAi).await;
    for (sent, expected) in cases {
        assert_eq!(calls(&stub.reply(pieces(&sent, "stop")).await), expected, "{sent}");
    }
}

#[tokio::test]
async fn arguments_that_cannot_be_read_are_never_repaired() {
    let deep = format!("{}1{}", "{\"a\":".repeat(100), "}".repeat(100));
    let stub = Stub::new(Provider::OpenAi).await;
    for (arguments, reason, why) in [
        (r#"{"text":"hal"#, "length", "cut off"),
        (r#"{"text":"hal"#, "stop", "cut off"),
        ("", "length", "cut off"),
        ("{'n': 1}", "stop", "not valid JSON"),
        ("[1]", "stop", "not an object"),
        (&deep, "stop", "nested"),
    ] {
        let reply = stub.reply(pieces(&json!([[0, "a", "write", arguments]]), reason)).await;
        let call = reply.message.calls().next().unwrap();
        assert!(call.unreadable.as_ref().unwrap().contains(why), "{call:?}");
        assert_eq!((&call.arguments, reply.cut_off), (&json!({}), reason == "length"));
    }
}

#[tokio::test]
async fn a_whole_reply_is_read_although_a_stream_was_asked_for() {
    let call = |arguments| json!({ "function": { "name": "read", "arguments": arguments } });
    let content = json!([{ "type": "thinking", "thinking": [] }, { "type": "text", "text": "Hi" }]);
    let message =
        json!({ "content": content, "tool_calls": [call(ONE), call(TWO)], "refusal": null });
    let body = json!({ "choices": [{ "message": message }], "usage": { "prompt_tokens": 0 } });
    let stub = Stub::new(Provider::OpenAi).await;
    let reply = stub.reply_at_every_split(&format!("{body:#}")).await;
    assert_eq!((reply.message.text().as_str(), reply.usage), ("Hi", None));
    assert_eq!(calls(&reply), json!([["", "read", { "n": 1 }], ["", "read", { "n": 2 }]]));
    assert_eq!(stub.reply(&body).await, reply);
}

#[tokio::test]
async fn reasoning_and_signatures_go_back_as_they_came_and_only_to_their_provider() {
    let signature = r#"{"z": {"thought_signature":"c2ln"},"a":1.0}"#;
    let detail = |text, signature| json!([{ "type": "reasoning.text", "index": 0, "text": text, "signature": signature }]);
    let call = json!({ "id": "a", "function": { "name": "read", "arguments": ONE }, "extra_content": "@" });
    let body = events(&[
        delta(json!({ "reasoning_content": "look ", "reasoning_details": detail("a", "") })),
        delta(json!({ "reasoning_content": "first", "reasoning_details": detail("b", "s") })),
        delta(json!({ "tool_calls": [call] })),
        finish("stop"),
    ]);
    let stub = Stub::new(Provider::DeepSeek).await;
    let history = round(stub.reply(body.replace("\"@\"", signature)).await.message);
    let seen = stub.sent_for(&history).await;
    assert!(seen.body.contains(&format!(r#""extra_content":{signature}}}]"#)), "{}", seen.body);
    let messages = &seen.json()["messages"];
    assert_eq!(messages[2]["reasoning_content"], "look first");
    assert_eq!(messages[2]["reasoning_details"], detail("ab", "s"));
    assert_eq!(messages[2]["tool_calls"][0]["function"]["arguments"], ONE);
    assert_eq!(messages[3], json!({ "role": "tool", "tool_call_id": "a", "content": "apple" }));
    let elsewhere = Stub::new(Provider::Groq).await.sent_for(&history).await.body;
    assert!(!elsewhere.contains("reasoning") && !elsewhere.contains("c2ln"), "{elsewhere}");
}

#[tokio::test]
async fn an_awkward_history_is_sent_in_a_form_that_is_accepted() {
    let sent = Stub::new(Provider::OpenAi).await.sent_for(&awkward_history()).await.json();
    let function = json!({ "name": "fs_read_file", "arguments": "{}" });
    let call = json!({ "id": "functions.read:0", "type": "function", "function": function });
    assert_eq!(sent["messages"][2], json!({ "role": "assistant", "content": "(empty)" }));
    assert_eq!(
        sent["messages"][4],
        json!({ "role": "assistant", "content": null, "tool_calls": [call] })
    );
    let sent = Stub::new(Provider::Mistral).await.sent_for(&awkward_history()).await.json();
    assert_eq!([5, 6, 7].map(|at| &sent["messages"][at]["role"]), ["tool", "assistant", "user"]);
    assert_eq!(sent.get("stream_options"), None);
}

#[tokio::test]
async fn a_failure_within_a_stream_gives_no_reply() {
    let half = events(&[delta(json!({ "content": "half" }))]);
    let stub = Stub::new(Provider::OpenAi).await;
    for rest in [
        events(&[json!({ "error": { "message": "busy now" } }), finish("stop")]),
        events(&[
            json!({ "choices": [{ "error": { "message": "busy now" }, "finish_reason": "stop" }] }),
        ]),
        "event: error\ndata: busy now\n\ndata: [DONE]\n\n".into(),
        "error: {\"message\":\"busy now\"}\n\ndata: [DONE]\n\n".into(),
        "{\"error\":\"busy now\"}\n".into(),
    ] {
        let outcome = stub.outcome(Answer::ok(format!("{half}{rest}"))).await;
        let is_told = matches!(&outcome, Err(ModelError::Transient { message, .. }) if message.ends_with("busy now"));
        assert!(is_told, "{rest}: {outcome:?}");
    }
    let ended =
        async |reason| stub.outcome(Answer::ok(half.clone() + &events(&[finish(reason)]))).await;
    assert!(matches!(ended("error").await, Err(ModelError::Transient { .. })));
    assert!(matches!(ended("content_filter").await, Err(ModelError::Permanent(_))));
    assert_eq!(stub.reply(half + "data: [DONE]\n\n").await.message.text(), "half");
    stub.outcome(Answer::ok("data: [DONE]\n\n")).await.unwrap_err();
}
