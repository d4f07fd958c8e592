//! What the conversations of one run share: the gate, the models, and the calls left open.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use flyball_actors::gate::{AgentRules, RunGate};
use flyball_actors::record::Record;
use flyball_actors::record::call::{CallId, CallResult, CallStatus};
use flyball_actors::record::conversation::Usage;
use flyball_policies::budget::Spent;
use flyball_policies::context::{InputRoom, StatedLimits};
use flyball_policies::reservation::WorstCase;
use flyball_policies::retry::{Persistence, Retry};
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use super::opening::Opening;
use super::state::OpenCalls;
use crate::door::ModelTarget;
use crate::models::{ModelSettings, Tariff};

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
    pub(crate) target: ModelTarget,
    pub(crate) window: String,
    context_tokens: u64,
    pub(crate) output_limit: u64,
    /// The most that `output_limit` may be raised to.
    pub(super) most_output: u64,
    /// A limit that the provider is not expected to refuse.
    pub(super) safe_output: u64,
    least_paid_output: u64,
    reasoning_tokens: u64,
    tariff: Tariff,
}

impl ModelConfig {
    /// A model that `is_custom` is the program's own, and may keep to its limit on output whatever a request says.
    pub(crate) fn new(
        target: ModelTarget,
        settings: Option<&ModelSettings>,
        is_custom: bool,
    ) -> Self {
        let (window, unset) = (settings.map(ModelSettings::window), ModelSettings::default());
        let settings = settings.unwrap_or(&unset);
        let output_limit = settings.output_limit();
        let most_output = settings.knowledge.most_output.max(output_limit);
        Self {
            target,
            window: window.unwrap_or_default(),
            context_tokens: settings.context_tokens,
            output_limit,
            most_output,
            safe_output: if most_output > output_limit {
                output_limit.min(unset.max_output_tokens)
            } else {
                output_limit
            },
            least_paid_output: if is_custom { output_limit } else { 0 },
            reasoning_tokens: (settings.body.get("thinking"))
                .and_then(|it| it["budget_tokens"].as_u64())
                .unwrap_or(0),
            tariff: Tariff::new(settings.price, &settings.knowledge.tiers),
        }
    }

    /// The model within the limits that its provider has `stated`.
    pub(super) fn within(&self, stated: StatedLimits) -> Self {
        let context_tokens =
            stated.context.map_or(self.context_tokens, |it| it.min(self.context_tokens));
        let fitting = (context_tokens < self.context_tokens).then_some(context_tokens / 4);
        let most = [stated.output, fitting].into_iter().flatten().min().unwrap_or(u64::MAX);
        let [output_limit, most_output, safe_output] =
            [self.output_limit, self.most_output, self.safe_output].map(|it| it.min(most));
        Self { context_tokens, output_limit, most_output, safe_output, ..self.clone() }
    }

    pub(super) fn room(&self) -> InputRoom {
        InputRoom(self.context_tokens.saturating_sub(self.output_limit))
    }

    pub(crate) fn cost(&self, usage: &Usage) -> f64 {
        self.tariff.cost(usage)
    }

    pub(crate) fn worst_case(&self, input_tokens: u64, output_tokens: u64) -> WorstCase {
        let (prices, &Self { least_paid_output, reasoning_tokens, .. }) =
            (self.tariff.highest(input_tokens), self);
        WorstCase { input_tokens, output_tokens, reasoning_tokens, prices, least_paid_output }
    }
}

/// A job's models, each list in its order of preference.
pub(crate) struct Models {
    pub(crate) own: Arc<[ModelConfig]>,
    pub(crate) delegated: Arc<[ModelConfig]>,
    pub(crate) agents: BTreeMap<String, Arc<[ModelConfig]>>,
}

pub(super) struct DriverContext {
    pub(super) gate: Arc<RunGate>,
    pub(super) retry: Retry,
    pub(super) persistence: Persistence,
    /// The addresses at which a model's server has answered in this job.
    pub(super) reached: Mutex<HashSet<String>>,
    /// The limits that providers have stated in this job, by the model's name.
    pub(super) stated: Mutex<BTreeMap<String, StatedLimits>>,
    /// The schema that the job's own answer may be held to.
    pub(super) answer_schema: Option<Arc<Value>>,
    pub(super) decider: Option<Decider>,
    pub(super) models: Models,
    pub(super) agents: BTreeMap<String, Arc<AgentRules>>,
    /// The record of a `hand_off` call, until the job's own conversation has taken it.
    pub(super) handed: Mutex<Option<Record>>,
    pub(super) opening: Opening,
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
