use std::sync::Arc;
use std::time::Duration;

use flyball_actors::record::conversation::Message;
use serde_json::json;

use super::body::RequestBody;
use crate::door::{ModelError, Request};
use crate::models::chat::Chat;
use crate::models::stub::{Answer, Ending, KEY, Stub, awkward_history, request};
use crate::models::{ModelSettings, Provider, connect};
use crate::net::http::Http;

const HALF: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";
const STOP: &str = "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\n";

fn kind(error: &ModelError) -> &'static str {
    match error {
        ModelError::Transient { .. } | ModelError::Unreachable(_) => "transient",
        ModelError::ContextFull(_) => "full",
        ModelError::Permanent(_) | ModelError::Rejected(_) => "permanent",
    }
}

#[tokio::test]
async fn failures_are_told_apart_and_keep_the_providers_message() {
    let stub = Stub::new(Provider::OpenAi).await;
    for (status, code, words, expected) in [
        (408, "", "Timed out", "transient"),
        (429, "rate_limit_exceeded", "Slow down", "transient"),
        (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota", "transient"),
        (529, "overloaded_error", "Overloaded", "transient"),
        (200, "server_error", "Oops", "transient"),
        (400, "tool_use_failed", "Failed to call a function", "transient"),
        (429, "insufficient_quota", "You exceeded your current quota", "permanent"),
        (200, "insufficient_quota", "You exceeded your current quota", "permanent"),
        (401, "", "Wrong key", "permanent"),
        (402, "", "Pay first", "permanent"),
        (400, "invalid_request_error", "Unknown field", "permanent"),
        (400, "context_length_exceeded", "Too much", "full"),
        (200, "context_length_exceeded", "Too much", "full"),
        (400, "exceed_context_size_error", "Too much", "full"),
        (400, "invalid_request_error", "prompt is too long: 9 tokens > 8 maximum", "full"),
        (400, "", "The input token count (9) exceeds the maximum number of tokens allowed", "full"),
        (400, "", "the input length exceeds the context length", "full"),
        (400, "", "This model's maximum context length is 8 tokens", "full"),
        (413, "", "Too large", "full"),
    ] {
        let body = json!({ "error": { "type": code, "message": words } });
        let error = stub.outcome(Answer::new(status, body)).await.unwrap_err();
        assert_eq!(kind(&error), expected, "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn the_wait_is_read_in_each_of_its_forms() {
    let google = json!([{ "error": { "details": [{}, { "retryDelay": "1.5s" }] } }]).to_string();
    let date = "date: Mon, 01 Mar 2027 10:00:00 GMT\r\n";
    let stub = Stub::new(Provider::OpenAi).await;
    for (headers, body, millis) in [
        ("retry-after: 400000\r\n".to_owned(), "", Some(400_000_000)),
        ("retry-after: 1\r\nretry-after-ms: 250\r\n".into(), "", Some(250)),
        (format!("{date}retry-after: Mon, 01 Mar 2027 10:01:00 GMT\r\n"), "", Some(60_000)),
        ("retry-after: Sat, 01 Jan 2000 00:00:00 GMT\r\n".into(), "", Some(0)),
        (
            "retry-after: 1e300\r\n".into(),
            "",
            Some(flyball_policies::duration::LONGEST.as_millis()),
        ),
        ("retry-after: -3\r\n".into(), "", None),
        ("retry-after: NaN\r\n".into(), "", None),
        (String::new(), &google, Some(1500)),
    ] {
        let outcome = stub.outcome(Answer { headers, ..Answer::new(429, body) }).await;
        let Err(ModelError::Transient { retry_after, .. }) = outcome else { panic!("{outcome:?}") };
        assert_eq!(retry_after.map(|wait| wait.as_millis()), millis);
    }
    let never = Answer { headers: "x-should-retry: false\r\n".into(), ..Answer::new(500, "") };
    assert_eq!(kind(&stub.outcome(never).await.unwrap_err()), "permanent");
}

#[tokio::test]
async fn no_part_of_a_key_or_control_character_is_in_an_error() {
    let stub = Stub::new(Provider::OpenAi).await;
    for answer in [
        Answer::new(401, json!({ "error": { "message": format!("Bad \u{1b}[2J{KEY}.") } })),
        Answer::new(401, format!(r#"{{"detail":"{}"}}"#, KEY.replace('/', "\\/"))),
        Answer::new(500, format!("{}{KEY}", "€".repeat(660))),
        Answer { ending: Ending::Dropped, ..Answer::new(401, format!("Bad {}", &KEY[..9])) },
        Answer::ok(json!({ "choices": KEY })),
    ] {
        let error = stub.outcome(answer).await.unwrap_err().to_string();
        assert!(!error.contains(&KEY[..5]) && !error.contains('\u{1b}'), "{error}");
    }
    let quoted = format!("{}ghp{}", "x ".repeat(985), "_Zr8Kq2Wm5Xt9Lv3Nb7Hc1Pd6Fy4Gs0Ja8Ue2");
    let error = stub.outcome(Answer::new(400, quoted)).await.unwrap_err().to_string();
    assert!(error.ends_with("x x…"), "{error}");
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (stub, other) = (Stub::new(Provider::OpenAi).await, Stub::new(Provider::OpenAi).await);
    let headers = format!("location: {}\r\n", other.settings.endpoint());
    let error = stub.outcome(Answer { headers, ..Answer::new(307, "") }).await.unwrap_err();
    assert!(kind(&error) == "permanent" && error.to_string().contains("base_url"), "{error}");
    assert!(other.seen().is_empty());
}

#[tokio::test]
async fn a_response_that_breaks_or_never_ends_is_a_transient_failure() {
    let stub = Stub::new(Provider::OpenAi).await;
    let hasty =
        Stub::with(Provider::OpenAi, |it| it.timeout = Some(Duration::from_millis(50))).await;
    let flood = "x".repeat(1 << 20);
    for (stub, status, body, ending, why) in [
        (&stub, 200, HALF, Ending::Dropped, "body"),
        (&hasty, 200, HALF, Ending::Silent, "model.timeout"),
        (&stub, 200, &flood, Ending::Endless, "larger than 8 MiB"),
        (&stub, 200, &format!(":{flood}\n"), Ending::Endless, "larger than 64 MiB"),
        (&stub, 503, &flood, Ending::Endless, "xx…"),
        (&stub, 200, "<html>", Ending::Clean, "model.base_url"),
    ] {
        let error = stub.outcome(Answer { ending, ..Answer::new(status, body) }).await.unwrap_err();
        assert!(kind(&error) == "transient" && error.to_string().contains(why), "{error}");
    }
}

#[tokio::test]
async fn a_finished_reply_stands_whatever_becomes_of_the_connection() {
    let stub = Stub::new(Provider::OpenAi).await;
    for (rest, ending) in [
        ("", Ending::Dropped),
        ("", Ending::Silent),
        ("data: [DONE]\n\ndata: junk\n\n", Ending::Silent),
    ] {
        let answer = Answer { ending, ..Answer::ok(format!("{HALF}{STOP}{rest}")) };
        // This limit is far below the idle timeout, which would also end the wait.
        let reply = tokio::time::timeout(Duration::from_secs(60), stub.outcome(answer)).await;
        assert_eq!(reply.unwrap().unwrap().message.text(), "Hi");
    }
}

#[tokio::test]
async fn jobs_share_a_connection() {
    let (mut stub, http) = (Stub::new(Provider::OpenAi).await, Http::default());
    for _ in 0..3 {
        stub.model = connect(&stub.settings, &http).unwrap().model;
        stub.reply(format!("{HALF}{STOP}data: [DONE]\n\n")).await;
    }
    assert_eq!(stub.seen().iter().map(|seen| seen.connection).collect::<Vec<_>>(), [0, 0, 0]);
}

#[tokio::test]
async fn extra_fields_are_merged_and_a_table_can_be_removed() {
    let sent = async |extra| {
        let stub =
            Stub::with(Provider::OpenAi, |it| drop(it.body.insert("stream_options".into(), extra)));
        stub.await.sent_for(&[]).await.json().get("stream_options").cloned()
    };
    assert_eq!(sent(json!({ "more": 1 })).await, Some(json!({ "include_usage": true, "more": 1 })));
    assert_eq!(sent(json!(false)).await, None);
}

#[test]
fn a_body_made_from_the_last_one_equals_one_made_afresh() {
    let settings = ModelSettings::new(Provider::Mistral, "m");
    let (pool, mut random) = (request(&awkward_history()), fastrand::Rng::with_seed(5));
    let (mut body, mut messages, mut in_flight) = (RequestBody::default(), Vec::new(), Vec::new());
    for _ in 0..500 {
        match random.u8(..4) {
            0 => messages.truncate(random.usize(..=messages.len())),
            1 => messages.insert(0, Arc::new(Message::from("Summary."))),
            _ => messages.extend(random.choice(pool.messages()).cloned()),
        }
        let system = if random.u8(..8) == 0 { "".into() } else { pool.system().clone() };
        let tools = if random.u8(..8) == 0 { [].into() } else { pool.tools().clone() };
        let request = Request::unchecked(system, tools, messages.clone());
        let made = body.encode(&Chat, &settings, &request).unwrap();
        let fresh = RequestBody::default().encode(&Chat, &settings, &request).unwrap();
        assert_eq!(made, fresh);
        in_flight.extend(random.bool().then_some((made, fresh)));
    }
    assert!(in_flight.iter().all(|(made, fresh)| made == fresh));
}

#[test]
fn a_message_is_neither_encoded_nor_copied_again() {
    let (request, mut body) = (request(&awkward_history()), RequestBody::default());
    let mut encode =
        |provider| body.encode(&Chat, &ModelSettings::new(provider, "m"), &request).unwrap();
    let first = encode(Provider::OpenAi);
    let (address, bytes) = (first.as_ptr(), first.to_vec());
    drop(first);
    // Encoded anew, this history would come out differently for Mistral.
    let second = encode(Provider::Mistral);
    assert_eq!((second.as_ptr(), second.to_vec()), (address, bytes));
}
