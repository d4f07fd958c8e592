//! Schedules, on the real clock. The unit tests of the rules cover clock changes.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::served::{Latch, Served, job};
use crate::mock::{Server, call};
use crate::site::{Site, wait_for};

const FOLDER: &str = "jobs = 'jobs'";
const EVERY_SECOND: &str = "cron = '* * * * * *'";

fn schedule(site: &Site, name: &str, model: &Server, keys: &str) {
    let text = format!(
        "task = 'Work.'\nworkspace = '../work'\n[model]\n{}\n[schedule]\n{keys}\n",
        model.model()
    );
    site.put(&format!("../jobs/{name}.toml"), text);
}

/// Waits until `wanted` accepts the schedule, which is null while it does not exist.
#[track_caller]
fn until(served: &Served, name: &str, wanted: impl Fn(&Value) -> bool) -> Value {
    wait_for(name, || {
        let all = served.get("schedules");
        let found = all["items"].as_array().unwrap().iter().find(|it| it["name"] == name);
        Some(found.cloned().unwrap_or_default()).filter(&wanted)
    })
}

/// Returns the audit entries of this kind, oldest first.
fn entries(served: &Served, kind: &str) -> Vec<Value> {
    let page = served.get(&format!("audit?type={kind}&limit=500"));
    page["items"].as_array().unwrap().iter().rev().cloned().collect()
}

fn second(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<Timestamp>().unwrap().as_second()
}

#[test]
fn across_kills_every_firing_is_accounted_for_once_and_recorded_before_its_job() {
    let (site, model) = (Site::new(), Server::playing([]));
    schedule(&site, "tick", &model, &format!("{EVERY_SECOND}\non_overlap = 'allow'"));
    for _ in 0..2 {
        let (served, since) = (Served::on(&site, FOLDER), Timestamp::now().as_second());
        until(&served, "tick", |it| it["last"].is_object() && second(&it["last"]["due"]) > since);
        drop(served);
        wait_for("two missed firings", || (Timestamp::now().as_second() > since + 4).then_some(()));
    }
    let served = Served::on(&site, FOLDER);
    let since = Timestamp::now().as_second();
    until(&served, "tick", |it| second(&it["last"]["due"]) > since + 1);
    let (fired, started) = (entries(&served, "schedule_fired"), entries(&served, "job_started"));
    assert!(fired.iter().any(|it| it["data"]["missed"].as_u64() > Some(0)));
    for pair in fired.windows(2) {
        let (this, next) = (&pair[0]["data"], &pair[1]["data"]);
        assert_eq!(
            second(&next["due"]) - second(&this["due"]),
            1 + next["missed"].as_i64().unwrap()
        );
        let start = started.iter().find(|it| it["job"] == this["job"]);
        assert!(
            this["outcome"] == "skipped" || start.unwrap()["id"].as_u64() > pair[0]["id"].as_u64()
        );
    }
    let ids = BTreeSet::from_iter(started.iter().map(|it| it["job"].to_string()));
    assert_eq!(ids.len(), started.len());
}

#[test]
fn a_firing_that_was_recorded_and_never_started_is_started_by_the_next_service() {
    let (site, latch) = (Site::new(), Latch::default());
    let model = latch.model([]);
    schedule(&site, "tick", &model, &format!("{EVERY_SECOND}\non_overlap = 'allow'"));
    let served = Served::on(&site, "jobs = 'jobs'\nmax_running = 1\nmax_queued = 0");
    until(&served, "tick", |it| it["last"]["outcome"] == "skipped");
    let pending = entries(&served, "schedule_fired")[1]["data"]["job"].as_str().unwrap().to_owned();
    assert_eq!(entries(&served, "job_started").len(), 1);
    drop(served);
    latch.open();
    let served = Served::on(&site, FOLDER);
    wait_for("its job", || {
        entries(&served, "job_started").into_iter().find(|it| it["job"] == pending)
    });
}

#[test]
fn an_overlap_is_skipped_waits_or_replaces_as_the_job_says() {
    let (site, latch) = (Site::new(), Latch::default());
    let model = latch.model([]);
    schedule(&site, "skip", &model, EVERY_SECOND);
    for rule in ["wait", "replace"] {
        schedule(&site, rule, &model, &format!("{EVERY_SECOND}\non_overlap = '{rule}'"));
    }
    let served = Served::on(&site, FOLDER);
    for name in ["skip", "wait"] {
        until(&served, name, |it| it["last"]["reason"] == "overlap");
        assert_eq!(served.get(&format!("jobs?q={name}"))["items"].as_array().unwrap().len(), 1);
    }
    let replaced = until(&served, "replace", |it| it["last_job"].is_string());
    served.until(replaced["last_job"].as_str().unwrap(), "cancelled");
    let mut waited =
        entries(&served, "schedule_fired").into_iter().filter(|it| it["data"]["name"] == "wait");
    let waited = waited.nth(1).unwrap()["data"]["job"].as_str().unwrap().to_owned();
    latch.open();
    wait_for("the waiting firing", || {
        entries(&served, "job_started").into_iter().find(|it| it["job"] == waited)
    });
}

#[test]
fn a_broken_file_is_reported_while_the_rest_go_on_and_changes_are_picked_up() {
    let (site, model) = (Site::new(), Server::playing([]));
    schedule(&site, "good", &model, EVERY_SECOND);
    schedule(&site, "bad", &model, "cron = '0 0 1 1 *'\ntimezone = 'Europe/Berlim'");
    site.put("../jobs/by-hand.toml", "task = 'Has no schedule.'");
    let served = Served::on(&site, FOLDER);
    until(&served, "good", |it| it["last_status"] == "completed");
    let listed = site.flyball(&["schedules"]).exits(0).out;
    assert!(
        listed.contains("broken: line 8: schedule.timezone") && !listed.contains("by-hand"),
        "{listed}"
    );
    assert_eq!(served.log().matches("bad.toml").count(), 1);

    schedule(&site, "bad", &model, "cron = '0 0 1 1 *'\ntimezone = 'Europe/Berlin'");
    let repaired = until(&served, "bad", |it| it["fault"].is_null());
    assert!(repaired["next"].as_str().unwrap().ends_with("-12-31T23:00:00Z"), "{repaired}");
    std::fs::remove_file(site.root().join("jobs/good.toml")).unwrap();
    until(&served, "good", Value::is_null);
    drop(served);
    assert_eq!(site.flyball(&["schedules", "--json"]).last(), repaired);
}

#[test]
fn no_job_can_write_in_the_folder_or_read_the_settings() {
    let script = "echo x > deep/jobs/b.toml; rm deep/jobs/keep; mv deep/jobs deep/old; mv deep moved; \
        mkdir -p deep/jobs; echo x > deep/jobs/c.toml; cat ../service.toml; echo ran > proof";
    let write = call("write_file", json!({ "path": "deep/jobs/a.toml", "content": "x" }));
    let (site, model) =
        (Site::new(), Server::playing([write, call("shell", json!({ "command": script }))]));
    site.put("deep/jobs/keep", "");
    let served = Served::on(&site, "jobs = 'work/deep/jobs' # private");
    let policy = json!({ "tier": "automation", "grants": [{ "tool": "shell" }] });
    let sandbox = json!({ "write": ["deep/jobs"], "read": ["../service.toml"] });
    served.until(
        &served.submit(&job(&site, &model, json!({ "policy": policy, "sandbox": sandbox }))),
        "completed",
    );
    let left =
        site.workspace().join("deep/jobs").read_dir().unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(
        (Vec::from_iter(left), site.read("proof")),
        (vec!["keep".into()], Some("ran\n".into()))
    );
    assert!(!model.results().concat().contains("# private"));

    for (key, value) in [("sandbox.level", json!("process")), ("sandbox.allow_weaker", json!(true))]
    {
        assert_eq!(
            served.post("jobs", &job(&site, &model, json!({ key: value }))).is(422)["key"],
            key
        );
    }
}

#[test]
fn a_link_by_which_a_job_could_change_a_schedule_is_refused() {
    let (site, model) = (Site::new(), Server::playing([]));
    let jobs = site.root().join("jobs");
    for name in ["soft", "hard"] {
        schedule(&site, name, &model, EVERY_SECOND);
        std::fs::rename(jobs.join(format!("{name}.toml")), site.workspace().join(name)).unwrap();
    }
    std::os::unix::fs::symlink("../work/soft", jobs.join("soft.toml")).unwrap();
    std::fs::hard_link(site.workspace().join("hard"), jobs.join("hard.toml")).unwrap();
    std::os::unix::fs::symlink("../jobs", site.workspace().join("way")).unwrap();
    let served = Served::on(&site, "jobs = 'work/way'");
    for name in ["soft", "hard"] {
        until(&served, name, |it| it["fault"].as_str().is_some_and(|it| it.contains("is linked")));
    }
    assert_eq!(served.post("jobs", &job(&site, &model, json!({}))).is(422)["key"], "workspace");
}

#[test]
fn a_pause_outlasts_a_restart_and_the_file_and_is_audited_and_no_missed_time_runs_after_it() {
    let (site, model) = (Site::new(), Server::playing([]));
    let keys = format!("{EVERY_SECOND}\non_overlap = 'allow'");
    ["tick", "witness"].iter().for_each(|it| schedule(&site, it, &model, &keys));
    let served = Served::on(&site, FOLDER);
    until(&served, "tick", |it| it["last"]["outcome"] == "started");
    assert!(site.flyball(&["schedules", "pause", "tick"]).exits(0).out.contains("paused"));
    site.flyball(&["schedules", "pause", "tock"]).exits(2);
    served.post("schedules/tock/pause", &json!({})).is(404);
    drop(served);
    until(&Served::on(&site, ""), "tick", Value::is_null);

    let (served, since) = (Served::on(&site, FOLDER), Timestamp::now().as_second());
    until(&served, "witness", |it| {
        it["last"].is_object() && second(&it["last"]["due"]) > since + 2
    });
    assert_eq!(until(&served, "tick", |it| it["paused"].is_string())["last"], Value::Null);
    let id = site.flyball(&["schedules", "run", "tick", "--json"]).exits(0).last()["last"]["job"]
        .clone();
    until(&served, "tick", |it| {
        it["last_job"] == id && it["last_status"] == "completed" && it["paused"].is_string()
    });

    served.post("schedules/tick/resume", &json!({})).is(200);
    until(&served, "tick", |it| it["last_job"] != id);
    let mut fired =
        entries(&served, "schedule_fired").into_iter().filter(|it| it["data"]["name"] == "tick");
    fired.find(|it| it["data"]["manual"] == true).unwrap();
    let resumed = entries(&served, "schedule_resumed").pop().unwrap();
    let next = fired.next().unwrap();
    assert!(
        next["data"]["missed"].as_i64().unwrap()
            < second(&next["data"]["due"]) - second(&resumed["time"])
    );
    assert_eq!(entries(&served, "schedule_paused").len(), 1);
}

#[test]
fn under_a_ceiling_a_client_starts_no_file_or_schedule_above_it() {
    let (site, model) = (Site::new(), Server::playing([]));
    schedule(&site, "own", &model, "cron = '0 0 1 1 *'\n[policy]\ntier = 'automation'");
    schedule(&site, "plain", &model, "cron = '0 0 1 1 *'");
    let served = Served::on(
        &site,
        &format!("{FOLDER}\n[ceiling]\nworkspaces = ['work']\nmodel_endpoints = ['{}']", model.url),
    );
    until(&served, "own", Value::is_object);
    for (route, status) in [
        ("schedules/own/run", 403),
        ("files/own/run", 403),
        ("schedules/own/pause", 200),
        ("schedules/own/resume", 403),
        ("files/..%2Fservice/run", 404),
        ("files/plain/run", 201),
    ] {
        served.post(route, &json!({})).is(status);
    }
    let files = served.get("files");
    assert_eq!([&files["items"][0]["task"], &files["items"][1]["task"]], ["", "Work."]);
}
