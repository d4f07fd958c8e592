//! Undo, branch, replay and suggest over HTTP. The tests of the commands cover how they work.

use serde_json::{Value, json};

use super::served::{BEARER, Served, job};
use crate::mock::{Server, call};
use crate::site::Site;

/// A service with a job that has been allowed to change `a.txt`, and that job's id.
fn after_a_write() -> (Site, Server, Served, String) {
    let write = call("write_file", json!({ "path": "a.txt", "content": "new" }));
    let (site, model) = (Site::new(), Server::playing([write]));
    site.put("a.txt", "old");
    let served = Served::on(&site, "");
    let id = served.submit(&job(&site, &model, json!({})));
    let request = format!("approvals/{}", served.request());
    served.post(&format!("jobs/{id}/undo"), &Value::Null).is(409);
    served.post(&request, &json!({ "decision": "grant" })).is(200);
    served.until(&id, "completed");
    (site, model, served, id)
}

#[test]
fn an_undo_keeps_a_persons_work_unless_it_is_forced_and_the_job_goes_on_as_a_branch() {
    let (site, model, served, id) = after_a_write();
    let post = |verb: &str, body| served.post(&format!("jobs/{id}/{verb}"), &body);
    site.put("a.txt", "mine");
    assert!(post("undo", Value::Null).is(409)["message"].as_str().unwrap().contains("a.txt"));
    assert_eq!(post("undo", json!({ "dry_run": true })).is(200)["conflicts"][0]["path"], "a.txt");
    assert_eq!(site.read("a.txt").unwrap(), "mine");
    assert_eq!(post("undo", json!({ "force": true })).is(200)["restored"][0]["path"], "a.txt");
    assert_eq!(site.read("a.txt").unwrap(), "old");
    post("undo", json!({ "redo": true })).is(200);
    assert_eq!(site.read("a.txt").unwrap(), "mine");

    post("branch", json!({ "before_step": 9, "text": "Otherwise." })).is(422);
    let new = post("branch", json!({ "before_step": 2, "text": "Otherwise." })).is(201);
    assert_ne!(new["id"], id);
    served.until(new["id"].as_str().unwrap(), "completed");
    let sent = model.requests().pop().unwrap()["messages"].to_string();
    assert!(sent.contains("a.txt") && sent.contains("Otherwise."), "{sent}");
}

#[test]
fn a_replay_under_the_suggested_policy_no_longer_asks() {
    let (_site, _model, served, id) = after_a_write();
    let replay = |toml: &str| {
        let headers = [BEARER, "Content-Type: application/toml"];
        served.ask(&format!("POST /api/v1/jobs/{id}/replay"), &headers, toml).is(200)["items"]
            .take()
    };
    assert_eq!(replay(""), json!([]));
    assert_eq!(replay("policy.tier = 'assistant'")[0]["now"], "deny");
    let changed = replay(served.get(&format!("suggestion?jobs={id}"))["toml"].as_str().unwrap());
    assert_eq!([&changed[0]["was"], &changed[0]["now"]], ["ask", "allow"]);
    served.ask(&format!("GET /api/v1/suggestion?jobs={id},none"), &[BEARER], "").is(404);
}
