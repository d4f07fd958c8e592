use serde_json::json;

use super::fixture::{FREE, TestCluster};
use crate::mock::{Server, call};
use crate::site::Ran;

const ADDRESS: &str = "ann.lee@gmail.com";
const API_KEY: &str = "a-key-that-no-rule-knows";
const VARIABLE: &str = "FLYBALL_HISTORY_KEY";

/// A job that reads `notes`, which hold a personal value.
fn reading() -> (TestCluster, Server) {
    let (cluster, model) =
        (TestCluster::new(), Server::playing([call("read_file", json!({ "path": "notes" }))]));
    cluster.site.put("notes", format!("Write to {ADDRESS}."));
    cluster.site.job_file(&format!("{}\napi_key = 'env:MODEL_KEY'", model.model()), FREE);
    (cluster, model)
}

/// Returns the histories of all runs, of which there must be `count`.
fn histories(cluster: &TestCluster, count: usize) -> String {
    let runs = [cluster.runs("j", count / 2), cluster.runs("flyball/", count / 2)].concat();
    runs.iter().map(|run| cluster.history(run)).collect()
}

#[test]
fn a_private_value_is_in_the_history_only_encrypted_and_an_api_key_not_at_all() {
    let ((cluster, _model), key) = (reading(), "5a".repeat(32));
    let _worker =
        cluster.worker_with("only", |it| _ = it.env(VARIABLE, &key).env("MODEL_KEY", API_KEY));
    let with_key = |key: &str, arguments: &[&str]| {
        Ran::from(cluster.command(arguments).env(VARIABLE, key).output().unwrap())
    };
    let task = format!("task=Mail {ADDRESS}.");
    for (id, set) in [("j1", "privacy.mode=redact"), ("j2", "privacy.mode=warn"), ("j3", &task)] {
        with_key(&key, &["run", "job.toml", "--id", id, "--set", set]).exits(0);
    }
    let all = histories(&cluster, 6);
    assert!(all.contains("job_started") && !all.contains(ADDRESS) && !all.contains(API_KEY));
    assert!(with_key(&key, &["show", "j2", "--json"]).exits(0).out.contains(ADDRESS));
    assert!(cluster.flyball(&["show", "j2"]).exits(1).err.contains(VARIABLE));
    assert!(with_key(&"6b".repeat(32), &["show", "j2"]).exits(1).err.contains("another"));
}

#[test]
fn without_a_key_a_job_fails_at_its_first_private_value() {
    let (cluster, _model) = reading();
    let _worker = cluster.worker_with("only", |it| _ = it.env("MODEL_KEY", API_KEY));
    for (id, mode) in [("j1", "privacy.mode=redact"), ("j2", "privacy.mode=warn")] {
        assert!(
            cluster
                .flyball(&["run", "job.toml", "--id", id, "--set", mode])
                .exits(1)
                .err
                .contains(VARIABLE)
        );
    }
    let in_task = cluster.flyball(&["run", "job.toml", "--set", &format!("task=Mail {ADDRESS}.")]);
    assert!(in_task.exits(2).err.contains(VARIABLE));
    assert!(!histories(&cluster, 4).contains(ADDRESS));
}

#[test]
fn a_job_cannot_read_the_file_of_the_workers_key_or_a_folder_that_it_has_classed() {
    let read = |path| call("read_file", json!({ "path": path }));
    let (cluster, model) =
        (TestCluster::new(), Server::playing([read("wheel"), read("payroll/list"), read("plain")]));
    cluster.site.job_file(&model.model(), FREE);
    for (path, content) in
        [("wheel", "5a".repeat(32)), ("payroll/list", "wages".into()), ("plain", "open".into())]
    {
        cluster.site.put(path, content);
    }
    let mut class = cluster.site.command(&["privacy", "set", "work/payroll", "restricted"]);
    Ran::from(class.env("FLYBALL_STATE_DIR", cluster.site.root().join("only")).output().unwrap())
        .exits(0);
    let _worker =
        cluster.worker_with("only", |it| _ = it.args(["--history-key", "file:work/wheel"]));
    cluster.run("j").wait().exits(0);
    let ends = cluster.entries("j", "call_finished");
    assert_eq!(
        Vec::from_iter(ends.iter().map(|it| &it["data"]["status"])),
        ["denied", "denied", "ok"]
    );
}

#[test]
fn taint_travels_with_the_job() {
    let (cluster, outside) = (TestCluster::new(), Server::playing([]));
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
    cluster.site.put("notes", "Ours.");
    cluster.site.job_file(&model.model(), &rest);
    let first = cluster.worker("first");
    cluster.flyball(&["run", "job.toml", "--id", "j", "--set", "task=Read {{note}}."]).exits(4);
    drop(first);
    let _second = cluster.worker("second");
    cluster.reaches("j", "completed");
    let decided = cluster.entries("j", "call_decided").pop().unwrap()["data"].take();
    assert_eq!((&decided["decision"], &decided["rule"]), (&json!("deny"), &json!("on_taint")));
}
