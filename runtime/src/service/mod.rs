//! The service behind `flyball serve`: it runs jobs on schedules and on request, and carries them on
//! after a restart. `docs/service.md` describes it.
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
//! All that must outlast a restart is in the journal. `roster` decides which job runs, `watch` reads
//! the journal for it, `schedules` and `api` hand it new jobs, and `house` holds the rules for those.

mod api;
mod feed;
mod folder;
pub(crate) mod house;
mod http;
mod roster;
mod schedules;
mod settings;
mod watch;
mod webhooks;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

pub use flyball_actors::served::{Fired, Firing, ScheduleFile};
use flyball_actors::store::Lease;
pub use flyball_policies::ceiling::Ceiling;
use flyball_policies::document::Fault;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::http::Asset;
pub use self::schedules::ScheduleState;
pub use self::settings::{Limits, ServiceSettings, Webhook, WebhookEvent};
use self::{house::House, http::Token, roster::Roster, watch::News, webhooks::Courier};
use crate::error::Error;
use crate::supervisor::Supervisor;
use crate::telemetry::Prometheus;

/// No job can have this id, so its lease can stand for the service.
const LEASE: &str = ".service";

/// Takes what the operator should hear of.
type Tell = Arc<dyn Fn(&str) + Send + Sync>;

/// A service that has its address, and has yet to run.
pub struct Service {
    supervisor: Supervisor,
    settings: ServiceSettings,
    listener: TcpListener,
    address: SocketAddr,
    token: Token,
    house: Arc<House>,
    couriers: Vec<Courier>,
    metrics: Prometheus,
    assets: &'static [Asset],
    tell: Tell,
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
        let house = Arc::new(House::new(&settings)?);
        let couriers = Courier::all(&settings.webhooks)?;
        let Some(lease) = supervisor.journal().store().try_lease(LEASE)? else {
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
            house,
            couriers,
            metrics,
            assets: &[],
            tell: Arc::new(|text| tracing::warn!("{text}")),
            _only_one: lease,
        })
    }

    /// Where it listens.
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

    /// Has `warn` told of what goes wrong, such as a broken job file. By default `tracing` is.
    #[must_use]
    pub fn on_warning(self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { tell: Arc::new(warn), ..self }
    }

    /// Serves until `stop` ends. Then it starts no further job, and gives the running ones the
    /// `drain` time to end. [`Supervisor::shutdown`] interrupts the rest, and the next service
    /// carries them on.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { supervisor, settings, house, tell, .. } = self;
        if !self.address.ip().to_canonical().is_loopback() {
            tell(
                "this address is not loopback, and the service speaks plain HTTP: put TLS in front of it",
            );
        }
        let roster = Roster::new(&supervisor, &settings, Arc::clone(&house), Arc::clone(&tell));
        let (news, closing) = (Arc::new(News::new()), CancellationToken::new());
        let _ends_every_stream = closing.clone().drop_guard();
        let mut tasks = JoinSet::new();
        for courier in self.couriers {
            tasks.spawn(courier.start(&supervisor, &news, &tell).await?);
        }
        tasks.spawn(watch::start(&roster, &news).await?);
        tasks.spawn(Arc::clone(&roster).dispatch());
        tasks.spawn(schedules::keep(Arc::clone(&roster), house.folder().map(Path::to_owned)));
        let api =
            api::router(api::Api::new(&roster, &settings, news, self.metrics, closing.clone()));
        let app = http::guarded(api, self.assets, self.token, &settings);
        tasks.spawn(http::accept(self.listener, app, settings.limits.clone(), closing, tell));
        let drained = async {
            stop.await;
            roster.drain(settings.drain).await;
        };
        let cause = tokio::select! {
            () = drained => return Ok(()),
            cause = supervisor.bus().failed() => cause,
            Some(Err(error)) = tasks.join_next() => format!("a part of the service failed: {error}"),
        };
        Err(Error::Store(crate::StoreError::Down(cause)))
    }
}

impl std::fmt::Debug for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Service").field("address", &self.address).finish_non_exhaustive()
    }
}
