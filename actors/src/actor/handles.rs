//! Starts the six actors, and holds their addresses.

use std::sync::Arc;

use ractor::{Actor, ActorRef};
use tokio::sync::watch;

use super::audit::AuditActor;
use crate::actor::approval::{ApprovalActor, ApprovalMessage};
use crate::actor::isolation::{IsolationActor, IsolationMessage};
use crate::actor::loop_guard::{GuardMessage, LoopGuardActor};
use crate::actor::policy::{PolicyActor, PolicyMessage};
use crate::actor::rate_limiter::{LimiterMessage, RateLimiterActor};
use crate::actor::supervision;
use crate::actor::supervision::{Child, Supervision, SupervisionMessage};
use crate::bus::address::Address;
use crate::journal::Journal;
use crate::store::{Location, Store, StoreError};

/// The actors' names, in the order in which they start.
pub const ACTORS: [&str; 6] =
    ["audit", "policy", "approval", "loop_guard", "rate_limiter", "isolation"];

/// The addresses of the running actors. Dropping this value stops them.
pub struct Actors {
    pub journal: Journal,
    pub(crate) policy: Address<PolicyMessage>,
    pub(crate) approval: Address<ApprovalMessage>,
    pub(crate) guard: Address<GuardMessage>,
    pub(crate) limiter: Address<LimiterMessage>,
    pub(crate) isolation: Address<IsolationMessage>,
    supervision: ActorRef<SupervisionMessage>,
    failure: watch::Receiver<Option<String>>,
}

impl Actors {
    pub async fn start(place: Location) -> Result<Arc<Self>, StoreError> {
        let [audit, policy, approval, guard, limiter, isolation] = ACTORS;
        let (audit, policy, approval) =
            (Address::new(audit), Address::new(policy), Address::new(approval));
        let (guard, limiter, isolation) =
            (Address::new(guard), Address::new(limiter), Address::new(isolation));
        let journal = Journal::new(Store::open(place).await?, audit.clone());
        let children = vec![
            Child::boxed(AuditActor::new(&journal), audit),
            Child::boxed(PolicyActor, policy.clone()),
            Child::boxed(ApprovalActor(journal.clone()), approval.clone()),
            Child::boxed(LoopGuardActor, guard.clone()),
            Child::boxed(RateLimiterActor(journal.clone()), limiter.clone()),
            Child::boxed(IsolationActor, isolation.clone()),
        ];
        let (failed, failure) = watch::channel(None);
        let started =
            Actor::spawn(None, Supervision { children, journal: journal.clone(), failed }, ())
                .await;
        let (supervision, _) = started
            .map_err(|error| StoreError::Down(format!("the actors did not start: {error}")))?;
        Ok(Arc::new(Self {
            journal,
            policy,
            approval,
            guard,
            limiter,
            isolation,
            supervision,
            failure,
        }))
    }

    /// Why supervision gave up restarting the actors, if it did.
    pub fn failure(&self) -> Option<String> {
        self.failure.borrow().clone()
    }

    /// Waits until the actors are given up or stopped, and tells why.
    pub async fn failed(&self) -> String {
        let failure = self
            .failure
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|cause| cause.clone());
        failure.unwrap_or_else(|| supervision::SHUT_DOWN.into())
    }

    /// Stops the actors in the reverse of their start, commits what is left and closes the store.
    pub async fn shutdown(&self) -> Result<(), StoreError> {
        let asked = self.supervision.call(SupervisionMessage::Shutdown, None).await;
        asked.ok().and_then(|answer| answer.success_or(()).ok()).unwrap_or(Ok(()))
    }

    /// Kills one of [`ACTORS`] as a crash would, for tests of recovery.
    pub fn kill(&self, actor: &'static str) {
        self.order(SupervisionMessage::Kill(actor));
    }

    fn order(&self, order: SupervisionMessage) {
        if self.supervision.send_message(order).is_err() {
            tracing::trace!("the actors have already stopped");
        }
    }
}

impl Drop for Actors {
    fn drop(&mut self) {
        self.order(SupervisionMessage::Shutdown(tokio::sync::oneshot::channel().0.into()));
    }
}
