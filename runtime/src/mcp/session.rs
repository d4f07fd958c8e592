//! One connection to a server, from its handshake to its end. Every exchange on it is bounded.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fmt, future};

use flyball_actors::sandbox::{Pipes, Resident};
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
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::http::{self, Endpoint};
use super::stdio::Stdio;
use crate::extension::{Host, NotStarted, Reporter, Tail};

/// How long a server is given to take a cancellation, or to say how it ended.
const MOMENT: Duration = Duration::from_millis(300);
/// How long it is given to end by itself.
const FAREWELL: Duration = Duration::from_secs(2);

/// Where a server is.
pub(super) enum Place {
    /// In the sandbox, with these hosts in reach.
    Sandbox(Domains),
    Remote(Endpoint),
}

/// Why a request has no result.
pub(super) enum NoResult {
    /// The server never took it.
    Unsent(String),
    /// The server answered with an error.
    Refused(String),
    /// The connection ended while it was open.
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

/// What a server may say unasked. It is offered no roots, sampling or elicitation.
struct Listener {
    in_doubt: Arc<AtomicBool>,
    reporter: Reporter,
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let flyball = Implementation::new("flyball", env!("CARGO_PKG_VERSION"));
        let mut info = ClientConfig::new(ClientCapabilities::default(), flyball);
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        info
    }

    async fn on_progress(&self, _: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        self.reporter.progress();
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.in_doubt.store(true, Ordering::Relaxed);
    }
}

struct Process {
    resident: Resident,
    errors: Tail,
    reading: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Process {
    /// `why`, with how the program ended and its last words.
    async fn explain(&self, why: &str) -> String {
        let why = match timeout(MOMENT, self.resident.wait()).await {
            Ok(ended) => {
                if let Some(reading) = self.reading.lock().await.take() {
                    _ = timeout(MOMENT, reading).await;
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
    service: Mutex<RunningService<RoleClient, Listener>>,
    process: Option<Process>,
    /// Whether it should be asked for its tools again: they have changed, or it may be hung.
    in_doubt: Arc<AtomicBool>,
    is_lost: AtomicBool,
}

impl Session {
    /// Starts or reaches the server, and greets it in the way of `mode`. An error tells if it timed out.
    pub(super) async fn open(
        host: &Host,
        place: &Place,
        mode: ClientLifecycleMode,
        limit: Duration,
    ) -> Result<Self, (NotStarted, bool)> {
        let in_doubt = Arc::<AtomicBool>::default();
        let listener =
            Listener { in_doubt: Arc::clone(&in_doubt), reporter: host.reporter.clone() };
        let (greeted, process) = match place {
            Place::Remote(endpoint) => {
                let transport =
                    endpoint.transport().map_err(|it| (NotStarted::Failed(it), false))?;
                (timeout(limit, serve_client_with_lifecycle(listener, transport, mode)).await, None)
            }
            Place::Sandbox(domains) => {
                let (resident, Pipes { input, output, errors: pipe }) =
                    host.spawn(Vec::new(), domains.clone()).await.map_err(|it| (it, false))?;
                let errors = Tail::default();
                let reading = AbortOnDropHandle::new(tokio::spawn(errors.clone().fill(pipe)));
                let process = Process { resident, errors, reading: Some(reading).into() };
                let transport = Stdio::new(input, output, host.reporter.clone());
                let greeting = serve_client_with_lifecycle(listener, transport, mode);
                (timeout(limit, greeting).await, Some(process))
            }
        };
        let (why, timed_out) = match greeted {
            Ok(Ok(service)) => {
                let (peer, is_lost) = (service.peer().clone(), false.into());
                return Ok(Self { peer, service: service.into(), process, in_doubt, is_lost });
            }
            Ok(Err(error)) => (failed_greeting(&error), false),
            Err(_) => (
                format!("it did not answer within {} (`start_timeout`)", format_duration(limit)),
                true,
            ),
        };
        let why = match process {
            // Its input has ended by now, so that it has ended too says nothing.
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

    /// Tells whether its tools should be listed again, and takes it that they will be.
    pub(super) fn take_doubt(&self) -> bool {
        self.in_doubt.swap(false, Ordering::Relaxed)
    }

    /// The result of `request`, if it comes within `limit`.
    pub(super) async fn ask(
        &self,
        request: ClientRequest,
        limit: Duration,
    ) -> Result<Value, NoResult> {
        self.ask_until(request, limit, future::pending()).await
    }

    /// Likewise, unless `unwanted` ends first. The server is told of a request that is given up.
    pub(super) async fn ask_until(
        &self,
        request: ClientRequest,
        limit: Duration,
        unwanted: impl Future<Output = ()>,
    ) -> Result<Value, NoResult> {
        let mut deadline = std::pin::pin!(sleep(limit));
        let mut open = tokio::select! {
            sent = self.peer.send_cancellable_request(request, PeerRequestOptions::no_options()) => match sent {
                Ok(open) => open,
                Err(_) => return Err(NoResult::Unsent(self.lose("it closed the connection").await)),
            },
            () = &mut deadline => return Err(NoResult::TimedOut(limit)),
        };
        let answer = tokio::select! {
            answer = &mut open.rx => Ok(answer.unwrap_or(Err(ServiceError::TransportClosed))),
            () = deadline => Err(NoResult::TimedOut(limit)),
            () = unwanted => Err(NoResult::Cancelled),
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
                // A server that cannot be told is found out before the next call.
                _ = timeout(MOMENT, open.cancel(Some(given_up.to_string()))).await;
                Err(given_up)
            }
        }
    }

    /// Takes the session out of use, and says what is known of its end.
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
                _ = process.resident.wait().await;
            }
        };
        if timeout(FAREWELL, in_order).await.is_err() {
            self.kill().await;
        }
    }

    /// Kills the program, if there is one, and waits until it is gone.
    pub(super) async fn kill(&self) {
        if let Some(process) = &self.process
            && let Err(lost) = process.resident.stop().await
        {
            tracing::debug!(%lost, "an MCP server went with its worker");
        }
    }
}

/// Why a greeting failed; nothing, if all that is known is that the connection ended.
fn failed_greeting(error: &ClientInitializeError) -> String {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => failed_greeting(fallback),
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
