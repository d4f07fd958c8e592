//! The values of a real job's metrics.

use serde_json::json;

use super::collector::{Collector, points};
use crate::mock::{Server, call, calls, say};
use crate::site::Site;

#[test]
fn the_metrics_add_up_to_what_the_job_did() {
    let (site, collector) = (Site::new(), Collector::new());
    site.put("a.txt", "text");
    let read = |path| ("read_file", json!({ "path": path }));
    let model = Server::playing([
        calls(&[read("a.txt"), read("missing.txt"), read("../job.toml")]),
        call("write_file", json!({ "path": "b", "content": "x" })),
        say("Done."),
    ]);
    let keys = format!("{}\nprice = {{ input = 10, output = 100 }}", model.model());
    site.job_file(&keys, "[approval]\ntimeout = '1ms'\non_timeout = 'deny'");
    collector.run(&site, &[]).exits(0);

    let sum = |name, labels| collector.total(name, labels).0;
    let count = |name, labels| collector.total(name, labels).1;
    assert_eq!(sum("flyball.jobs", json!({ "flyball.status": "completed" })), 1.0);
    assert_eq!(sum("flyball.tool.calls", json!({})), 4.0);
    for (tool, verdict, rule, status) in [
        ("read_file", "allow", "tier:operator", "ok"),
        ("read_file", "allow", "tier:operator", "failed"),
        ("read_file", "deny", "boundary:outside_workspace", "denied"),
        ("write_file", "deny", "approval", "denied"),
    ] {
        let labels = json!({ "gen_ai.tool.name": tool, "flyball.verdict": verdict,
            "flyball.rule": rule, "flyball.status": status });
        assert_eq!(sum("flyball.tool.calls", labels), 1.0, "{rule} {status}");
    }
    assert_eq!(sum("flyball.boundary.violations", json!({ "flyball.scope": "read" })), 1.0);
    assert_eq!(count("flyball.approval.wait", json!({ "flyball.outcome": "timed_out" })), 1);
    let of_model = json!({ "gen_ai.operation.name": "chat", "gen_ai.request.model": "mock" });
    assert_eq!(count("gen_ai.client.operation.duration", of_model.clone()), 3);
    assert_eq!(count("gen_ai.client.operation.time_to_first_chunk", of_model), 3);
    for (kind, tokens) in [("input", 300.0), ("output", 30.0)] {
        let labels = json!({ "gen_ai.token.type": kind });
        assert_eq!(collector.total("gen_ai.client.token.usage", labels), (tokens, 3));
    }
    assert_eq!(
        (count("flyball.gate.duration", json!({})), count("flyball.tool.duration", json!({}))),
        (4, 2)
    );
    assert!(count("flyball.commit.duration", json!({})) > 0);
    let metrics = collector.metrics();
    let unit = |name: &str| &*metrics.iter().find(|it| it.name == name).unwrap().unit;
    assert_eq!([unit("gen_ai.client.token.usage"), unit("flyball.job.duration")], ["{token}", "s"]);
}

#[test]
fn a_budget_stop_is_counted_by_its_key() {
    let (site, collector) = (Site::new(), Collector::new());
    let model =
        Server::playing([1, 2].map(|n| call("read_file", json!({ "path": n.to_string() }))));
    site.job_file(&model.model(), "[budget]\nmax_total_tool_calls = 1");
    collector.run(&site, &[]).exits(3);
    let reason = json!({ "flyball.reason": "max_total_tool_calls" });
    assert_eq!(collector.total("flyball.budget.stops", reason).0, 1.0);
    assert_eq!(collector.total("flyball.jobs", json!({ "flyball.status": "stopped" })).0, 1.0);
}

#[test]
fn a_workers_restart_is_counted_and_shown_in_its_call() {
    let (site, collector) = (Site::new(), Collector::new());
    let model = Server::playing([call("shell", json!({ "command": "kill -9 $PPID; sleep 600" }))]);
    let rules = "[policy]\ntier = 'automation'\ngrants = [{ tool = 'shell' }]\n[sandbox]\nlevel = 'process'";
    site.job_file(&model.model(), rules);
    collector.run(&site, &[]).exits(0);
    assert_eq!(collector.total("flyball.worker.restarts", json!({})).0, 1.0);
    let (restart, call) =
        (collector.span("flyball.worker.restarted"), collector.span("execute_tool shell"));
    assert_eq!(restart.parent_span_id, call.span_id);
}

#[test]
fn no_label_grows_with_what_a_model_makes_up() {
    let series = |inventions: usize| {
        let (site, collector) = (Site::new(), Collector::new());
        let model = Server::playing(Vec::from_iter((0..inventions).map(|n| {
            calls(&[
                (&format!("walnut_{n}"), json!({})),
                ("read_file", json!({ "path": format!("../walnut{n}") })),
                ("write_file", json!({ "path": format!("walnut{n}"), "content": "x" })),
                ("list_dir", json!({ "path": format!("{}.", "./".repeat(n)) })),
            ])
        })));
        site.job_file(&model.model(), "[approval]\ntimeout = '1ms'\non_timeout = 'deny'");
        collector.run(&site, &[]).exits(0);
        assert!(!collector.holds("walnut"));
        collector.metrics().into_iter().flat_map(points).count()
    };
    assert_eq!(series(1), series(3));
}

#[test]
fn the_manual_lists_every_metric() {
    let manual = include_str!("../../../docs/observability.md");
    for metric in flyball_actors::telemetry::metric::ALL {
        assert!(manual.contains(&format!("| `{}` |", metric.name)), "{}", metric.name);
    }
}
