use flyball_policies::schedule::Timetable;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::fixture::{FREE, Process, TestCluster};
use crate::mock::{Server, call};
use crate::site::{Ran, Site, wait_for};

#[test]
fn a_run_prints_and_exits_as_a_local_one_does() {
    let (cluster, model) =
        (TestCluster::new(), Server::playing([call("list_dir", json!({ "path": "." }))]));
    cluster.site.job_file(&model.model(), FREE);
    let _worker = cluster.worker("only");
    let run = ["run", "job.toml", "--id", "j", "--json"];
    let types = |ran: Ran| {
        // A cluster's events come from the journal, which has no parts of a call.
        let all = ran.lines().into_iter().map(|it| it["type"].clone());
        Vec::from_iter(all.filter(|it| it != "warning" && it != "arguments_delta"))
    };
    assert_eq!(types(cluster.flyball(&run).exits(0)), types(cluster.site.flyball(&run).exits(0)));
    assert_eq!(cluster.flyball(&["show", "j", "--json"]).exits(0).last()["output"], "Done.");

    assert!(cluster.flyball(&run).exits(2).err.contains("already exists"));
    assert!(cluster.flyball(&["show", "other"]).exits(2).err.contains("no job `other`"));
    assert!(cluster.flyball(&["show", "j", "--queue", "other"]).exits(2).err.contains("`flyball`"));
    assert!(cluster.flyball(&["jobs", "--namespace", "other"]).exits(2).err.contains("not found"));
    let keyless = cluster.flyball(&["run", "job.toml", "--set", "model.api_key=env:UNSET"]);
    assert!(keyless.exits(2).err.contains("UNSET is not set"));
    // The server speaks no TLS, and a key is never sent without it.
    cluster.flyball(&["jobs", "--tls"]).exits(2);
    cluster.flyball(&["jobs", "--temporal-api-key", "env:PATH"]).exits(2);
}

#[test]
fn bad_flags_are_refused_before_anything_is_reached() {
    let site = Site::new();
    assert!(site.flyball(&["jobs", "--temporal", "nowhere"]).exits(2).err.contains("HOST:PORT"));
    assert!(site.flyball(&["jobs", "--queue", "q"]).exits(2).err.contains("--temporal"));
    assert!(site.flyball(&["worker"]).exits(2).err.contains("--temporal"));
    let quoted = site.flyball(&["jobs", "--temporal", "nowhere", "--queue", "a'b"]);
    assert!(quoted.exits(2).err.contains("queue's name"));
    let short = site.flyball(&["jobs", "--temporal", "nowhere", "--history-key", "env:PATH"]);
    assert!(short.exits(2).err.contains("64 hex digits"));
}

#[test]
fn a_job_waits_for_a_worker_and_goes_on_when_its_follower_leaves() {
    let (cluster, model) = (TestCluster::new(), Server::playing([]));
    cluster.site.job_file(&model.model(), "");
    let run = cluster.run("j");
    assert_eq!(cluster.reaches("j", "parked")["reason"], "queued");
    run.signal(Signal::SIGINT);
    assert!(run.wait().exits(130).err.contains("goes on"));
    let _worker = cluster.worker("late");
    cluster.reaches("j", "completed");
}

#[test]
fn a_worker_that_lacks_the_workspace_says_so_and_leaves_the_job_to_another_try() {
    let (cluster, model) = (TestCluster::new(), Server::playing([]));
    cluster.site.job_file(&model.model(), "");
    let _worker = cluster.worker("only");
    let run = |path| Process::of(&mut cluster.command(&["run", "job.toml", "--set", path]));
    let (late, never) = (run("workspace=late"), run("workspace=never"));
    wait_for("a warning", || cluster.said("only").contains("late is not a folder").then_some(()));
    assert!(model.requests().is_empty());
    cluster.site.put("../late/file", "");
    late.wait().exits(0);
    assert!(never.wait().exits(2).err.contains("never is not a folder"));
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_worker_holds_jobs_to_the_ceiling_of_the_service() {
    let (cluster, model) = (TestCluster::new(), Server::playing([]));
    let ceiling = format!("[ceiling]\nworkspaces = ['work']\nmodel_endpoints = ['{}']", model.url);
    cluster.site.put("../service.toml", ceiling);
    cluster.site.job_file(&model.model(), "");
    let _worker = cluster.worker_with("only", |it| _ = it.args(["--config", "service.toml"]));
    for above in ["policy.tier=automation", "workspace=/", "model.api_key=env:HOME"] {
        assert!(
            cluster.flyball(&["run", "job.toml", "--set", above]).exits(2).err.contains("ceiling")
        );
    }
    assert!(model.requests().is_empty());
    cluster.run("j").wait().exits(0);
}

#[test]
fn a_schedule_fires_at_the_times_of_the_service() {
    let (cluster, model) = (TestCluster::new(), Server::playing([]));
    let schedule = |id: &str, cron: &str| {
        cluster.site.job_file(
            &model.model(),
            &format!("[schedule]\ncron = '{cron}'\ntimezone = 'Asia/Tokyo'"),
        );
        cluster.flyball(&["schedule", "job.toml", "--id", id])
    };
    let patterns =
        ["15 2 * * *", "30 0 9 1,15 * MON", "0 6 */2 * 7", "0 8-18/4 ? JAN,jul 1-5", "@weekly"];
    for (at, cron) in patterns.into_iter().enumerate() {
        let (id, own) =
            (format!("s{at}"), Timetable::new(cron, TimeZone::get("Asia/Tokyo").unwrap()).unwrap());
        let before = Timestamp::now();
        schedule(&id, cron).exits(0);
        let told =
            cluster.temporal(&["schedule", "describe", "-s", &id])["info"]["futureActionTimes"]
                .take();
        let told: Vec<Timestamp> = serde_json::from_value(told).unwrap();
        let times = std::iter::successors(own.next(before), |last| own.next(*last));
        let expected: Vec<_> = times.take(told.len() + 1).collect();
        // One of the times may have passed before Temporal was asked.
        assert!(
            told.len() > 3 && expected.windows(told.len()).any(|it| it == told),
            "{cron}: {told:?}"
        );
    }
    assert!(schedule("s0", "0 0 L * *").exits(2).err.contains("Temporal has no"));

    let _worker = cluster.worker("only");
    schedule("s0", "*/2 * * * * *").exits(0);
    let is_its = |job: &&Value| {
        job["status"] == "completed" && job["id"].as_str().unwrap().starts_with("s0-2")
    };
    let jobs = || cluster.flyball(&["jobs", "--json"]).exits(0).lines();
    wait_for("two jobs", || (jobs().iter().filter(is_its).count() >= 2).then_some(()));
    cluster.flyball(&["schedule", "--remove", "s0"]).exits(0);
    cluster.flyball(&["schedule", "--remove", "other"]).exits(2);
}
