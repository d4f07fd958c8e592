//! One run of a job: its configuration, its clock, its tools and workers, and how it is halted.
//!
//! This folder holds what the gate and the actors share. It must not know either of them.

mod background;
mod clock;
mod credential_file;
mod driver;
pub mod hook;
pub mod ledger;
pub(crate) mod loop_detector;
mod overflow;
pub(crate) mod permit;
mod privacy;
mod services;
pub mod tool;
mod workers;

use std::any::Any;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

pub(crate) use background::BackgroundCommands;
pub use background::{BackgroundCommand, MAX_BACKGROUND_COMMANDS};
pub use clock::{Clock, ClockGuard, IdleExemption};
pub use credential_file::CredentialFile;
pub use driver::{Driver, DriverTool};
use flyball_policies::budget::{Budget, PerTask, ScopeBudget};
use flyball_policies::network::Domains;
use flyball_policies::policy::Policy;
use flyball_policies::rate::RateLimits;
pub use overflow::READ_OUTPUT;
pub(crate) use overflow::{KeptOutput, Overflow};
pub use privacy::{ClassChange, ClassWatcher, Clearance, RunPrivacy};
pub use services::ServiceSpec;
use tokio_util::sync::CancellationToken;
pub(crate) use workers::{WorkerFault, WorkerSlot, start_worker};

use crate::journal::JobLog;
use crate::record::Record;
use crate::record::approval::{ApprovalSettings, Approver};
use crate::record::ending::Halt;
use crate::record::hash::Hash;
use crate::record::notice::Notice;
use crate::sandbox::{Confinement, Program, StartError};

/// The shortest and the longest time between two heartbeats.
const MIN_HEARTBEAT: Duration = Duration::from_secs(1);
const MAX_HEARTBEAT: Duration = Duration::from_mins(1);

/// The limits and settings of a run. Only the policy can change while the run lasts.
pub struct RunConfig {
    /// A key that is unique to the job among all stores.
    pub key: String,
    pub scope: Option<String>,
    /// The policy that the run opens with.
    pub policy: Policy,
    pub approval: ApprovalSettings,
    pub approver: Option<Arc<dyn Approver>>,
    /// The workspace that approvals are tied to, if the job has left it for another folder.
    pub first_workspace: Option<PathBuf>,
    pub hooks: Vec<Arc<dyn hook::Hook>>,
    /// Whether a request outlasts its timeout while the approver has a person at hand.
    pub waits_for_person: bool,
    /// The hashes of the project's instructions and skills, whose text is not marked as an attack.
    pub instruction_digests: Vec<Hash>,
    pub budget: Budget,
    pub per_task: PerTask,
    pub rates: RateLimits,
    /// What the job may spend together with the other jobs of its scope.
    pub scope_budget: Option<ScopeBudget>,
    pub scope_rates: RateLimits,
    /// The model's endpoint and name, which together name its rate window.
    pub model: String,
    pub confinement: Confinement,
    /// The programs that run in the job's worker from the start.
    pub services: Vec<ServiceSpec>,
    pub allowed_domains: Domains,
    /// The timeout of one call, unless its tool's manifest sets another.
    pub timeout: Duration,
    /// The longest timeout that a call may ask for.
    pub max_timeout: Duration,
    /// The program that workers are started from.
    pub program: Result<Program, StartError>,
    /// A value that the embedding program passes to its own tools.
    pub data: Option<Arc<dyn Any + Send + Sync>>,
    /// Whether the job runs in a cluster, which wakes it if it parks and moves it if it is
    /// interrupted.
    pub in_cluster: bool,
}

/// Tells the runs of this process apart, also two of one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RunId(pub(crate) u64);

/// What the gate, the actors and the driver share about one run. It holds nothing that an actor owns.
pub struct Run {
    pub(crate) id: RunId,
    pub log: JobLog,
    pub config: RunConfig,
    pub clock: Clock,
    pub privacy: RunPrivacy,
    /// The reference is weak because the driver holds the gate, which holds the run.
    driver: OnceLock<Weak<dyn Driver>>,
    pub(crate) overflow: Overflow,
    pub(crate) background: BackgroundCommands,
    halt: OnceLock<Halt>,
    pub(crate) is_moving: AtomicBool,
    pub(crate) halting: CancellationToken,
}

impl Run {
    pub(crate) fn new(log: JobLog, config: RunConfig, privacy: RunPrivacy, clock: Clock) -> Self {
        static RUNS: AtomicU64 = AtomicU64::new(0);
        let id = RunId(RUNS.fetch_add(1, Ordering::Relaxed));
        Self {
            id,
            log,
            config,
            privacy,
            clock,
            driver: OnceLock::new(),
            overflow: Overflow::default(),
            background: BackgroundCommands::default(),
            halt: OnceLock::new(),
            is_moving: AtomicBool::new(false),
            halting: CancellationToken::new(),
        }
    }

    /// Has `driver` serve the calls of each [`DriverTool`]. A run has only one driver.
    pub fn set_driver(&self, driver: &Arc<impl Driver + 'static>) {
        self.driver.get_or_init(|| Arc::downgrade(driver) as _);
    }

    /// Cancels the work under way, and lets nothing new start. The first cause is kept and
    /// returned.
    pub fn halt(&self, halt: Halt) -> Halt {
        let halt = self.halt.get_or_init(|| halt).clone();
        self.halting.cancel();
        halt
    }

    /// Whether a reply's text is shown only after the hooks have seen it.
    pub fn holds_text(&self) -> bool {
        self.config.hooks.iter().any(|it| it.holds_text())
    }

    /// Makes the run end before its next step, so that another machine can take the job over.
    pub fn hand_over(&self) {
        self.is_moving.store(true, Ordering::Relaxed);
    }

    /// Audits what a sandbox saw. A host that was reached counts towards taint from the next call on.
    pub fn noticed(&self, notice: Notice) {
        self.privacy.notice(&notice);
        self.log.append(Record::SandboxNoticed(notice));
    }

    /// Fails if the run was halted, or has no time left.
    pub fn check(&self) -> Result<(), Halt> {
        match (self.halt.get(), self.clock.left(&self.config.budget)) {
            (Some(halt), _) => Err(halt.clone()),
            (None, Some((Duration::ZERO, limit))) => Err(self.halt(limit.into())),
            (None, _) => Ok(()),
        }
    }

    /// Waits until the run is halted.
    pub async fn halted(&self) -> Halt {
        self.halting.cancelled().await;
        self.halt(Halt::interrupted())
    }

    /// The outcome of `work`, which is dropped if the run is halted first.
    pub async fn unless_halted<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        tokio::select! {
            biased;
            halt = self.halted() => Err(halt),
            done = work => Ok(done),
        }
    }

    /// Records the running time again and again. A crash leaves uncounted at most a fifth of the run, a
    /// twentieth of the limit or a minute, and a long run makes few records.
    async fn beat(&self) -> Infallible {
        let (began, limit) = (tokio::time::Instant::now(), self.config.budget.max_duration);
        let longest = if limit.is_zero() { MAX_HEARTBEAT } else { MAX_HEARTBEAT.min(limit / 20) };
        loop {
            tokio::time::sleep((began.elapsed() / 4).min(longest).max(MIN_HEARTBEAT)).await;
            // Observers are not told, since a heartbeat is no sign of progress.
            self.log.store(&Record::Heartbeat { running_ms: self.clock.running_ms() });
        }
    }

    /// Ends when something outside the run's own steps halts it: a clock, or a `cancel` from any process.
    pub(crate) async fn watch(&self) -> Halt {
        let cancelled = async {
            let journal = self.log.journal();
            let mut signal = journal.signal();
            loop {
                match journal.is_cancel_requested(self.log.job()).await {
                    Ok(true) => return Halt::cancelled(),
                    Ok(false) if signal.changed().await.is_ok() => {}
                    Ok(false) => return Halt::interrupted(),
                    Err(error) => return error.into(),
                }
            }
        };
        tokio::select! {
            biased;
            halt = self.halted() => halt,
            halt = cancelled => halt,
            limit = self.clock.runs_out(&self.config.budget) => limit.into(),
            never = self.beat() => match never {},
        }
    }
}
