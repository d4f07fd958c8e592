//! One run of a job: what it is held to, and how it is halted.

mod clock;
mod overflow;
mod privacy;
mod services;
mod workers;

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

pub use clock::{Clock, Hold, Presence};
use flyball_policies::budget::{Budget, ScopeBudget};
use flyball_policies::network::Domains;
use flyball_policies::policy::Policy;
use flyball_policies::rate::RateLimits;
pub use overflow::READ_OUTPUT;
pub(crate) use overflow::{Kept, Overflow};
pub use privacy::{Clearance, Privacy};
pub use services::Service;
use tokio_util::sync::CancellationToken;
pub(crate) use workers::{WorkerFault, WorkerSlot, start_worker};

use crate::ending::Halt;
use crate::journal::JobLog;
use crate::question::{ApprovalSettings, Approver};
use crate::record::Record;
use crate::sandbox::{Confinement, Notice, Program, StartError};

/// What a run is held to. Only the policy can change while it lasts.
pub struct Terms {
    /// Unique to the job among all stores.
    pub key: String,
    pub scope: Option<String>,
    /// The policy that the run opens with.
    pub policy: Policy,
    pub approval: ApprovalSettings,
    pub approver: Option<Arc<dyn Approver>>,
    pub budget: Budget,
    pub rates: RateLimits,
    /// What it may spend together with the other jobs of its scope.
    pub scope_budget: Option<ScopeBudget>,
    pub scope_rates: RateLimits,
    /// Names the model's rate window: its endpoint and name.
    pub model: String,
    pub confinement: Confinement,
    /// What runs in its worker from the start.
    pub services: Vec<Service>,
    pub allowed_domains: Domains,
    /// For one call, unless its manifest says otherwise.
    pub timeout: Duration,
    /// What workers are started from.
    pub program: Result<Program, StartError>,
    /// The embedder's own, for its tools.
    pub data: Option<Arc<dyn Any + Send + Sync>>,
    /// Whether a job that parks is woken, and one that is interrupted goes on elsewhere.
    pub in_fleet: bool,
}

/// Tells the runs of this process apart, also two of one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RunId(u64);

/// What the gate, the actors and the driver share about one run. It holds nothing that an actor owns.
pub struct Run {
    pub(crate) id: RunId,
    pub log: JobLog,
    pub terms: Terms,
    pub clock: Clock,
    pub privacy: Privacy,
    /// What the driver shares with the tools that it serves.
    pub driver: OnceLock<Weak<dyn Any + Send + Sync>>,
    pub(crate) overflow: Overflow,
    halt: OnceLock<Halt>,
    pub(crate) is_moving: AtomicBool,
    pub(crate) halting: CancellationToken,
}

impl Run {
    pub(crate) fn new(log: JobLog, terms: Terms, privacy: Privacy, ran_before: Duration) -> Self {
        static RUNS: AtomicU64 = AtomicU64::new(0);
        let id = RunId(RUNS.fetch_add(1, Ordering::Relaxed));
        Self {
            id,
            log,
            terms,
            privacy,
            clock: Clock::new(ran_before),
            driver: OnceLock::new(),
            overflow: Overflow::default(),
            halt: OnceLock::new(),
            is_moving: AtomicBool::new(false),
            halting: CancellationToken::new(),
        }
    }

    /// Cuts what is in flight, and lets nothing new start. The first cause stands, and is returned.
    pub fn halt(&self, halt: Halt) -> Halt {
        let halt = self.halt.get_or_init(|| halt).clone();
        self.halting.cancel();
        halt
    }

    /// Has the run end before its next step.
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
        match (self.halt.get(), self.clock.left(&self.terms.budget)) {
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
            halt = self.halted() => halt,
            halt = cancelled => halt,
            limit = self.clock.runs_out(&self.terms.budget) => limit.into(),
        }
    }
}
