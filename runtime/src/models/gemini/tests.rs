use serde_json::{Value, json};

use crate::door::{ModelError, Request};
use crate::models::stub::{Answer, KEY, Stub, awkward_history, calls, events, round, tokens};
use crate::models::{Effort, Provider};

fn chunk(parts: Value, reason: Option<&str>) -> Value {
    json!({ "candidates": [{ "content": { "role": "model", "parts": parts }, "finishReason": reason }],
        "usageMetadata": { "promptTokenCount": 30, "cachedContentTokenCount": 16,
            "candidatesTokenCount": 4, "thoughtsTokenCount": 5 } })
}

#[tokio::test]
async fn a_request_names_the_model_in_its_path_and_holds_only_what_is_set() {
    let bare = Request::unchecked("".into(), [].into(), vec![]);
    let seen = Stub::new(Provider::Gemini).await.sent(&bare).await;
    assert!(seen.head.starts_with("POST /base/models/m:streamGenerateContent?alt=sse "));
    assert!(seen.head.contains(&format!("x-goog-api-key: {KEY}\r\n")));
    assert_eq!(
        seen.json(),
        json!({ "generationConfig": { "maxOutputTokens": 8192 }, "contents": [] })
    );

    let stub = Stub::with(Provider::Gemini, |it| {
        (it.name, it.stream, it.top_p) = ("models/m".into(), false, Some(0.9));
        it.reasoning_effort = Some(Effort::Low);
    });
    let seen = stub.await.sent_for(&["Go.".into()]).await;
    assert!(seen.head.starts_with("POST /base/models/m:generateContent "));
    let expected = json!({ "systemInstruction": { "parts": [{ "text": "Be brief." }] },
        "generationConfig": { "maxOutputTokens": 8192, "topP": 0.9, "thinkingConfig": { "thinkingLevel": "low" } },
        "tools": [{ "functionDeclarations": [{ "name": "read", "description": "Reads.",
            "parametersJsonSchema": { "type": "object", "properties": {} } }] }],
        "contents": [{ "role": "user", "parts": [{ "text": "Go." }] }] });
    assert_eq!(seen.json(), expected);
}

#[tokio::test]
async fn each_signature_goes_back_on_the_part_that_bore_it() {
    let parts = json!([
        { "text": "look first", "thought": true, "thoughtSignature": "b25l" },
        { "text": "Größe" },
        { "functionCall": { "id": "a", "name": "read", "args": { "n": 1 } }, "thoughtSignature": "dHdv" },
        { "functionCall": { "id": "b", "name": "read", "args": {} } },
        { "text": "", "thoughtSignature": "dGhyZWU=" },
    ]);
    let body = events(&[
        chunk(json!([parts[0], { "text": "Grö" }]), None),
        chunk(json!([{ "text": "ße" }, parts[2]]), None),
        chunk(json!([{ "functionCall": { "id": "b", "name": "read" } }, { "text": "" }]), None),
        chunk(json!([parts[4]]), Some("STOP")),
    ]);
    let stub = Stub::new(Provider::Gemini).await;
    let reply = stub.reply_at_every_split(&body.replace('\n', "\r\n")).await;
    assert_eq!(calls(&reply), json!([["a", "read", { "n": 1 }], ["b", "read", {}]]));
    assert_eq!(tokens(&reply), [30, 9, 16, 0]);
    stub.fails_wherever_it_ends_before(&body, "STOP").await;
    assert_eq!(stub.reply(chunk(parts.clone(), Some("STOP"))).await, reply);

    let sent = stub.sent_for(&round(reply.message)).await.json();
    assert_eq!(sent["contents"][1], json!({ "role": "model", "parts": parts }));
    let result = |id| json!({ "functionResponse": { "id": id, "name": "read", "response": { "output": "apple" } } });
    assert_eq!(sent["contents"][2], json!({ "role": "user", "parts": [result("a"), result("b")] }));
}

#[tokio::test]
async fn each_way_of_ending_is_told_apart() {
    let stub = Stub::new(Provider::Gemini).await;
    let ended = async |reason| stub.outcome(Answer::ok(chunk(json!([]), Some(reason)))).await;
    assert!(ended("MAX_TOKENS").await.unwrap().cut_off);
    assert!(
        matches!(ended("SAFETY").await, Err(ModelError::Permanent(why)) if why.contains("SAFETY"))
    );
    assert!(matches!(ended("MALFORMED_FUNCTION_CALL").await, Err(ModelError::Transient { .. })));
    let blocked = Answer::ok(json!({ "promptFeedback": { "blockReason": "OTHER" } }));
    assert!(matches!(stub.outcome(blocked).await, Err(ModelError::Permanent(_))));
}

#[tokio::test]
async fn an_awkward_history_is_sent_in_a_form_that_is_accepted() {
    let sent = Stub::new(Provider::Gemini).await.sent_for(&awkward_history()).await.json();
    let parts = |at: usize| &sent["contents"][at]["parts"];
    assert_eq!([parts(0), parts(1)], [&json!([{ "text": "(empty)" }]); 2]);
    assert_eq!(parts(3)[0]["thoughtSignature"], "skip_thought_signature_validator");
    assert_eq!(parts(4)[0]["functionResponse"]["response"], json!({ "error": "" }));
}
