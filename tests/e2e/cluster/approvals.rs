use serde_json::json;

use super::fleet::Fleet;
use crate::mock::{Server, call};

const PARKS: &str = "[approval]\ntimeout = '0s'\non_timeout = 'park'";

/// A job whose one write needs an answer.
fn asking(rest: &str) -> (Fleet, Server) {
    let model = Server::playing([call("write_file", json!({ "path": "out", "content": "x" }))]);
    let fleet = Fleet::new();
    fleet.site.job_file(&model.model(), rest);
    (fleet, model)
}

#[test]
fn a_third_process_answers_and_its_always_holds_on_another_worker_until_it_is_revoked() {
    let (fleet, model) = asking("");
    let (first, run) = (fleet.worker("first"), fleet.run("a"));
    let request = fleet.request();
    fleet.flyball(&["approve", &request, "--always"]).exits(0);
    assert!(run.wait().exits(0).err.contains(&format!("flyball approve {request} --temporal")));
    assert_eq!(fleet.site.read("out").unwrap(), "x");
    assert!(fleet.flyball(&["deny", &request]).exits(1).err.contains("it was granted"));
    fleet.reaches("a", "completed");

    drop(first);
    let _second = fleet.worker("second");
    fleet.run("b").wait().exits(0);
    let rule = fleet.entries("b", "call_decided").remove(0)["data"]["rule"].take();
    let remembered = rule.as_str().unwrap().strip_prefix("remembered:").unwrap();
    assert_eq!(fleet.flyball(&["grants", "--json"]).exits(0).last()["id"], remembered);

    fleet.flyball(&["grants", "revoke", remembered]).exits(0);
    let run = fleet.run("c");
    let asked = crate::site::wait_for("a new request", || {
        Some(fleet.request()).filter(|it| *it != request)
    });
    fleet.flyball(&["deny", &asked, "--reason", "not today"]).exits(0);
    run.wait().exits(0);
    assert!(model.results()[0].contains("not today"));
}

#[test]
fn a_parked_job_holds_no_worker_and_is_answered_without_one() {
    let (fleet, _model) = asking(PARKS);
    let worker = fleet.worker_with("first", |it| _ = it.args(["--max-running", "1"]));
    fleet.run("a").wait().exits(4);
    let request = fleet.request();
    fleet.run("b").wait().exits(4);
    assert_eq!(fleet.flyball(&["cancel", "b", "--json"]).exits(0).last()["status"], "stopped");

    // This starts the journal's record, as the end of its delay would.
    let volume = fleet.runs("flyball/journal/a/", 1).remove(0)["execution"]["workflowId"].take();
    let wake = ["workflow", "signal-with-start", "--type", "flyball.record", "-t", "flyball"];
    let frame = r#"{"number":0,"of":"","part":0,"is_last":true,"by_driver":false,"sealed":false,"text":""}"#;
    let signal =
        ["-w", volume.as_str().unwrap(), "--signal-name", "frame", "--signal-input", frame];
    fleet.temporal(&[&wake[..], &signal].concat());
    worker.signal(nix::sys::signal::Signal::SIGTERM);
    worker.wait().exits(0);

    fleet.flyball(&["approve", &request]).exits(0);
    assert_eq!(fleet.site.read("out"), None);
    let _second = fleet.worker("second");
    fleet.reaches("a", "completed");
    assert_eq!(fleet.site.read("out").unwrap(), "x");
    assert_eq!(fleet.flyball(&["approvals", "--decided", "--json"]).exits(0).lines().len(), 2);
}

#[test]
fn a_long_wait_and_a_long_timeout_are_timers() {
    let write = call("write_file", json!({ "path": "out", "content": "x" }));
    let (fleet, model) =
        (Fleet::new(), Server::playing([call("wait", json!({ "duration": "10s" })), write]));
    fleet
        .site
        .job_file(&model.model(), "[approval]\ntimeout = '10s'\n[budget]\npark_after = '1ms'");
    let _worker = fleet.worker("only");
    fleet.run("j").wait().exits(4);
    fleet.reaches("j", "completed");
    let reasons: Vec<_> =
        fleet.entries("j", "job_ended").iter().map(|it| it["data"]["reason"].clone()).collect();
    assert_eq!(reasons, ["waiting", "approval", ""]);
    assert!(model.results()[1].contains("timed out"));
    assert!(fleet.runs("j", 3).iter().any(|run| fleet.history(run).contains("TIMER_FIRED")));
}
