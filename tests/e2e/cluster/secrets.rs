use serde_json::json;

use super::fleet::{FREE, Fleet};
use crate::mock::{Server, call};
use crate::site::Ran;

const ADDRESS: &str = "ann.lee@gmail.com";
const API_KEY: &str = "a-key-that-no-rule-knows";
const VARIABLE: &str = "FLYBALL_HISTORY_KEY";

/// A job that reads `notes`, which hold a personal value.
fn reading() -> (Fleet, Server) {
    let (fleet, model) =
        (Fleet::new(), Server::playing([call("read_file", json!({ "path": "notes" }))]));
    fleet.site.put("notes", format!("Write to {ADDRESS}."));
    fleet.site.job_file(&format!("{}\napi_key = 'env:MODEL_KEY'", model.model()), FREE);
    (fleet, model)
}

/// All of `count` runs, which are all that there are.
fn histories(fleet: &Fleet, count: usize) -> String {
    let runs = [fleet.runs("j", count / 2), fleet.runs("flyball/", count / 2)].concat();
    runs.iter().map(|run| fleet.history(run)).collect()
}

#[test]
fn a_private_value_is_in_the_history_only_encrypted_and_an_api_key_not_at_all() {
    let ((fleet, _model), key) = (reading(), "5a".repeat(32));
    let _worker =
        fleet.worker_with("only", |it| _ = it.env(VARIABLE, &key).env("MODEL_KEY", API_KEY));
    let with_key = |key: &str, arguments: &[&str]| {
        Ran::from(fleet.command(arguments).env(VARIABLE, key).output().unwrap())
    };
    let task = format!("task=Mail {ADDRESS}.");
    for (id, set) in [("j1", "privacy.mode=redact"), ("j2", "privacy.mode=warn"), ("j3", &task)] {
        with_key(&key, &["run", "job.toml", "--id", id, "--set", set]).exits(0);
    }
    let all = histories(&fleet, 6);
    assert!(all.contains("job_started") && !all.contains(ADDRESS) && !all.contains(API_KEY));
    assert!(with_key(&key, &["show", "j2", "--json"]).exits(0).out.contains(ADDRESS));
    assert!(fleet.flyball(&["show", "j2"]).exits(1).err.contains(VARIABLE));
    assert!(with_key(&"6b".repeat(32), &["show", "j2"]).exits(1).err.contains("another"));
}

#[test]
fn without_a_key_a_job_fails_at_its_first_private_value() {
    let (fleet, _model) = reading();
    let _worker = fleet.worker_with("only", |it| _ = it.env("MODEL_KEY", API_KEY));
    for (id, mode) in [("j1", "privacy.mode=redact"), ("j2", "privacy.mode=warn")] {
        assert!(
            fleet
                .flyball(&["run", "job.toml", "--id", id, "--set", mode])
                .exits(1)
                .err
                .contains(VARIABLE)
        );
    }
    let in_task = fleet.flyball(&["run", "job.toml", "--set", &format!("task=Mail {ADDRESS}.")]);
    assert!(in_task.exits(2).err.contains(VARIABLE));
    assert!(!histories(&fleet, 4).contains(ADDRESS));
}

#[test]
fn a_job_cannot_read_the_file_of_the_workers_key_or_a_folder_that_it_has_classed() {
    let read = |path| call("read_file", json!({ "path": path }));
    let (fleet, model) =
        (Fleet::new(), Server::playing([read("wheel"), read("payroll/list"), read("plain")]));
    fleet.site.job_file(&model.model(), FREE);
    for (path, content) in
        [("wheel", "5a".repeat(32)), ("payroll/list", "wages".into()), ("plain", "open".into())]
    {
        fleet.site.put(path, content);
    }
    let mut class = fleet.site.command(&["privacy", "set", "work/payroll", "restricted"]);
    Ran::from(class.env("FLYBALL_STATE_DIR", fleet.site.root().join("only")).output().unwrap())
        .exits(0);
    let _worker = fleet.worker_with("only", |it| _ = it.args(["--history-key", "file:work/wheel"]));
    fleet.run("j").wait().exits(0);
    let ends = fleet.entries("j", "call_finished");
    assert_eq!(
        Vec::from_iter(ends.iter().map(|it| &it["data"]["status"])),
        ["denied", "denied", "ok"]
    );
}

#[test]
fn taint_travels_with_the_job() {
    let (fleet, outside) = (Fleet::new(), Server::playing([]));
    let model = Server::playing([
        call("read_file", json!({ "path": "notes" })),
        call("wait", json!({ "duration": "10s" })),
        call("fetch_url", json!({ "url": outside.url })),
    ]);
    let host = outside.url.split('/').nth(2).unwrap();
    let rest = format!(
        "{FREE}on_taint = 'deny'\n[input.note]\nvalue = 'x'\nuntrusted = true\n\
         [budget]\npark_after = '1ms'\n[sandbox]\nallowed_domains = ['{host}']"
    );
    fleet.site.put("notes", "Ours.");
    fleet.site.job_file(&model.model(), &rest);
    let first = fleet.worker("first");
    fleet.flyball(&["run", "job.toml", "--id", "j", "--set", "task=Read {{note}}."]).exits(4);
    drop(first);
    let _second = fleet.worker("second");
    fleet.reaches("j", "completed");
    let decided = fleet.entries("j", "call_decided").pop().unwrap()["data"].take();
    assert_eq!((&decided["decision"], &decided["rule"]), (&json!("deny"), &json!("on_taint")));
}
