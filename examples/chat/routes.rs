//! The product's routes. Here `{user}` is part of the path; a real product takes it from its
//! sign-in.

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use flyball::{Answer, Error, Image, Job, Message, Running, Supervisor};
use futures_util::stream;
use serde_json::Value;

#[derive(serde::Deserialize)]
struct Said {
    text: String,
}

/// Each conversation is `job` under the id `USER:CHAT`, in its user's scope.
pub(crate) fn routes(supervisor: Supervisor, job: Job) -> Router {
    let [sending, stopping, answering, replying, listing] = [(); 5].map(|()| supervisor.clone());
    let resumed = job.clone();
    let say = async move |Path((user, chat)): Path<(String, u32)>,
                          Query(Said { text }),
                          picture: Bytes| {
        let mut message = Message::from(text);
        if !picture.is_empty() {
            message = message.with_image(Image::new(&picture).map_err(refusal)?);
        }
        let job = job.id(format!("{user}:{chat}")).scope(user);
        sending.send(job, message).await.map(events).map_err(refusal)
    };
    // A question parks the conversation, so its reply starts the next run.
    let reply = async move |Path((user, id)): Path<(String, String)>, text: String| {
        let waiting = replying.waiting_calls(None).await.map_err(refusal)?;
        if !waiting.iter().any(|it| it.id == id && it.scope.as_ref() == Some(&user)) {
            return Err(StatusCode::NOT_FOUND.into_response());
        }
        let call = replying.reply(&id, text).await.map_err(refusal)?;
        replying.resume(resumed.id(call.job).scope(user)).await.map(events).map_err(refusal)
    };
    let stop = async move |Path((user, chat)): Path<(String, u32)>| {
        stopping.cancel(&format!("{user}:{chat}")).await.map(Json).map_err(refusal)
    };
    let answer = async move |Path((user, request)): Path<(String, String)>,
                             Json(arguments): Json<Option<Value>>| {
        let open = answering.approvals().await.map_err(refusal)?;
        if !open.iter().any(|it| it.id == request && it.scope.as_ref() == Some(&user)) {
            return Err(StatusCode::NOT_FOUND.into_response());
        }
        let answer = arguments.map_or_else(|| Answer::deny("the user said no"), Answer::grant_with);
        answering.answer(&request, answer).await.map(drop).map_err(refusal)
    };
    let list = async move |Path(user): Path<String>| {
        listing.jobs_in(&user).await.map(Json).map_err(refusal)
    };
    let erase = async move |Path(user): Path<String>| {
        supervisor.erase(&user).await.map(Json).map_err(refusal)
    };
    Router::new()
        .route("/", get(Html(include_str!("page.html"))))
        .route("/page.js", get(([("content-type", "text/javascript")], include_str!("page.js"))))
        .route("/users/{user}", delete(erase).get(list))
        .route("/users/{user}/chats/{chat}", post(say))
        .route("/users/{user}/chats/{chat}/stop", post(stop))
        .route("/users/{user}/approvals/{request}", post(answer))
        .route("/users/{user}/replies/{id}", post(reply))
}

/// The run's events, as lines of JSON.
fn events(running: Running) -> Body {
    Body::from_stream(stream::unfold(running, async |mut running| {
        let event = running.next_event().await?;
        Some((serde_json::to_string(&event).map(|line| line + "\n"), running))
    }))
}

fn refusal(error: impl Into<Error>) -> Response {
    (StatusCode::BAD_REQUEST, error.into().to_string()).into_response()
}
