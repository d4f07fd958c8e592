//! What the service lasts through: a full disk, a wrong clock, and jobs that cannot start or get no answer.

use std::process::Command;

use axum::response::IntoResponse;
use serde_json::json;

use super::served::{Latch, Served, TOKEN, job};
use crate::clock::VirtualClock;
use crate::mock::{Server, call};
use crate::site::{FLYBALL, Site, wait_for};

fn each_second(site: &Site, model: &str, keys: &str) {
    let text = format!(
        "task = 'Work.'\nworkspace = '../work'\n{keys}\nschedule.cron = '* * * * * *'\n[model]\n{model}"
    );
    site.put("../jobs/tick.toml", text);
}

#[test]
fn a_job_goes_on_once_a_full_disk_has_room_again() {
    let (site, latch) = (Site::new(), Latch::default());
    let model = latch.model([]);
    let usual = Served::command(&site, "");
    // With the signal ignored, a write past the limit on a file's size fails as it does on a full disk.
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"trap '' XFSZ; echo $$ > pid; exec "$@""#, "sh", FLYBALL])
        .args(usual.get_args());
    command.envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
        .current_dir(site.root())
        .env("FLYBALL_TOKEN", TOKEN)
        .stdout(std::process::Stdio::piped());
    let served = Served::by(&site, &mut command);
    let limit = |size: &str| {
        let pid = site.read("../pid").unwrap();
        assert!(
            Command::new("prlimit")
                .args(["--pid", pid.trim(), &format!("--fsize={size}:")])
                .status()
                .unwrap()
                .success()
        );
    };
    let hook = Server::answering(|_| ().into_response());
    let id = served.submit(&job(&site, &model, json!({ "notify": [{ "url": hook.url }] })));
    wait_for("the request", || model.requests().pop());
    limit("1000");
    latch.open();
    let notice = wait_for("the run's end", || hook.requests().pop());
    assert!(notice["text"].as_str().unwrap().contains("the store failed"), "{notice}");
    limit("unlimited");
    assert_eq!(served.until(&id, "completed")["output"], "Done.");
}

#[test]
fn a_schedule_and_its_rate_window_go_on_once_a_wrong_clock_is_put_right() {
    let (site, model) = (Site::new(), Server::playing([]));
    each_second(
        &site,
        &model.model(),
        "builtin_tools = false\nrate_limit.model = { max = 1, window = '1s' }",
    );
    let mut command = Served::command(&site, "jobs = 'jobs'");
    let clock = VirtualClock::of(&site, &mut command, false);
    clock.set_ahead(365 * 86_400);
    let _served = Served::by(&site, command.env("FLYBALL_TOKEN", TOKEN));
    wait_for("a firing", || model.requests().pop());
    clock.set_ahead(0);
    let before = model.requests().len();
    wait_for("further firings", || (model.requests().len() > before + 2).then_some(()));
}

#[test]
fn a_scheduled_job_that_cannot_start_sends_its_notices() {
    let (site, hook) = (Site::new(), Server::answering(|_| ().into_response()));
    each_second(
        &site,
        &(hook.model() + "\napi_key = 'env:MISSING'"),
        &format!("notify = [{{ url = '{}' }}]", hook.url),
    );
    let _served = Served::on(&site, "jobs = 'jobs'");
    assert!(
        wait_for("a notice", || hook.requests().pop())["reason"]
            .as_str()
            .unwrap()
            .contains("MISSING")
    );
}

#[test]
fn a_late_answer_carries_a_job_on_and_none_does_not_silence_its_schedule() {
    let (site, model) = (
        Site::new(),
        Server::playing([call("write_file", json!({ "path": "a", "content": "x" }))]),
    );
    each_second(&site, &model.model(), "approval.timeout = 0");
    let served = Served::on(&site, "jobs = 'jobs'");
    wait_for("a second job's request", || served.get("approvals")["items"].get(1).cloned());
    let request = served.get("approvals")["items"][0].clone();
    served
        .post(
            &format!("approvals/{}", request["id"].as_str().unwrap()),
            &json!({ "decision": "grant" }),
        )
        .is(200);
    served.until(request["job"].as_str().unwrap(), "completed");
    assert_eq!(site.read("a").unwrap(), "x");
}

#[test]
fn retention_removes_finished_jobs() {
    let (site, model) = (Site::new(), Server::playing([]));
    site.job_file(&model.model(), "");
    site.flyball(&["run", "job.toml"]).exits(0);
    for (config, jobs) in [("retention = '1h'", 1), ("retention = '1ms'", 0)] {
        assert_eq!(Served::on(&site, config).get("jobs")["items"].as_array().unwrap().len(), jobs);
    }
}
