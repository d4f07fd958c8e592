//! One connection to a server, from its handshake to its end. Every exchange on it is bounded.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fmt, future};

use flyball_actors::run::tool::Context;
use flyball_actors::sandbox::{Daemon, Pipes};
use flyball_policies::network::Domains;
use humantime::format_duration;
use rmcp::model::{
    ClientCapabilities, ClientConfig, ClientRequest, Implementation, ProgressNotificationParam,
    ProtocolVersion,
};
use rmcp::service::{
    ClientInitializeError, NotificationContext, PeerRequestOptions, RunningService,
};
use rmcp::{
    ClientHandler, ClientLifecycleMode, Peer, RoleClient, ServiceError, serve_client_with_lifecycle,
};
use serde_json::Value;
use tokio::sync::{Mutex, broadcast};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::http::{self, Endpoint, Transport};
use super::stdio::Stdio;
use crate::extension::{Host, NotStarted, Tail};

/// How long a server has to accept a cancellation, or to report its exit status.
const EXIT_STATUS_TIMEOUT: Duration = Duration::from_millis(300);
/// How long a server has to exit by itself before it is killed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

const MAX_UNREAD_PROGRESS: usize = 64;

/// Where a server runs.
pub(super) enum ServerLocation {
    /// The server runs in the sandbox, with these hosts and further variables.
    Sandbox(Domains, Vec<(String, String)>),
    Remote(Box<Endpoint>),
}

/// Why a request has no result.
pub(super) enum NoResult {
    /// The server never received the request.
    Unsent(String),
    /// The server answered with an error.
    Refused(String),
    /// The connection ended while the request was open.
    Lost(String),
    TimedOut(Duration),
    Cancelled,
}

impl fmt::Display for NoResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsent(why) | Self::Refused(why) | Self::Lost(why) => f.write_str(why),
            Self::TimedOut(limit) => write!(f, "it timed out after {}", format_duration(*limit)),
            Self::Cancelled => f.write_str("it was cancelled"),
        }
    }
}

/// Handles a server's notifications. The server is offered no roots, sampling or elicitation.
struct ServerNotifications {
    in_doubt: Arc<AtomicBool>,
    progress: broadcast::Sender<ProgressNotificationParam>,
}

impl ClientHandler for ServerNotifications {
    fn get_info(&self) -> ClientConfig {
        let flyball = Implementation::new("flyball", env!("CARGO_PKG_VERSION"));
        let mut info = ClientConfig::new(ClientCapabilities::default(), flyball);
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        info
    }

    async fn on_progress(
        &self,
        progress: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        // With no request open, the progress is of none.
        _ = self.progress.send(progress);
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.in_doubt.store(true, Ordering::Relaxed);
    }
}

struct ServerProcess {
    daemon: Daemon,
    errors: Tail,
    reading: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl ServerProcess {
    /// Adds the program's exit status and the end of its standard error to `why`.
    async fn explain(&self, why: &str) -> String {
        let why = match timeout(EXIT_STATUS_TIMEOUT, self.daemon.wait()).await {
            Ok(ended) => {
                if let Some(reading) = self.reading.lock().await.take() {
                    _ = timeout(EXIT_STATUS_TIMEOUT, reading).await;
                }
                ended.map_or_else(|lost| lost.to_string(), |exit| format!("it ended ({exit})"))
            }
            Err(_) => why.to_owned(),
        };
        match self.errors.text().as_str() {
            "" => why,
            last => format!("{why}; its last words: {last}"),
        }
    }
}

pub(super) struct Session {
    peer: Peer<RoleClient>,
    service: Mutex<RunningService<RoleClient, ServerNotifications>>,
    process: Option<ServerProcess>,
    /// Whether the server's tools should be listed again, because they have changed or the server
    /// may be hung.
    in_doubt: Arc<AtomicBool>,
    is_lost: AtomicBool,
    progress: broadcast::Sender<ProgressNotificationParam>,
}

impl Session {
    /// Starts or connects to the server, and does the handshake that `mode` selects. An error says
    /// whether it timed out.
    pub(super) async fn open(
        host: &Host,
        place: &ServerLocation,
        mode: ClientLifecycleMode,
        limit: Duration,
    ) -> Result<Self, (NotStarted, bool)> {
        let in_doubt = Arc::<AtomicBool>::default();
        let progress = broadcast::Sender::new(MAX_UNREAD_PROGRESS);
        let listener =
            ServerNotifications { in_doubt: Arc::clone(&in_doubt), progress: progress.clone() };
        let (greeted, process) = match place {
            ServerLocation::Remote(endpoint) => {
                let greeted = match endpoint
                    .transport()
                    .await
                    .map_err(|it| (NotStarted::Failed(it), false))?
                {
                    Transport::Plain(it) => {
                        timeout(limit, serve_client_with_lifecycle(listener, it, mode)).await
                    }
                    Transport::LoggedIn(it) => {
                        timeout(limit, serve_client_with_lifecycle(listener, it, mode)).await
                    }
                };
                (greeted, None)
            }
            ServerLocation::Sandbox(domains, env) => {
                let (daemon, Pipes { input, output, errors: pipe }) =
                    host.spawn(env.clone(), domains.clone()).await.map_err(|it| (it, false))?;
                let errors = Tail::default();
                let reading = AbortOnDropHandle::new(tokio::spawn(errors.clone().fill(pipe)));
                let process = ServerProcess { daemon, errors, reading: Some(reading).into() };
                let transport = Stdio::new(input, output, host.reporter.clone());
                let greeting = serve_client_with_lifecycle(listener, transport, mode);
                (timeout(limit, greeting).await, Some(process))
            }
        };
        let (why, timed_out) = match greeted {
            Ok(Ok(service)) => {
                let (peer, is_lost) = (service.peer().clone(), false.into());
                return Ok(Self {
                    peer,
                    service: service.into(),
                    process,
                    in_doubt,
                    is_lost,
                    progress,
                });
            }
            Ok(Err(error)) => (handshake_failure(&error), false),
            Err(_) => (
                format!("it did not answer within {} (`start_timeout`)", format_duration(limit)),
                true,
            ),
        };
        let why = match process {
            // The server's input is closed by now, so its exit status would explain nothing.
            Some(process) if timed_out || !why.is_empty() => match process.errors.text().as_str() {
                "" => why,
                last => format!("{why}; its last words: {last}"),
            },
            Some(process) => process.explain("it closed its output").await,
            None if why.is_empty() => "it closed the connection".into(),
            None => why,
        };
        Err((NotStarted::Failed(why), timed_out))
    }

    pub(super) fn peer(&self) -> &Peer<RoleClient> {
        &self.peer
    }

    pub(super) fn is_over(&self) -> bool {
        self.is_lost.load(Ordering::Relaxed) || self.peer.is_transport_closed()
    }

    /// Returns whether the server's tools should be listed again, and clears that flag.
    pub(super) fn take_stale_tools(&self) -> bool {
        self.in_doubt.swap(false, Ordering::Relaxed)
    }

    /// Sends `request`, and waits at most `limit` for its result.
    pub(super) async fn ask(
        &self,
        request: ClientRequest,
        limit: Duration,
    ) -> Result<Value, NoResult> {
        self.ask_for(None, request, limit).await
    }

    /// Does what [`ask`](Self::ask) does, for a `call` that gets the request's progress and can cancel it. The server
    /// is told when a request is abandoned.
    pub(super) async fn ask_for(
        &self,
        call: Option<&Context>,
        request: ClientRequest,
        limit: Duration,
    ) -> Result<Value, NoResult> {
        let mut progress = self.progress.subscribe();
        let mut deadline = std::pin::pin!(sleep(limit));
        let mut open = tokio::select! {
            sent = self.peer.send_cancellable_request(request, PeerRequestOptions::no_options()) => match sent {
                Ok(open) => open,
                Err(_) => return Err(NoResult::Unsent(self.lose("it closed the connection").await)),
            },
            () = &mut deadline => return Err(NoResult::TimedOut(limit)),
        };
        let mut unwanted = std::pin::pin!(async {
            match call {
                Some(call) => call.cancelled().await,
                None => future::pending().await,
            }
        });
        let answer = loop {
            tokio::select! {
                biased;
                () = &mut deadline => break Err(NoResult::TimedOut(limit)),
                () = &mut unwanted => break Err(NoResult::Cancelled),
                step = progress.recv() => {
                    let step = step.ok().filter(|it| it.progress_token == open.progress_token);
                    call.zip(step).into_iter().for_each(|(call, step)| call.report(progress_text(&step)));
                }
                answer = &mut open.rx => break Ok(answer.unwrap_or(Err(ServiceError::TransportClosed))),
            }
        };
        match answer {
            Ok(Ok(result)) => {
                serde_json::to_value(result).map_err(|it| NoResult::Lost(it.to_string()))
            }
            Ok(Err(ServiceError::McpError(error))) => {
                Err(NoResult::Refused(format!("{} (error {})", error.message, error.code.0)))
            }
            Ok(Err(ServiceError::TransportSend(error))) => Err(match http::explain(&error) {
                (why, true) => NoResult::Unsent(self.lose(&why).await),
                (why, false) => NoResult::Lost(self.lose(&why).await),
            }),
            Ok(Err(ServiceError::TransportClosed)) => {
                Err(NoResult::Lost(self.lose("it closed the connection").await))
            }
            Ok(Err(other)) => Err(NoResult::Lost(self.lose(&other.to_string()).await)),
            Err(given_up) => {
                self.in_doubt.store(true, Ordering::Relaxed);
                // If the cancellation cannot be delivered, the check before the next call finds the
                // fault.
                _ = timeout(EXIT_STATUS_TIMEOUT, open.cancel(Some(given_up.to_string()))).await;
                Err(given_up)
            }
        }
    }

    /// Marks the session as lost, and returns what is known about how it ended.
    pub(super) async fn lose(&self, why: &str) -> String {
        self.is_lost.store(true, Ordering::Relaxed);
        match &self.process {
            Some(process) => process.explain(why).await,
            None => why.to_owned(),
        }
    }

    /// Ends the connection, and gives a program a little time to save its work before it is killed.
    pub(super) async fn close(&self) {
        let in_order = async {
            _ = self.service.lock().await.close().await;
            if let Some(process) = &self.process {
                _ = process.daemon.wait().await;
            }
        };
        if timeout(CLOSE_TIMEOUT, in_order).await.is_err() {
            self.kill().await;
        }
    }

    /// Kills the program, if there is one, and waits until it is gone.
    pub(super) async fn kill(&self) {
        if let Some(process) = &self.process
            && let Err(lost) = process.daemon.stop().await
        {
            tracing::debug!(%lost, "an MCP server went with its worker");
        }
    }
}

/// Returns why a handshake failed, or an empty string if the connection merely ended.
fn handshake_failure(error: &ClientInitializeError) -> String {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => handshake_failure(fallback),
        ClientInitializeError::ConnectionClosed(_) => String::new(),
        ClientInitializeError::TransportError { error, .. }
            if error.error.is::<std::io::Error>() =>
        {
            String::new()
        }
        ClientInitializeError::TransportError { error, .. } => http::explain(error).0,
        other => other.to_string(),
    }
}

fn progress_text(step: &ProgressNotificationParam) -> String {
    let done = step
        .total
        .map_or_else(|| step.progress.to_string(), |total| format!("{} of {total}", step.progress));
    match step.message.as_deref() {
        Some(message) => format!("{done}: {}", message.trim()),
        None => done,
    }
}
