//! The service's ceiling on jobs, with real paths and stored jobs. Its rules have their own unit
//! tests.

use serde_json::json;

use super::served::{BEARER, Served, job, parking};
use crate::mock::{Server, call};
use crate::site::Site;

fn ceiling(model: &Server) -> String {
    format!("[ceiling]\nworkspaces = ['work']\nmodel_endpoints = ['{}']\n", model.url)
}

#[test]
fn a_submission_above_the_ceiling_is_refused_with_the_key_named() {
    let (site, model) = (Site::new(), Server::playing([]));
    site.put("../outside/a.txt", "");
    std::os::unix::fs::symlink("../outside", site.workspace().join("link")).unwrap();
    let served = Served::on(&site, &ceiling(&model));
    for (more, key) in [
        (json!({ "workspace": site.workspace().join("link") }), "workspace"),
        (json!({ "workspace": site.root().join("missing") }), "workspace"),
        (json!({ "sandbox.write": ["link"] }), "sandbox.write"),
        (json!({ "sandbox.read": ["~"] }), "sandbox.read"),
        (json!({ "policy.tier": "Automation" }), "policy.tier"),
        (json!({ "policy.on_taint": "allow" }), "policy.on_taint"),
        (json!({ "privacy.mode": "warn" }), "privacy.mode"),
        (json!({ "sandbox.max_timeout": "31m" }), "sandbox.max_timeout"),
        (json!({ "until": "true" }), "until"),
        (json!({ "hook": [{ "command": "true", "on": ["answer"] }] }), "hook"),
        (
            json!({ "agent.a.model": { "name": "m", "base_url": "http://127.0.0.1:9" } }),
            "agent.a.model.base_url",
        ),
        (json!({ "setup": [{ "command": "true" }] }), "setup"),
        (json!({ "finish": [{ "command": "true" }] }), "finish"),
        (json!({ "service.a.command": "true" }), "service"),
        (json!({ "notify": [{ "url": model.url }] }), "notify"),
        (json!({ "mcp.a.url": model.url }), "mcp"),
        (json!({ "plugins": ["a"] }), "plugins"),
        (json!({ "fresh": "copy" }), "fresh"),
        (json!({ "sandbox.caches": ["npm"] }), "sandbox.caches"),
        (
            json!({ "privacy.reveal": [{ "tool": "shell", "arguments": [], "kinds": [] }] }),
            "privacy.reveal",
        ),
        (json!({ "output.schema": "../outside/a.txt" }), "output.schema"),
        (json!({ "model.api_key": "ENV:FLYBALL_TOKEN" }), "model.api_key"),
        (json!({ "model": { "provider": "script", "script": "link/a.txt" } }), "model.script"),
        (
            json!({ "fallback": [{ "name": "a", "base_url": format!("{}/other", model.url) }] }),
            "fallback[0].base_url",
        ),
    ] {
        let problem = served.post("jobs", &job(&site, &model, more)).is(403);
        assert_eq!((&problem["error"], &problem["key"]), (&json!("above_ceiling"), &json!(key)));
    }
    assert!(model.requests().is_empty());
    served.until(&served.submit(&job(&site, &model, json!({}))), "completed");
}

#[test]
fn the_repository_above_a_workspace_is_open_only_within_the_ceiling() {
    for (allowed, is_open) in [("work", true), ("work/web", false)] {
        let (site, read) = (Site::new(), call("read_file", json!({ "path": "../.git/HEAD" })));
        let model = Server::playing([read]);
        site.put("web/a.txt", "");
        let mut git = std::process::Command::new("sh");
        assert!(
            git.args(["-c", "git init -q && git add ."])
                .current_dir(site.workspace())
                .status()
                .unwrap()
                .success()
        );
        let served = Served::on(&site, &ceiling(&model).replace("'work'", &format!("'{allowed}'")));
        let inner = json!({ "workspace": site.workspace().join("web") });
        served.until(&served.submit(&job(&site, &model, inner)), "completed");
        assert_eq!(model.results()[0].contains("refs/heads"), is_open, "{:?}", model.results());
    }
}

#[test]
fn opened_keys_work_and_what_they_name_is_still_judged() {
    let write = call("write_file", json!({ "path": "a.txt", "content": "" }));
    let (site, model) = (Site::new(), Server::playing([write]));
    site.put("../outside/a.txt", "");
    std::os::unix::fs::symlink("../outside", site.workspace().join("link")).unwrap();
    let open = "open_keys = ['setup', 'finish', 'mcp', 'plugins', 'fresh', 'sandbox.caches']";
    let served = Served::on(&site, &(ceiling(&model) + open));
    for (more, key) in [
        (json!({ "finish": [{ "command": "env", "env": ["FLYBALL_TOKEN"] }] }), "finish[0].env"),
        (json!({ "mcp.a": { "command": ["true"], "pin": ["link"] } }), "mcp.a.pin"),
        (json!({ "plugins": ["link"] }), "plugins"),
        (json!({ "workspace": site.root().join("outside"), "fresh": "copy" }), "workspace"),
    ] {
        assert_eq!(served.post("jobs", &job(&site, &model, more)).is(403)["key"], key);
    }
    let server = served.post("jobs", &job(&site, &model, json!({ "mcp.a.command": ["true"] })));
    assert!(server.is(422)["message"].as_str().unwrap().contains("no consent"));

    let mut keys = parking();
    (keys["fresh"], keys["sandbox.caches"]) = ("copy".into(), json!(["npm"]));
    keys["setup"] = json!([{ "command": "touch $npm_config_cache/a" }]);
    let id = served.submit(&job(&site, &model, keys));
    let copy = served.until(&id, "approval")["workspace"].clone();
    served
        .post(&format!("approvals/{}", served.request()), &json!({ "decision": "grant" }))
        .is(200);
    served.until(&id, "completed");
    assert_eq!(served.get(&format!("jobs/{id}/diff"))["files"][0]["path"], "a.txt");
    let claim = json!({ "workspace": copy, "copied_from": site.workspace() });
    assert_eq!(served.post("jobs", &job(&site, &model, claim)).is(422)["key"], "copied_from");
}

#[test]
fn the_ceiling_also_binds_a_resume_a_message_a_review_and_a_remembered_yes() {
    let write = call("write_file", json!({ "path": "a.txt", "content": "" }));
    let (site, model) = (Site::new(), Server::playing([write]));
    site.job_file(&model.model(), "policy.tier = 'automation'\nbudget.max_tokens = 1");
    site.flyball(&["run", "job.toml", "--id", "wide"]).exits(3);
    let served = Served::on(&site, &ceiling(&model));
    served.post("jobs/wide/resume", &json!({ "set": ["policy.tier=operator"] })).is(403);
    served.post("jobs/wide/messages", &json!({ "text": "Go." })).is(403);
    served.ask("GET /api/v1/jobs/wide/diff", &[BEARER], "").is(403);
    served.post("jobs/wide/undo", &json!({})).is(403);
    served.post("jobs/wide/branch", &json!({ "before_step": 1, "text": "Go." })).is(403);
    served.post("jobs/wide/replay", &json!({ "sandbox": { "read": ["/"] } })).is(403);

    let id = served.submit(&job(&site, &model, parking()));
    served.until(&id, "approval");
    let widened = json!({ "set": ["policy.tier=automation"] });
    assert_eq!(served.post(&format!("jobs/{id}/resume"), &widened).is(403)["key"], "policy.tier");
    let request = format!("approvals/{}", served.request());
    served.post(&request, &json!({ "decision": "grant", "always": true })).is(403);
    served.post(&request, &json!({ "decision": "grant" })).is(200);
    served.until(&id, "completed");
}

#[test]
fn a_waiting_job_does_not_go_on_under_a_ceiling_that_has_been_lowered() {
    let write = call("write_file", json!({ "path": "a.txt", "content": "" }));
    let (site, model) = (Site::new(), Server::playing([write]));
    let served = Served::on(&site, &ceiling(&model));
    let id = served.submit(&job(&site, &model, parking()));
    served.until(&id, "approval");
    drop(served);
    let served = Served::on(&site, &(ceiling(&model) + "tier = 'assistant'"));
    site.flyball(&["approve", &served.request()]).exits(0);
    let failed = served.until(&id, "failed");
    assert!(failed["reason"].as_str().unwrap().starts_with("policy.tier"), "{failed}");
    assert_eq!(site.read("a.txt"), None);
}

#[test]
fn the_paths_of_setup_and_finish_are_judged_where_they_lead() {
    let (site, model) = (Site::new(), Server::playing([]));
    site.put("../outside/a.txt", "");
    std::os::unix::fs::symlink("../outside", site.workspace().join("link")).unwrap();
    let served = Served::on(&site, &(ceiling(&model) + "open_keys = ['setup', 'finish']"));
    for (table, key, path) in [("setup", "read", "../outside"), ("finish", "write", "link")] {
        let more = json!({ table: [{ "command": "true", key: [path] }] });
        let problem = served.post("jobs", &job(&site, &model, more)).is(403);
        assert_eq!(problem["key"], format!("{table}[0].{key}"));
    }
    let setup = json!([{ "command": "true", "read": ["in"], "write": ["out"] }]);
    let within = json!({ "setup": setup, "sandbox.max_timeout": "5m" });
    served.until(&served.submit(&job(&site, &model, within)), "completed");
}
