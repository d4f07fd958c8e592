//! Keeps one MCP server running for one run. It starts the server with the job, restarts it when it
//! dies, and checks it against its pin.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use flyball_actors::record::Record;
use flyball_policies::document::Fault;
use flyball_policies::network::Domains;
use flyball_policies::provenance::{ToolChange, tool_changes};
use flyball_policies::rate::{Rate, standing};
use rmcp::ClientLifecycleMode;
use rmcp::model::ProtocolVersion;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Introduction;
use super::http::Endpoint;
use super::launcher::Launcher;
use super::listing::introduce;
use super::session::{ServerLocation, Session};
use crate::extension::provenance::Registry;
use crate::extension::{Host, NotStarted};
use crate::settings::Settings;

/// How long a server that may be hung has to list its tools, if `start_timeout` is not shorter.
const PROBE: Duration = Duration::from_secs(10);
const INSTALL_TIMEOUT: Duration = Duration::from_mins(5);

pub(crate) struct Server {
    pub(super) host: Arc<Host>,
    place: ServerLocation,
    launcher: Option<Launcher>,
    pub(super) sends_scope: bool,
    start_timeout: Duration,
    restart_limit: Rate,
    /// Whether the server needed `initialize` when it was consented to. It is `None` before
    /// consent.
    was_legacy: Option<bool>,
    created: Instant,
    state: Mutex<SessionState>,
}

#[derive(Default)]
struct SessionState {
    session: Option<Arc<Session>>,
    /// The times of the restarts, newest first.
    restarts: VecDeque<Duration>,
    /// How the present session's tools differ from the pin.
    changes: Vec<ToolChange>,
}

impl Server {
    /// Fetches the server's keys, but does not start it. `protocol` is the revision that it last
    /// spoke.
    pub(crate) fn new(
        host: Arc<Host>,
        settings: &Settings,
        registry: &Registry,
        protocol: Option<&str>,
    ) -> Result<Self, Fault> {
        let key = &host.extension.key;
        let own =
            settings.mcp.get(&host.extension.name).ok_or_else(|| Fault::new(key, "is not set"))?;
        let launcher = Launcher::of(own, &host.extension, settings)?;
        let offline = launcher.as_ref().map(|it| it.variables(true)).unwrap_or_default();
        let place = match own.address()? {
            Some(url) => {
                Endpoint::new(url, own, &host, registry).map(|it| ServerLocation::Remote(it.into()))
            }
            // The job's hosts are not added: taint revokes those, and cannot revoke them from a
            // running program.
            None => Domains::parse(&own.allowed_domains)
                .map(|domains| ServerLocation::Sandbox(domains, offline))
                .map_err(|error| Fault::new("allowed_domains", error)),
        };
        Ok(Self {
            place: place.map_err(|fault| fault.within(key))?,
            launcher,
            sends_scope: own.send_scope,
            start_timeout: own.start_timeout,
            restart_limit: own.restart_limit,
            was_legacy: protocol.map(|it| it < ProtocolVersion::NO_INITIALIZE.as_str()),
            created: Instant::now(),
            state: Mutex::default(),
            host,
        })
    }

    /// Starts the server for the first time. The caller compares its tools with the pin.
    pub(crate) async fn start(&self) -> Result<Introduction, NotStarted> {
        self.connect(&mut *self.state.lock().await).await
    }

    /// Closes the connection, and ends the server's process.
    pub(crate) async fn stop(&self) {
        let session = self.state.lock().await.session.take();
        if let Some(session) = session {
            session.close().await;
        }
    }

    /// Returns a live session in which `tool` matches its pin.
    pub(super) async fn ready(&self, tool: &str) -> Result<Arc<Session>, String> {
        let (mut state, reporter) = (self.state.lock().await, &self.host.reporter);
        if let Some(session) =
            state.session.clone().filter(|it| !it.is_over() && it.take_stale_tools())
        {
            // The session is put aside during the check, so that it is not used unchecked if this
            // future is dropped.
            state.session = None;
            match introduce(&session, PROBE.min(self.start_timeout), reporter).await {
                Ok(listed) => self.adopt(&mut state, session, &listed),
                Err(why) => {
                    reporter.warn(format!("is given up, since {why}"));
                    session.kill().await;
                }
            }
        }
        if let Some(over) = state.session.take_if(|it| it.is_over()) {
            over.kill().await;
        }
        if state.session.is_none() {
            let restarted = self.restart(&mut state).await;
            restarted.inspect_err(|why| reporter.warn(format!("was not started again: {why}")))?;
        }
        match state.changes.iter().find(|change| change.tool() == tool) {
            Some(change) => Err(NotStarted::Changed(vec![change.to_string()]).to_string()),
            None => state.session.clone().ok_or_else(|| "it is not running".into()),
        }
    }

    async fn restart(&self, state: &mut SessionState) -> Result<(), String> {
        let (now, Rate { max, window }) = (self.created.elapsed(), self.restart_limit);
        if standing(self.restart_limit, state.restarts.iter().copied(), now).remaining == 0 {
            let window = humantime::format_duration(window);
            return Err(format!("it has reached its `restart_limit` of {max} in {window}"));
        }
        state.restarts.push_front(now);
        state.restarts.truncate(max.get() as usize);
        self.connect(state).await.map(drop).map_err(|why| why.to_string())
    }

    async fn connect(&self, state: &mut SessionState) -> Result<Introduction, NotStarted> {
        self.install().await?;
        let session = self.handshake(&self.place, self.start_timeout).await?;
        let listed = introduce(&session, self.start_timeout, &self.host.reporter).await;
        let listed = listed.map_err(NotStarted::Failed)?;
        self.host.reporter.record(Record::ServerStarted {
            id: self.host.extension.id(),
            protocol: listed.protocol.clone(),
            version: listed.version.clone(),
        });
        self.adopt(state, Arc::new(session), &listed);
        Ok(listed)
    }

    /// Lets a launcher download its package, at a consent or if it is gone. The server gets no call while it can
    /// reach the registries.
    async fn install(&self) -> Result<(), NotStarted> {
        let (Some(launcher), ServerLocation::Sandbox(own, _), Some(boundary)) =
            (&self.launcher, &self.place, self.host.boundary())
        else {
            return Ok(());
        };
        if self.was_legacy.is_some() && launcher.is_installed() {
            return Ok(());
        }
        let online = ServerLocation::Sandbox(
            launcher.registries(boundary).await.union(own),
            launcher.variables(false),
        );
        let session = self.handshake(&online, INSTALL_TIMEOUT.max(self.start_timeout)).await?;
        session.close().await;
        session.kill().await;
        launcher.mark_installed().map_err(|error| NotStarted::Failed(error.to_string()))
    }

    fn adopt(&self, state: &mut SessionState, session: Arc<Session>, listed: &Introduction) {
        // A pinned tool that is missing from an incomplete list counts as changed, since it cannot
        // be verified.
        let mut changes = tool_changes(&self.host.pin.tools, &listed.tools, true);
        changes.retain(|it| !matches!(it, ToolChange::New(_)));
        if listed.whole && !changes.is_empty() && changes != state.changes {
            let changes = changes.iter().map(ToString::to_string).collect();
            self.host
                .reporter
                .record(Record::ConsentLapsed { id: self.host.extension.id(), changes });
        }
        (state.session, state.changes) = (Some(session), changes);
    }

    /// Tries the handshake that worked before, and then the other one. The server is restarted in
    /// between, since some servers crash on a request that they do not know.
    async fn handshake(
        &self,
        place: &ServerLocation,
        limit: Duration,
    ) -> Result<Session, NotStarted> {
        let preferred_versions = ProtocolVersion::KNOWN_VERSIONS.iter().rev().cloned().collect();
        let current = match self.was_legacy {
            Some(_) => ClientLifecycleMode::Discover { preferred_versions },
            None => ClientLifecycleMode::Auto { preferred_versions, legacy_version: None },
        };
        let (first, second) = match self.was_legacy {
            Some(true) => (ClientLifecycleMode::Initialize, current),
            _ => (current, ClientLifecycleMode::Initialize),
        };
        let open = |mode| Session::open(&self.host, place, mode, limit);
        let opened = match (open(first).await, self.was_legacy) {
            (Ok(session), _) => Ok(session),
            (Err((NotStarted::Failed(_), _)), None) => open(second).await.map_err(|(why, _)| why),
            (Err((why @ NotStarted::Failed(_), false)), _) => open(second).await.map_err(|_| why),
            (Err((why, _)), _) => Err(why),
        };
        let Err(NotStarted::Failed(why)) = opened else { return opened };
        Err(NotStarted::Failed(match place {
            ServerLocation::Remote(endpoint) => endpoint.diagnose(why).await,
            ServerLocation::Sandbox(..) => self.host.with_advice(why).await,
        }))
    }
}
