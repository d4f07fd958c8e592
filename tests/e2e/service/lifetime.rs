//! How the service queues, wakes, stops and resumes jobs.

use serde_json::{Value, json};

use super::served::{Latch, Served, job, parking};
use crate::mock::{Server, call};
use crate::site::{Site, wait_for};

fn write() -> Value {
    call("write_file", json!({ "path": "a.txt", "content": "new" }))
}

#[test]
fn jobs_beyond_the_limit_are_queued_and_outlast_a_kill_in_their_order() {
    let (site, latch) = (Site::new(), Latch::default());
    let (model, config) = (latch.model([]), "max_running = 1\nmax_queued = 3");
    let served = Served::on(&site, config);
    let task = |task| job(&site, &model, json!({ "task": task }));
    let ids = ["a", "b", "cancelled", "c"].map(|it| served.submit(&task(it)));
    let refused = served.post("jobs", &task("refused"));
    assert!(refused.head.contains("retry-after"));
    assert_eq!(refused.is(429)["error"], "queue_full");
    assert_eq!(served.get(&format!("jobs/{}", ids[1]))["reason"], "queued");
    site.flyball(&["cancel", &ids[2]]).exits(0);
    wait_for("its place in the queue", || (served.get("status")["queued"] == 2).then_some(()));
    wait_for("the first request", || model.requests().pop());
    drop(served);

    latch.open();
    let served = Served::on(&site, config);
    served.until(&ids[3], "completed");
    let tasks = model
        .requests()
        .into_iter()
        .map(|it| it["messages"].as_array().unwrap().last().unwrap()["content"].clone());
    assert_eq!(Vec::from_iter(tasks), ["a", "a", "b", "c"]);
}

#[test]
fn a_raw_key_outlasts_the_queue_and_a_job_that_has_lost_its_key_fails_with_that_cause() {
    let (site, model) = (Site::new(), Server::playing([write()]));
    let mut keyed = job(&site, &model, parking());
    keyed["model"]["api_key"] = "made-up-key".into();
    let served = Served::on(&site, "max_running = 1");
    let ids = [(); 2].map(|()| served.submit(&keyed));
    ids.iter().for_each(|id| drop(served.until(id, "approval")));
    site.flyball(&["approve", &served.request()]).exits(0);
    served.until(&ids[0], "completed");
    drop(served);
    let served = Served::on(&site, "");
    site.flyball(&["approve", &served.request()]).exits(0);
    assert!(served.until(&ids[1], "failed")["reason"].as_str().unwrap().contains("raw key"));
}

#[test]
fn an_answer_given_while_the_service_was_away_wakes_only_its_own_job() {
    let (site, model) = (Site::new(), Server::playing([write()]));
    let served = Served::on(&site, "");
    let id = served.submit(&job(&site, &model, parking()));
    served.until(&id, "approval");
    drop(served);
    site.job_file(&model.model(), "approval = { timeout = 0, on_timeout = 'park' }");
    site.flyball(&["run", "job.toml", "--id", "other"]).exits(4);
    for request in site.flyball(&["approvals", "--json"]).lines() {
        site.flyball(&["deny", request["id"].as_str().unwrap()]).exits(0);
    }
    let served = Served::on(&site, "");
    served.until(&id, "completed");
    assert_eq!(served.get("jobs/other")["status"], "parked");
    served.post("jobs/other/resume", &Value::Null).is(200);
    assert_eq!(served.until("other", "completed")["origin"]["kind"], "api");
}

#[test]
fn a_job_that_is_parked_in_a_wait_goes_on_at_its_time_or_for_a_message() {
    let site = Site::new();
    let served = Served::on(&site, "");
    for duration in ["2s", "9h"] {
        let model = Server::playing([call("wait", json!({ "duration": duration }))]);
        let id = served.submit(&job(&site, &model, json!({ "budget.park_after": "1ms" })));
        if duration == "9h" {
            assert!(served.until(&id, "waiting")["resume_at"].is_string());
            served.post(&format!("jobs/{id}/messages"), &json!({ "text": "Go on." })).is(200);
        }
        served.until(&id, "completed");
        let parkings = served.get(&format!("audit?job={id}&type=job_ended&q=waiting"));
        assert_eq!(parkings["items"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn sigterm_lets_running_jobs_end_and_starts_no_other() {
    let (site, latch) = (Site::new(), Latch::default());
    let model = latch.model([]);
    let mut served = Served::on(&site, "max_running = 1\ndrain = '1h'");
    let plain = job(&site, &model, json!({}));
    let ids = [(); 2].map(|()| served.submit(&plain));
    served.terminate();
    wait_for("the drain", || (served.ask("GET /healthz", &[], "").status == 503).then_some(()));
    assert_eq!(served.post("jobs", &plain).is(503)["error"], "draining");
    latch.open();
    assert_eq!(served.exit_code(), Some(0));
    let statuses = ids.map(|id| site.flyball(&["show", &id, "--json"]).last()["status"].clone());
    assert_eq!(statuses, ["completed", "parked"]);
}

#[test]
fn a_job_that_outlasts_the_drain_is_interrupted_and_goes_on_at_the_next_start() {
    let (site, latch) = (Site::new(), Latch::default());
    let model = latch.model([]);
    let mut served = Served::on(&site, "drain = '100ms'");
    let id = served.submit(&job(&site, &model, json!({})));
    served.terminate();
    assert_eq!(served.exit_code(), Some(0));
    assert_eq!(site.flyball(&["show", &id, "--json"]).last()["reason"], "interrupted");
    latch.open();
    Served::on(&site, "").until(&id, "completed");
}
