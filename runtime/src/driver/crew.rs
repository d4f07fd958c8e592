//! What the conversations of one run share: the gate, the models, and the calls left open.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flyball_actors::call::{CallId, CallResult, CallStatus};
use flyball_actors::conversation::Usage;
use flyball_actors::gate::Gate;
use flyball_actors::tool::Context;
use flyball_policies::budget::Spent;
use flyball_policies::context::Room;
use flyball_policies::retry::Retry;
use futures_util::future::BoxFuture;

use super::state::Open;
use crate::door::Addressee;
use crate::models::{ModelSettings, Price};

/// The tool that starts a further conversation.
pub(super) const DELEGATE: &str = "delegate";

/// A turn that has ended, as the function given to [`Job::after_turn`](crate::Job::after_turn) sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Turn {
    /// Its number, from 1.
    pub number: u64,
    /// The model's answer.
    pub answer: String,
    /// What the job has spent so far.
    pub spent: Spent,
}

pub(crate) type Decider = Arc<dyn Fn(Turn) -> BoxFuture<'static, Option<String>> + Send + Sync>;

/// A model, with what the loop must know of it.
#[derive(Clone)]
pub(crate) struct Choice {
    pub(super) to: Addressee,
    pub(super) window: String,
    pub(super) room: Room,
    pub(super) output_limit: u64,
    price: Price,
}

impl Choice {
    pub(crate) fn new(to: Addressee, settings: Option<&ModelSettings>) -> Self {
        let (window, unset) = (settings.map(ModelSettings::window), ModelSettings::default());
        let settings = settings.unwrap_or(&unset);
        Self {
            to,
            window: window.unwrap_or_default(),
            room: Room(settings.context_tokens.saturating_sub(settings.output_limit())),
            output_limit: settings.output_limit(),
            price: settings.price.unwrap_or(Price::new(0.0, 0.0)),
        }
    }

    pub(super) fn cost(&self, usage: &Usage) -> f64 {
        self.price.cost(usage)
    }

    pub(super) fn worst_cost(&self, input_tokens: u64) -> f64 {
        self.price.worst_case(input_tokens, self.output_limit)
    }
}

/// A job's models, each list in its order of preference.
pub(crate) struct Models {
    pub(crate) own: Arc<[Choice]>,
    pub(crate) delegated: Arc<[Choice]>,
}

pub(super) struct Crew {
    pub(super) gate: Arc<Gate>,
    pub(super) retry: Retry,
    pub(super) decider: Option<Decider>,
    pub(super) delegate_models: Arc<[Choice]>,
    pub(super) delegate_system: Arc<str>,
    pub(super) max_depth: usize,
    /// Whether observers know that usage is estimated.
    pub(super) has_warned: AtomicBool,
    /// What an earlier run left. Each call takes its own.
    pub(super) open: Mutex<Open>,
}

impl Crew {
    pub(super) fn of(context: &Context) -> Result<Arc<Self>, CallResult> {
        let crew = context.run().driver.get().and_then(|it| it.upgrade()?.downcast().ok());
        crew.ok_or_else(cut_short)
    }

    pub(super) fn open(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What a call gives when its run is over. The gate keeps it open, or words its result.
pub(super) fn cut_short() -> CallResult {
    CallResult::new(CallStatus::Interrupted, "")
}

/// How many delegates lie on the way to the one that `call` starts, with that one.
pub(super) fn depth(call: &CallId) -> usize {
    call.depth().div_ceil(2)
}
