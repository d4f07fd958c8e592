use axum::Router;
use axum::body::{Body, BodyDataStream, to_bytes};
use axum::http::{Request, StatusCode};
use axum::response::Response;
use flyball::{Job, Manifest, SideEffect, Tool};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::mocked;
use crate::mock::{Server, call, png, say};
use crate::site::Site;

#[path = "../../../examples/chat/routes.rs"]
mod example;

async fn ask(app: &Router, line: &str, body: Vec<u8>) -> Response {
    let (method, path) = line.split_once(' ').unwrap();
    let request = Request::builder().method(method).uri(path).body(Body::from(body));
    app.clone().oneshot(request.unwrap()).await.unwrap()
}

async fn json_of(response: Response) -> Value {
    serde_json::from_slice(&to_bytes(response.into_body(), 1 << 20).await.unwrap()).unwrap()
}

async fn next(events: &mut BodyDataStream, kind: &str) -> Value {
    loop {
        let event: Value = serde_json::from_slice(&events.next().await.unwrap().unwrap()).unwrap();
        if event["type"] == kind {
            return event;
        }
    }
}

#[tokio::test]
async fn a_user_talks_approves_stops_goes_on_and_is_forgotten() {
    let (site, change) = (Site::new(), || call("change_plan", json!({ "name": "walnut" })));
    let model = Server::playing([change(), say("Changed."), change(), say("A cat.")]);
    let tool =
        Tool::new(Manifest::new("change_plan", SideEffect::Write, "-"), async |_, _: Value| {
            Ok("Done.")
        });
    let job = Job::from_toml(include_str!("../../../examples/chat/job.toml")).unwrap();
    let job = job.set(&mocked("model", "mock", &model)).unwrap().tool(tool.unwrap());
    let app = &example::routes(site.supervisor().await, job);
    let post = async |path: &str| ask(app, &format!("POST /users/{path}"), Vec::new()).await;

    let events = &mut post("u1/chats/1?text=Change+it").await.into_body().into_data_stream();
    let request =
        next(events, "approval_requested").await["request"]["id"].as_str().unwrap().to_owned();
    assert_eq!(post(&format!("u2/approvals/{request}/true")).await.status(), StatusCode::NOT_FOUND);
    assert_eq!(post(&format!("u1/approvals/{request}/true")).await.status(), StatusCode::OK);
    assert_eq!(next(events, "text_delta").await["text"], "Changed.");

    let events = &mut post("u1/chats/1?text=Again").await.into_body().into_data_stream();
    next(events, "approval_requested").await;
    post("u1/chats/1/stop").await;
    assert_eq!(next(events, "job_ended").await["reason"], "cancelled");

    let shown = ask(app, "POST /users/u1/chats/1?text=What+is+this", png(30, 1)).await;
    assert_eq!(
        next(&mut shown.into_body().into_data_stream(), "job_ended").await["output"],
        "A cat."
    );
    assert!(model.requests()[3].to_string().contains("data:image/png;base64,iVBOR"));

    assert_eq!(json_of(ask(app, "GET /users/u1", Vec::new()).await).await[0]["id"], "u1:1");
    assert_eq!(json_of(ask(app, "DELETE /users/u1", Vec::new()).await).await, json!(["u1:1"]));
    assert!(!site.flyball(&["export", "--raw"]).exits(0).out.contains("walnut"));
    site.flyball(&["audit", "verify"]).exits(0);
}
