//! Accepts connections, and bounds how many there are and how long each may stall.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Sleep;
use tokio_util::sync::CancellationToken;

use crate::service::WarningHandler;
use crate::service::settings::Limits;

const MAX_HEAD_BYTES: usize = 64 << 10;
const FULL: &str = r#"{"error":"too_many_connections","message":"the service has as many connections as it takes"}"#;

pub(in crate::service) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

pub(in crate::service) async fn accept(
    listener: TcpListener,
    app: Router,
    limits: Limits,
    closing: CancellationToken,
    warn_operator: WarningHandler,
) {
    let places = Arc::new(Semaphore::new(limits.connections.get() as usize));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(limits.timeout).max_buf_size(MAX_HEAD_BYTES);
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                warn_operator(&format!("a connection was not accepted: {error}"));
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let Ok(place) = Arc::clone(&places).try_acquire_owned() else {
            refuse(stream)
                .unwrap_or_else(|error| tracing::debug!(%error, "a client was not told to wait"));
            continue;
        };
        stream
            .set_nodelay(true)
            .unwrap_or_else(|error| tracing::debug!(%error, "a client has left"));
        let app = TowerToHyperService::new(app.clone());
        let service = service_fn(move |mut request: hyper::Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            app.call(request)
        });
        let client = Client { stream, timeout: limits.timeout, stalled: None, _place: place };
        let serving = http.serve_connection(TokioIo::new(client), service).with_upgrades();
        let closing = closing.clone();
        tokio::spawn(async move {
            if let Some(Err(error)) = closing.run_until_cancelled(serving).await {
                tracing::debug!(%error, "a connection ended");
            }
        });
    }
}

/// The answer fits a new socket's buffer, so this does not wait.
fn refuse(stream: TcpStream) -> io::Result<()> {
    let head = "HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-type: application/json";
    stream
        .into_std()?
        .write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{FULL}", FULL.len()).as_bytes())
}

/// A connection that fails when its client stops reading. It counts against the limit as a
/// WebSocket too.
struct Client {
    stream: TcpStream,
    timeout: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
    _place: OwnedSemaphorePermit,
}

impl AsyncRead for Client {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        to: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, to)
    }
}

impl AsyncWrite for Client {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let written @ Poll::Ready(_) = Pin::new(&mut self.stream).poll_write(cx, bytes) {
            self.stalled = None;
            return written;
        }
        let timeout = self.timeout;
        ready!(
            self.stalled
                .get_or_insert_with(|| Box::pin(tokio::time::sleep(timeout)))
                .as_mut()
                .poll(cx)
        );
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
