//! A product's own conversations and tools, over HTTP.

use flyball::service::{Service, ServiceSettings};
use flyball::{Context, Job, Manifest, OnTimeout, Script, SideEffect, Status, Tool};
use serde_json::json;

use super::served::{BEARER, Served, TOKEN};
use crate::mock::{Server, call};
use crate::site::Site;

#[test]
fn a_client_names_a_job_replies_to_its_call_reads_its_messages_and_erases_it() {
    let (site, model) = (Site::new(), Server::playing([call("ship", json!({ "to": "A" }))]));
    let served = Served::on(&site, "");
    let job = |scope| {
        json!({
            "task": "Ship.", "scope": scope, "builtin_tools": false, "model": { "name": "mock", "base_url": model.url },
            "external": { "ship": { "description": "Ships.", "side_effect": "write" } },
        })
    };
    served.post("jobs?id=ann:1", &job("ann")).is(201);
    served.post("jobs?id=ann:1", &job("ann")).is(409);
    let approval = format!("approvals/{}", served.request());
    served.post(&approval, &json!({ "decision": "deny", "arguments": {} })).is(400);
    served.post(&approval, &json!({ "decision": "grant", "arguments": { "to": "B" } })).is(200);
    served.until("ann:1", "reply");
    let waiting = served.get("calls?job=ann:1")["items"][0].take();
    assert_eq!(waiting["arguments"], json!({ "to": "B" }));
    for status in [200, 409] {
        served
            .post(
                &format!("calls/{}", waiting["id"].as_str().unwrap()),
                &json!({ "text": "Sent." }),
            )
            .is(status);
    }
    served.until("ann:1", "completed");
    let first = served.get("jobs/ann:1/messages?limit=3");
    let rest = served.get(&format!("jobs/ann:1/messages?cursor={}", first["next"]));
    assert_eq!(
        [&first["items"][0]["text"], &rest["items"][0]["text"], &rest["next"]],
        [&json!("Ship."), &json!("Done."), &json!(null)]
    );

    served.post("jobs?id=bob:1", &job("bob")).is(201);
    assert_eq!(served.get("jobs?scope=ann")["counts"], json!({ "completed": 1 }));
    assert_eq!(
        served.ask("DELETE /api/v1/scopes/ann", &[BEARER], "").is(200)["jobs"],
        json!(["ann:1"])
    );
    served.ask("DELETE /api/v1/jobs/bob:1", &[BEARER], "").is(204);
    assert_eq!(served.get("jobs")["items"], json!([]));
    drop(served);
    Served::on(&site, "[ceiling]").ask("DELETE /api/v1/scopes/ann", &[BEARER], "").is(403);
}

fn with_parts(job: Job) -> Job {
    let pay =
        Tool::new(Manifest::new("pay", SideEffect::Write, "Pays."), async |_: Context, (): ()| {
            Ok("Paid.")
        });
    job.tool(pay.unwrap()).custom_model(Script::new().call("pay", json!({})).say("Done."))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_with_a_programs_parts_wakes_that_programs_parked_job() {
    let site = Site::new();
    let supervisor = site.supervisor().await;
    let job = with_parts(
        Job::new("Pay.").id("j").approval_timeout(std::time::Duration::ZERO, OnTimeout::Park),
    );
    assert_eq!(supervisor.run(job).await.unwrap().status, Status::Parked);
    let mut settings = ServiceSettings::default();
    settings.listen = "127.0.0.1:0".parse().unwrap();
    let service =
        Service::bind(&supervisor, settings, Some(TOKEN)).await.unwrap().extend_jobs(with_parts);
    let mut events = supervisor.events();
    let answered = async {
        supervisor
            .answer(&supervisor.approvals().await.unwrap()[0].id, flyball::Answer::grant())
            .await
            .unwrap();
        while !matches!(events.next().await.unwrap().kind, flyball::EventKind::JobEnded { .. }) {}
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), service.run(answered))
        .await
        .unwrap()
        .unwrap();
    let texts = Vec::from_iter(
        supervisor.transcript("j", 0, 9).await.unwrap().into_iter().map(|it| it.text),
    );
    assert_eq!(texts, ["Pay.", "", "Paid.", "Done."]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_to_a_job_whose_program_is_not_there_is_refused() {
    let (site, model) = (Site::new(), Server::playing([]));
    let job =
        Job::from_toml(&format!("task = 'Hi.'\nbuiltin_tools = false\n[model]\n{}", model.model()))
            .unwrap();
    let tool =
        Tool::new(Manifest::new("pay", SideEffect::Write, "Pays."), async |_: Context, (): ()| {
            Ok("")
        });
    site.supervisor().await.run(job.id("j").tool(tool.unwrap())).await.unwrap();
    let answer = Served::on(&site, "").post("jobs/j/messages", &json!({ "text": "Pay." }));
    assert!(
        answer.status >= 400 && answer.text.contains("tool pay") && model.requests().len() == 1,
        "{answer:?}"
    );
}
