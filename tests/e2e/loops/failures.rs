//! Retries, parking and fallback models.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use flyball::{EventKind, Status, Supervisor};
use serde_json::{Value, json};

use super::*;
use crate::mock::{self, Server};
use crate::site::{Ran, Site};

const QUICK: &str = "[retry]\nfirst_delay = 0\nmax_attempts = 3";

fn refusal(status: u16, code: &str, retry_after: &'static str) -> Response {
    let body = json!({ "error": { "message": format!("They say {code}"), "code": code } });
    (StatusCode::from_u16(status).unwrap(), [("retry-after", retry_after)], body.to_string())
        .into_response()
}

fn stream(chunks: &[Value]) -> Response {
    let events: String = chunks.iter().map(|it| format!("data: {it}\n\n")).collect();
    ([("content-type", "text/event-stream")], events).into_response()
}

/// A model that fails `times` times, and then says "Whole."
fn failing(times: usize, failure: impl Fn() -> Response + Send + Sync + 'static) -> Server {
    let count = AtomicUsize::new(0);
    Server::answering(move |request| match count.fetch_add(1, Ordering::Relaxed) < times {
        true => failure(),
        false => mock::completion(request, mock::say("Whole.")),
    })
}

fn of_type(ran: &Ran, kind: &str) -> Vec<Value> {
    ran.lines().into_iter().filter(|it| it["type"] == kind).collect()
}

#[test]
fn what_is_transient_is_tried_again_and_attempts_are_counted_truly() {
    for status in [408, 429, 500, 503, 529] {
        let (site, server) = (Site::new(), failing(2, move || refusal(status, "busy", "0")));
        site.job_file(&server.model(), QUICK);
        let failed =
            of_type(&site.flyball(&["run", "job.toml", "--json"]).exits(0), "request_failed");
        assert_eq!(Vec::from_iter(failed.iter().map(|it| &it["attempt"])), [1, 2]);
    }
    let (site, server) = (Site::new(), failing(9, || refusal(503, "busy", "0")));
    site.job_file(&server.model(), QUICK);
    let ran = site.flyball(&["run", "job.toml"]).exits(1);
    assert!(ran.err.contains("They say busy (after 3 attempts)"), "{}", ran.err);
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn nothing_of_a_broken_reply_runs_or_is_kept_and_observers_are_told() {
    let mut half = mock::call("write_file", json!({ "path": "ran", "content": "" }));
    half["content"] = "Half".into();
    let half = json!({ "choices": [{ "delta": half }] });
    let overloaded = json!({ "error": { "type": "overloaded_error", "message": "Overloaded" } });
    for chunks in [vec![half.clone()], vec![half, overloaded]] {
        let (site, server) = (Site::new(), failing(1, move || stream(&chunks)));
        site.job_file(&server.model(), &format!("policy.tier = 'automation'\n{QUICK}"));
        let ran = site.flyball(&["run", "job.toml", "--json"]).exits(0);
        let shown =
            ran.lines().iter().fold(String::new(), |shown, event| match event["type"].as_str() {
                Some("text_delta") => shown + event["text"].as_str().unwrap(),
                Some("text_discarded") => String::new(),
                _ => shown,
            });
        assert_eq!((&*shown, site.read("ran")), ("Whole.", None));
        assert_eq!(server.requests()[0], server.requests()[1]);
    }
}

#[test]
fn what_cannot_succeed_ends_at_once_with_the_providers_message() {
    for (status, code) in [(401, "invalid_api_key"), (429, "insufficient_quota"), (400, "nonsense")]
    {
        let (site, server) = (Site::new(), failing(9, move || refusal(status, code, "0")));
        site.job_file(&server.model(), QUICK);
        assert!(
            site.flyball(&["run", "job.toml"]).exits(1).err.contains(&format!("They say {code}"))
        );
        assert_eq!(server.requests().len(), 1);
    }
}

#[test]
fn a_wait_of_days_parks_the_job_and_shows_when_it_can_go_on() {
    let (site, server) = (Site::new(), failing(1, || refusal(429, "slow_down", "400000")));
    site.job_file(&server.model(), "");
    let earliest = jiff::Timestamp::now() + Duration::from_secs(399_999);
    let end = site.flyball(&["run", "job.toml", "--id", "j", "--json"]).exits(4).last();
    assert_eq!(end["reason"], "rate_limited");
    assert!(end["resume_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() > earliest);
    assert!(site.flyball(&["jobs"]).out.contains("parked: rate_limited until 2"));
    assert_eq!(site.flyball(&["resume", "j"]).exits(0).out, "Whole.\n");
}

#[tokio::test]
async fn retry_after_is_waited_for_without_counting_as_idleness() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let times = Arc::clone(&asked);
    let model = Acting::new(move |_, n| {
        times.lock().unwrap().push(std::time::Instant::now());
        if n == 0 { busy(Some(Duration::from_secs(3))) } else { says("Done.") }
    });
    assert_eq!(ending(&run(job(&model, &["budget.idle_timeout=2s"])).await), COMPLETED);
    let asked = asked.lock().unwrap();
    assert!(asked[1] - asked[0] >= Duration::from_secs(3));
}

#[tokio::test]
async fn a_job_that_waits_to_try_again_can_be_cancelled() {
    let model = Acting::new(|_, _| busy(Some(Duration::from_secs(600))));
    let supervisor = Supervisor::temporary().await.unwrap();
    let mut running = supervisor.start(job(&model, &[])).await.unwrap();
    let next = crate::site::until(&mut running, |it| match it {
        EventKind::RequestFailed { retry_in_ms, .. } => retry_in_ms,
        _ => None,
    });
    assert!(next.await > 590_000);
    running.control().unwrap().cancel();
    assert_eq!(ending(&running.wait().await), (Status::Stopped, "cancelled"));
}

#[test]
fn a_fallback_takes_over_and_the_first_model_is_left_alone_for_a_while() {
    for (status, wait, attempts) in [(503, "0", 3), (401, "0", 1), (429, "400000", 1)] {
        let (site, first) = (Site::new(), failing(99, move || refusal(status, "no", wait)));
        let second = Server::playing([mock::call("list_dir", json!({ "path": "." }))]);
        let fallback = second.model().replace("mock", "second");
        site.job_file(&first.model(), &format!("{QUICK}\n[[fallback]]\n{fallback}"));
        let replies =
            of_type(&site.flyball(&["run", "job.toml", "--json"]).exits(0), "model_replied");
        assert_eq!(Vec::from_iter(replies.iter().map(|it| &it["model"])), ["second"; 2]);
        assert_eq!(first.requests().len(), attempts);
    }
}

#[test]
fn when_every_model_fails_each_is_quoted() {
    let [first, second] = ["one", "two"].map(|code| failing(9, move || refusal(400, code, "0")));
    let site = Site::new();
    site.job_file(&first.model(), &format!("[[fallback]]\n{}", second.model()));
    let err = site.flyball(&["run", "job.toml"]).exits(1).err;
    assert!(err.contains("They say one") && err.contains("They say two"), "{err}");
}

#[test]
fn reasoning_goes_back_as_it_came_also_after_a_resume() {
    let mut reply = mock::call("list_dir", json!({ "path": "." }));
    reply["reasoning_content"] = "Ask ops@mailbox.org first.".into();
    reply["tool_calls"][0]["extra_content"] = json!({ "google": { "thought_signature": "c2ln" } });
    let (site, server) = (Site::new(), Server::playing([reply.clone()]));
    site.job_file(&server.model(), "");
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
    site.flyball(&["post", "j", "More."]).exits(0);
    site.flyball(&["resume", "j"]).exits(0);
    let sent = &server.requests()[2]["messages"][2];
    assert_eq!(sent["reasoning_content"], reply["reasoning_content"]);
    assert_eq!(sent["tool_calls"][0]["extra_content"], reply["tool_calls"][0]["extra_content"]);
}
