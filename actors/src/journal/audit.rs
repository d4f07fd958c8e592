//! The AuditActor: commits the outbox in groups, and answers queries.

use std::sync::Arc;
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use tokio::time::Instant;

use super::outbox::Outbox;
use crate::address::answer;
use crate::store::StoreError;
use crate::store::protocol::{Request, Response};

/// How soon a failed commit is tried again, and what other processes did is noticed.
const TICK: Duration = Duration::from_millis(100);

/// The least time between two commits that nobody waits for. Only a model that answers faster than
/// this feels it: its steps are committed together, in less time and room.
const PACE: Duration = Duration::from_millis(10);

pub(crate) enum AuditMessage {
    /// The outbox is no longer empty.
    Wake,
    /// The pause after a commit is over.
    Rested,
    /// What waits is to be committed now.
    Due,
    Tick,
    /// Answered once the entry numbered `through` is on disk.
    Commit {
        through: u64,
        reply: RpcReplyPort<Result<(), StoreError>>,
    },
    Query {
        request: Request,
        reply: RpcReplyPort<Result<Response, StoreError>>,
    },
}

pub(crate) struct Pace {
    /// When the last commit that nobody waited for ended.
    last: Instant,
    /// Whether a timer runs. One for each wake would pile up under load.
    is_resting: bool,
}

#[derive(Clone)]
pub(crate) struct AuditActor(Arc<Outbox>);

impl AuditActor {
    pub(super) fn new(outbox: Arc<Outbox>) -> Self {
        Self(outbox)
    }

    async fn flush(&self, myself: &ActorRef<AuditMessage>) -> Result<(), StoreError> {
        self.0.flush().await?;
        if self.0.last_unsynced().is_some() {
            // This fails only while the actor stops, and then the journal commits the rest itself.
            _ = myself.send_message(AuditMessage::Wake);
        }
        Ok(())
    }

    /// The outbox remembers a failure, and each job meets it before its next action.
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
        Ok(Pace { last: Instant::now(), is_resting: false })
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        message: Self::Msg,
        pace: &mut Pace,
    ) -> Result<(), ActorProcessingErr> {
        pace.is_resting &= !matches!(message, AuditMessage::Rested);
        match message {
            AuditMessage::Wake | AuditMessage::Rested | AuditMessage::Due
                if self.0.last_unsynced().is_none() => {}
            AuditMessage::Wake | AuditMessage::Rested if pace.last.elapsed() < PACE => {
                if !std::mem::replace(&mut pace.is_resting, true) {
                    myself.send_after(PACE.saturating_sub(pace.last.elapsed()), || {
                        AuditMessage::Rested
                    });
                }
            }
            AuditMessage::Wake | AuditMessage::Rested | AuditMessage::Due => {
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
            AuditMessage::Commit { reply, .. } => answer(reply, self.flush(&myself).await),
            AuditMessage::Query { request, reply } => {
                answer(reply, self.0.store.ask(request).await)
            }
        }
        Ok(())
    }
}
