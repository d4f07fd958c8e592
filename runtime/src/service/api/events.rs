//! A job's events, as server-sent events and over a WebSocket.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use flyball_actors::store::StoreError;
use futures_util::{Stream, StreamExt};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{ApiResult, ApiState, Problem, SharedApi};
use crate::service::feed::{Feed, SequencedEvent};
use crate::supervisor::owner::OwnerView;

const PING_INTERVAL: Duration = Duration::from_secs(15);
/// The limit on what a client sends on the socket. It is small, since a client needs to send
/// nothing.
const SOCKET_BYTES: usize = 4096;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Start {
    /// The `seq` of the last event that the client has.
    after: Option<u64>,
    /// Cuts each text to this many bytes, and marks such an event as `cut`.
    #[param(minimum = 128)]
    max_text: Option<usize>,
}

impl ApiState {
    async fn feed(&self, id: String, start: &Start, after: Option<u64>) -> Result<Feed, Problem> {
        if start.max_text.is_some_and(|most| most < 128) {
            return Err(Problem::bad_request("`max_text` must be at least 128"));
        }
        self.job(&id).await?;
        Ok(Feed::new(
            self.supervisor.clone(),
            id,
            self.updates.listen(),
            after.or(start.after).unwrap_or(0),
        ))
    }
}

fn events(feed: Feed) -> impl Stream<Item = Result<SequencedEvent, StoreError>> {
    futures_util::stream::try_unfold(feed, |mut feed| async move {
        Ok(feed.next().await?.map(|it| (it, feed)))
    })
}

/// Streams a job's events until it has finished, also across a time when it is parked.
///
/// Each event has its `seq` as its id, except `text_delta`, whose text comes again whole in
/// `model_replied`.
#[utoipa::path(get, path = "/api/v1/jobs/{id}/events", tag = "events", operation_id = "stream_events",
    params(("id" = String, Path), Start,
        ("Last-Event-ID" = Option<u64>, Header, nullable = false, description = "Takes the place of `after`.")),
    responses(
        (status = 200, description = "One event as JSON in each `data`.", content_type = "text/event-stream"),
        (status = 204, description = "The job has finished, and the client has all of its events.")))]
pub(super) async fn stream(
    State(api): SharedApi,
    Path(id): Path<String>,
    Query(start): Query<Start>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let last = headers.get("last-event-id").map(|last| {
        let seq = last.to_str().ok().and_then(|text| text.parse().ok());
        seq.ok_or_else(|| Problem::bad_request("`Last-Event-ID` must be the `seq` of an event"))
    });
    let mut feed = api.feed(id, &start, last.transpose()?).await?;
    // This is how a browser is told not to connect again.
    if !feed.fill().await? {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let events = events(feed).map(move |placed| {
        let placed = placed?;
        let event =
            placed.seq.iter().fold(Event::default(), |event, seq| event.id(seq.to_string()));
        Ok::<_, StoreError>(event.data(placed.json(start.max_text)))
    });
    let events = Sse::new(events).keep_alive(KeepAlive::new().interval(PING_INTERVAL));
    Ok(([("x-accel-buffering", "no")], events).into_response())
}

/// Gives one event whole.
#[utoipa::path(get, path = "/api/v1/jobs/{id}/events/{seq}", tag = "events", operation_id = "show_event",
    params(("id" = String, Path), ("seq" = u64, Path)),
    responses((status = 200, description = "The event.", body = Object)))]
pub(super) async fn one(
    State(api): SharedApi,
    Path((id, seq)): Path<(String, u64)>,
) -> ApiResult<SequencedEvent> {
    api.job(&id).await?;
    let missing = || Problem::not_found(format!("the job has no event {seq}"));
    if !(1..=api.journal().end(Some(&id)).await?).contains(&seq) {
        return Err(missing());
    }
    let entries = api.journal().entries(Some(&id), seq - 1).await?;
    let mut placed =
        SequencedEvent::of(entries.first().ok_or_else(missing)?)?.ok_or_else(missing)?;
    OwnerView::new(api.journal(), &id).restore_event(&mut placed.event.kind).await?;
    Ok(Json(placed))
}

/// Streams the same events over a WebSocket, one in each message. It closes with 1000 when the job
/// has finished.
#[utoipa::path(get, path = "/api/v1/jobs/{id}/ws", tag = "events", operation_id = "open_socket",
    params(("id" = String, Path), Start, ("token" = Option<String>, Query, nullable = false, description = "The token, for a client that cannot set a header.")),
    responses((status = 101, description = "The socket is open.")))]
pub(super) async fn socket(
    State(api): SharedApi,
    Path(id): Path<String>,
    Query(start): Query<Start>,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Problem> {
    let feed = api.feed(id, &start, None).await?;
    let upgrade = upgrade
        .protocols(["flyball"])
        .max_message_size(SOCKET_BYTES)
        .max_frame_size(SOCKET_BYTES)
        .read_buffer_size(SOCKET_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        if let Err(error) = relay(socket, feed, start.max_text, api).await {
            tracing::debug!(%error, "a WebSocket ended");
        }
    }))
}

async fn relay(
    mut socket: WebSocket,
    feed: Feed,
    max_text: Option<usize>,
    api: Arc<ApiState>,
) -> Result<(), axum::Error> {
    let mut events = std::pin::pin!(events(feed));
    let mut pings =
        tokio::time::interval_at(tokio::time::Instant::now() + PING_INTERVAL, PING_INTERVAL);
    let code = loop {
        tokio::select! {
            event = events.next() => match event {
                Some(Ok(placed)) => socket.send(Message::text(placed.json(max_text))).await?,
                Some(Err(_)) => break close_code::ERROR,
                None => break close_code::NORMAL,
            },
            changed = socket.recv() => if changed.transpose()?.is_none() { return Ok(()) },
            _ = pings.tick() => socket.send(Message::Ping(Default::default())).await?,
            () = api.closing.cancelled() => break close_code::RESTART,
        }
    };
    socket.send(Message::Close(Some(CloseFrame { code, reason: Default::default() }))).await?;
    // Closing with the client's last frames unread would reset the connection, and lose events on
    // their way.
    let drain = async { while let Some(Ok(_)) = socket.recv().await {} };
    tokio::time::timeout(api.settings.limits.timeout, drain).await.map_err(axum::Error::new)
}
