//! The product's routes. Here `{user}` is part of the path; a real product takes it from its
//! sign-in.

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use flyball::{Answer, Error, Image, Job, Message, Supervisor};
use futures_util::stream;

#[derive(serde::Deserialize)]
struct Said {
    text: String,
}

/// Each conversation is `job` under the id `USER:CHAT`, in its user's scope.
pub(crate) fn routes(supervisor: Supervisor, job: Job) -> Router {
    let [sending, stopping, answering, listing] = [(); 4].map(|()| supervisor.clone());
    let say = async move |Path((user, chat)): Path<(String, u32)>,
                          Query(Said { text }),
                          picture: Bytes| {
        let mut message = Message::from(text);
        if !picture.is_empty() {
            message = message.with_image(Image::new(&picture).map_err(refusal)?);
        }
        let job = job.id(format!("{user}:{chat}")).scope(user);
        let running = sending.send(job, message).await.map_err(refusal)?;
        let lines = stream::unfold(running, async |mut running| {
            let event = running.next_event().await?;
            Some((serde_json::to_string(&event).map(|line| line + "\n"), running))
        });
        Ok::<_, Response>(Body::from_stream(lines))
    };
    let stop = async move |Path((user, chat)): Path<(String, u32)>| {
        stopping.cancel(&format!("{user}:{chat}")).await.map(Json).map_err(refusal)
    };
    let answer = async move |Path((user, request, yes)): Path<(String, String, bool)>| {
        let open = answering.approvals().await.map_err(refusal)?;
        if !open.iter().any(|it| it.id == request && it.scope.as_ref() == Some(&user)) {
            return Err(StatusCode::NOT_FOUND.into_response());
        }
        let answer = if yes { Answer::grant() } else { Answer::deny("the user said no") };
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
        .route("/users/{user}/approvals/{request}/{yes}", post(answer))
}

fn refusal(error: impl Into<Error>) -> Response {
    (StatusCode::BAD_REQUEST, error.into().to_string()).into_response()
}
