//! The RateLimiterActor: sliding windows, shared between jobs and processes.
//!
//! The uses are in the store, so neither a crash nor a second process refills a window. A request
//! that is sent again may take a second slot, which errs on the safe side.

use std::sync::Arc;

use flyball_policies::rate::{Rate, Standing};
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};

use crate::address::answer;
use crate::journal::Journal;
use crate::record::Record;
use crate::run::Run;
use crate::store::outlays::{Hold, Room};
use crate::store::protocol::{Request, Response};
use crate::store::{StoreError, keys};

const OF_SCOPE: &str = "scope.";

/// A window as a job applies it.
#[derive(Clone)]
pub(crate) struct Window {
    /// Its key under `[rate_limit]`.
    pub(crate) key: String,
    /// Its name in the store. Jobs that give the same name share it.
    shared: String,
    rate: Rate,
}

impl Window {
    /// The run's window under `key`, if it sets one. That of its scope has `scope.` before its key.
    pub(crate) fn of(run: &Run, key: &str) -> Option<Self> {
        let terms = &run.terms;
        let (rate, shared) = match key.strip_prefix(OF_SCOPE) {
            Some(key) => (terms.scope_rates.get(key)?, keys::scoped(terms.scope.as_ref()?, key)),
            None if key == "model" => (terms.rates.get(key)?, format!("model {}", terms.model)),
            None if key == "turns" => (terms.rates.get(key)?, format!("turns {}", terms.key)),
            None => (terms.rates.get(key)?, key.to_owned()),
        };
        Some(Self { key: key.to_owned(), shared, rate })
    }

    /// The run's own window under `key` and that of its scope, as far as it sets them.
    pub(crate) fn both(run: &Run, key: &str) -> impl Iterator<Item = Self> + use<> {
        let of_scope =
            run.terms.scope.as_ref().and_then(|_| Self::of(run, &format!("{OF_SCOPE}{key}")));
        Self::of(run, key).into_iter().chain(of_scope)
    }

    /// The windows for a request to the one among the run's models that has this endpoint and name.
    pub(crate) fn of_model(run: &Run, model: &str) -> Vec<Self> {
        let mut windows = Vec::from_iter(Self::both(run, "model"));
        let own = windows.iter_mut().filter(|window| window.key == "model");
        own.for_each(|window| window.shared = format!("model {model}"));
        windows
    }
}

pub(crate) enum LimiterMessage {
    /// How each window stands. With `take`, a slot is then taken in all of them, if all have one.
    Slots {
        windows: Vec<Window>,
        take: bool,
        reply: RpcReplyPort<Result<Vec<Standing>, StoreError>>,
    },
    Reset {
        run: Arc<Run>,
        window: Window,
        reply: RpcReplyPort<Result<(), StoreError>>,
    },
    /// Sets a request's worst case aside in the budget of its scope, which is one more shared window.
    Hold(Hold, RpcReplyPort<Result<Room, StoreError>>),
    Settle(Hold, RpcReplyPort<Result<(), StoreError>>),
}

#[derive(Clone)]
pub(crate) struct RateLimiterActor(pub(crate) Journal);

impl RateLimiterActor {
    async fn slots(&self, windows: Vec<Window>, take: bool) -> Result<Vec<Standing>, StoreError> {
        let windows = windows.into_iter().map(|window| (window.shared, window.rate)).collect();
        match self.0.ask(Request::Slots { windows, take }).await? {
            Response::Standings(standings) => Ok(standings),
            other => Err(other.unexpected()),
        }
    }

    async fn hold(&self, hold: Hold) -> Result<Room, StoreError> {
        match self.0.ask(Request::Hold(hold)).await? {
            Response::Room(room) => Ok(room),
            other => Err(other.unexpected()),
        }
    }

    async fn reset(&self, run: &Run, window: Window) -> Result<(), StoreError> {
        run.log.append(Record::RateReset { window: window.key });
        self.0.sync().await?;
        self.0.ask(Request::ClearWindow { window: window.shared }).await.map(drop)
    }
}

impl Actor for RateLimiterActor {
    type Msg = LimiterMessage;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        message: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        match message {
            LimiterMessage::Slots { windows, take, reply } => {
                answer(reply, self.slots(windows, take).await)
            }
            LimiterMessage::Hold(hold, reply) => answer(reply, self.hold(hold).await),
            LimiterMessage::Settle(hold, reply) => {
                answer(reply, self.0.ask(Request::Settle(hold)).await.map(drop))
            }
            LimiterMessage::Reset { run, window, reply } => {
                answer(reply, self.reset(&run, window).await)
            }
        }
        Ok(())
    }
}
