//! The Supervisor, which starts the actors and runs jobs.
//!
//! `lease` takes the right to run a job, `start` and `resume` begin a run, `running` is the handle
//! on one, and `standalone_gate` and `standalone_gateway` are runs without a loop. `planning` is the public face of the
//! Planner, and `query` reads and changes what is stored.
//!
//! This folder does not know the service, the cluster or how a job is reviewed.

mod catalogue;
mod lease;
mod planning;
mod query;
mod queues;
mod resume;
mod running;
mod standalone_gate;
mod standalone_gateway;
mod start;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use flyball_actors::actor::handles::Actors;
use flyball_actors::bus::event::Events;
use flyball_actors::journal::Journal;
use flyball_actors::sandbox::Program;
use flyball_actors::store::{Location, StoreError};
use futures_util::future::BoxFuture;
#[cfg(feature = "service")]
pub(crate) use query::owner;
pub use query::transcript::TranscriptEntry;
pub(crate) use query::{changes, stored};
pub use running::{Control, Outcome, Running};
pub use standalone_gate::Gate;
pub use standalone_gateway::Gateway;
pub(crate) use start::check_message;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::queues::Queues;
use crate::error::Error;
use crate::net::http::Http;
use crate::plan::Planner;

/// Runs jobs, and keeps their record in one state folder. Cheap to clone.
///
/// Any number of Supervisors, in any number of processes, can share a state folder.
#[derive(Clone)]
pub struct Supervisor(Arc<SupervisorState>);

struct SupervisorState {
    actors: Arc<Actors>,
    planner: Planner,
    running: DashMap<Arc<str>, Control>,
    queues: Queues,
    max_jobs: usize,
    job_slots: Arc<Semaphore>,
    runs: TaskTracker,
    closing: CancellationToken,
    /// Why the last hourly prune failed, if it did.
    prune_failure: parking_lot::Mutex<Option<Error>>,
}

/// Options for making a [`Supervisor`].
pub struct SupervisorBuilder {
    location: Location,
    classes_from: Option<PathBuf>,
    program: Option<Program>,
    max_jobs: usize,
    retention: Option<Duration>,
}

impl SupervisorBuilder {
    /// Keeps the state in `folder`. Without a folder, the state is temporary.
    #[must_use]
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { location: Location::Folder(folder.into()), ..self }
    }

    /// Binds every job also to the privacy classes that are stored in the state folder `folder`, and hides
    /// that folder from it. `flyball run --temporary` does so with [`Supervisor::default_folder`].
    #[must_use]
    pub fn classes_from(self, folder: impl Into<PathBuf>) -> Self {
        Self { classes_from: Some(folder.into()), ..self }
    }

    /// Starts workers from another executable, such as `flyball` itself. This is for programs that
    /// cannot call [`worker_main`](crate::worker_main), as tests cannot.
    #[must_use]
    pub fn worker_program(self, path: impl Into<PathBuf>) -> Self {
        Self { program: Some(Program { path: path.into() }), ..self }
    }

    /// Sets how many jobs may run at once; by default 10,000. A further job is refused.
    #[must_use]
    pub fn max_jobs(self, max_jobs: usize) -> Self {
        Self { max_jobs: max_jobs.min(Semaphore::MAX_PERMITS), ..self }
    }

    /// [Prunes](Supervisor::prune) finished jobs older than `age`, at the start and then each hour.
    /// By default all jobs are kept.
    ///
    /// If the first prune fails, so does [`start`](Self::start). If the last hourly one has,
    /// [`Supervisor::shutdown`] returns its error.
    #[must_use]
    pub fn retention(self, age: Duration) -> Self {
        Self { retention: Some(age), ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn location(self, location: Location) -> Self {
        Self { location, ..self }
    }

    /// Opens the store and starts the actors.
    pub async fn start(self) -> Result<Supervisor, Error> {
        self.start_with(Http::default()).await
    }

    fn start_with(self, http: Http) -> BoxFuture<'static, Result<Supervisor, Error>> {
        Box::pin(async move {
            flyball_actors::telemetry::metric::describe();
            let actors = Actors::start(self.location).await?;
            let supervisor = Supervisor(Arc::new(SupervisorState {
                planner: Planner::new(actors.journal.clone(), http, self.program)
                    .with_classes_from(self.classes_from),
                actors,
                running: DashMap::new(),
                queues: Queues::default(),
                max_jobs: self.max_jobs,
                job_slots: Arc::new(Semaphore::new(self.max_jobs)),
                runs: TaskTracker::new(),
                closing: CancellationToken::new(),
                prune_failure: None.into(),
            }));
            if let Some(age) = self.retention {
                supervisor.retain(age).await?;
            }
            Ok(supervisor)
        })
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
            location: Location::Temporary,
            classes_from: None,
            program: None,
            max_jobs: 10_000,
            retention: None,
        }
    }

    /// The folder that the `flyball` command uses: `FLYBALL_STATE_DIR`, else the platform's.
    pub fn default_folder() -> Result<PathBuf, Error> {
        let named = std::env::var_os("FLYBALL_STATE_DIR").filter(|folder| !folder.is_empty());
        let platform = || {
            let base = dirs::state_dir().or_else(dirs::data_local_dir)?;
            // On Windows that is the folder for caches too, and jobs work in those.
            let holds_caches =
                dirs::state_dir().is_none() && dirs::cache_dir().as_ref() == Some(&base);
            Some(if holds_caches {
                base.join("flyball").join("state")
            } else {
                base.join("flyball")
            })
        };
        let no_home = "this user has no home folder; set FLYBALL_STATE_DIR";
        Ok(named.map(PathBuf::from).or_else(platform).ok_or(StoreError::Io(no_home.into()))?)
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

    /// Interrupts every job, so that each can be resumed, then stops the actors and closes the
    /// store.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.0.closing.cancel();
        self.0.runs.close();
        self.0.runs.wait().await;
        self.0.actors.shutdown().await?;
        self.0.prune_failure.lock().take().map_or(Ok(()), Err)
    }

    /// The actors, for tests that make one crash.
    #[doc(hidden)]
    pub fn bus(&self) -> &Actors {
        &self.0.actors
    }

    /// A Supervisor of another store, which shares this one's connections.
    #[cfg(feature = "cluster")]
    pub(crate) async fn with_store(&self, location: Location) -> Result<Self, Error> {
        Self::builder().location(location).start_with(self.planner().http().clone()).await
    }

    pub(crate) fn planner(&self) -> &Planner {
        &self.0.planner
    }

    /// Runs `work` in a task that [`shutdown`](Self::shutdown) waits for.
    pub(crate) fn spawn_tracked<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.0.runs.spawn(work)
    }

    /// Whether [`shutdown`](Self::shutdown) was called.
    pub(crate) fn is_closing(&self) -> bool {
        self.0.closing.is_cancelled()
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.0.actors.journal
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supervisor").field("folder", &self.folder()).finish_non_exhaustive()
    }
}
