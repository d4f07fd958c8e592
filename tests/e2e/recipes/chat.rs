use axum::Router;
use axum::body::{Body, BodyDataStream, to_bytes};
use axum::http::{Request, StatusCode};
use axum::response::Response;
use futures_util::StreamExt;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::mocked;
use crate::mock::{Server, call, png, say};
use crate::site::Site;

#[path = "../../../examples/chat/agent.rs"]
mod agent;
#[path = "../../../examples/chat/routes.rs"]
mod example;

async fn ask(app: &Router, line: &str, body: Vec<u8>) -> Response {
    let (method, path) = line.split_once(' ').unwrap();
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", "application/json")
        .body(Body::from(body));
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
    let job = agent::job(&mocked("model", "mock", &model)).unwrap();
    let app = &example::routes(site.supervisor().await, job);
    let post = async |path: &str| ask(app, &format!("POST /users/{path}"), Vec::new()).await;

    let events = &mut post("u1/chats/1?text=Change+it").await.into_body().into_data_stream();
    let request =
        next(events, "approval_requested").await["request"]["id"].as_str().unwrap().to_owned();
    for (user, status) in [("u2", StatusCode::NOT_FOUND), ("u1", StatusCode::OK)] {
        let line = format!("POST /users/{user}/approvals/{request}");
        assert_eq!(ask(app, &line, br#"{"name":"pecan"}"#.into()).await.status(), status);
    }
    assert!(
        next(events, "call_finished").await["text"]
            .as_str()
            .unwrap()
            .ends_with("u1 is now on the plan pecan.")
    );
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

#[tokio::test]
async fn another_agent_takes_over_asks_the_user_and_is_kept_from_a_promise() {
    let model = Server::playing([
        call("hand_off", json!({ "agent": "billing" })),
        call("ask_user", json!({ "question": "Which month?" })),
        say("We will refund it."),
        say("I will pass that on."),
    ]);
    let site = Site::new();
    let app = &example::routes(
        site.supervisor().await,
        agent::job(&mocked("model", "mock", &model)).unwrap(),
    );
    let events = &mut ask(app, "POST /users/u1/chats/1?text=Too+dear", Vec::new())
        .await
        .into_body()
        .into_data_stream();
    assert_eq!(next(events, "agent_chosen").await["agent"], "billing");
    let waiting = next(events, "reply_awaited").await["waiting"].take();
    assert_eq!(next(events, "job_ended").await["reason"], "reply");
    let reply = async |user| {
        ask(
            app,
            &format!("POST /users/{user}/replies/{}", waiting["id"].as_str().unwrap()),
            b"May".into(),
        )
        .await
    };
    assert_eq!(reply("u2").await.status(), StatusCode::NOT_FOUND);
    let shown =
        String::from_utf8(to_bytes(reply("u1").await.into_body(), 1 << 20).await.unwrap().into())
            .unwrap();
    assert!(shown.contains("I will pass that on.") && !shown.contains("will refund"), "{shown}");
    assert_eq!(model.results()[1], "May");
    assert_eq!(model.requests()[3]["messages"][0]["content"], "You are the billing desk.");
}
