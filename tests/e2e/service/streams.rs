//! A job's events, by SSE and by WebSocket.

use std::convert::Infallible;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tungstenite::Message;

use super::served::{BEARER, Served, TOKEN, job, parking};
use crate::mock::{Server, call, say};
use crate::site::Site;

fn write() -> Value {
    call("write_file", json!({ "path": "a.txt", "content": "new" }))
}

fn sse(served: &Served, id: &str, after: u64) -> impl Iterator<Item = Value> + use<> {
    let headers = [BEARER, &format!("Last-Event-ID: {after}")];
    let lines =
        BufReader::new(served.open(&format!("GET /api/v1/jobs/{id}/events"), &headers, "")).lines();
    lines.filter_map(|line| {
        Some(serde_json::from_str(line.unwrap().strip_prefix("data: ")?).unwrap())
    })
}

fn socket(served: &Served, id: &str, after: u64) -> impl Iterator<Item = Value> + use<> {
    let url = format!("ws://{}/api/v1/jobs/{id}/ws?after={after}&token={TOKEN}", served.address);
    let (mut socket, _) = tungstenite::client(url, served.connect()).unwrap();
    let messages =
        std::iter::from_fn(move || Some(socket.read().unwrap()).filter(|it| !it.is_close()));
    messages.filter(Message::is_text).map(|it| serde_json::from_slice(&it.into_data()).unwrap())
}

fn seq(event: &Value) -> Option<u64> {
    event["seq"].as_u64()
}

#[test]
fn a_client_that_connects_again_after_a_restart_misses_and_repeats_nothing() {
    let (site, model) = (Site::new(), Server::playing([write()]));
    let served = Served::on(&site, "");
    let id = served.submit(&job(&site, &model, parking()));
    let before = Vec::from_iter(
        sse(&served, &id, 0)
            .take_while(|it| it["type"] != "job_ended")
            .filter(|it| seq(it).is_some()),
    );
    drop(served);

    let served = Served::on(&site, "");
    let last = before.last().and_then(seq).unwrap();
    let (by_sse, by_socket) = (sse(&served, &id, last), socket(&served, &id, last));
    site.flyball(&["approve", &served.request()]).exits(0);
    let rest = Vec::from_iter(by_sse.filter(|it| seq(it).is_some()));
    assert_eq!(Vec::from_iter(by_socket.filter(|it| seq(it).is_some())), rest);
    let end = rest.last().unwrap().clone();
    assert_eq!(end["status"], "completed");
    assert_eq!([before, rest].concat(), Vec::from_iter(sse(&served, &id, 0)));
    served
        .ask(&format!("GET /api/v1/jobs/{id}/events?after={}", end["seq"]), &[BEARER], "")
        .is(204);
}

#[test]
fn a_reply_comes_in_pieces_before_it_comes_whole() {
    // The model keeps streaming until the client has received a piece, however late the client
    // joins.
    let received = CancellationToken::new();
    let enough = received.clone();
    let model = Server::answering(move |_| {
        let chunk = |choice: Value| {
            Ok::<_, Infallible>(format!("data: {}\n\n", json!({ "choices": [choice] })))
        };
        let words = stream::repeat(()).then(move |()| async move {
            tokio::time::sleep(Duration::from_millis(10)).await;
            chunk(json!({ "delta": { "content": "Word.\n" } }))
        });
        let end = stream::iter([
            chunk(json!({ "delta": {}, "finish_reason": "stop" })),
            Ok("data: [DONE]\n\n".into()),
        ]);
        let body = Body::from_stream(words.take_until(enough.clone().cancelled_owned()).chain(end));
        ([("content-type", "text/event-stream")], body).into_response()
    });
    let site = Site::new();
    let served = Served::on(&site, "");
    let id = served.submit(&job(&site, &model, json!({ "budget.max_duration": "1m" })));
    let mut events = socket(&served, &id, 0);
    let piece = events.find(|it| it["type"] == "text_delta").unwrap();
    received.cancel();
    let whole = events.find(|it| it["type"] == "model_replied").unwrap();
    assert!(whole["text"].as_str().unwrap().contains(piece["text"].as_str().unwrap()));
    assert!(seq(&piece).is_none() && events.all(|it| it["type"] != "text_delta"));
}

#[test]
fn a_long_text_is_cut_on_request_and_can_be_fetched_whole() {
    let long = "文".repeat(100);
    let (site, model) = (Site::new(), Server::playing([say(&long)]));
    let served = Served::on(&site, "");
    let id = served.submit(&job(&site, &model, json!({})));
    let stream =
        served.ask(&format!("GET /api/v1/jobs/{id}/events?max_text=128"), &[BEARER], "").text;
    let last: Value = serde_json::from_str(stream.rsplit_once("data: ").unwrap().1).unwrap();
    assert_eq!((&last["output"], &last["cut"]), (&json!("文".repeat(42)), &json!(true)));
    assert_eq!(served.get(&format!("jobs/{id}/events/{}", last["seq"]))["output"], long);
}

#[test]
fn the_token_of_a_socket_is_checked_and_never_logged() {
    let (site, model) = (Site::new(), Server::playing([]));
    let mut command = Served::command(&site, "");
    let served = Served::by(&site, command.env("FLYBALL_TOKEN", TOKEN).env("RUST_LOG", "trace"));
    let id = served.submit(&job(&site, &model, json!({})));
    assert!(socket(&served, &id, 0).count() > 2);
    let wrong = format!("ws://{}/api/v1/jobs/{id}/ws?token=wrong", served.address);
    assert!(tungstenite::client(wrong, served.connect()).unwrap_err().to_string().contains("401"));
    assert!(served.log().contains("/ws") && !served.log().contains(TOKEN));
}
