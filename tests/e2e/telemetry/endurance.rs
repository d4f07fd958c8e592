//! The telemetry of retries, compactions and delegates.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::json;

use super::collector::{Collector, assert_has, object};
use crate::mock::{Server, call, completion, say, with_role};
use crate::site::Site;

const PRICE: &str = "price = { input = 10, output = 100 }";

#[test]
fn each_attempt_is_a_span_and_a_retry_stands_between_them() {
    let (site, collector, asked) = (Site::new(), Collector::new(), AtomicUsize::new(0));
    let model = Server::answering(move |request| match asked.fetch_add(1, Ordering::Relaxed) {
        0 => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")], "walnut").into_response(),
        _ => completion(request, say("Done.")),
    });
    site.job_file(&model.model(), "");
    collector.run(&site, &[]).exits(0);
    assert_eq!(collector.tree()[2..], ["  chat mock", "  flyball.request.retry", "  chat mock"]);
    let failed = json!({ "error.type": "transient", "http.response.status_code": 429 });
    assert_has(&collector.span("chat mock").attributes, failed);
    assert_has(&collector.span("invoke_agent job").attributes, json!({ "error.type": null }));
    assert_has(
        &collector.logs("flyball.request.retry")[0].attributes,
        json!({ "flyball.attempt": 1 }),
    );
    assert_eq!(
        collector.total("flyball.model.retries", json!({ "gen_ai.request.model": "mock" })).0,
        1.0
    );
    let transient = json!({ "error.type": "transient" });
    assert_eq!(collector.total("gen_ai.client.operation.duration", transient).1, 1);
    assert!(!collector.holds("walnut"));
}

#[test]
fn a_delegate_nests_under_its_call_and_its_cost_is_the_jobs() {
    let (site, collector) = (Site::new(), Collector::new());
    let model = Server::answering(|request| {
        let is_child = with_role(request, "user").any(|it| it.to_string().contains("Look."));
        let reply = match (with_role(request, "assistant").count(), is_child) {
            (0, false) => call("delegate", json!({ "task": "Look." })),
            (0, true) => call("list_dir", json!({ "path": "." })),
            _ => say("Done."),
        };
        completion(request, reply)
    });
    site.job_file(&format!("{}\n{PRICE}", model.model()), "");
    collector.run(&site, &[]).exits(0);

    #[rustfmt::skip]
    assert_eq!(collector.tree()[2..], [
        "  chat mock",
        "  execute_tool delegate",
        "    invoke_agent delegate",
        "      chat mock",
        "      execute_tool list_dir",
        "      chat mock",
        "  chat mock",
    ]);
    let is_four_requests = |dollars: f64| (dollars - 4.0 * 0.002).abs() < 1e-9;
    let job = object(&collector.span("invoke_agent job").attributes);
    assert!(is_four_requests(job["flyball.cost_usd"].as_f64().unwrap()), "{job}");
    assert!(is_four_requests(collector.total("flyball.cost.usd", json!({})).0));
    let input = json!({ "gen_ai.request.model": "mock", "gen_ai.token.type": "input" });
    assert_eq!(collector.total("flyball.tokens", input).0, 400.0);
}

#[test]
fn a_compaction_is_shown_and_its_request_is_paid_for() {
    let (site, collector, asked) = (Site::new(), Collector::new(), AtomicUsize::new(0));
    (0..4).for_each(|n| site.put(&format!("{n}.txt"), "word ".repeat(1000)));
    let model = Server::answering(move |request| match asked.fetch_add(1, Ordering::Relaxed) {
        n @ 0..4 => completion(request, call("read_file", json!({ "path": format!("{n}.txt") }))),
        4 => {
            let error = json!({ "code": "context_length_exceeded", "message": "Too long." });
            (StatusCode::BAD_REQUEST, axum::Json(json!({ "error": error }))).into_response()
        }
        _ => completion(request, say("Done.")),
    });
    site.job_file(&model.model(), "");
    collector.run(&site, &[]).exits(0);
    let tree = collector.tree();
    assert_eq!(
        tree[tree.len() - 3..],
        ["  chat mock", "  flyball.history.compacted", "  chat mock"]
    );
    assert_eq!(collector.total("flyball.compactions", json!({})).0, 1.0);
    let full = json!({ "error.type": "context_full" });
    assert_eq!(collector.total("gen_ai.client.operation.duration", full).1, 1);
    let answered = model.requests().len() as f64 - 1.0;
    let output = json!({ "gen_ai.token.type": "output" });
    assert_eq!(collector.total("flyball.tokens", output).0, answered * 10.0);
}
