//! Accepts an agent's connections, and lets only its model's route through.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming as Body};
use hyper::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::exchange::Incoming;
use super::failure::Failure;
use super::relay::{Client, Head};
use super::state::Shared;

/// Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 256;
const MAX_BODY_BYTES: usize = 32 << 20;
/// How long a request may take to arrive, and a connection may stay unused.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// How long the last responses get to reach the agent.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// The headers that choose a version or a feature of an API. No other is passed on.
const PASSED_HEADERS: [&str; 4] =
    ["anthropic-version", "anthropic-beta", "openai-beta", "x-openai-internal-"];

type AnyResponse = Response<UnsyncBoxBody<Bytes, Infallible>>;

struct Server {
    shared: Arc<Shared>,
    token: String,
    exchanges: TaskTracker,
    span: tracing::Span,
}

/// Serves requests that have `token` until `work` ends, and then waits until each of them is on record.
pub(super) async fn serve_during<T>(
    shared: &Arc<Shared>,
    listener: std::net::TcpListener,
    token: &str,
    work: impl Future<Output = T>,
) -> io::Result<T> {
    listener.set_nonblocking(true)?;
    let (listener, span) = (TcpListener::from_std(listener)?, tracing::Span::current());
    let server = Arc::new(Server {
        shared: Arc::clone(shared),
        token: token.into(),
        exchanges: TaskTracker::new(),
        span,
    });
    let (mut connections, closing, mut work) =
        (JoinSet::new(), CancellationToken::new(), std::pin::pin!(work));
    let done = loop {
        tokio::select! {
            done = &mut work => break done,
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => _ = connections.spawn(Arc::clone(&server).attend(stream, closing.clone())),
                Err(error) => {
                    tracing::warn!(%error, "the gateway cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
            Some(_) = connections.join_next() => {}
        }
    };
    closing.cancel();
    // The connections that are still open by then are cut, which ends their exchanges.
    _ = timeout(CLOSE_TIMEOUT, connections.join_all()).await;
    server.exchanges.close();
    server.exchanges.wait().await;
    Ok(done)
}

impl Server {
    async fn attend(self: Arc<Self>, stream: tokio::net::TcpStream, closing: CancellationToken) {
        stream
            .set_nodelay(true)
            .unwrap_or_else(|error| tracing::debug!(%error, "an agent has left"));
        let service =
            service_fn(|request| async { Ok::<_, Infallible>(self.respond(request).await) });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT);
        let mut serving = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
        let served = match closing.run_until_cancelled(&mut serving).await {
            Some(served) => served,
            None => {
                serving.as_mut().graceful_shutdown();
                serving.await
            }
        };
        served.unwrap_or_else(|error| tracing::debug!(%error, "an agent's connection has ended"));
    }

    async fn respond(&self, request: Request<Body>) -> AnyResponse {
        let ((head, answered), (body, mut pieces)) =
            (oneshot::channel(), mpsc::unbounded_channel());
        let mut client = Client { head: Some(head), body };
        match self.admit(request).await {
            Err(failure) => client.answer(failure),
            // In a task of its own, an exchange is charged and recorded even if the agent leaves.
            Ok(incoming) => {
                let shared = Arc::clone(&self.shared);
                let exchange = async move { shared.exchange(incoming, client).await };
                self.exchanges.spawn(exchange.instrument(self.span.clone()));
            }
        }
        let (mut response, kind) = match answered
            .await
            .unwrap_or_else(|_| Failure::new(500, "the request was lost").into())
        {
            Head::Stream => {
                let frames = stream::poll_fn(move |cx| {
                    pieces.poll_recv(cx).map(|it| it.map(|it| Ok(Frame::data(it))))
                });
                (Response::new(StreamBody::new(frames).boxed_unsync()), "text/event-stream")
            }
            Head::Whole { status, retry_after, body } => {
                let mut response = Response::new(Full::from(body).boxed_unsync());
                *response.status_mut() =
                    StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
                response
                    .headers_mut()
                    .extend(retry_after.and_then(|it| Some((RETRY_AFTER, it.parse().ok()?))));
                (response, "application/json")
            }
        };
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        response
    }

    async fn admit(&self, request: Request<Body>) -> Result<Incoming, Failure> {
        let (head, body) = request.into_parts();
        let header =
            |name: &str| head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let is_token = |given: &str| bool::from(given.as_bytes().ct_eq(self.token.as_bytes()));
        let path = head.uri.path();
        let in_path = path.split('/').nth(1).filter(|it| is_token(it));
        let bearer = header(AUTHORIZATION.as_str()).split_once(' ').unwrap_or_default().1;
        if in_path.is_none()
            && ![bearer, header("x-api-key"), header("api-key")].into_iter().any(is_token)
        {
            return Err(Failure::new(401, "the request lacks the token of this job's gateway"));
        }
        // Anthropic's SDKs add the version to an address, and OpenAI's expect it there.
        let route = path[in_path.map_or(0, |it| it.len() + 1)..].trim_start_matches("/v1");
        let Some(model) = self
            .shared
            .models
            .iter()
            .find(|it| it.api.route == route && head.method == Method::POST)
        else {
            let own = self.shared.models.first().map_or("", |it| it.api.route);
            return Err(Failure::new(
                404,
                format!(
                    "this job's gateway serves only `POST /v1{own}`, the API of its `model.provider`"
                ),
            ));
        };
        if head.headers.contains_key(CONTENT_ENCODING) {
            return Err(Failure::new(415, "a request must not be compressed"));
        }
        let late = |_| Failure::new(408, "the request took too long to arrive");
        let read = timeout(READ_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect())
            .await
            .map_err(late)?;
        let read = read.map_err(|error| {
            Failure::new(413, format!("a request can have at most 32 MiB: {error}"))
        })?;
        let passed = head
            .headers
            .iter()
            .filter(|(name, _)| PASSED_HEADERS.iter().any(|it| name.as_str().starts_with(it)));
        Ok(Incoming {
            route: model.api.route,
            dialect: model.dialect,
            headers: passed
                .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into())))
                .collect(),
            query: ["beta=true"].into_iter().find(|it| head.uri.query() == Some(it)),
            body: read.to_bytes(),
        })
    }
}
