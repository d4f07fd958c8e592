//! Starts the actors, restarts one that crashes, and gives up if that happens too often.

use std::time::Duration;

use async_trait::async_trait;
use flyball_policies::rate::Restarts;
use ractor::{
    Actor, ActorCell, ActorProcessingErr, ActorRef, RpcReplyPort, SpawnErr, SupervisionEvent,
};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::address::{Address, Down, answer};
use crate::journal::Journal;
use crate::record::Record;
use crate::store::StoreError;
use crate::witness;

pub(super) const SHUT_DOWN: &str = "the runtime was shut down";
/// How long an actor may take over the message in hand when it is told to stop.
const STOP_WAIT: Duration = Duration::from_secs(35);

pub(super) enum Order {
    Kill(&'static str),
    Shutdown(RpcReplyPort<Result<(), StoreError>>),
}

/// A row in the table of children.
#[async_trait]
pub(super) trait Supervised: Send + Sync {
    fn name(&self) -> &'static str;
    fn cell(&self) -> Option<ActorCell>;
    async fn start(&self, parent: ActorCell) -> Result<(), SpawnErr>;
    /// From now on, requests fail with `cause`.
    fn close(&self, cause: &str);
}

pub(super) struct Child<A: Actor>(A, Address<A::Msg>);

impl<A: Actor<Arguments = ()> + Clone> Child<A> {
    pub(super) fn boxed(actor: A, address: Address<A::Msg>) -> Box<dyn Supervised> {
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
        // Unnamed: names are global to the process, which may hold several runtimes.
        let (actor, _) = Actor::spawn_linked(None, self.0.clone(), (), parent).await?;
        self.1.set(Ok(actor));
        Ok(())
    }

    fn close(&self, cause: &str) {
        self.1.set(Err(Down(cause.to_owned())));
    }
}

pub(super) struct Supervision {
    /// In the order of their start.
    pub(super) children: Vec<Box<dyn Supervised>>,
    pub(super) journal: Journal,
    pub(super) failed: watch::Sender<Option<String>>,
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
            witness::actor_restarted(actor);
            return self.journal.append(Record::ActorRestarted { actor: actor.into(), cause });
        };
        tracing::error!(cause, "the runtime stops");
        witness::runtime_failed();
        self.journal.append(Record::RuntimeFailed { cause: cause.clone() });
        self.failed.send_modify(|failure| _ = failure.get_or_insert(cause.clone()));
        child.close(&cause);
    }

    async fn stop(&self) -> Result<(), StoreError> {
        for child in self.children.iter().rev() {
            let Some(cell) = child.cell() else { continue };
            child.close(SHUT_DOWN);
            if cell.stop_and_wait(None, Some(STOP_WAIT)).await.is_err() {
                cell.kill();
            }
        }
        self.journal.close().await
    }
}

impl Actor for Supervision {
    type Msg = Order;
    type State = (Instant, Restarts);
    type Arguments = ();

    async fn pre_start(
        &self,
        myself: ActorRef<Order>,
        (): (),
    ) -> Result<Self::State, ActorProcessingErr> {
        for child in &self.children {
            child.start(myself.get_cell()).await?;
        }
        Ok((Instant::now(), Restarts::default()))
    }

    async fn handle(
        &self,
        myself: ActorRef<Order>,
        order: Order,
        _: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match order {
            Order::Kill(name) => {
                let named = self.children.iter().filter(|child| child.name() == name);
                named.filter_map(|child| child.cell()).for_each(|cell| cell.kill());
            }
            Order::Shutdown(reply) => {
                answer(reply, self.stop().await);
                myself.stop(None);
            }
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Order>,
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
