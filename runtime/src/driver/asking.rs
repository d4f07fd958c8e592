//! Gets one reply: each attempt is paid for, passes the door, and is made again or elsewhere if it fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use flyball_actors::attempt::Attempt;
use flyball_actors::conversation::{Message, Usage};
use flyball_actors::ending::Halt;
use flyball_actors::event::EventKind;
use flyball_actors::record::Record;
use flyball_policies::context::Size;
use flyball_policies::retry::{Move, Roster, Setback};
use jiff::Timestamp;
use tokio::time::Instant;

use super::crew::{Choice, Crew};
use super::state::{JobState, weigh};
use super::words;
use crate::door::{Door, Heard, ModelError, Prompt, ToolSchema, Unheard};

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
pub(super) struct Question<'a> {
    pub(super) purpose: Purpose,
    pub(super) system: &'a Arc<str>,
    pub(super) tools: &'a Arc<[ToolSchema]>,
    pub(super) opening_bytes: u64,
    /// The one message to send, in the place of the history.
    pub(super) only: Option<&'a Arc<Message>>,
}

/// A provider's words for a request that is too large.
pub(super) struct ContextFull(pub(super) String);

/// One conversation's way to its models.
pub(super) struct Asker {
    crew: Arc<Crew>,
    models: Arc<[Choice]>,
    roster: Roster,
    since: Instant,
    /// The door to the model that was asked last. Another model's would not know the latest calls.
    door: Option<(usize, Door)>,
}

impl Asker {
    pub(super) fn new(crew: Arc<Crew>, models: Arc<[Choice]>) -> Self {
        let roster = Roster::new(models.len());
        Self { crew, models, roster, since: Instant::now(), door: None }
    }

    /// The model that the next request would go to first.
    pub(super) fn likely(&self) -> &Choice {
        match self.next_move() {
            Move::Ask { model, .. } => &self.models[model],
            Move::Park(_) | Move::GiveUp => &self.models[0],
        }
    }

    /// Lets go of what the door remembers of messages that are no longer sent.
    pub(super) fn forget_history(&mut self) {
        self.door = None;
    }

    /// A reply, with the attempt that got it. Failed attempts are on record; that one is not yet.
    pub(super) async fn ask(
        &mut self,
        state: &mut JobState,
        question: Question<'_>,
    ) -> Result<Result<(Heard, Attempt), ContextFull>, Halt> {
        let (crew, mut errors) = (Arc::clone(&self.crew), BTreeMap::new());
        // The most input that a broken reply to this request has reported.
        let (run, mut reported) = (crew.gate.run(), 0);
        let outcome = loop {
            let model = match self.next_move() {
                Move::Ask { model, after } if after.is_zero() => model,
                Move::Ask { model, after } => {
                    let _deliberate = run.clock.hold();
                    run.unless_halted(tokio::time::sleep(after)).await?;
                    model
                }
                Move::Park(wait) => return Err(Halt::parked("rate_limited", from_now(wait))),
                Move::GiveUp => return Err(self.given_up(&errors)),
            };
            let (attempt, size) = self.admit(state, model, question, reported).await?;
            match run.unless_halted(self.attempt(state, model, question)).await? {
                Ok(heard) => break Ok(self.heard(model, heard, attempt)),
                Err(Unheard::Halted(halt)) => {
                    if run.terms.budget.max_cost_usd > 0.0 || run.terms.scope_budget.is_some() {
                        crew.gate.spend(&unsent(attempt, &halt)).await?;
                    }
                    return Err(halt);
                }
                Err(Unheard::Failed { error, had_begun, counted }) => {
                    if had_begun && question.purpose == Purpose::Step {
                        run.log.publish(EventKind::text_discarded());
                    }
                    let may_be_billed =
                        had_begun || matches!(error, ModelError::Transient { is_free: false, .. });
                    let billed = counted.or(may_be_billed.then(|| guessed(size)));
                    reported = counted.map_or(0, |it| it.input_tokens).max(reported);
                    let record = self.failed(model, &error, attempt, billed, question.purpose);
                    crew.gate.spend(&record).await?;
                    state.apply(&record);
                    match error {
                        ModelError::ContextFull(words) => break Err(ContextFull(words)),
                        error => errors.insert(model, error),
                    };
                }
            }
        };
        self.roster.begin();
        Ok(outcome)
    }

    fn next_move(&self) -> Move {
        let budget = &self.crew.gate.run().terms.budget;
        self.roster.next(&self.crew.retry, self.since.elapsed(), |wait| budget.parks(wait))
    }

    /// Waits for the budget and the rate. The attempt holds its worst cost.
    async fn admit(
        &self,
        state: &JobState,
        model: usize,
        Question { opening_bytes, only, .. }: Question<'_>,
        reported: u64,
    ) -> Result<(Attempt, Size), Halt> {
        let choice = &self.models[model];
        let (size, known_tokens) = match only {
            Some(message) => {
                let size =
                    Size { uncounted_bytes: opening_bytes + weigh(message), ..Size::default() };
                (size, size.likely())
            }
            None => {
                (state.history.size(&choice.to.name, opening_bytes), state.history.last_step().0)
            }
        };
        let attempt = Attempt {
            delegate: state.delegate.clone(),
            number: state.attempts + 1,
            model: choice.to.name.clone(),
            opening_bytes,
            cost_usd: choice.worst_cost(size.at_most().max(reported)),
        };
        self.crew.gate.admit_request(&choice.window, &attempt, known_tokens).await?;
        Ok((attempt, size))
    }

    async fn attempt(
        &mut self,
        state: &JobState,
        model: usize,
        Question { purpose, system, tools, only, .. }: Question<'_>,
    ) -> Result<Heard, Unheard> {
        let history = state.history.messages();
        self.door.take_if(|(last, _)| *last != model);
        let new = || (model, Door::new(self.models[model].to.clone(), history));
        let (_, door) = self.door.get_or_insert_with(new);
        let messages = only.map_or(history, std::slice::from_ref);
        let (purpose, shown) = (purpose.as_str(), purpose == Purpose::Step);
        let edition = only.is_none().then_some(state.history.edition);
        door.ask(self.crew.gate.run(), Prompt { purpose, system, tools, messages, edition, shown })
            .await
    }

    fn heard(&self, model: usize, heard: Heard, attempt: Attempt) -> (Heard, Attempt) {
        let run = self.crew.gate.run();
        let is_limited = run.terms.budget.max_cost_usd > 0.0 || run.terms.budget.max_tokens > 0;
        if heard.usage.estimated
            && is_limited
            && !self.crew.has_warned.swap(true, Ordering::Relaxed)
        {
            run.log.publish(EventKind::warning(words::ESTIMATED.into()));
        }
        let cost_usd = self.models[model].cost(&heard.usage);
        (heard, Attempt { cost_usd, ..attempt })
    }

    /// Notes a failure, and gives its record.
    fn failed(
        &mut self,
        model: usize,
        error: &ModelError,
        mut attempt: Attempt,
        billed: Option<Usage>,
        purpose: Purpose,
    ) -> Record {
        // A broken reply is not counted to its end, so it costs the most that it can have.
        let mut usage = billed.unwrap_or_default();
        usage.estimated = billed.is_some();
        let worst =
            |it: Usage| self.models[model].worst_cost(it.input_tokens).max(attempt.cost_usd);
        attempt.cost_usd = billed.map_or(0.0, worst);
        let setback = match error {
            ModelError::Transient { retry_after, .. } => Some(Setback::Passing(*retry_after)),
            ModelError::Permanent(_) => Some(Setback::Lasting),
            ModelError::ContextFull(_) => None,
        };
        let tries = self.roster.failures(model) + 1;
        let retry_in_ms = setback.and_then(|how| {
            self.roster.failed(model, how, &self.crew.retry, self.since.elapsed(), fastrand::f64());
            match self.next_move() {
                Move::Ask { after, .. } => after.as_millis().try_into().ok(),
                Move::Park(_) | Move::GiveUp => None,
            }
        });
        let context_full = setback.is_none() && purpose != Purpose::Summary;
        Record::AttemptFailed {
            attempt,
            tries,
            error: error.to_string(),
            usage,
            context_full,
            retry_in_ms,
        }
    }

    fn given_up(&self, errors: &BTreeMap<usize, ModelError>) -> Halt {
        let told = errors.iter().map(|(model, error)| {
            let name = &self.models[*model].to.name;
            let name = if errors.len() > 1 { format!("{name}: ") } else { String::new() };
            match self.roster.failures(*model) {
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

/// The record that frees the reservation for a request that the door has kept in.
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
