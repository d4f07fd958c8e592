//! A job with a server on Streamable HTTP.

use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

use super::*;
use crate::artifacts::listen;

const TOKEN: &str = "plum-4471-plum";

/// The server's present session, and the calls that it has taken.
#[derive(Default)]
struct Seen {
    session: u32,
    calls: Vec<String>,
    /// The result of a call whose stream was closed before it.
    held: Value,
}

fn answer(seen: &mut Seen, headers: &HeaderMap, request: &Value) -> Response {
    let header = |name| headers.get(name).map(|it| it.to_str().unwrap());
    let reply = |result| json!({ "jsonrpc": "2.0", "id": request["id"], "result": result });
    let stream = |body: String| ([("content-type", "text/event-stream")], body).into_response();
    let session = seen.session.to_string();
    if header("authorization") != Some(&format!("Bearer {TOKEN}")) {
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]).into_response();
    }
    match (request["method"].as_str().unwrap(), header("mcp-session-id")) {
        ("initialize", _) => {
            let info = json!({ "name": "notes", "version": "1" });
            let hello =
                json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": info });
            ([("mcp-session-id", session)], Json(reply(hello))).into_response()
        }
        (_, None) => StatusCode::BAD_REQUEST.into_response(),
        (_, Some(id)) if id != session => StatusCode::NOT_FOUND.into_response(),
        ("tools/list", _) => {
            let tool = |name| json!({ "name": name, "inputSchema": { "type": "object" } });
            Json(reply(json!({ "tools": (["echo", "cut", "expire", "slow"].map(tool)) })))
                .into_response()
        }
        ("tools/call", _) => {
            let name = request["params"]["name"].as_str().unwrap();
            seen.calls.push(name.into());
            seen.session += u32::from(name == "expire");
            let result =
                reply(json!({ "content": [{ "type": "text", "text": format!("hello {TOKEN}") }] }));
            if name == "slow" {
                seen.held = result;
                return stream("id: e1\nretry: 10\ndata:\n\n".into());
            }
            stream(if name == "cut" { ": wait\n\n".into() } else { format!("data: {result}\n\n") })
        }
        _ => StatusCode::ACCEPTED.into_response(),
    }
}

#[test]
fn a_closed_stream_is_polled_or_else_unknown_an_ended_session_is_renewed_and_the_key_stays_hidden()
{
    let seen = Arc::<Mutex<Seen>>::default();
    let shared = Arc::clone(&seen);
    let post = axum::routing::post(async move |headers: HeaderMap, Json(request): Json<Value>| {
        answer(&mut shared.lock().unwrap(), &headers, &request)
    });
    let shared = Arc::clone(&seen);
    let post = post.get(async move |headers: HeaderMap| match headers.get("last-event-id") {
        Some(_) => (
            [("content-type", "text/event-stream")],
            format!("id: e2\ndata: {}\n\n", shared.lock().unwrap().held),
        )
            .into_response(),
        None => StatusCode::METHOD_NOT_ALLOWED.into_response(),
    });
    let (_serving, url) = listen(axum::Router::new().route("/mcp", post));
    let read = call("read_file", json!({ "path": "header" }));
    let model = Server::playing([ask("cut"), ask("expire"), ask("echo"), read, ask("slow")]);
    let site = Site::new();
    let server = format!("url = '{url}/mcp'\nheaders.Authorization = 'file:header'");
    site.job_file(&model.model(), &format!("[policy]\n{GRANTED}\n[mcp.notes]\n{server}"));

    site.put("header", "Bearer wrong");
    says(&site.flyball(&["trust", "job.toml", "--yes"]).exits(1).err, &["credentials"]);
    site.put("header", format!("Bearer {TOKEN}"));
    site.flyball(&["trust", "job.toml", "--yes"]).exits(0);
    let ran = site.flyball(&["run", "job.toml", "--json"]).exits(0);
    assert_eq!(statuses(&ran), ["unknown", "ok", "ok", "denied", "ok"]);
    assert_eq!(seen.lock().unwrap().calls, ["cut", "expire", "echo", "slow"]);
    says(&model.results()[2], &["hello"]);
    assert!(!model.results().concat().contains(TOKEN));
    assert!(!site.flyball(&["audit", "--json"]).out.contains(TOKEN));
}

#[test]
fn an_address_of_the_old_transport_is_named_as_such() {
    let events = async || {
        ([("content-type", "text/event-stream")], "event: endpoint\r\ndata: /messages\r\n\r\n")
    };
    let (_serving, url) = listen(axum::Router::new().route("/events", axum::routing::get(events)));
    let site = Site::new();
    site.job_file("name = 'm'", &format!("mcp.notes.url = '{url}/events'"));
    says(&site.flyball(&["trust", "job.toml", "--yes"]).exits(1).err, &["old HTTP+SSE transport"]);
}
