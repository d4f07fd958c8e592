//! The state of a conversation, as a fold over a job's records, and the step that comes next.
//!
//! This folder must not do I/O or read a clock, so that a resumed job reaches the same state.

mod answer;
mod history;
mod next;
mod setup_finish;
#[cfg(test)]
mod tests;
mod turn_policy;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use flyball_actors::record::Record;
use flyball_actors::record::attempt::Sender;
use flyball_actors::record::call::{CallId, CallResult};
use flyball_actors::record::conversation::{Message, Part, Role, ToolResult};
use flyball_actors::record::ending::{Halt, Status};
use flyball_policies::context::StatedLimits;
pub(super) use history::{Cut, RequestOverhead, json_size};
use jiff::Timestamp;
pub(super) use next::{Next, Situation};
pub(crate) use turn_policy::TurnPolicy;

use self::answer::Answer;
use self::history::{BOUND_FORMAT, History};
pub(crate) use self::setup_finish::{CommandProgress, FINISH, MAX_LOST, SETUP};
use self::turn_policy::Review;
use super::tool_search::Loaded;
use super::{give_up, prompts, update_plan};

/// How often in a row a provider may find the context full before the job fails.
const MAX_OVERFLOWS: u32 = 6;
/// How often in a row the model may reply again after a hook has refused its reply.
const MAX_REFUSALS: u32 = 3;
const MIN_ROUNDS_TO_COMPACT: usize = 3;

/// The state of the job's own conversation, or of one `delegate` call.
#[derive(Clone, Debug, Default)]
pub(crate) struct JobState {
    /// The messages that the model is sent. Every call in them has its result, except the calls of
    /// the last message.
    pub(crate) history: History,
    answer: Answer,
    /// The named agent that leads the conversation.
    pub(super) agent: Option<String>,
    /// The agent that takes over once the present step has its results.
    next_agent: Option<Option<String>>,
    /// How many replies in a row the hooks have refused.
    refusals: u32,
    /// The last result of `update_plan`.
    pub(super) plan: Option<String>,
    pub(super) loaded: Loaded,
    /// The reason for which the model has given up, until that has ended a run.
    given_up: Option<String>,
    /// The nested instructions that were given since the last compaction.
    pub(super) instructed: BTreeSet<PathBuf>,
    /// Whether a person waits for the answer, since the job was last given a message and not a task.
    pub(super) is_awaited: bool,
    /// Whether the next message that the job receives is its task.
    expects_task: bool,
    /// The models that have replied to any conversation of the job.
    pub(super) replied: BTreeSet<String>,
    /// The limits that providers have stated to any conversation of the job, by the model's name.
    pub(super) stated: BTreeMap<String, StatedLimits>,
    /// The messages posted from outside that the conversation has not taken yet.
    pub(crate) posted: VecDeque<Arc<Message>>,
    /// The progress of the calls that have no result yet. Only the job's own state holds any.
    pub(super) open: OpenCalls,
    pub(super) delegate: Option<CallId>,
    /// The number of requests made. `added` counts the messages added within turns.
    pub(super) attempts: u64,
    pub(super) added: u64,
    /// Queued messages, each of which starts a turn.
    inbox: VecDeque<Arc<Message>>,
    setup: CommandProgress,
    turn: u64,
    step: u64,
    phase: Phase,
    /// How often this turn's answer was sent back for not matching the output schema. It is `None`
    /// before the first time.
    corrections: Option<u32>,
    /// How often in a row the provider has found the context full.
    overflows: u32,
    /// The provider's error for a full context, kept until a compaction has dealt with it.
    overflow: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct OpenCalls {
    pub(super) delegates: BTreeMap<CallId, JobState>,
    pub(super) waits: BTreeMap<CallId, Timestamp>,
}

#[derive(Clone, Debug, Default)]
enum Phase {
    #[default]
    Unstarted,
    AwaitsReply,
    AwaitsResults(Arc<Message>, Vec<Option<CallResult>>),
    /// The answer was cut off at the output limit. Its text joins the history only if it is continued.
    CutOff(Arc<Message>),
    /// A hook has refused the last reply, for this reason.
    Refused(String),
    Answered(Review),
}

impl JobState {
    pub(crate) fn of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut state = Self::default();
        records.into_iter().for_each(|record| state.apply(record));
        state
    }

    /// Creates the empty conversation of a `delegate` call. Its task is added later.
    pub(super) fn delegated(call: CallId) -> Self {
        Self { delegate: Some(call), ..Self::default() }
    }

    /// The model's last text.
    pub(super) fn output(&self) -> &str {
        &self.answer.text
    }

    /// The output of a run that ends here. An answer to an earlier message than the last is none.
    pub(crate) fn into_output(self) -> String {
        let is_stale = matches!(self.phase, Phase::Answered(_))
            && !(self.inbox.is_empty() && self.posted.is_empty());
        if is_stale { String::new() } else { self.answer.text }
    }

    /// The answer that `reply` would make.
    pub(super) fn answer_with(&self, reply: &Message) -> String {
        let mut answer = self.answer.clone();
        answer.replied(reply);
        answer.text
    }

    pub(super) fn complete_with(&mut self, output: String) {
        self.answer.text = output;
    }

    /// Whether a notice to wrap up is the last that the model has heard of the budget.
    pub(super) fn is_wrapping_up(&self) -> bool {
        self.answer.is_wrapping_up
    }

    /// Whether a refusal with no known cause may be one of a full context, and has not been taken for that yet.
    pub(super) fn may_be_too_long(&self) -> bool {
        self.overflows == 0 && self.history.rounds() >= MIN_ROUNDS_TO_COMPACT
    }

    pub(super) fn has_answered(&self) -> bool {
        matches!(self.phase, Phase::Answered(_))
    }

    pub(super) fn next(&self, policy: &TurnPolicy, now: Situation<'_>) -> Next {
        let turn =
            |message, by| Next::StartTurn { turn: self.turn + 1, message: Arc::clone(message), by };
        let pending = match &self.phase {
            Phase::Unstarted => {
                self.setup.next(SETUP, &policy.setup, CallId::new(0, self.setup.tries), None)
            }
            Phase::Answered(review) if review.finish.has_begun && self.inbox.is_empty() => {
                self.finishing(review, policy)
            }
            _ => None,
        };
        if let Some(next) = pending {
            return next;
        }
        match (&self.phase, self.inbox.front(), self.posted.front()) {
            (Phase::AwaitsResults(reply, _), ..) => {
                Next::RunCalls { step: self.step, reply: Arc::clone(reply) }
            }
            (_, Some(message), _) => turn(message, Sender::User),
            (Phase::AwaitsReply, _, Some(message)) => {
                Next::AddMessage { message: Arc::clone(message), by: Sender::Posted }
            }
            (_, _, Some(message)) => turn(message, Sender::Posted),
            (Phase::AwaitsReply, ..) => match &self.given_up {
                Some(reason) => Next::Fail(format!("the model gave up: {reason}")),
                None if now.has_hooks && self.history.unreviewed > 0 => Next::ReviewRequest,
                None => self.before_request(now.overhead),
            },
            (Phase::Refused(_), ..) if self.refusals > MAX_REFUSALS => {
                Next::Stop(Halt::by_hook(prompts::OFTEN_REFUSED))
            }
            (Phase::Refused(why), ..) => Next::AddMessage {
                message: Arc::new(prompts::reply_refused(why).into()),
                by: Sender::Hook,
            },
            (Phase::CutOff(_), ..) if now.has_more_room => self.before_request(now.overhead),
            (Phase::CutOff(_), ..) => self.answer.after_cut_off(),
            (Phase::Answered(review), ..) => self.after_answer(review, policy, now),
            (Phase::Unstarted, ..) => Next::Complete(String::new()),
        }
    }

    fn before_request(&self, overhead: RequestOverhead<'_>) -> Next {
        let overflows = if self.overflow.is_some() { self.overflows } else { 0 };
        match (self.history.cut(overhead, overflows), &self.overflow) {
            _ if self.history.is_unpaired => Next::Fail(prompts::UNPAIRED.into()),
            (Some(cut), _) if overflows < MAX_OVERFLOWS => Next::Compact(cut),
            (_, Some(error)) => Next::NoRoom(error.clone()),
            _ if self.history.has_stale_reasoning(overhead.opening_hash) => {
                Next::DropReasoning { format: BOUND_FORMAT }
            }
            _ => Next::AskModel { step: self.step + 1 },
        }
    }

    /// Applies one of the job's records, whichever conversation it belongs to.
    pub(crate) fn apply(&mut self, record: &Record) {
        match record {
            Record::ModelReplied { attempt, .. } if !self.replied.contains(&attempt.model) => {
                self.replied.insert(attempt.model.clone());
            }
            Record::AttemptFailed { attempt, .. } => {
                self.stated.extend(attempt.stated.map(|it| (attempt.model.clone(), it)));
            }
            // A model's name says nothing of an address that has changed.
            Record::JobResumed { changes, .. }
                if changes.iter().any(|key| key.ends_with("base_url") || key == "fallback") =>
            {
                self.replied.clear();
                self.stated.clear();
            }
            _ => {}
        }
        let owner = match record {
            Record::MessageAdded { delegate, .. }
            | Record::ReasoningDropped { delegate, .. }
            | Record::RequestReviewed { delegate, .. } => delegate.clone(),
            Record::ModelReplied { attempt, .. }
            | Record::AttemptFailed { attempt, .. }
            | Record::HistoryCompacted { attempt, .. } => attempt.delegate.clone(),
            Record::CallFinished { subject, .. } => {
                self.open.delegates.remove(&subject.call);
                self.open.waits.remove(&subject.call);
                subject.call.place().and_then(|(delegate, ..)| delegate)
            }
            Record::WaitStarted { call, until } => {
                self.open.waits.insert(call.clone(), *until);
                return;
            }
            Record::JobResumed { .. } => {
                self.open.delegates.values_mut().for_each(|it| it.apply_own(record));
                None
            }
            _ => None,
        };
        match owner.filter(|owner| self.delegate.as_ref() != Some(owner)) {
            None => self.apply_own(record),
            Some(call) if matches!(record, Record::MessageAdded { by: Sender::Parent, .. }) => {
                let new = Self::delegated(call.clone());
                self.open.delegates.entry(call).or_insert(new).apply_own(record);
            }
            Some(call) => {
                self.open.delegates.get_mut(&call).into_iter().for_each(|it| it.apply_own(record))
            }
        }
    }

    fn apply_own(&mut self, record: &Record) {
        match record {
            Record::JobStarted { settings, .. } => {
                let task = settings["task"].as_str().filter(|task| !task.trim().is_empty());
                // A task with inputs arrives later as a message, with their values filled in.
                match settings.get("input") {
                    Some(_) => self.expects_task = task.is_some(),
                    None => self.inbox.extend(task.map(|task| Arc::new(task.into()))),
                }
            }
            Record::JobBranched { .. } => self.expects_task = true,
            Record::JobResumed { .. } => self.resume(),
            Record::MessageInherited { message } => self.history.inherit(message),
            Record::MessageReceived { message } => {
                self.is_awaited = !std::mem::take(&mut self.expects_task);
                self.inbox.push_back(Arc::clone(message));
            }
            Record::MessagePosted { message } => self.posted.push_back(Arc::clone(message)),
            Record::TurnStarted { turn, message, by } => {
                (self.turn, self.corrections, self.refusals) = (*turn, None, 0);
                self.answer.start_anew();
                self.answer.has_nothing_left = false;
                if by.is_person() {
                    self.answer.text.clear();
                }
                self.take(message, *by);
            }
            Record::MessageAdded { number, message, by, limit, .. } => {
                self.added = *number;
                if *by == Sender::Budget {
                    (self.answer.is_wrapping_up, self.answer.has_nothing_left) =
                        (limit.is_some(), false);
                }
                self.take(message, *by);
            }
            Record::ModelReplied { step, message, usage, cut_off, attempt } => {
                (self.step, self.attempts) = (*step, attempt.number);
                if attempt.is_rewritten || attempt.refusal.is_some() {
                    self.answer.start_anew();
                }
                self.answer.replied(message);
                (self.overflows, self.overflow) = (0, None);
                self.phase = match message.calls().count() {
                    0 if *cut_off => Phase::CutOff(Arc::clone(message)),
                    0 => Phase::Answered(Review::default()),
                    calls => Phase::AwaitsResults(Arc::clone(message), vec![None; calls]),
                };
                self.refusals = attempt.refusal.as_ref().map_or(0, |_| self.refusals + 1);
                if let Some(why) = &attempt.refusal {
                    (self.phase, self.answer.text) = (Phase::Refused(why.clone()), String::new());
                }
                if !matches!(self.phase, Phase::CutOff(_)) {
                    self.history.push_reply(message, attempt, *usage);
                }
            }
            Record::AttemptFailed { attempt, error, context_full, .. } => {
                self.attempts = attempt.number;
                if *context_full {
                    (self.overflows, self.overflow) = (self.overflows + 1, Some(error.clone()));
                }
            }
            Record::HistoryCompacted { attempt, replaced, summary, .. } => {
                (self.attempts, self.overflow) = (attempt.number, None);
                self.history.compact(*replaced, summary);
                self.instructed.clear();
            }
            Record::RequestReviewed { text, is_refused, .. } => {
                self.history.review(text.as_deref(), *is_refused)
            }
            Record::AgentChosen { agent } => match self.phase {
                Phase::AwaitsResults(..) => self.next_agent = Some(agent.clone()),
                _ => self.agent.clone_from(agent),
            },
            Record::ReasoningDropped { format, .. } => self.history.drop_reasoning(format),
            Record::CommandRequested { subject, .. } => {
                self.progress_of(&subject.tool).into_iter().for_each(|it| it.has_begun = true);
            }
            Record::CallFinished { subject, result }
                if self.progress_of(&subject.tool).is_some() =>
            {
                self.command_ended(&subject.tool, result.clone());
            }
            Record::JobEnded(ending) if ending.halt.status == Status::Failed => {
                self.given_up = None;
                let table = ending.halt.reason.split('[').next().unwrap_or_default();
                self.progress_of(table).into_iter().for_each(CommandProgress::reported);
            }
            Record::CallFinished { subject, result } => match subject.call.place() {
                Some((_, step, position)) if step == self.step => {
                    self.answer(position, result.clone())
                }
                _ => {}
            },
            _ => {}
        }
    }

    /// Returns the progress of the table that the command `name` belongs to, if the job is in that
    /// table's phase. No model can call tools in that phase.
    fn progress_of(&mut self, name: &str) -> Option<&mut CommandProgress> {
        let table = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
        match &mut self.phase {
            Phase::Unstarted if table == SETUP => Some(&mut self.setup),
            Phase::Answered(review) if table == FINISH => Some(&mut review.finish),
            _ => None,
        }
    }

    pub(super) fn command_ended(&mut self, name: &str, result: CallResult) {
        if let Some(progress) = self.progress_of(name) {
            progress.ended(result);
        }
    }

    /// Settings and files may have changed between runs, so what had failed gets another chance.
    fn resume(&mut self) {
        (self.overflows, self.overflow, self.refusals) = (0, None, 0);
        self.corrections = self.corrections.map(|_| 0);
        self.answer.allow_more_tries();
        match &mut self.phase {
            Phase::CutOff(_) => self.phase = Phase::AwaitsReply,
            Phase::Answered(review) => review.until = None,
            _ => {}
        }
    }

    fn take(&mut self, message: &Arc<Message>, by: Sender) {
        match by {
            Sender::User => drop(self.inbox.pop_front()),
            Sender::Posted => drop(self.posted.pop_front()),
            Sender::Project => self.instructed.extend(message.drawn_from.iter().cloned()),
            Sender::Schema => *self.corrections.get_or_insert(0) += 1,
            Sender::Incomplete => self.answer.asked_again(matches!(self.phase, Phase::CutOff(_))),
            _ => {}
        }
        self.answer.is_wrapping_up &= !by.is_person();
        self.given_up = None;
        match &self.phase {
            Phase::Answered(_) if by != Sender::Incomplete => self.answer.start_anew(),
            // Reasoning that was cut off would be refused, so only the text goes back.
            Phase::CutOff(reply) if by == Sender::Incomplete => {
                let mut text = Message::clone(reply);
                text.parts = vec![Part::Text(reply.text())];
                self.history.push(Arc::new(text), None);
            }
            _ => {}
        }
        self.history.push(Arc::clone(message), Some(by));
        self.phase = Phase::AwaitsReply;
    }

    /// Stores the result of the call or command at `position` in the current step.
    pub(crate) fn answer(&mut self, position: usize, result: CallResult) {
        let (reply, results) = match &mut self.phase {
            Phase::AwaitsResults(reply, results) => (reply, results),
            Phase::Answered(review) => {
                (review.commands, review.until) = (position + 1, Some(result));
                return;
            }
            _ => return,
        };
        if let Some(place) = results.get_mut(position) {
            place.get_or_insert(result);
        }
        if results.iter().all(Option::is_some) {
            let (mut parts, mut images) = (Vec::new(), Vec::new());
            for (call, mut result) in reply.calls().zip(results.drain(..).flatten()) {
                self.loaded.note(call, &result);
                if let Some(reason) = give_up::reason_of(call, &result) {
                    self.given_up = Some(reason.into());
                } else if call.tool == update_plan::NAME && result.is_ok() {
                    self.plan = Some(result.plain().into());
                }
                images.extend(result.images.first().map(|_| Part::Text(prompts::images_of(call))));
                images.extend(result.images.drain(..).map(Part::Image));
                parts.push(Part::ToolResult(ToolResult::of(call, result)));
            }
            parts.append(&mut images);
            self.history.push(Arc::new(Message::new(Role::Tool, parts)), None);
            self.agent = self.next_agent.take().unwrap_or(self.agent.take());
            self.phase = Phase::AwaitsReply;
        }
    }

    /// Applies the decision of the `after_turn` function: the prompt for another turn, or `None` to
    /// end.
    pub(super) fn decide(&mut self, prompt: Option<String>) {
        if let Phase::Answered(review) = &mut self.phase {
            review.decision = Some(prompt);
        }
    }
}
