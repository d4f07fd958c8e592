use serde_json::json;

use super::fixture::TestCluster;
use crate::mock::{Server, call};

const PARKS: &str = "[approval]\ntimeout = '0s'\non_timeout = 'park'";

/// Sets up a job whose one write needs approval.
fn asking(rest: &str) -> (TestCluster, Server) {
    let model = Server::playing([call("write_file", json!({ "path": "out", "content": "x" }))]);
    let cluster = TestCluster::new();
    cluster.site.job_file(&model.model(), rest);
    (cluster, model)
}

#[test]
fn a_third_process_answers_and_its_always_holds_on_another_worker_until_it_is_revoked() {
    let (cluster, model) = asking("");
    let (first, run) = (cluster.worker("first"), cluster.run("a"));
    let request = cluster.request();
    cluster.flyball(&["approve", &request, "--always"]).exits(0);
    assert!(run.wait().exits(0).err.contains(&format!("flyball approve {request} --temporal")));
    assert_eq!(cluster.site.read("out").unwrap(), "x");
    assert!(cluster.flyball(&["deny", &request]).exits(1).err.contains("it was granted"));
    cluster.reaches("a", "completed");

    drop(first);
    let _second = cluster.worker("second");
    cluster.run("b").wait().exits(0);
    let rule = cluster.entries("b", "call_decided").remove(0)["data"]["rule"].take();
    let remembered = rule.as_str().unwrap().strip_prefix("remembered:").unwrap();
    assert_eq!(cluster.flyball(&["grants", "--json"]).exits(0).last()["id"], remembered);

    cluster.flyball(&["grants", "revoke", remembered]).exits(0);
    let run = cluster.run("c");
    let asked = crate::site::wait_for("a new request", || {
        Some(cluster.request()).filter(|it| *it != request)
    });
    cluster.flyball(&["deny", &asked, "--reason", "not today"]).exits(0);
    run.wait().exits(0);
    assert!(model.results()[0].contains("not today"));
}

#[test]
fn a_parked_job_holds_no_worker_and_is_answered_without_one() {
    let (cluster, _model) = asking(PARKS);
    let worker = cluster.worker_with("first", |it| _ = it.args(["--max-running", "1"]));
    cluster.run("a").wait().exits(4);
    let request = cluster.request();
    cluster.run("b").wait().exits(4);
    assert_eq!(cluster.flyball(&["cancel", "b", "--json"]).exits(0).last()["status"], "stopped");

    // This starts the journal's workflow at once, as the end of its start delay would.
    let volume = cluster.runs("flyball/journal/a/", 1).remove(0)["execution"]["workflowId"].take();
    let wake = ["workflow", "signal-with-start", "--type", "flyball.record", "-t", "flyball"];
    let frame = r#"{"number":0,"of":"","part":0,"is_last":true,"by_driver":false,"sealed":false,"text":""}"#;
    let signal =
        ["-w", volume.as_str().unwrap(), "--signal-name", "frame", "--signal-input", frame];
    cluster.temporal(&[&wake[..], &signal].concat());
    worker.signal(nix::sys::signal::Signal::SIGTERM);
    worker.wait().exits(0);

    cluster.flyball(&["approve", &request]).exits(0);
    assert_eq!(cluster.site.read("out"), None);
    let _second = cluster.worker("second");
    cluster.reaches("a", "completed");
    assert_eq!(cluster.site.read("out").unwrap(), "x");
    assert_eq!(cluster.flyball(&["approvals", "--decided", "--json"]).exits(0).lines().len(), 2);
}

#[test]
fn a_long_wait_and_a_long_timeout_are_timers() {
    let write = call("write_file", json!({ "path": "out", "content": "x" }));
    let (cluster, model) =
        (TestCluster::new(), Server::playing([call("wait", json!({ "duration": "10s" })), write]));
    let keys = "[approval]\ntimeout = '10s'\non_timeout = 'deny'\n[budget]\npark_after = '1ms'";
    cluster.site.job_file(&model.model(), keys);
    let _worker = cluster.worker("only");
    cluster.run("j").wait().exits(4);
    cluster.reaches("j", "completed");
    let reasons: Vec<_> =
        cluster.entries("j", "job_ended").iter().map(|it| it["data"]["reason"].clone()).collect();
    assert_eq!(reasons, ["waiting", "approval", ""]);
    assert!(model.results()[1].contains("timed out"));
    assert!(cluster.runs("j", 3).iter().any(|run| cluster.history(run).contains("TIMER_FIRED")));
}
