//! Starts the actors, restarts one that crashes, and gives up if that happens too often.

use std::time::Duration;

use async_trait::async_trait;
use flyball_policies::rate::Restarts;
use ractor::{
    Actor, ActorCell, ActorProcessingErr, ActorRef, RpcReplyPort, SpawnErr, SupervisionEvent,
};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::bus::address::{Address, Down, answer};
use crate::journal::Journal;
use crate::record::Record;
use crate::store::StoreError;
use crate::telemetry::observer;

pub(crate) const SHUT_DOWN: &str = "the runtime was shut down";
/// How long an actor may take to finish its current message when it is told to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(35);

pub(crate) enum SupervisionMessage {
    Kill(&'static str),
    Shutdown(RpcReplyPort<Result<(), StoreError>>),
}

/// A row in the table of children.
#[async_trait]
pub(crate) trait Supervised: Send + Sync {
    fn name(&self) -> &'static str;
    fn cell(&self) -> Option<ActorCell>;
    async fn start(&self, parent: ActorCell) -> Result<(), SpawnErr>;
    /// Makes every further request to the child fail with `cause`.
    fn close(&self, cause: &str);
}

pub(crate) struct Child<A: Actor>(A, Address<A::Msg>);

impl<A: Actor<Arguments = ()> + Clone> Child<A> {
    pub(crate) fn boxed(actor: A, address: Address<A::Msg>) -> Box<dyn Supervised> {
        Box::new(Self(actor, address))
    }
}

#[async_trait]
impl<A: Actor<Arguments = ()> + Clone> Supervised for Child<A> {
    fn name(&self) -> &'static str {
        self.1.name()
    }

    fn cell(&self) -> Option<ActorCell> {
        self.1.present().ok().map(|actor| actor.get_cell())
    }

    async fn start(&self, parent: ActorCell) -> Result<(), SpawnErr> {
        // The actor gets no name, since names are global to the process, which may hold several
        // runtimes.
        let (actor, _) = Actor::spawn_linked(None, self.0.clone(), (), parent).await?;
        self.1.set(Ok(actor));
        Ok(())
    }

    fn close(&self, cause: &str) {
        self.1.set(Err(Down(cause.to_owned())));
    }
}

pub(crate) struct Supervision {
    /// The children, in the order in which they start.
    pub(crate) children: Vec<Box<dyn Supervised>>,
    pub(crate) journal: Journal,
    pub(crate) failed: watch::Sender<Option<String>>,
}

impl Supervision {
    async fn restart(
        &self,
        parent: ActorCell,
        child: &dyn Supervised,
        cause: String,
        admitted: bool,
    ) {
        let actor = child.name();
        let failure = if admitted {
            child
                .start(parent)
                .await
                .err()
                .map(|error| format!("the {actor} actor could not be restarted: {error}"))
        } else {
            let (max, window) = (Restarts::LIMIT.max, Restarts::LIMIT.window);
            Some(format!(
                "actors crashed more than {max} times in {window:?}, last the {actor} actor: {cause}"
            ))
        };
        let Some(cause) = failure else {
            tracing::warn!(actor, cause, "restarted an actor");
            observer::actor_restarted(actor);
            return self.journal.append(Record::ActorRestarted { actor: actor.into(), cause });
        };
        tracing::error!(cause, "the runtime stops");
        observer::runtime_failed();
        self.journal.append(Record::RuntimeFailed { cause: cause.clone() });
        self.failed.send_modify(|failure| _ = failure.get_or_insert(cause.clone()));
        child.close(&cause);
    }

    async fn stop(&self) -> Result<(), StoreError> {
        for child in self.children.iter().rev() {
            let Some(cell) = child.cell() else { continue };
            child.close(SHUT_DOWN);
            if cell.stop_and_wait(None, Some(STOP_TIMEOUT)).await.is_err() {
                cell.kill();
            }
        }
        self.journal.close().await
    }
}

impl Actor for Supervision {
    type Msg = SupervisionMessage;
    type State = (Instant, Restarts);
    type Arguments = ();

    async fn pre_start(
        &self,
        myself: ActorRef<SupervisionMessage>,
        (): (),
    ) -> Result<Self::State, ActorProcessingErr> {
        for child in &self.children {
            child.start(myself.get_cell()).await?;
        }
        Ok((Instant::now(), Restarts::default()))
    }

    async fn handle(
        &self,
        myself: ActorRef<SupervisionMessage>,
        order: SupervisionMessage,
        _: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match order {
            SupervisionMessage::Kill(name) => {
                let named = self.children.iter().filter(|child| child.name() == name);
                named.filter_map(|child| child.cell()).for_each(|cell| cell.kill());
            }
            SupervisionMessage::Shutdown(reply) => {
                answer(reply, self.stop().await);
                myself.stop(None);
            }
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<SupervisionMessage>,
        event: SupervisionEvent,
        (born, restarts): &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let (cell, cause) = match event {
            SupervisionEvent::ActorFailed(cell, error) => (cell, error.to_string()),
            SupervisionEvent::ActorTerminated(cell, _, reason) => {
                (cell, reason.unwrap_or_else(|| "it stopped".into()))
            }
            _ => return Ok(()),
        };
        // A child that was stopped on purpose has no cell any more.
        if let Some(child) = self.children.iter().find(|child| child.cell().as_ref() == Some(&cell))
        {
            self.restart(myself.get_cell(), &**child, cause, restarts.admit(born.elapsed())).await;
        }
        Ok(())
    }
}
