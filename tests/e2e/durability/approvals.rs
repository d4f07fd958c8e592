//! Approval requests that outlast their process, and are answered from another.

use flyball::{Answer, Confirmation, Job, Manifest, Script, SideEffect, Supervisor, Tier};
use serde_json::{Value, json};

use super::processes::{end_of, kill_9, shell, start};
use crate::gate::counter;
use crate::mock::{Server, calls};
use crate::site::{Site, wait_for};

const ASKS: &str = "[policy]\ntier = 'automation'";
const PARKS: &str =
    "[policy]\ntier = 'automation'\n[approval]\ntimeout = '0s'\non_timeout = 'park'";

/// The ids of the open requests, once there are `count`.
fn open(site: &Site, count: usize) -> Vec<String> {
    let all = || site.flyball(&["approvals", "--json"]).exits(0).lines();
    let open = wait_for("the requests", || Some(all()).filter(|open| open.len() == count));
    open.iter().map(|request| request["id"].as_str().unwrap().to_owned()).collect()
}

fn site_with(replies: impl Into<Vec<Value>>, settings: &str) -> (Site, Server) {
    let (site, server) = (Site::new(), Server::playing(replies));
    site.job_file(&server.model(), settings);
    (site, server)
}

#[test]
fn the_requests_of_a_step_open_together_and_each_answer_reaches_its_own_call() {
    let write = |path| ("write_file", json!({ "path": path, "content": "x" }));
    let reply = calls(&[("list_dir", json!({ "path": "." })), write("p.txt"), write("q.txt")]);
    let (site, server) = site_with([reply], "");
    let child = start(&site, "j");
    let ids = open(&site, 2);
    site.flyball(&["approve", &ids[1]]).exits(0);
    site.flyball(&["deny", &ids[0], "--reason", "not that one"]).exits(0);
    end_of(child).exits(0);
    assert_eq!((site.read("p.txt"), site.read("q.txt")), (None, Some("x".into())));
    let results = server.results();
    assert!(results.len() == 3 && results[1].contains("not that one"), "{results:?}");

    assert!(site.flyball(&["approve", &ids[0], "--always"]).exits(1).err.contains("was denied"));
    assert_eq!(site.flyball(&["grants", "--json"]).out, "");
    let decided =
        |tool| site.flyball(&["approvals", "--decided", "--tool", tool, "--json"]).lines();
    let outcomes: Vec<_> = decided("write_file").iter().map(|it| it["outcome"].clone()).collect();
    assert_eq!((outcomes, decided("shell").len()), (vec![json!("denied"), json!("granted")], 0));
}

#[test]
fn a_request_keeps_its_id_over_kills_and_its_call_runs_once() {
    let (site, server) = site_with([shell("echo a >> log")], ASKS);
    let child = start(&site, "j");
    let before = open(&site, 1);
    kill_9(child);
    let child = site.command(&["resume", "j"]).spawn().unwrap();
    wait_for("the resume", || {
        site.flyball(&["audit", "--json", "--type=job_resumed"]).lines().pop()
    });
    kill_9(child);
    assert_eq!(open(&site, 1), before);
    site.flyball(&["approve", &before[0]]).exits(0);
    site.flyball(&["resume", "j"]).exits(0);
    assert_eq!((site.read("log").unwrap().as_str(), server.requests().len()), ("a\n", 2));
}

#[test]
fn a_request_that_expires_after_a_restart_gives_a_result_and_can_stop_the_job() {
    for (on_timeout, code) in [("deny", 0), ("stop", 3)] {
        let (site, server) = site_with([shell("echo a >> log")], PARKS);
        site.flyball(&["run", "job.toml", "--id", "j"]).exits(4);
        let id = open(&site, 1).remove(0);
        site.flyball(&["resume", "j"]).exits(4);
        site.flyball(&["resume", "j", "--set", &format!("approval.on_timeout={on_timeout}")])
            .exits(code);
        assert!(site.flyball(&["approve", &id]).exits(1).err.contains("timed out"));
        site.flyball(&["resume", "j"]).exits(0);
        assert!(server.results()[0].contains("timed out") && site.read("log").is_none());
    }
}

#[test]
fn cancelling_a_parked_job_withdraws_its_request() {
    let (site, _server) = site_with([shell("echo a >> log")], PARKS);
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(4);
    let id = open(&site, 1).remove(0);
    site.flyball(&["cancel", "j"]).exits(0);
    assert!(site.flyball(&["approve", &id]).exits(1).err.contains("withdrawn"));
}

#[test]
fn what_is_chained_after_a_granted_command_is_asked_about_and_shown_whole() {
    let command = format!("cargo test && ./publish.sh {}", "x".repeat(900));
    let granted = PARKS
        .replace("\n[approval]", "\ngrants = [{ tool = 'shell', command = 'cargo' }]\n[approval]");
    let (site, _server) = site_with([shell(&command)], &granted);
    site.flyball(&["run", "job.toml"]).exits(4);
    assert!(site.flyball(&["approvals"]).exits(0).out.contains(&command));
}

#[test]
fn a_remembered_denial_holds_however_its_path_is_spelt() {
    let write = |path| crate::mock::call("write_file", json!({ "path": path, "content": "1" }));
    let (site, server) =
        (Site::new(), Server::playing([write("d"), write("./x/../d"), write("e")]));
    site.put("x/y", "");
    site.job_file(&server.model(), "approval = { timeout = '1ms', on_timeout = 'park' }");
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(4);
    site.flyball(&["deny", &open(&site, 1)[0], "--always"]).exits(0);
    site.flyball(&["resume", "j", "--set", "policy.tier=automation"]).exits(0);
    assert_eq!((site.read("d"), site.read("e")), (None, Some("1".into())));
}

#[test]
fn a_remembered_answer_reaches_as_far_as_it_was_given_until_it_is_revoked() {
    for (answer, reach) in
        [("approve", "--always"), ("deny", "--always"), ("approve", "--whole-tool")]
    {
        let (site, _server) = site_with([shell("echo a >> log")], PARKS);
        site.flyball(&["run", "job.toml"]).exits(4);
        site.flyball(&[answer, &open(&site, 1)[0], reach]).exits(0);
        site.flyball(&["run", "job.toml"]).exits(0);
        assert_eq!(site.read("log").is_some(), answer == "approve");

        site.put("../elsewhere/file", "");
        site.flyball(&["run", "job.toml", "--set", "workspace=elsewhere"]).exits(4);
        let other = Server::playing([shell("echo b >> log")]);
        let url = format!("model.base_url={}", other.url);
        site.flyball(&["run", "job.toml", "--set", &url]).exits(if reach == "--always" {
            4
        } else {
            0
        });

        let remembered = site.flyball(&["grants", "--json"]).last();
        site.flyball(&["grants", "revoke", remembered["id"].as_str().unwrap()]).exits(0);
        site.flyball(&["run", "job.toml"]).exits(4);
    }
}

#[tokio::test]
async fn a_yes_to_a_first_time_tool_holds_for_all_its_calls_in_later_processes() {
    let (folder, mut manifest) =
        (tempfile::tempdir().unwrap(), Manifest::new("send", SideEffect::Write, "For a test."));
    manifest.confirmation = Confirmation::FirstTime;
    let (tool, runs) = counter(manifest);
    for (n, answer) in [Answer::grant(), Answer::deny("asked again")].into_iter().enumerate() {
        let job = Job::new("t").tier(Tier::Automation).tool(tool.clone());
        let job = job.custom_model(Script::new().call("send", json!({ "n": n })).say("Done."));
        let supervisor = Supervisor::open(folder.path()).await.unwrap();
        supervisor.run(job.approver(move |_| std::future::ready(answer.clone()))).await.unwrap();
        supervisor.shutdown().await.unwrap();
    }
    assert_eq!(runs(), 2);
}

#[tokio::test]
async fn of_two_answers_at_once_only_the_one_that_stands_is_remembered() {
    let (site, _server) = site_with([shell("true")], PARKS);
    site.flyball(&["run", "job.toml"]).exits(4);
    let (id, supervisor) = (open(&site, 1).remove(0), site.supervisor().await);
    let (denied, granted) = tokio::join!(
        biased;
        supervisor.answer(&id, Answer::deny("no")),
        supervisor.answer(&id, Answer::grant().always_for_tool()),
    );
    assert_ne!(denied.is_ok(), granted.is_ok());
    assert_eq!(supervisor.remembered().await.unwrap().len(), usize::from(granted.is_ok()));
}
