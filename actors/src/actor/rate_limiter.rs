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
use crate::store::StoreError;
use crate::store::protocol::{Request, Response};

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
    /// The run's window under `key`, if it sets one.
    pub(crate) fn of(run: &Run, key: &str) -> Option<Self> {
        let (terms, rates) = (&run.terms, &run.terms.rates);
        let (rate, shared) = match key {
            "model" => (rates.model?, format!("model {}", terms.model)),
            "turns" => (rates.turns?, format!("turns {}", terms.key)),
            "tools" => (rates.tools?, key.to_owned()),
            _ => (*rates.tool.get(key.strip_prefix("tool.")?)?, key.to_owned()),
        };
        Some(Self { key: key.to_owned(), shared, rate })
    }

    /// The window of the one among the run's models that has this endpoint and name.
    pub(crate) fn of_model(run: &Run, model: &str) -> Option<Self> {
        Some(Self { shared: format!("model {model}"), ..Self::of(run, "model")? })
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
            LimiterMessage::Reset { run, window, reply } => {
                answer(reply, self.reset(&run, window).await)
            }
        }
        Ok(())
    }
}
