//! What of an agent's request reaches the provider, and what it may cost.

use std::sync::{Arc, Barrier};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use flyball::Status;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::provider::{playing, stream};
use super::{KEY, SECRET, Served, client, job, open, post};
use crate::mock::{Server, completion, say};
use crate::site::Site;

const CHAT: &str = "/chat/completions";

fn asking(text: &str) -> Value {
    json!({ "model": "mock", "messages": [{ "role": "user", "content": text }] })
}

fn with(mut request: Value, name: &str, value: Value) -> Value {
    request[name] = value;
    request
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_route_and_the_models_of_the_job_are_served_and_only_with_its_token() {
    let served = Served::start("openai", Server::playing([]), "").await;
    let bare = served.gateway.url.split('/').take(3).collect::<Vec<_>>().join("/");
    assert_eq!(post(&format!("{bare}/v1{CHAT}"), asking("Hi.")).await.0, 401);
    for route in ["/embeddings", "/responses", "/chat/completions/x", ""] {
        assert_eq!(served.post(route, asking("Hi.")).await.0, 404, "{route}");
    }
    for (name, value, status) in [
        ("model", json!("dearer"), 403),
        ("n", json!(2), 400),
        ("functions", json!([{ "name": "run" }]), 400),
        ("previous_response_id", json!("resp-of-another"), 400),
        ("conversation", json!("conv-1"), 400),
        ("max_tokens", json!("many"), 400),
        ("messages", json!(7), 400),
    ] {
        assert_eq!(served.post(CHAT, with(asking("Hi."), name, value)).await.0, status, "{name}");
    }
    assert_eq!(served.post(CHAT, "{").await.0, 400);
    assert_eq!(served.provider.requests(), [Value::Null; 0]);
    let unknown = with(asking("Hi."), "new_field", json!({ "b": [1.5, null] }));
    assert_eq!(served.post(CHAT, &unknown).await.0, 200);
    assert_eq!(served.last_request(), unknown);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_secret_is_redacted_in_any_field_with_the_same_placeholder_each_time() {
    let served = Served::start("openai", Server::playing([]), "").await;
    let tools = json!([{ "type": "function", "function": { "name": "f", "description": SECRET } }]);
    let request = with(with(asking(SECRET), "tools", tools), "metadata", json!({ SECRET: KEY }));
    for _ in 0..2 {
        served.post(CHAT, &request).await;
    }
    let requests = served.provider.requests();
    let sent = requests[0].to_string();
    assert!(requests[0] == requests[1] && !sent.contains(SECRET) && !sent.contains(KEY), "{sent}");
    assert_eq!(sent.matches("[REDACTED:github_token]").count(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn fields_keep_their_order_and_a_repeated_one_hides_nothing() {
    let (site, bodies) = (Site::new(), Arc::new(parking_lot::Mutex::new(String::new())));
    let seen = Arc::clone(&bodies);
    let address = crate::mock::serve(axum::Router::new().fallback(async move |body: String| {
        *seen.lock() = body;
        completion(&Value::Null, say("Done."))
    }))
    .await;
    let job = job(&site, "openai", &Server::playing([]), "")
        .set(&[format!("model.base_url=http://{address}")])
        .unwrap();
    let supervisor = site.supervisor().await;
    let schema = r#"{"properties":{"reason":{},"answer":{}}}"#;
    let message = format!(r#"{{"role":"user","content":"{SECRET}","content":"Hi."}}"#);
    let body = format!(r#"{{"model":"mock","response_format":{schema},"messages":[{message}]}}"#);
    assert_eq!(post(&format!("{}{CHAT}", open(&supervisor, job).await.url), body).await.0, 200);
    assert!(bodies.lock().contains(schema) && !bodies.lock().contains(SECRET), "{}", bodies.lock());
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_door_cannot_see_is_left_out_unless_the_job_allows_it() {
    let content = json!([
        { "type": "image", "source": { "type": "url", "url": "https://pictures.test/a" } },
        { "type": "document", "source": { "type": "base64", "data": "JVBERi0x" } },
        { "type": "image", "source": { "type": "base64", "data": "iVBORw0K" } },
    ]);
    let request = json!({
        "model": "mock", "max_tokens": 99, "messages": [{ "role": "user", "content": content }],
        "tools": [{ "name": "own" }, { "type": "web_search_20250305" }], "mcp_servers": [{ "url": "https://tools.test" }],
    });
    let marks = ["own", "iVBORw0K", "pictures.test", "JVBERi0x", "web_search", "tools.test"];
    for (allow, expected) in [("", 2), ("'image_url', 'document', 'web_search', 'mcp_servers'", 6)]
    {
        let served = Served::start(
            "anthropic",
            playing("anthropic", Vec::new()),
            &format!("gateway.allow = [{allow}]"),
        )
        .await;
        served.post("/messages", &request).await;
        let sent = served.last_request().to_string();
        assert_eq!(
            Vec::from_iter(marks.into_iter().filter(|it| sent.contains(it))),
            marks[..expected]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_secret_stops_a_job_that_blocks() {
    let served = Served::start("openai", Server::playing([]), "privacy.mode = 'block'").await;
    assert_eq!(
        served.post(CHAT, asking("Co-Authored-By: An agent <noreply@corp-mail.io>")).await.0,
        200
    );
    assert_eq!(served.post(CHAT, asking(SECRET)).await.0, 403);
    assert_eq!(
        (served.provider.requests().len(), served.gateway.running.wait().await.reason),
        (1, "blocked".into())
    );
}

/// A provider that uses all the output that it may.
fn greedy() -> Server {
    Server::answering(|request| {
        let usage = json!({ "prompt_tokens": 20, "completion_tokens": request["max_tokens"] });
        axum::Json(json!({ "choices": [{ "message": say("Yes.") }], "usage": usage }))
            .into_response()
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_that_come_together_do_not_pass_the_limit_on_tokens_nor_does_a_restart() {
    let Served { site, supervisor, provider, gateway } =
        Served::start("openai", greedy(), "budget.max_tokens = 9000").await;
    // Once the job has ended, a request finds nobody listening.
    let ask = async |url: &str, at| {
        let request = with(asking(&format!("{at}?")), "max_tokens", 1500.into());
        let sent = client().post(format!("{url}{CHAT}")).body(request.to_string()).send().await;
        sent.map_or(0, |it| it.status().as_u16())
    };
    join_all((0..30).map(|at| ask(&gateway.url, at))).await;
    let outcome = gateway.running.wait().await;
    let used = || {
        provider.requests().iter().map(|it| 20 + it["max_tokens"].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!((outcome.status, outcome.reason.as_str()), (Status::Stopped, "max_tokens"));
    assert!((6000..=9000).contains(&used()), "{}", used());

    let again =
        open(&supervisor, job(&site, "openai", &provider, "budget.max_tokens = 9000")).await;
    assert_eq!(ask(&again.url, 0).await, 403);
    again.running.wait().await;
    let resumed = supervisor.resume(supervisor.load("outer").await.unwrap()).await;
    assert!(resumed.unwrap_err().to_string().contains("flyball gateway"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_without_a_limit_gets_the_one_that_the_budget_leaves() {
    let served = Served::start("openai", greedy(), "budget.max_tokens = 5000").await;
    served.post(CHAT, asking("Hi.")).await;
    assert!((1..5000).contains(&served.last_request()["max_tokens"].as_u64().unwrap()));
}

#[tokio::test(flavor = "multi_thread")]
async fn history_that_the_provider_has_counted_is_not_reserved_by_its_bytes() {
    let served = Served::start("openai", Server::playing([]), "budget.max_tokens = 12000").await;
    let mut request = with(asking("Hi."), "max_tokens", 100.into());
    for at in 0..5 {
        let message =
            json!({ "role": "user", "content": format!("{at} {}", "word ".repeat(1500)) });
        request["messages"].as_array_mut().unwrap().push(message);
        assert_eq!(served.post(CHAT, &request).await.0, 200, "{at}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_run_at_once_and_the_same_answer_to_each_is_no_loop() {
    let together = Barrier::new(10);
    let provider = Server::answering(move |request| {
        together.wait();
        completion(request, say("Yes."))
    });
    let served = Served::start("openai", provider, "").await;
    let statuses = join_all((0..30).map(|at| served.post(CHAT, asking(&format!("{at}?"))))).await;
    assert!(statuses.iter().all(|it| it.0 == 200), "{statuses:?}");
    served.gateway.finish();
    assert_eq!(served.gateway.running.wait().await.spent.input_tokens, 3000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_is_counted_although_the_agent_has_not_asked_for_usage() {
    let provider = Server::answering(|request| {
        let usage =
            json!({ "choices": [], "usage": { "prompt_tokens": 77, "completion_tokens": 1 } });
        let text = json!({ "choices": [{ "delta": say("Yes."), "finish_reason": "stop" }] });
        stream(&[
            text,
            if request["stream_options"]["include_usage"] == true { usage } else { json!({}) },
        ])
    });
    let served = Served::start("openai", provider, "").await;
    let (_, body) = served.post(CHAT, with(asking("Hi."), "stream", true.into())).await;
    assert!(
        body.ends_with("[DONE]\n\n") && body.contains("stop") && !body.contains("usage"),
        "{body}"
    );
    assert_eq!(served.gateway.running.control().unwrap().spent().await.unwrap().input_tokens, 77);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_providers_error_reaches_the_agent_without_the_key() {
    let provider = Server::answering(|request| {
        let error =
            json!({ "error": { "code": "slow_down", "message": format!("not with {KEY}") } });
        match request["stream"] == true {
            true => stream(&[json!({ "choices": [{ "delta": say("So") }] }), error]),
            false => (StatusCode::TOO_MANY_REQUESTS, axum::Json(error)).into_response(),
        }
    });
    let served = Served::start("openai", provider, "").await;
    for (streams, expected) in [(false, 429), (true, 200)] {
        let (status, body) = served.post(CHAT, with(asking("Hi."), "stream", streams.into())).await;
        assert!(
            status == expected && body.contains("slow_down") && !body.contains(KEY),
            "{status} {body}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stored_response_of_the_run_can_be_continued() {
    let served =
        Served::start("openai_responses", playing("openai_responses", Vec::new()), "").await;
    let request = json!({ "model": "mock", "input": "Hi." });
    served.post("/responses", &request).await;
    assert_eq!(
        served.post("/responses", with(request, "previous_response_id", "resp-0".into())).await.0,
        200
    );
}
