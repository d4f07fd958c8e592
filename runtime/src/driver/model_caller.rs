//! Gets one reply from a model. Each attempt is charged to the budget and passes the door. A failed
//! attempt is retried, or goes to a fallback model.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use flyball_actors::bus::event::EventKind;
use flyball_actors::record::Record;
use flyball_actors::record::attempt::Attempt;
use flyball_actors::record::conversation::{Message, Usage};
use flyball_actors::record::ending::{Halt, ParkReason};
use flyball_policies::context::Size;
use flyball_policies::retry::{Failover, FailureKind, Move};
use jiff::Timestamp;
use tokio::time::Instant;

use super::context::{DriverContext, ModelConfig};
use super::prompts;
use super::state::{JobState, json_size};
use crate::door::{Door, ModelError, ModelReply, Prompt, RequestError, ToolSchema};

/// What a request is for. Only the text of the job's own steps is shown while it arrives.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Step,
    Delegate,
    Summary,
}

impl Purpose {
    fn as_str(self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::Delegate => "delegate",
            Self::Summary => "summary",
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct ModelQuery<'a> {
    pub(super) purpose: Purpose,
    pub(super) system: &'a Arc<str>,
    pub(super) tools: &'a Arc<[ToolSchema]>,
    pub(super) opening_bytes: u64,
    /// If set, this one message is sent instead of the history.
    pub(super) only: Option<&'a Arc<Message>>,
}

/// A provider's error message for a request that does not fit the context.
pub(super) struct ContextFull(pub(super) String);

/// Calls the models of one conversation, with retries and failover.
pub(super) struct ModelCaller {
    driver: Arc<DriverContext>,
    models: Arc<[ModelConfig]>,
    failover: Failover,
    since: Instant,
    /// The door to the model that was asked last, with its index. Only one is kept, since another
    /// model's door would not know the latest call ids.
    door: Option<(usize, Door)>,
}

impl ModelCaller {
    pub(super) fn new(driver: Arc<DriverContext>, models: Arc<[ModelConfig]>) -> Self {
        let failover = Failover::new(models.len());
        Self { driver, models, failover, since: Instant::now(), door: None }
    }

    /// The model that the next request would go to first.
    pub(super) fn likely(&self) -> &ModelConfig {
        match self.next_move() {
            Move::Ask { model, .. } => &self.models[model],
            Move::Park(_) | Move::GiveUp => &self.models[0],
        }
    }

    /// Drops the door, which frees the messages that it has cached and that are no longer sent.
    pub(super) fn forget_history(&mut self) {
        self.door = None;
    }

    /// Returns a reply with the attempt that produced it. Failed attempts are recorded here, but
    /// the caller must record the successful one.
    pub(super) async fn ask(
        &mut self,
        state: &mut JobState,
        query: ModelQuery<'_>,
    ) -> Result<Result<(ModelReply, Attempt), ContextFull>, Halt> {
        let (driver, mut errors) = (Arc::clone(&self.driver), BTreeMap::new());
        // `reported` is the largest count of input tokens that a failed reply to this request gave.
        let (run, mut reported) = (driver.gate.run(), 0);
        let outcome = loop {
            let model = match self.next_move() {
                Move::Ask { model, after } if after.is_zero() => model,
                Move::Ask { model, after } => {
                    let _deliberate = run.clock.hold();
                    run.unless_halted(tokio::time::sleep(after)).await?;
                    model
                }
                Move::Park(wait) => {
                    return Err(Halt::parked(ParkReason::RateLimited, Some(from_now(wait))));
                }
                Move::GiveUp => return Err(self.exhausted(&errors)),
            };
            let (attempt, size) = self.admit(state, model, query, reported).await?;
            match run.unless_halted(self.attempt(state, model, query)).await? {
                Ok(reply) => break Ok(self.priced(model, reply, attempt)),
                Err(RequestError::Halted(halt)) => {
                    if run.config.budget.max_cost_usd > 0.0 || run.config.scope_budget.is_some() {
                        driver.gate.budgets().spend(&unsent(attempt, &halt)).await?;
                    }
                    return Err(halt);
                }
                Err(RequestError::Failed { error, had_begun, counted }) => {
                    if had_begun && query.purpose == Purpose::Step {
                        run.log.publish(EventKind::text_discarded());
                    }
                    let may_be_billed =
                        had_begun || matches!(error, ModelError::Transient { is_free: false, .. });
                    let billed = counted.or(may_be_billed.then(|| guessed(size)));
                    reported = counted.map_or(0, |it| it.input_tokens).max(reported);
                    let record = self.failed(model, &error, attempt, billed, query.purpose);
                    driver.gate.budgets().spend(&record).await?;
                    state.apply(&record);
                    match error {
                        ModelError::ContextFull(words) => break Err(ContextFull(words)),
                        error => errors.insert(model, error),
                    };
                }
            }
        };
        self.failover.begin();
        Ok(outcome)
    }

    fn next_move(&self) -> Move {
        let budget = &self.driver.gate.run().config.budget;
        self.failover.next(&self.driver.retry, self.since.elapsed(), |wait| budget.parks(wait))
    }

    /// Waits until the budget and the rate limit admit a request. The attempt reserves its
    /// worst-case cost.
    async fn admit(
        &self,
        state: &JobState,
        model: usize,
        ModelQuery { opening_bytes, only, .. }: ModelQuery<'_>,
        reported: u64,
    ) -> Result<(Attempt, Size), Halt> {
        let config = &self.models[model];
        let (size, known_tokens) = match only {
            Some(message) => {
                let size =
                    Size { uncounted_bytes: opening_bytes + json_size(message), ..Size::default() };
                (size, size.likely())
            }
            None => (
                state.history.size(&config.target.name, opening_bytes),
                state.history.last_step().0,
            ),
        };
        let attempt = Attempt {
            delegate: state.delegate.clone(),
            number: state.attempts + 1,
            model: config.target.name.clone(),
            opening_bytes,
            cost_usd: config.worst_cost(size.at_most().max(reported)),
        };
        self.driver.gate.budgets().admit_request(&config.window, &attempt, known_tokens).await?;
        Ok((attempt, size))
    }

    async fn attempt(
        &mut self,
        state: &JobState,
        model: usize,
        ModelQuery { purpose, system, tools, only, .. }: ModelQuery<'_>,
    ) -> Result<ModelReply, RequestError> {
        let history = state.history.messages();
        self.door.take_if(|(last, _)| *last != model);
        let new = || (model, Door::new(self.models[model].target.clone(), history));
        let (_, door) = self.door.get_or_insert_with(new);
        let messages = only.map_or(history, std::slice::from_ref);
        let (purpose, shown) = (purpose.as_str(), purpose == Purpose::Step);
        let edition = only.is_none().then_some(state.history.edition);
        door.ask(
            self.driver.gate.run(),
            Prompt { purpose, system, tools, messages, edition, shown },
        )
        .await
    }

    fn priced(&self, model: usize, reply: ModelReply, attempt: Attempt) -> (ModelReply, Attempt) {
        let run = self.driver.gate.run();
        let is_limited = run.config.budget.max_cost_usd > 0.0 || run.config.budget.max_tokens > 0;
        if reply.usage.estimated
            && is_limited
            && !self.driver.has_warned.swap(true, Ordering::Relaxed)
        {
            run.log.publish(EventKind::warning(prompts::ESTIMATED.into()));
        }
        let cost_usd = self.models[model].cost(&reply.usage);
        (reply, Attempt { cost_usd, ..attempt })
    }

    /// Tells the failover policy of a failed attempt, and returns the attempt's record.
    fn failed(
        &mut self,
        model: usize,
        error: &ModelError,
        mut attempt: Attempt,
        billed: Option<Usage>,
        purpose: Purpose,
    ) -> Record {
        // A failed reply has no final token count, so it is charged at its worst-case cost.
        let mut usage = billed.unwrap_or_default();
        usage.estimated = billed.is_some();
        let worst =
            |it: Usage| self.models[model].worst_cost(it.input_tokens).max(attempt.cost_usd);
        attempt.cost_usd = billed.map_or(0.0, worst);
        let failure_kind = match error {
            ModelError::Transient { retry_after, .. } => Some(FailureKind::Transient(*retry_after)),
            ModelError::Permanent(_) => Some(FailureKind::Permanent),
            ModelError::ContextFull(_) => None,
        };
        let tries = self.failover.failures(model) + 1;
        let retry_in_ms = failure_kind.and_then(|how| {
            self.failover.failed(
                model,
                how,
                &self.driver.retry,
                self.since.elapsed(),
                fastrand::f64(),
            );
            match self.next_move() {
                Move::Ask { after, .. } => after.as_millis().try_into().ok(),
                Move::Park(_) | Move::GiveUp => None,
            }
        });
        let context_full = failure_kind.is_none() && purpose != Purpose::Summary;
        Record::AttemptFailed {
            attempt,
            tries,
            error: error.to_string(),
            usage,
            context_full,
            retry_in_ms,
        }
    }

    fn exhausted(&self, errors: &BTreeMap<usize, ModelError>) -> Halt {
        let told = errors.iter().map(|(model, error)| {
            let name = &self.models[*model].target.name;
            let name = if errors.len() > 1 { format!("{name}: ") } else { String::new() };
            match self.failover.failures(*model) {
                1 => format!("{name}{error}"),
                attempts => format!("{name}{error} (after {attempts} attempts)"),
            }
        });
        Halt::failed(told.collect::<Vec<_>>().join("; "))
    }
}

fn guessed(size: Size) -> Usage {
    Usage::new(size.likely(), 0)
}

/// Returns the record that frees the budget reserved for a request that the door blocked.
fn unsent(attempt: Attempt, halt: &Halt) -> Record {
    Record::AttemptFailed {
        attempt: Attempt { cost_usd: 0.0, ..attempt },
        tries: 1,
        error: format!("not sent, since {halt}"),
        usage: Usage::default(),
        context_full: false,
        retry_in_ms: None,
    }
}

pub(super) fn from_now(wait: Duration) -> Timestamp {
    Timestamp::now().saturating_add(wait).unwrap_or(Timestamp::MAX)
}
