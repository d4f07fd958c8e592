//! The Supervisor: it starts the actors, and each job's driver.
//!
//! `plan` checks a job, `start` and `stored` begin a run, `running` is the handle on one, `gate` is a
//! run with no loop, and `records` reads and answers what is stored.

mod audit;
mod extensions;
mod fresh;
mod gate;
mod model_pin;
mod notices;
mod plan;
mod privacy;
mod queues;
mod records;
mod review;
mod running;
mod scopes;
mod slips;
pub(crate) mod start;
mod stored;
mod trust;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use flyball_actors::bus::Bus;
use flyball_actors::event::Events;
use flyball_actors::journal::Journal;
use flyball_actors::sandbox::Program;
use flyball_actors::store::{Place, StoreError};
use flyball_policies::isolation::Level;
pub use gate::Gate;
pub use review::{
    ChangeStatus, ChangedFile, Diff, Difference, FileKind, Patch, Remainder, Suggestion, Uncovered,
    Undo, Undone,
};
pub use running::{Control, Outcome, Running};
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
pub use trust::Proposal;

use self::queues::Queues;
use crate::error::Error;
use crate::models::Http;
use crate::provenance::Checksums;

/// Runs jobs, and keeps their record in one state folder. Cheap to clone.
///
/// Any number of Supervisors, in any number of processes, can share a state folder.
#[derive(Clone)]
pub struct Supervisor(Arc<Shared>);

struct Shared {
    bus: Arc<Bus>,
    http: Http,
    checksums: Checksums,
    program: Option<Program>,
    /// The levels of sandbox that were found to work here in full.
    proven: Mutex<Vec<Level>>,
    running: DashMap<Arc<str>, Control>,
    queues: Queues,
    max_jobs: usize,
    seats: Arc<Semaphore>,
    runs: TaskTracker,
    closing: CancellationToken,
}

/// The less usual ways to make a [`Supervisor`].
pub struct SupervisorBuilder {
    place: Place,
    program: Option<Program>,
    max_jobs: usize,
    retention: Option<Duration>,
}

impl SupervisorBuilder {
    /// Keeps the state in `folder`. Without one, it is temporary.
    #[must_use]
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { place: Place::Folder(folder.into()), ..self }
    }

    /// Starts workers from another executable, such as `flyball` itself. This is for programs that
    /// cannot call [`worker_main`](crate::worker_main), as tests cannot.
    #[must_use]
    pub fn worker_program(self, path: impl Into<PathBuf>) -> Self {
        Self { program: Some(Program { path: path.into() }), ..self }
    }

    /// Sets how many jobs may run at once; by default 10,000. One more is refused.
    #[must_use]
    pub fn max_jobs(self, max_jobs: usize) -> Self {
        Self { max_jobs: max_jobs.min(Semaphore::MAX_PERMITS), ..self }
    }

    /// Has finished jobs [pruned](Supervisor::prune) at this `age`: at the start, and then each hour.
    /// By default all are kept.
    #[must_use]
    pub fn retention(self, age: Duration) -> Self {
        Self { retention: Some(age), ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn place(self, place: Place) -> Self {
        Self { place, ..self }
    }

    /// Opens the store and starts the actors.
    pub async fn start(self) -> Result<Supervisor, Error> {
        self.start_with(Http::default()).await
    }

    async fn start_with(self, http: Http) -> Result<Supervisor, Error> {
        flyball_actors::conventions::metric::describe();
        let supervisor = Supervisor(Arc::new(Shared {
            bus: Bus::start(self.place).await?,
            http,
            checksums: Checksums::default(),
            program: self.program,
            proven: Mutex::default(),
            running: DashMap::new(),
            queues: Queues::default(),
            max_jobs: self.max_jobs,
            seats: Arc::new(Semaphore::new(self.max_jobs)),
            runs: TaskTracker::new(),
            closing: CancellationToken::new(),
        }));
        if let Some(age) = self.retention {
            supervisor.retain(age).await?;
        }
        Ok(supervisor)
    }
}

impl Supervisor {
    /// A Supervisor whose state is in `folder`, which is made if it is missing.
    pub async fn open(folder: impl Into<PathBuf>) -> Result<Self, Error> {
        Self::builder().folder(folder).start().await
    }

    /// A Supervisor whose state is removed when it stops.
    pub async fn temporary() -> Result<Self, Error> {
        Self::builder().start().await
    }

    /// Starts from a temporary store and the default limits.
    pub fn builder() -> SupervisorBuilder {
        SupervisorBuilder {
            place: Place::Temporary,
            program: None,
            max_jobs: 10_000,
            retention: None,
        }
    }

    /// The folder that the `flyball` command uses: `FLYBALL_STATE_DIR`, else the platform's.
    pub fn default_folder() -> Result<PathBuf, Error> {
        let named = std::env::var_os("FLYBALL_STATE_DIR").filter(|folder| !folder.is_empty());
        let platform = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("flyball"));
        let homeless = "this user has no home folder; set FLYBALL_STATE_DIR";
        Ok(named.map(PathBuf::from).or_else(platform).ok_or(StoreError::Io(homeless.into()))?)
    }

    /// The state folder.
    pub fn folder(&self) -> &Path {
        self.journal().store().path()
    }

    /// The events of all the jobs that this Supervisor runs, from now on.
    pub fn events(&self) -> Events {
        self.journal().subscribe()
    }

    /// The controls of a job that this Supervisor is running.
    pub fn control(&self, job: &str) -> Option<Control> {
        self.0.running.get(job).map(|control| control.clone())
    }

    /// Interrupts every job, so that each can be resumed, then stops the actors and closes the store.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.0.closing.cancel();
        self.0.runs.close();
        self.0.runs.wait().await;
        Ok(self.0.bus.shutdown().await?)
    }

    /// The actors, for tests that make one crash.
    #[doc(hidden)]
    pub fn bus(&self) -> &Bus {
        &self.0.bus
    }

    /// A Supervisor of another store, which shares this one's connections.
    #[cfg(feature = "fleet")]
    pub(crate) async fn beside(&self, place: Place) -> Result<Self, Error> {
        Self::builder().place(place).start_with(self.0.http.clone()).await
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.0.bus.journal
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supervisor").field("folder", &self.folder()).finish_non_exhaustive()
    }
}
