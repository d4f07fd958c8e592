//! The span tree of a real job, and the logs and audit entries that point into it.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode as Status;
use serde_json::json;

use super::collector::{Collector, assert_has, object};
use crate::mock::{Server, call, calls};
use crate::site::{Ran, Site, wait_for};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";
const SHELL: &str = "[policy]\ntier = 'automation'\ngrants = [{ tool = 'shell' }]";

fn traceparent() -> String {
    format!("00-{TRACE}-{PARENT}-01")
}

#[test]
fn a_job_is_a_tree_of_requests_and_calls_with_the_conventions_attributes() {
    let (site, collector) = (Site::new(), Collector::new());
    site.put("a.txt", "text");
    let model = Server::playing([
        call("read_file", json!({ "path": "a.txt" })),
        calls(&[("shell", json!({ "command": "ls" })), ("made_up", json!({}))]),
    ]);
    let keys =
        format!("{}\ntemperature = 0.5\nprice = {{ input = 10, output = 100 }}", model.model());
    site.job_file(&keys, "name = 'tidy'");
    assert_eq!(collector.run(&site, &[]).exits(0).err, "");

    #[rustfmt::skip]
    assert_eq!(collector.tree(), [
        "invoke_agent tidy",
        "  flyball.job.started",
        "  chat mock",
        "  execute_tool read_file",
        "  chat mock",
        "  execute_tool shell",
        "  execute_tool _OTHER",
        "  chat mock",
    ]);
    let (job, chat) = (collector.span("invoke_agent tidy"), collector.span("chat mock"));
    assert_eq!((job.kind(), chat.kind()), (SpanKind::Internal, SpanKind::Client));
    assert!(job.parent_span_id.is_empty());
    assert!(collector.spans().iter().all(|it| it.end_time_unix_nano <= job.end_time_unix_nano));
    assert_has(
        &job.attributes,
        json!({
            "gen_ai.operation.name": "invoke_agent", "gen_ai.provider.name": "openai",
            "gen_ai.agent.name": "tidy", "gen_ai.conversation.id": "j", "flyball.status": "completed",
            "gen_ai.usage.input_tokens": 300, "gen_ai.usage.output_tokens": 30, "error.type": null,
        }),
    );
    assert_has(
        &chat.attributes,
        json!({
            "gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "mock", "gen_ai.request.stream": true,
            "gen_ai.request.temperature": 0.5, "server.address": "127.0.0.1",
            "gen_ai.response.finish_reasons": ["tool_call"], "flyball.cost_usd": 0.002,
            "gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10,
        }),
    );
    assert_has(
        &collector.span("execute_tool read_file").attributes,
        json!({
            "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "read_file",
            "gen_ai.tool.call.id": "c0", "flyball.call": "1.0", "flyball.verdict": "allow",
            "flyball.rule": "tier:operator", "flyball.status": "ok", "error.type": null,
        }),
    );
    let refused = collector.span("execute_tool shell");
    let why = json!({ "flyball.verdict": "deny", "flyball.rule": "tier:operator", "error.type": "denied" });
    assert_has(&refused.attributes, why);
    assert_eq!(refused.status.as_ref().unwrap().code(), Status::Error);
    let log = &collector.logs("flyball.call.refused")[0];
    assert_eq!((&log.trace_id, &log.span_id), (&job.trace_id, &refused.span_id));
    assert_has(
        &log.attributes,
        json!({ "gen_ai.tool.name": "shell", "flyball.rule": "tier:operator" }),
    );
    assert_eq!(collector.logs("flyball.job.ended")[0].span_id, job.span_id);
}

#[test]
fn a_reply_is_named_as_its_server_named_it() {
    let (site, collector) = (Site::new(), Collector::new());
    let model = Server::answering(|_| {
        let choice = json!({ "message": { "content": "Hi." }, "finish_reason": "stop" });
        axum::Json(json!({ "id": "r-1", "model": "mock-2026", "choices": [choice] }))
            .into_response()
    });
    site.job_file(&model.model(), "");
    collector.run(&site, &[]).exits(0);
    assert_has(
        &collector.span("chat mock").attributes,
        json!({
            "gen_ai.response.id": "r-1", "gen_ai.response.model": "mock-2026",
            "gen_ai.response.finish_reasons": ["stop"], "gen_ai.usage.input_tokens": null,
        }),
    );
}

#[test]
fn a_failed_request_gives_its_kind_of_error_and_not_the_providers_message() {
    let (site, collector) = (Site::new(), Collector::new());
    let model = Server::answering(|_| (StatusCode::FORBIDDEN, "you said walnut").into_response());
    site.job_file(&model.model(), "");
    assert!(collector.run(&site, &[]).exits(1).err.contains("walnut"));
    let (job, chat) = (collector.span("invoke_agent job"), collector.span("chat mock"));
    assert_has(
        &chat.attributes,
        json!({ "error.type": "permanent", "http.response.status_code": 403 }),
    );
    assert_has(&job.attributes, json!({ "flyball.status": "failed", "error.type": "permanent" }));
    assert_eq!(job.status.unwrap().code(), Status::Error);
    assert!(!collector.holds("walnut"));
}

#[test]
fn a_job_joins_traceparent_and_passes_it_to_its_workers_and_its_audit_entries() {
    let (site, collector) = (Site::new(), Collector::new());
    let model =
        Server::playing([call("shell", json!({ "command": "echo $TRACEPARENT $TRACESTATE" }))]);
    site.job_file(&model.model(), SHELL);
    collector.run(&site, &[("TRACEPARENT", &traceparent()), ("TRACESTATE", "a=1")]).exits(0);

    let job = collector.span("invoke_agent job");
    assert_eq!([job.trace_id, job.parent_span_id].map(hex::encode), [TRACE, PARENT]);
    let call = hex::encode(collector.span("execute_tool shell").span_id);
    assert!(
        model.results()[0].contains(&format!("00-{TRACE}-{call}-01 a=1")),
        "{:?}",
        model.results()
    );
    let entries = site.flyball(&["audit", "--job", "j", "--json"]).lines();
    assert!(entries.len() > 5 && entries.iter().all(|it| it["trace_id"] == TRACE), "{entries:#?}");
    site.flyball(&["audit", "verify"]).exits(0);
}

#[test]
fn with_no_collector_traceparent_is_passed_on_as_it_came_and_a_bad_one_not_at_all() {
    for (given, passed) in [(traceparent(), traceparent()), ("00-zz".into(), String::new())] {
        let site = Site::new();
        let model =
            Server::playing([call("shell", json!({ "command": "echo \"<$TRACEPARENT>\"" }))]);
        site.job_file(&model.model(), SHELL);
        let output = site.command(&["run", "job.toml"]).env("TRACEPARENT", given).output();
        Ran::from(output.unwrap()).exits(0);
        assert!(model.results()[0].contains(&format!("<{passed}>")), "{:?}", model.results());
    }
}

#[test]
fn a_parked_job_leaves_its_call_open_and_its_resume_links_back() {
    let (site, collector) = (Site::new(), Collector::new());
    let model = Server::playing([call("write_file", json!({ "path": "a", "content": "x" }))]);
    site.job_file(&model.model(), "[approval]\ntimeout = '1ms'\non_timeout = 'park'");
    collector.run(&site, &[]).exits(4);
    let request = site.flyball(&["approvals", "--json"]).last()["id"].clone();
    site.flyball(&["approve", request.as_str().unwrap()]).exits(0);
    Ran::from(collector.command(&site, &["resume", "j"]).output().unwrap()).exits(0);

    let named = |name| Vec::from_iter(collector.spans().into_iter().filter(|it| it.name == name));
    let [first, second] = &named("invoke_agent job")[..] else { panic!("{:#?}", collector.tree()) };
    assert_ne!(first.trace_id, second.trace_id);
    assert_eq!(
        (&second.links[0].trace_id, &second.links[0].span_id),
        (&first.trace_id, &first.span_id)
    );
    assert_has(
        &first.attributes,
        json!({ "flyball.status": "parked", "flyball.reason": "approval" }),
    );
    assert_has(
        &second.attributes,
        json!({ "flyball.status": "completed", "flyball.resumed": true }),
    );
    let (waits, calls) = (named("flyball.approval.wait"), named("execute_tool write_file"));
    assert_eq!(waits[0].parent_span_id, calls[0].span_id);
    assert_has(
        &waits[0].attributes,
        json!({ "flyball.outcome": "left_open", "flyball.approval": request }),
    );
    assert_has(&waits[1].attributes, json!({ "flyball.outcome": "granted" }));
    assert_has(
        &calls[0].attributes,
        json!({ "flyball.status": "parked", "flyball.verdict": "ask" }),
    );
    let rule = format!("approval:{}", request.as_str().unwrap());
    assert_has(&calls[1].attributes, json!({ "flyball.status": "ok", "flyball.rule": rule }));
    let entries = site.flyball(&["audit", "--job", "j", "--json"]).lines();
    let answer = entries.iter().find(|it| it["type"] == "approval_ended").unwrap();
    assert_eq!(answer["trace_id"], hex::encode(&first.trace_id));
}

#[test]
fn a_job_is_visible_while_it_runs_and_an_interrupted_one_still_flushes() {
    let (site, collector) = (Site::new(), Collector::new());
    let model = Server::playing([call("write_file", json!({ "path": "a", "content": "x" }))]);
    site.job_file(&model.model(), "[approval]\ntimeout = '1h'");
    let mut command = collector.command(&site, &["run", "job.toml"]);
    command.env("OTEL_BSP_SCHEDULE_DELAY", "20").env("OTEL_METRIC_EXPORT_INTERVAL", "20");
    let child = command.spawn().unwrap();
    let is_shown = || {
        let gauges = ["flyball.jobs.running", "flyball.approvals.open"];
        gauges.iter().all(|gauge| collector.total(gauge, json!({})).0 == 1.0)
            && collector.tree() == ["flyball.job.started", "chat mock"]
            && !collector.logs("flyball.approval.wait").is_empty()
    };
    wait_for("the running job", || is_shown().then_some(()));
    let pid = nix::unistd::Pid::from_raw(child.id().try_into().unwrap());
    nix::sys::signal::kill(pid, nix::sys::signal::SIGTERM).unwrap();
    Ran::from(child.wait_with_output().unwrap()).exits(130);
    assert_eq!(
        object(&collector.span("invoke_agent job").attributes)["flyball.status"],
        "interrupted"
    );
    assert_eq!(collector.total("flyball.jobs.running", json!({})).0, 0.0);
    assert_eq!(collector.total("flyball.approvals.open", json!({})).0, 0.0);
}

#[test]
fn a_rate_wait_is_a_span_below_what_waited() {
    let (site, collector) = (Site::new(), Collector::new());
    let list = |path| ("list_dir", json!({ "path": path }));
    let model = Server::playing([calls(&[list("."), list("./")])]);
    site.job_file(&model.model(), "[rate_limit]\ntools = { max = 1, window = '2s' }");
    collector.run(&site, &[]).exits(0);
    assert!(collector.tree().contains(&"    flyball.rate.wait".into()), "{:#?}", collector.tree());
    let (seconds, waits) =
        collector.total("flyball.rate.wait", json!({ "flyball.window": "tools" }));
    assert!(seconds > 0.0 && waits == 1);
}
