use std::time::Duration;

use axum::response::IntoResponse;
use flyball::OnTimeout;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn reasoning_arguments_and_progress_stream_without_secrets_and_each_event_reads_back() {
    let server = Server::answering(|request| {
        if crate::mock::with_role(request, "assistant").count() > 0 {
            return crate::mock::completion(request, say("Done."));
        }
        let piece = |json: &str| json!({ "tool_calls": [{ "index": 0, "id": "a", "function": { "name": "tick", "arguments": json } }] });
        let (start, end) = TOKEN.split_at(9);
        let thoughts = ["I use ", start, end].map(|it| json!({ "reasoning_content": it }));
        let deltas = thoughts.into_iter().chain(["{\"a\":\"", start, end, "\"}"].map(piece));
        let chunks = deltas
            .map(|it| json!({ "choices": [{ "delta": it }] }))
            .chain([json!({ "choices": [{ "finish_reason": "stop" }] })]);
        (
            [("content-type", "text/event-stream")],
            String::from_iter(chunks.map(|it| format!("data: {it}\n\n"))),
        )
            .into_response()
    });
    let tick = Tool::new(
        Manifest::new("tick", SideEffect::Read, "Ticks."),
        async |call: Context, (): ()| {
            call.report(format!("Half of {TOKEN}"));
            Ok("Tock.")
        },
    );
    let job = Job::from_toml(&format!("builtin_tools = false\n[model]\n{}", server.model()))
        .unwrap()
        .tool(tick.unwrap());
    let supervisor = Supervisor::temporary().await.unwrap();
    let (events, _) = follow(supervisor.send(job, "Go.").await.unwrap()).await;
    assert_eq!(server.results(), ["Tock."]);
    for (kind, start) in [
        ("reasoning_delta", "I use "),
        ("arguments_delta", "{\"a\":\""),
        ("call_progress", "Half of "),
    ] {
        assert!(
            texts(&events, kind).starts_with(&format!("{start}[REDACTED")),
            "{kind}: {events:?}"
        );
    }
    assert_eq!(serde_json::from_value::<Vec<Event>>(json!(events)).unwrap(), events);
    serde_json::from_value::<Event>(json!({ "type": "of_a_later_version", "job": "j", "more": 1 }))
        .unwrap();
}

#[test]
fn a_typed_setter_is_the_same_as_its_key() {
    let typed = Job::conversation()
        .max_turns(20)
        .max_duration(Duration::from_secs(3600))
        .max_total_tool_calls(5)
        .max_tokens(9)
        .max_cost_usd(0.5);
    let typed = typed.approval_timeout(Duration::from_secs(60), OnTimeout::Park);
    let budget = "budget={ max_turns = 20, max_duration = '1h', max_total_tool_calls = 5, max_tokens = 9, max_cost_usd = 0.5 }";
    assert_eq!(
        typed.settings,
        Job::new("")
            .set(&[budget, "approval={ timeout = '1m', on_timeout = 'park' }"])
            .unwrap()
            .settings
    );
}
