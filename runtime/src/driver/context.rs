//! What the conversations of one run share: the gate, the models, and the calls left open.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use flyball_actors::gate::RunGate;
use flyball_actors::record::call::{CallId, CallResult, CallStatus};
use flyball_actors::record::conversation::Usage;
use flyball_policies::budget::Spent;
use flyball_policies::context::InputRoom;
use flyball_policies::retry::Retry;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};

use super::state::OpenCalls;
use crate::door::ModelTarget;
use crate::models::{ModelSettings, Price};

/// The name of the tool that starts a child conversation.
pub(super) const DELEGATE: &str = "delegate";

/// A turn that has ended, as the function given to [`Job::after_turn`](crate::Job::after_turn) sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Turn {
    /// The turn's number, counted from 1.
    pub number: u64,
    /// The model's answer.
    pub answer: String,
    /// What the job has spent so far.
    pub spent: Spent,
}

pub(crate) type Decider = Arc<dyn Fn(Turn) -> BoxFuture<'static, Option<String>> + Send + Sync>;

/// A model, with the limits and prices that the driver needs.
#[derive(Clone)]
pub(crate) struct ModelConfig {
    pub(super) target: ModelTarget,
    pub(super) window: String,
    pub(super) room: InputRoom,
    pub(super) output_limit: u64,
    price: Price,
}

impl ModelConfig {
    pub(crate) fn new(target: ModelTarget, settings: Option<&ModelSettings>) -> Self {
        let (window, unset) = (settings.map(ModelSettings::window), ModelSettings::default());
        let settings = settings.unwrap_or(&unset);
        Self {
            target,
            window: window.unwrap_or_default(),
            room: InputRoom(settings.context_tokens.saturating_sub(settings.output_limit())),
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
    pub(crate) own: Arc<[ModelConfig]>,
    pub(crate) delegated: Arc<[ModelConfig]>,
}

pub(super) struct DriverContext {
    pub(super) gate: Arc<RunGate>,
    pub(super) retry: Retry,
    pub(super) decider: Option<Decider>,
    pub(super) delegate_models: Arc<[ModelConfig]>,
    pub(super) delegate_system: Arc<str>,
    pub(super) max_depth: usize,
    /// Whether observers have been warned that usage is estimated.
    pub(super) has_warned: AtomicBool,
    /// The calls that an earlier run left unfinished. Each call removes its own entry when it
    /// resumes.
    pub(super) open: Mutex<OpenCalls>,
}

impl DriverContext {
    pub(super) fn open(&self) -> MutexGuard<'_, OpenCalls> {
        self.open.lock()
    }
}

/// The result of a call whose run has ended. The gate either keeps the call open or supplies the
/// result's text.
pub(super) fn cut_short() -> CallResult {
    CallResult::new(CallStatus::Interrupted, "")
}

/// Returns the nesting depth of the delegate that `call` starts. A direct child has depth 1.
pub(super) fn depth(call: &CallId) -> usize {
    call.depth().div_ceil(2)
}
