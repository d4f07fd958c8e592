//! The service behind `flyball serve`: it runs jobs on schedules and on request, and carries them
//! on after a restart. `docs/service.md` describes it.
//!
//! ```no_run
//! # #[tokio::main] async fn main() -> Result<(), flyball::Error> {
//! use flyball::Supervisor;
//! use flyball::service::{Service, ServiceSettings};
//!
//! let supervisor = Supervisor::open("state").await?;
//! let service = Service::bind(&supervisor, ServiceSettings::default(), None).await?;
//! service.run(std::future::pending()).await
//! # }
//! ```
//!
//! All that must outlast a restart is in the journal. `dispatcher` decides which job runs, `watch`
//! reads the journal for it, `schedules` and `api` hand it new jobs, and `job_rules` limits those
//! jobs. The service knows nothing of a job's loop or of a cluster.

mod api;
mod backups;
mod dispatcher;
mod feed;
mod folder;
mod http;
pub(crate) mod job_rules;
mod schedule_control;
mod schedules;
mod settings;
mod watch;
mod webhooks;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

pub use flyball_actors::record::service::{Fired, Firing, ScheduleFile};
use flyball_actors::store::{Lease, SERVICE_LEASE};
pub use flyball_policies::ceiling::Ceiling;
use flyball_policies::document::Fault;
use futures_util::future::BoxFuture;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::sync::WaitForCancellationFutureOwned;

use self::dispatcher::Dispatcher;
pub use self::http::Asset;
use self::http::Token;
use self::job_rules::JobRules;
pub use self::schedule_control::ScheduleState;
pub use self::settings::{Backup, Limits, ServiceSettings, Webhook, WebhookEvent};
use self::watch::JournalWatch;
use self::webhooks::WebhookSender;
use crate::error::Error;
use crate::job::Job;
use crate::supervisor::Supervisor;
use crate::telemetry::Prometheus;

/// Receives the warnings for the operator.
type WarningHandler = Arc<dyn Fn(&str) + Send + Sync>;

/// Adds a program's own parts to a job.
type Extender = Arc<dyn Fn(Job) -> Job + Send + Sync>;

/// A service that has its address, and has yet to run.
pub struct Service {
    supervisor: Supervisor,
    settings: ServiceSettings,
    listener: TcpListener,
    address: SocketAddr,
    token: Token,
    job_rules: Arc<JobRules>,
    webhook_senders: Vec<WebhookSender>,
    metrics: Prometheus,
    assets: &'static [Asset],
    warn_operator: WarningHandler,
    extender: Option<Extender>,
    _only_one: Lease,
}

impl Service {
    /// Checks `settings` and takes the address. A state folder has one service at a time.
    ///
    /// Without a `token`, the one in the state folder is used, and made if there is none.
    pub async fn bind(
        supervisor: &Supervisor,
        settings: ServiceSettings,
        token: Option<&str>,
    ) -> Result<Self, Error> {
        settings.validate()?;
        settings.backup.iter().try_for_each(|it| backups::prepare(it, supervisor.folder()))?;
        let job_rules = Arc::new(JobRules::new(&settings)?);
        let webhook_senders = WebhookSender::all(&settings.webhooks)?;
        let Some(lease) = supervisor.journal().store().try_lease(SERVICE_LEASE)? else {
            let folder = supervisor.folder().display();
            return Err(Error::Unfit(format!("a service already runs on the state in {folder}")));
        };
        let token = Token::new(token, supervisor.folder())?;
        let metrics = Prometheus::install().map_err(|error| Error::Unfit(error.to_string()))?;
        let taken =
            |error| Fault::new("listen", format!("cannot use {}: {error}", settings.listen));
        let listener = http::listen(settings.listen).map_err(taken)?;
        Ok(Self {
            supervisor: supervisor.clone(),
            address: listener.local_addr().map_err(taken)?,
            settings,
            listener,
            token,
            job_rules,
            webhook_senders,
            metrics,
            assets: &[],
            warn_operator: Arc::new(|text| tracing::warn!("{text}")),
            extender: None,
            _only_one: lease,
        })
    }

    /// The address that the service listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The file that holds the token, unless one was given.
    pub fn token_file(&self) -> Option<&Path> {
        self.token.file()
    }

    /// Serves these files to anyone, with no token.
    #[must_use]
    pub fn assets(self, assets: &'static [Asset]) -> Self {
        Self { assets, ..self }
    }

    /// Lets `extend` add the program's tools, models and hooks to each job that the service starts or wakes.
    ///
    /// The service then also wakes a parked job that the program has started itself, if `extend` gives it all the parts
    /// that it had. A client's job passes through `extend` too, so look at its settings before you give it a tool.
    #[must_use]
    pub fn extend_jobs(self, extend: impl Fn(Job) -> Job + Send + Sync + 'static) -> Self {
        Self { extender: Some(Arc::new(extend)), ..self }
    }

    /// Sends warnings, such as of a broken job file, to `warn`. By default they go to `tracing`.
    #[must_use]
    pub fn on_warning(self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { warn_operator: Arc::new(warn), ..self }
    }

    /// Serves until `stop` ends. Then it starts no further job, and gives the running ones the
    /// `drain` time to end. [`Supervisor::shutdown`] interrupts the rest, and the next service
    /// carries them on.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let stopping = CancellationToken::new();
        let mut served = self.serve(stopping.clone().cancelled_owned());
        tokio::select! {
            biased;
            done = &mut served => return done,
            () = stop => stopping.cancel(),
        }
        served.await
    }

    /// The future is boxed, so that the caller's crate does not compile the server.
    fn serve(self, stop: WaitForCancellationFutureOwned) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(async move {
            // The block takes only the fields that it names, and the lease must last as long as it does.
            let _only_one = self._only_one;
            let Self { supervisor, settings, job_rules, warn_operator, .. } = self;
            if !self.address.ip().to_canonical().is_loopback() {
                warn_operator(
                    "this address is not loopback, and the service speaks plain HTTP: put TLS in front of it",
                );
            }
            if let Some(age) = settings.retention {
                supervisor.retain(age).await?;
            }
            let dispatcher = Dispatcher::new(
                &supervisor,
                &settings,
                Arc::clone(&job_rules),
                Arc::clone(&warn_operator),
                self.extender,
            );
            let (updates, closing) = (Arc::new(JournalWatch::new()), CancellationToken::new());
            let _ends_every_stream = closing.clone().drop_guard();
            let mut tasks = JoinSet::new();
            for sender in self.webhook_senders {
                tasks.spawn(sender.start(&supervisor, &updates, &warn_operator).await?);
            }
            if let Some(backup) = settings.backup.clone() {
                tasks.spawn(backups::keep(supervisor.clone(), backup, Arc::clone(&warn_operator)));
            }
            tasks.spawn(watch::start(&dispatcher, &updates).await?);
            tasks.spawn(Arc::clone(&dispatcher).dispatch());
            tasks.spawn(schedules::keep(
                Arc::clone(&dispatcher),
                job_rules.folder().map(Path::to_owned),
            ));
            let api = api::router(api::ApiState::new(
                &dispatcher,
                &settings,
                updates,
                self.metrics,
                closing.clone(),
            ));
            let app = http::guarded(api, self.assets, self.token, &settings);
            tasks.spawn(http::accept(
                self.listener,
                app,
                settings.limits.clone(),
                closing,
                warn_operator,
            ));
            let drained = async {
                stop.await;
                dispatcher.drain(settings.drain).await;
            };
            let cause = tokio::select! {
                () = drained => return Ok(()),
                cause = supervisor.bus().failed() => cause,
                Some(Err(error)) = tasks.join_next() => format!("a part of the service failed: {error}"),
            };
            Err(Error::Store(crate::StoreError::Down(cause)))
        })
    }
}

impl std::fmt::Debug for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Service").field("address", &self.address).finish_non_exhaustive()
    }
}
