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
use flyball_actors::run::ClockGuard;
use flyball_policies::budget::Amount;
use flyball_policies::context::Size;
use flyball_policies::context::StatedLimits;
use flyball_policies::reservation::WorstCase;
use flyball_policies::retry::{Failover, FailureKind, Move};
use jiff::Timestamp;
use tokio::time::Instant;

use super::context::{DriverContext, ModelConfig};
use super::output_room::OutputRoom;
use super::state::{JobState, json_size};
use super::{charge, prompts};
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
    pub(super) opening_hash: u64,
    /// If set, this one message is sent instead of the history.
    pub(super) only: Option<&'a Arc<Message>>,
}

/// The error message for a request that does not fit the context, or the limit on a request's size.
pub(super) struct ContextFull(pub(super) String);

/// Calls the models of one conversation, with retries and failover.
pub(super) struct ModelCaller {
    driver: Arc<DriverContext>,
    /// The models as the job has them, and as their providers' errors have corrected them.
    configured: Arc<[ModelConfig]>,
    models: Vec<ModelConfig>,
    failover: Failover,
    since: Instant,
    /// The door to the model that was asked last, with its index. Only one is kept, since another
    /// model's door would not know the latest call ids.
    door: Option<(usize, Door)>,
    output_rooms: Vec<OutputRoom>,
    /// Whether the last reply was cut off, and the next may be longer.
    pub(super) has_more_room: bool,
}

enum Remedy {
    /// The next request asks for less output.
    AskAgain,
    /// The reasoning of this format is no longer sent.
    DropReasoning(String),
    Compact,
}

/// An attempt that the budgets have admitted.
struct Admitted {
    model: usize,
    attempt: Attempt,
    size: Size,
    /// What is reserved for the attempt.
    worst: WorstCase,
}

impl ModelCaller {
    pub(super) fn new(driver: Arc<DriverContext>, configured: Arc<[ModelConfig]>) -> Self {
        let stated = |model: &ModelConfig| {
            driver.stated.lock().get(&model.target.name).copied().unwrap_or_default()
        };
        let models = Vec::from_iter(configured.iter().map(|model| model.within(stated(model))));
        Self {
            failover: Failover::new(models.len(), driver.persistence),
            output_rooms: models.iter().map(OutputRoom::of).collect(),
            driver,
            configured,
            models,
            since: Instant::now(),
            door: None,
            has_more_room: false,
        }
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
        let mut outage = None;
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
            let (admitted, began) =
                (self.admit(state, model, query, reported).await?, Instant::now());
            match run.unless_halted(self.attempt(state, &admitted, query, outage.take())).await? {
                Ok(reply) => break Ok(self.replied(admitted, reply, query.purpose)),
                Err(RequestError::Halted(halt)) => {
                    if run.config.budget.limits() != Amount::default()
                        || run.config.scope_budget.is_some()
                    {
                        driver
                            .gate
                            .budgets()
                            .spend(&charge::unsent(admitted.attempt, &halt))
                            .await?;
                    }
                    return Err(halt);
                }
                Err(RequestError::Failed { error, had_begun, counted }) => {
                    if had_begun && query.purpose == Purpose::Step {
                        run.log.publish(EventKind::text_discarded());
                    }
                    let billed = charge::billed(&error, had_begun, counted, admitted.size);
                    reported = counted.map_or(0, |it| it.input_tokens).max(reported);
                    let silence = if had_begun { Duration::ZERO } else { began.elapsed() };
                    let remedy = billed
                        .is_none()
                        .then(|| self.remedy(state, &admitted, &error, query.purpose))
                        .flatten();
                    let kind = self
                        .kind(model, &error, billed.is_some(), silence)
                        .filter(|_| remedy.is_none());
                    let is_full = kind.is_none() && matches!(remedy, None | Some(Remedy::Compact));
                    let overflows = is_full && query.purpose != Purpose::Summary;
                    let record = self.failed(admitted, &error, kind, billed, overflows);
                    outage = self.failover.is_in_outage().then(|| run.clock.waiting());
                    driver.gate.budgets().spend(&record).await?;
                    state.apply(&record);
                    if let Some(Remedy::DropReasoning(format)) = remedy {
                        let record =
                            Record::ReasoningDropped { delegate: state.delegate.clone(), format };
                        driver.gate.budgets().spend(&record).await?;
                        state.apply(&record);
                    } else if is_full {
                        break Err(ContextFull(error.to_string()));
                    }
                    errors.insert(model, error);
                }
            }
        };
        self.failover.begin();
        Ok(outcome)
    }

    /// What may make a request pass that the provider has refused as it stood.
    fn remedy(
        &mut self,
        state: &JobState,
        admitted: &Admitted,
        error: &ModelError,
        purpose: Purpose,
    ) -> Option<Remedy> {
        let (said, is_of_context) = match error {
            ModelError::ContextFull(said) => (said, true),
            ModelError::Rejected(said) => (said, false),
            _ => return None,
        };
        let &Admitted { model, size, worst, .. } = admitted;
        let mut stated = self.driver.stated.lock();
        let limits = stated.entry(self.configured[model].target.name.clone()).or_default();
        limits.learn(said, is_of_context);
        let corrected = self.configured[model].within(*limits);
        if corrected.most_output < worst.output_tokens
            || corrected.room() != self.models[model].room()
        {
            let fits =
                corrected.most_output < worst.output_tokens && size.likely() <= corrected.room().0;
            (self.output_rooms[model], self.models[model]) =
                (OutputRoom::of(&corrected), corrected);
            return (fits || !is_of_context).then_some(Remedy::AskAgain);
        }
        let is_of_reasoning = ["signature", "thinking", "encrypted", "reasoning"]
            .iter()
            .any(|it| said.to_lowercase().contains(it));
        if self.output_rooms[model].refused(&self.models[model], worst.output_tokens, said) {
            Some(Remedy::AskAgain)
        } else if is_of_context || purpose == Purpose::Summary {
            None
        } else if let Some(format) = state.history.reasoning_format().filter(|_| is_of_reasoning) {
            Some(Remedy::DropReasoning(format.into()))
        } else {
            state.may_be_too_long().then_some(Remedy::Compact)
        }
    }

    fn next_move(&self) -> Move {
        let budget = &self.driver.gate.run().config.budget;
        self.failover.next(&self.driver.retry, self.since.elapsed(), |wait| budget.parks(wait))
    }

    /// Waits until the budget and the rate limit admit a request. The attempt reserves its
    /// worst case.
    async fn admit(
        &self,
        state: &JobState,
        model: usize,
        ModelQuery { opening_bytes, opening_hash, only, .. }: ModelQuery<'_>,
        reported: u64,
    ) -> Result<Admitted, Halt> {
        let config = &self.models[model];
        let size = match only {
            Some(message) => {
                Size { uncounted_bytes: opening_bytes + json_size(message), ..Size::default() }
            }
            None => state.history.size(&config.target.name, opening_bytes),
        };
        let output =
            self.output_rooms[model].limit(config, config.room().0.saturating_sub(size.likely()));
        let attempt = Attempt {
            delegate: state.delegate.clone(),
            number: state.attempts + 1,
            model: config.target.name.clone(),
            opening_bytes,
            opening_hash,
            ..Attempt::default()
        };
        let worst = config.worst_case(size.at_most().max(reported), output);
        let worst =
            self.driver.gate.budgets().admit_request(&config.window, &attempt, worst).await?;
        Ok(Admitted { model, attempt, size, worst })
    }

    async fn attempt(
        &mut self,
        state: &JobState,
        &Admitted { model, worst, .. }: &Admitted,
        ModelQuery { purpose, system, tools, only, .. }: ModelQuery<'_>,
        outage: Option<ClockGuard>,
    ) -> Result<ModelReply, RequestError> {
        let (history, config) = (state.history.messages(), &self.models[model]);
        self.door.take_if(|(last, _)| *last != model);
        let (_, door) =
            self.door.get_or_insert_with(|| (model, Door::new(config.target.clone(), history)));
        let prompt = Prompt {
            purpose: purpose.as_str(),
            system,
            system_files: if only.is_some() { &[] } else { &self.driver.opening.files },
            tools,
            messages: only.map_or(history, std::slice::from_ref),
            edition: only.is_none().then_some(state.history.edition),
            shown: purpose == Purpose::Step,
            max_output_tokens: Some(worst.output_tokens)
                .filter(|it| *it != self.configured[model].output_limit),
            // After a notice to wrap up, the answer must be free to say that nothing is left.
            answer_schema: self
                .driver
                .answer_schema
                .as_ref()
                .filter(|_| purpose == Purpose::Step && !state.is_wrapping_up()),
        };
        door.ask(self.driver.gate.run(), prompt, outage).await
    }

    fn replied(
        &mut self,
        admitted: Admitted,
        reply: ModelReply,
        purpose: Purpose,
    ) -> (ModelReply, Attempt) {
        let (run, Admitted { model, attempt, worst, .. }) = (self.driver.gate.run(), admitted);
        if reply.usage.estimated
            && run.config.budget.limits() != Amount::default()
            && !self.driver.has_warned.swap(true, Ordering::Relaxed)
        {
            run.log.publish(EventKind::warning(prompts::ESTIMATED.into()));
        }
        self.is_reached(model, true);
        if purpose != Purpose::Summary {
            self.has_more_room =
                self.output_rooms[model].replied(worst.output_tokens, reply.cut_off);
        }
        let cost_usd = self.models[model].cost(&reply.usage);
        (reply, Attempt { cost_usd, ..attempt })
    }

    /// Whether the model's server has ever answered in this job, now that it `has_answered` or not.
    fn is_reached(&self, model: usize, has_answered: bool) -> bool {
        let (mut reached, address) =
            (self.driver.reached.lock(), &self.models[model].target.endpoint);
        reached.contains(address) || (has_answered && reached.insert(address.clone()))
    }

    /// Returns what `error` means for further attempts, or `None` if the model is not at fault.
    fn kind(
        &self,
        model: usize,
        error: &ModelError,
        is_charged: bool,
        silence: Duration,
    ) -> Option<FailureKind> {
        let retry_after = match error {
            ModelError::Transient { retry_after, .. } => *retry_after,
            ModelError::Unreachable(_) => None,
            ModelError::Permanent(_) | ModelError::Rejected(_) => {
                return Some(FailureKind::Permanent);
            }
            ModelError::ContextFull(_) => return None,
        };
        Some(match self.is_reached(model, !matches!(error, ModelError::Unreachable(_))) {
            true => FailureKind::Transient { retry_after, is_charged, silence },
            false => FailureKind::NeverReached,
        })
    }

    /// Tells the failover policy of a failed attempt, and returns the attempt's record.
    fn failed(
        &mut self,
        Admitted { model, mut attempt, worst, .. }: Admitted,
        error: &ModelError,
        kind: Option<FailureKind>,
        billed: Option<Usage>,
        context_full: bool,
    ) -> Record {
        let run = Arc::clone(self.driver.gate.run());
        let stated = self.driver.stated.lock().get(&attempt.model).copied();
        attempt.stated = stated.filter(|it| *it != StatedLimits::default());
        let usage;
        (usage, attempt.cost_usd) = charge::of_failure(&run, worst, billed);
        let (tries, was_in_outage) =
            (self.failover.failures(model) + 1, self.failover.is_in_outage());
        let retry_in_ms = kind.and_then(|how| {
            let (retry, now) = (&self.driver.retry, self.since.elapsed());
            self.failover.failed(model, how, retry, now, fastrand::f64());
            match self.next_move() {
                Move::Ask { after, .. } => after.as_millis().try_into().ok(),
                Move::Park(_) | Move::GiveUp => None,
            }
        });
        if self.failover.is_in_outage() && !was_in_outage {
            run.log.publish(EventKind::warning(prompts::outage(&error.to_string())));
        }
        let error = error.to_string();
        Record::AttemptFailed { attempt, tries, error, usage, context_full, retry_in_ms }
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

pub(super) fn from_now(wait: Duration) -> Timestamp {
    Timestamp::now().saturating_add(wait).unwrap_or(Timestamp::MAX)
}
