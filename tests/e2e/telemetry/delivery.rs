//! The standard variables, and collectors that fail.

use axum::http::StatusCode;
use serde_json::json;

use super::collector::{Collector, assert_has};
use crate::mock::{Server, call};
use crate::site::{Ran, Site, wait_for};

/// A site whose job lists its workspace once.
fn listing() -> (Site, Server) {
    let (site, model) = (Site::new(), Server::playing([call("list_dir", json!({ "path": "." }))]));
    site.job_file(&model.model(), "");
    (site, model)
}

fn paths(variables: &[(&str, &str)]) -> Vec<String> {
    let ((site, _model), collector) = (listing(), Collector::new());
    assert_eq!(collector.run(&site, variables).exits(0).err, "");
    let mut paths = Vec::from_iter(collector.exports().into_iter().map(|it| it.path));
    paths.sort();
    paths.dedup();
    paths
}

#[track_caller]
fn only_warning(ran: Ran) -> String {
    let Ran { out, err, .. } = ran.exits(0);
    assert_eq!(out.trim(), "Done.");
    assert!(err.lines().count() == 1 && err.starts_with("warning: telemetry"), "{err}");
    err
}

#[test]
fn each_signal_is_sent_unless_a_variable_turns_it_off() {
    assert_eq!(paths(&[]), ["/v1/logs", "/v1/metrics", "/v1/traces"]);
    assert_eq!(paths(&[("OTEL_LOGS_EXPORTER", "none")]), ["/v1/metrics", "/v1/traces"]);
    assert_eq!(paths(&[("OTEL_TRACES_SAMPLER", "always_off")]), ["/v1/logs", "/v1/metrics"]);
    let unsampled = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00";
    assert_eq!(paths(&[("TRACEPARENT", unsampled)]), ["/v1/logs", "/v1/metrics"]);
    assert_eq!(paths(&[("OTEL_SDK_DISABLED", "true")]), [""; 0]);
}

#[test]
fn headers_and_the_resource_come_from_their_variables() {
    let ((site, _model), collector) = (listing(), Collector::new());
    let variables = [
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20t0k,x-team=a"),
        ("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=ci,service.name=beaten"),
        ("OTEL_SERVICE_NAME", "night-shift"),
    ];
    collector.run(&site, &variables).exits(0);
    for export in collector.exports() {
        assert_eq!(export.headers["authorization"], "Bearer t0k");
        assert_eq!(export.headers["content-type"], "application/x-protobuf");
    }
    let resource = collector.resource();
    assert_eq!(resource["service.name"], "night-shift");
    assert_eq!(resource["deployment.environment.name"], "ci");
    assert!(resource["service.instance.id"].is_string());
}

#[test]
fn a_command_that_runs_no_job_sends_nothing() {
    let (site, collector) = (Site::new(), Collector::new());
    Ran::from(collector.command(&site, &["jobs"]).output().unwrap()).exits(0);
    assert!(collector.exports().is_empty());
}

#[test]
fn a_bad_variable_gives_one_warning_and_the_job_runs() {
    let ((site, _model), collector) = (listing(), Collector::new());
    let warning = only_warning(collector.run(&site, &[("OTEL_EXPORTER_OTLP_PROTOCOL", "udp")]));
    assert!(warning.contains("OTEL_EXPORTER_OTLP_PROTOCOL") && collector.exports().is_empty());
}

#[test]
fn a_collector_that_refuses_gives_one_warning_with_the_cause_and_no_token() {
    let (site, _model) = listing();
    let collector = Collector::answering(|_| Some(StatusCode::UNAUTHORIZED));
    let url = format!("{}/t0k", collector.url);
    let warning = only_warning(collector.run(&site, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &url)]));
    assert!(warning.contains(&collector.url) && warning.contains("401"), "{warning}");
    assert!(!warning.contains("t0k"));
}

#[test]
fn a_collector_that_hangs_is_given_up_at_the_exit() {
    let ((site, _model), collector) = (listing(), Collector::answering(|_| None));
    let warning = only_warning(collector.run(&site, &[("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")]));
    assert!(warning.contains("at the exit"), "{warning}");
    assert_eq!(collector.exports().len(), 3, "each signal is tried, not one after another");
}

#[test]
fn what_does_not_fit_the_queue_is_dropped_and_counted() {
    let (site, _model) = listing();
    let collector = Collector::answering(|path| (path != "/v1/traces").then_some(StatusCode::OK));
    let warning = only_warning(collector.run(&site, &[("OTEL_BSP_MAX_QUEUE_SIZE", "2")]));
    assert!(warning.contains("the queue is full"), "{warning}");
    let full = json!({ "flyball.signal": "traces", "flyball.reason": "queue_full" });
    // The job makes five spans: its own, its start, two requests and a call.
    assert_eq!(collector.total("flyball.telemetry.dropped", full).0, 3.0);
}

#[test]
fn what_the_collector_refuses_is_counted() {
    let (site, model) =
        (Site::new(), Server::playing([call("write_file", json!({ "path": "a", "content": "" }))]));
    site.job_file(&model.model(), "[approval]\ntimeout = '1h'");
    let collector = Collector::answering(|path| {
        Some(if path == "/v1/traces" { StatusCode::BAD_REQUEST } else { StatusCode::OK })
    });
    let mut command = collector.command(&site, &["run", "job.toml", "--id", "j"]);
    command.env("OTEL_BSP_SCHEDULE_DELAY", "20").env("OTEL_METRIC_EXPORT_INTERVAL", "20");
    let child = command.spawn().unwrap();
    let failed = || {
        collector.total("flyball.telemetry.dropped", json!({ "flyball.reason": "export_failed" })).0
    };
    wait_for("the count of the start and the request", || (failed() == 2.0).then_some(()));
    site.flyball(&["cancel", "j"]).exits(0);
    Ran::from(child.wait_with_output().unwrap()).exits(3);
    let ended = &collector.logs("flyball.job.ended")[0];
    assert_has(&ended.attributes, json!({ "flyball.reason": "cancelled" }));
}

#[test]
fn logs_go_to_standard_error_under_rust_log() {
    let (site, _model) = listing();
    let mut command = site.command(&["run", "job.toml"]);
    let ran = Ran::from(command.env("RUST_LOG", "flyball=info").output().unwrap()).exits(0);
    assert_eq!(ran.out.trim(), "Done.");
    assert!(ran.err.contains("flyball.job.started") && ran.err.contains("flyball.job.ended"));
}

#[test]
fn a_back_end_that_takes_only_traces_is_warned_of_once_for_each_other_signal() {
    let (site, _model) = listing();
    let collector = Collector::answering(|path| {
        Some(if path == "/v1/traces" { StatusCode::OK } else { StatusCode::METHOD_NOT_ALLOWED })
    });
    let err = collector.run(&site, &[("OTEL_BLRP_SCHEDULE_DELAY", "1")]).exits(0).err;
    assert!(
        err.lines().count() == 2
            && err.contains("takes no logs")
            && err.contains("takes no metrics")
            && !err.contains("lost"),
        "{err}"
    );
}
