//! Typed requests to an actor, which keep working across its restarts.

use std::sync::Arc;
use std::time::Duration;

use ractor::{ActorRef, Message, MessagingErr, RpcReplyPort};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use crate::record::ending::Halt;
use crate::telemetry::observer;

/// The most times that a request is sent. The request itself may be what crashes the actor.
const ATTEMPTS: usize = 3;
/// How long a request waits for a crashed actor's restart before it is sent again.
const RESTART_TIMEOUT: Duration = Duration::from_secs(2);

/// An actor did not answer. Whatever was asked of it counts as refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Down(pub(crate) String);

impl From<Down> for Halt {
    fn from(down: Down) -> Self {
        Self::failed(down)
    }
}

/// Where an actor is reached, across its restarts.
///
/// Mailboxes have no bound of their own. Every request is awaited by a job, and jobs are bounded.
pub(crate) struct Address<M> {
    name: &'static str,
    present: Arc<watch::Sender<Result<ActorRef<M>, Down>>>,
}

impl<M> Clone for Address<M> {
    fn clone(&self) -> Self {
        Self { name: self.name, present: Arc::clone(&self.present) }
    }
}

impl<M: Message> Address<M> {
    pub(crate) fn new(name: &'static str) -> Self {
        let unstarted = Err(Down(format!("the {name} actor has not started")));
        Self { name, present: Arc::new(watch::Sender::new(unstarted)) }
    }

    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    pub(crate) fn set(&self, present: Result<ActorRef<M>, Down>) {
        drop(self.present.send_replace(present));
    }

    pub(crate) fn present(&self) -> Result<ActorRef<M>, Down> {
        self.present.borrow().clone()
    }

    /// Sends a message without waiting. It is lost if the actor crashes, so a restarted actor must
    /// not need it.
    pub(crate) fn tell(&self, message: M) {
        if !self.present().is_ok_and(|actor| actor.send_message(message).is_ok()) {
            tracing::trace!(actor = self.name, "a message found no actor");
        }
    }

    /// Asks something that is safe to ask twice, and asks again if the actor crashes over it.
    pub(crate) async fn ask<T>(&self, request: impl Fn(RpcReplyPort<T>) -> M) -> Result<T, Down> {
        let mut present = self.present.subscribe();
        for _ in 0..ATTEMPTS {
            let actor = present.borrow_and_update().clone()?;
            let (reply, answer) = oneshot::channel();
            if actor.send_message(request(reply.into())).is_ok()
                && let Ok(answer) = answer.await
            {
                return Ok(answer);
            }
            observer::request_lost(self.name);
            _ = timeout(RESTART_TIMEOUT, present.changed()).await;
        }
        Err(self.crashed())
    }

    /// Asks something that must not happen twice. It is sent again only if it was never delivered.
    pub(crate) async fn ask_once<T>(
        &self,
        request: impl FnOnce(RpcReplyPort<T>) -> M,
    ) -> Result<T, Down> {
        let mut present = self.present.subscribe();
        let (reply, answer) = oneshot::channel();
        let mut message = request(reply.into());
        for _ in 0..ATTEMPTS {
            let actor = present.borrow_and_update().clone()?;
            match actor.send_message(message) {
                Ok(()) => {
                    let answer = answer.await.inspect_err(|_| observer::request_lost(self.name));
                    return answer.map_err(|_| self.crashed());
                }
                Err(MessagingErr::SendErr(undelivered)) => message = undelivered,
                Err(_) => break,
            }
            _ = timeout(RESTART_TIMEOUT, present.changed()).await;
        }
        Err(self.crashed())
    }

    fn crashed(&self) -> Down {
        Down(format!("the {} actor crashed before it answered", self.name))
    }
}

/// Answers a request. If the asker has left, its run was halted and it needs no answer.
pub(crate) fn answer<T>(reply: RpcReplyPort<T>, value: T) {
    drop(reply.send(value));
}
