//! The AuditActor: commits the outbox in groups, and answers queries.

use std::sync::Arc;
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::time::Instant;

use crate::bus::address::answer;
use crate::journal::Journal;
use crate::journal::messages::AuditMessage;
use crate::journal::outbox::Outbox;
use crate::store::StoreError;

/// How often a failed commit is retried, and the store is checked for signals from other processes.
const TICK: Duration = Duration::from_millis(100);

/// The least time from a commit to one that nobody waits for. It affects only a model that answers
/// faster than this, whose steps are then committed together, which saves time and space.
const PACE: Duration = Duration::from_millis(10);

/// How long such a commit waits for more entries. A reply is soon followed by a call's intent, whose own
/// commit would otherwise have to wait for this one.
const GATHER: Duration = Duration::from_millis(2);

pub(crate) struct Pace {
    /// When the last commit ended.
    last: Instant,
    /// Whether the timer that ends the pause is running. A timer for each `Wake` would pile up
    /// under load.
    is_paused: bool,
}

impl Pace {
    fn pause(&mut self, actor: &ActorRef<AuditMessage>, at_least: Duration) {
        if !std::mem::replace(&mut self.is_paused, true) {
            actor.send_after(PACE.saturating_sub(self.last.elapsed()).max(at_least), || {
                AuditMessage::PauseOver
            });
        }
    }
}

#[derive(Clone)]
pub(crate) struct AuditActor(Arc<Outbox>);

impl AuditActor {
    pub(crate) fn new(journal: &Journal) -> Self {
        Self(Arc::clone(&journal.outbox))
    }

    async fn flush(&self, myself: &ActorRef<AuditMessage>) -> Result<(), StoreError> {
        self.0.flush().await?;
        if self.0.last_unsynced().is_some() {
            // This fails only while the actor stops, and then the journal commits the rest itself.
            _ = myself.send_message(AuditMessage::Wake);
        }
        Ok(())
    }

    /// Commits when nobody waits for the result. The outbox remembers a failure, and each job sees
    /// it before its next action.
    async fn flush_unasked(&self, myself: &ActorRef<AuditMessage>) {
        if let Err(error) = self.flush(myself).await {
            tracing::debug!(%error, "a commit failed, and will be tried again");
        }
    }
}

impl Actor for AuditActor {
    type Msg = AuditMessage;
    type State = Pace;
    type Arguments = ();

    async fn pre_start(
        &self,
        myself: ActorRef<Self::Msg>,
        (): (),
    ) -> Result<Pace, ActorProcessingErr> {
        myself.send_after(TICK, || AuditMessage::Tick);
        Ok(Pace { last: Instant::now(), is_paused: false })
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        message: Self::Msg,
        pace: &mut Pace,
    ) -> Result<(), ActorProcessingErr> {
        pace.is_paused &= !matches!(message, AuditMessage::PauseOver);
        match message {
            AuditMessage::Wake | AuditMessage::PauseOver | AuditMessage::Due
                if self.0.last_unsynced().is_none() => {}
            AuditMessage::Wake => pace.pause(&myself, GATHER),
            AuditMessage::PauseOver if pace.last.elapsed() < PACE => {
                pace.pause(&myself, Duration::ZERO)
            }
            AuditMessage::PauseOver | AuditMessage::Due => {
                self.flush_unasked(&myself).await;
                pace.last = Instant::now();
            }
            AuditMessage::Tick => {
                self.flush_unasked(&myself).await;
                myself.send_after(TICK, || AuditMessage::Tick);
            }
            AuditMessage::Commit { through, reply } if self.0.has_synced(through) => {
                answer(reply, Ok(()))
            }
            AuditMessage::Commit { reply, .. } => {
                answer(reply, self.flush(&myself).await);
                pace.last = Instant::now();
            }
            AuditMessage::Query { request, reply } => {
                answer(reply, self.0.store.ask(request).await)
            }
        }
        Ok(())
    }
}
