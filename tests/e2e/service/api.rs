//! The service's HTTP routes.

use serde_json::{Value, json};

use super::served::{BEARER, Latch, Served, job, parking};
use crate::mock::{Server, call, with_role};
use crate::promises::shapes;
use crate::site::{Site, wait_for};

fn write() -> Value {
    call("write_file", json!({ "path": "a.txt", "content": "new\n" }))
}

fn each<'a>(page: &'a Value, key: &str) -> Vec<&'a str> {
    page["items"].as_array().unwrap().iter().map(|it| it[key].as_str().unwrap()).collect()
}

#[test]
fn a_job_is_approved_and_then_shown_from_every_side() {
    let (site, model) = (Site::new(), Server::playing([write()]));
    site.put("a.txt", "old\n");
    let served = Served::on(&site, "");
    let id = served.submit(&job(
        &site,
        &model,
        json!({ "model.price": { "input": 1e4, "output": 1e5 } }),
    ));
    let request = format!("approvals/{}", served.request());
    assert!(served.get(&request)["preview"].as_str().unwrap().contains("-old\n+new"));
    assert_eq!(served.get("jobs")["items"][0]["spent"]["cost_usd"], 2.0);
    assert_eq!(served.get(&format!("jobs/{id}"))["asking"], true);
    served.post(&request, &json!({ "decision": "grant", "always": true })).is(200);
    served.post(&request, &json!({ "decision": "deny" })).is(409);
    assert_eq!(served.until(&id, "completed")["output"], "Done.");

    let diff = served.get(&format!("jobs/{id}/diff"));
    assert!(diff["files"][0]["patch"].as_str().unwrap().contains("+new"));
    assert_eq!(served.get(&format!("jobs/{id}/settings"))["budget"]["max_turns"], 20);
    assert_eq!(each(&served.get("transmissions"), "status"), ["sent", "sent"]);
    let spending = served.get("spending");
    let costs =
        spending["items"].as_array().unwrap().iter().map(|it| it["cost_usd"].as_f64().unwrap());
    assert_eq!(costs.sum::<f64>(), 4.0);
    assert_eq!(served.post("audit/verify", &Value::Null).is(200)["intact"], true);
    assert!(
        served.ask("GET /metrics", &[BEARER], "").text.contains("flyball_service_queued_jobs 0")
    );
    let revoke = format!("DELETE /api/v1/grants/{}", each(&served.get("grants"), "id")[0]);
    assert_eq!([(); 2].map(|()| served.ask(&revoke, &[BEARER], "").status), [204, 404]);
}

#[test]
fn a_key_gives_one_job_also_at_once_and_after_a_restart() {
    let (site, model) = (Site::new(), Server::playing([]));
    let body = job(&site, &model, json!({})).to_string();
    let headers = [BEARER, "Content-Type: application/json", "Idempotency-Key: k"];
    let served = Served::on(&site, "");
    let at_once = [(); 4].map(|()| served.open("POST /api/v1/jobs", &headers, &body));
    assert_eq!(at_once.map(super::served::answer).iter().filter(|it| it.status == 201).count(), 1);
    let id = each(&served.get("jobs"), "id").concat();
    served.until(&id, "completed");
    drop(served);
    let served = Served::on(&site, "");
    assert_eq!(served.ask("POST /api/v1/jobs", &headers, &body).is(200)["id"], id);
    assert_eq!(
        served.ask("POST /api/v1/jobs", &headers, &(body + " ")).is(422)["error"],
        "key_reused"
    );
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn inputs_come_in_the_query_or_the_body_and_are_part_of_what_a_key_stands_for() {
    let (site, model) = (Site::new(), Server::playing([]));
    let served = Served::on(&site, "");
    let keys = json!({ "task": "Fix {{ticket}} for {{who}}.", "input.ticket": {}, "input.who.value": "us" });
    let body = job(&site, &model, keys).to_string();
    let submit = |query: &str| {
        let headers = [BEARER, "Content-Type: application/json", "Idempotency-Key: k"];
        served.ask(&format!("POST /api/v1/jobs?{query}"), &headers, &body)
    };
    assert_eq!(submit("").is(422)["key"], "input.ticket");
    submit("input=tickt=7").is(422);
    submit("ticket=7").is(400);
    served.until(submit("input=ticket=a%3Db").is(201)["id"].as_str().unwrap(), "completed");
    assert!(model.requests()[0].to_string().contains("Fix a=b for us."));
    submit("input=ticket=a%3Db").is(200);
    assert_eq!(submit("input=ticket=8").is(422)["error"], "key_reused");
}

#[test]
fn pages_give_each_item_once_and_in_order() {
    let (site, model) = (Site::new(), Server::playing([write()]));
    let served = Served::on(&site, "");
    let mut ids = Vec::from_iter((0..5).map(|_| served.submit(&job(&site, &model, parking()))));
    ids.iter().for_each(|id| drop(served.until(id, "approval")));
    ids.reverse();
    assert_eq!(each(&served.get("jobs"), "id"), ids);
    for list in [
        "jobs?status=parked",
        "approvals?",
        "audit?level=info",
        "audit?q=WRITE_file",
        "transmissions?",
        &format!("audit?job={}", ids[0]),
    ] {
        let (mut paged, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(from) = cursor {
            let page = served.get(&format!("{list}&limit=2{from}"));
            paged.extend(page["items"].as_array().unwrap().clone());
            cursor = (!page["next"].is_null())
                .then(|| format!("&cursor={}", page["next"]).replace('"', ""));
        }
        assert!(paged.len() >= 5, "{list}");
        assert_eq!(json!(paged), served.get(&format!("{list}&limit=500"))["items"], "{list}");
    }
    let none = served.get("jobs?status=failed");
    assert_eq!((&none["items"], &none["counts"]), (&json!([]), &json!({ "parked": 5 })));
    assert_eq!(each(&served.get(&format!("jobs?q={}", ids[2])), "id"), [&ids[2]]);
}

#[test]
fn a_job_is_cancelled_resumed_with_changes_and_given_messages() {
    let (site, latch) = (Site::new(), Latch::default());
    let (model, served) = (latch.model([]), Served::on(&site, ""));
    let id = served.submit(&job(&site, &model, json!({ "budget": { "max_duration": "1ms" } })));
    let post = |verb: &str, body| served.post(&format!("jobs/{id}/{verb}"), &body);
    served.until(&id, "stopped");
    post("resume", json!({ "set": ["system=Be brief.", "budget.max_duration=1h"] })).is(200);
    post("resume", Value::Null).is(409);
    assert_eq!(post("cancel", Value::Null).is(200)["reason"], "cancelled");
    post("resume", Value::Null).is(409);
    post("messages", json!({ "text": "Go on." })).is(200);
    post("messages", json!({ "text": "While it runs." })).is(200);
    latch.open();
    let request_with = |words: &str| {
        wait_for(words, || {
            model
                .requests()
                .pop()
                .filter(|it| with_role(it, "user").any(|it| it.to_string().contains(words)))
        })
    };
    assert!(request_with("While it runs.").to_string().contains("Be brief."));
    served.until(&id, "completed");
    post("messages", json!({ "text": "Afterwards." })).is(200);
    request_with("Afterwards.");
}

#[test]
fn every_error_is_json_with_its_cause() {
    let (site, model) = (Site::new(), Server::playing([]));
    let served = Served::on(&site, "");
    for (more, key) in [
        (json!({ "budgit": {} }), "budgit"),
        (json!({ "workspace": "work" }), "workspace"),
        (json!({ "model.api_key": "env:UNSET" }), "model.api_key"),
        (json!({ "schedule.cron": "* * * * *" }), "schedule"),
    ] {
        assert_eq!(served.post("jobs", &job(&site, &model, more)).is(422)["key"], key);
    }
    for (request, status, cause) in [
        ("POST /api/v1/jobs", 415, "application/toml"),
        ("GET /api/v1/jobs/none", 404, "no job `none`"),
        ("GET /api/v1/jobs/a%2Fb/events", 404, "no job"),
        ("GET /api/v1/jobs?status=odd", 400, "odd"),
        ("GET /api/v1/jobs?limit=0", 400, "limit"),
        ("GET /api/v1/jobs?cursor=x", 400, "cursor"),
        ("PUT /api/v1/jobs", 405, "method"),
        ("POST /api/v1/approvals/none", 415, "application/json"),
        ("GET /api/v2", 404, "openapi.json"),
    ] {
        let problem = served.ask(request, &[BEARER], "").is(status);
        assert!(problem["message"].as_str().unwrap().contains(cause), "{request}: {problem}");
    }
    assert_eq!(served.get("jobs")["items"], json!([]));
}

#[test]
fn no_route_parameter_or_field_is_gone() {
    let site = Site::new();
    let (document, mut lines) = (Served::on(&site, "").get("openapi.json"), Default::default());
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, route) in methods.as_object().unwrap() {
            let name = format!("{method} {path}");
            let schema =
                |of: &serde_json::Value| of["content"]["application/json"]["schema"].clone();
            shapes::keys(
                &format!("{name} body"),
                &schema(&route["requestBody"]),
                &document,
                &mut lines,
            );
            let answers =
                route["responses"].as_object().unwrap().iter().filter(|it| it.0.starts_with('2'));
            for (status, answer) in answers {
                shapes::keys(&format!("{name} {status}"), &schema(answer), &document, &mut lines);
            }
            let parameters = route["parameters"].as_array().into_iter().flatten();
            lines.extend(parameters.map(|it| format!("{name} ?{}", it["name"].as_str().unwrap())));
            lines.insert(name);
        }
    }
    shapes::keeps("routes.txt", lines);
}

#[test]
fn counters_exist_before_the_first_job() {
    let site = Site::new();
    let metrics = Served::on(&site, "").ask("GET /metrics", &[BEARER], "").text;
    let is_zero = |line: &str| {
        line.starts_with("flyball_jobs_total{")
            && line.contains("\"stuck\"")
            && line.ends_with(" 0")
    };
    assert!(metrics.lines().any(is_zero), "{metrics}");
}
