//! A conversation as a fold over a job's records, and the step that comes next. No I/O.

mod chores;
mod course;
mod history;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub(crate) use course::Course;
use flyball_actors::attempt::Sender;
use flyball_actors::call::{CallId, CallResult};
use flyball_actors::conversation::{Message, Part, Role, ToolCall, ToolResult};
use flyball_actors::ending::Status;
use flyball_actors::record::Record;
pub(super) use history::{Cut, Frame, weigh};
use jiff::Timestamp;

use self::chores::{Chores, FINISH, SETUP};
use self::course::Review;
use self::history::{BOUND_FORMAT, History};
use super::words;

/// How often in a row a provider may find the context full before the job fails.
const MAX_OVERFLOWS: u32 = 6;

/// The job's own conversation, or that of one `delegate` call.
#[derive(Debug, Default)]
pub(crate) struct JobState {
    /// What the model is sent. Every call in it has its result, but for those of the last message.
    pub(crate) history: History,
    /// The model's last words.
    pub(crate) output: String,
    /// The messages from outside that wait to be taken.
    pub(crate) posted: VecDeque<Arc<Message>>,
    /// What the calls that have no result have begun. Only the job's own state holds any.
    pub(super) open: Open,
    pub(super) delegate: Option<CallId>,
    /// The requests that were made, and the messages that were added within turns.
    pub(super) attempts: u64,
    pub(super) added: u64,
    /// Messages that each start a turn.
    inbox: VecDeque<Arc<Message>>,
    setup: Chores,
    turn: u64,
    step: u64,
    phase: Phase,
    /// How often this turn's answer has gone back for its shape, once it has.
    corrections: Option<u32>,
    /// How often in a row the provider has found the context full.
    overflows: u32,
    /// Its words, until a compaction has answered them.
    overflow: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct Open {
    pub(super) delegates: BTreeMap<CallId, JobState>,
    pub(super) waits: BTreeMap<CallId, Timestamp>,
}

#[derive(Debug, Default)]
enum Phase {
    #[default]
    Unstarted,
    AwaitsReply,
    AwaitsResults(Arc<Message>, Vec<Option<CallResult>>),
    /// The answer broke off at the limit on output. It is not kept, and a resume asks again.
    CutOff,
    Answered(Review),
}

/// What a driver does next.
#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    StartTurn {
        turn: u64,
        message: Arc<Message>,
        by: Sender,
    },
    AddMessage {
        message: Arc<Message>,
        by: Sender,
    },
    Compact(Cut),
    DropReasoning {
        format: &'static str,
    },
    AskModel {
        step: u64,
    },
    RunCalls {
        step: u64,
        reply: Arc<Message>,
    },
    RunUntil {
        call: CallId,
        command: String,
    },
    /// One of `[[setup]]` or `[[finish]]`.
    RunChore {
        call: CallId,
        command: ToolCall,
    },
    /// Asks the program's function about that turn.
    Decide {
        turn: u64,
    },
    Fail(String),
    Complete(String),
}

impl JobState {
    pub(crate) fn of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut state = Self::default();
        records.into_iter().for_each(|record| state.apply(record));
        state
    }

    /// The conversation of a `delegate` call, before its task.
    pub(super) fn delegated(call: CallId) -> Self {
        Self { delegate: Some(call), ..Self::default() }
    }

    pub(crate) fn next(&self, course: &Course, frame: Frame<'_>) -> Next {
        let turn =
            |message, by| Next::StartTurn { turn: self.turn + 1, message: Arc::clone(message), by };
        let chore = match &self.phase {
            Phase::Unstarted => {
                self.setup.next(SETUP, &course.setup, CallId::new(0, self.setup.tries), None)
            }
            Phase::Answered(review) if review.finish.has_begun && self.inbox.is_empty() => {
                self.finishing(review, course)
            }
            _ => None,
        };
        if let Some(next) = chore {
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
            (Phase::AwaitsReply, ..) => self.before_request(frame),
            (Phase::CutOff, ..) => Next::Fail(words::CUT_OFF.into()),
            (Phase::Answered(review), ..) => self.after_answer(review, course),
            (Phase::Unstarted, ..) => Next::Complete(String::new()),
        }
    }

    fn before_request(&self, frame: Frame<'_>) -> Next {
        let overflows = if self.overflow.is_some() { self.overflows } else { 0 };
        match (self.history.cut(frame, overflows), &self.overflow) {
            _ if self.history.is_unpaired => Next::Fail(words::UNPAIRED.into()),
            (Some(cut), _) if overflows < MAX_OVERFLOWS => Next::Compact(cut),
            (_, Some(error)) => Next::Fail(words::no_room(error)),
            _ if self.history.has_stale_reasoning(frame.opening_bytes) => {
                Next::DropReasoning { format: BOUND_FORMAT }
            }
            _ => Next::AskModel { step: self.step + 1 },
        }
    }

    /// Takes in a record of the job, whichever conversation it belongs to.
    pub(crate) fn apply(&mut self, record: &Record) {
        let owner = match record {
            Record::MessageAdded { delegate, .. } | Record::ReasoningDropped { delegate, .. } => {
                delegate.clone()
            }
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
            // A task with inputs comes as a message, with their values in it.
            Record::JobStarted { settings, .. } if settings.get("input").is_none() => {
                let task = settings["task"].as_str().filter(|task| !task.trim().is_empty());
                self.inbox.extend(task.map(|task| Arc::new(task.into())));
            }
            Record::JobResumed { .. } => self.resume(),
            Record::MessageInherited { message } => self.history.inherit(message),
            Record::MessageReceived { message } => self.inbox.push_back(Arc::clone(message)),
            Record::MessagePosted { message } => self.posted.push_back(Arc::clone(message)),
            Record::TurnStarted { turn, message, by } => {
                (self.turn, self.corrections) = (*turn, None);
                self.output.clear();
                self.take(message, *by);
            }
            Record::MessageAdded { number, message, by, .. } => {
                self.added = *number;
                self.take(message, *by);
            }
            Record::ModelReplied { step, message, usage, cut_off, attempt } => {
                (self.step, self.attempts, self.output) = (*step, attempt.number, message.text());
                (self.overflows, self.overflow) = (0, None);
                self.phase = match message.calls().count() {
                    0 if *cut_off => Phase::CutOff,
                    0 => Phase::Answered(Review::default()),
                    calls => Phase::AwaitsResults(Arc::clone(message), vec![None; calls]),
                };
                if !matches!(self.phase, Phase::CutOff) {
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
            }
            Record::ReasoningDropped { format, .. } => self.history.drop_reasoning(format),
            Record::CommandRequested { subject, .. } => {
                self.chores_of(&subject.tool).into_iter().for_each(|it| it.has_begun = true);
            }
            Record::CallFinished { subject, result } if self.chores_of(&subject.tool).is_some() => {
                self.chore_ended(&subject.tool, result.clone());
            }
            Record::JobEnded(ending) if ending.halt.status == Status::Failed => {
                let table = ending.halt.reason.split('[').next().unwrap_or_default();
                self.chores_of(table).into_iter().for_each(Chores::reported);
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

    /// The table that the command `name` belongs to, if it is that table's time. No model has a say then.
    fn chores_of(&mut self, name: &str) -> Option<&mut Chores> {
        match &mut self.phase {
            Phase::Unstarted if name.starts_with(SETUP) => Some(&mut self.setup),
            Phase::Answered(review) if name.starts_with(FINISH) => Some(&mut review.finish),
            _ => None,
        }
    }

    pub(super) fn chore_ended(&mut self, name: &str, result: CallResult) {
        if let Some(chores) = self.chores_of(name) {
            chores.ended(result);
        }
    }

    /// Settings and files may have changed between runs, so what had failed gets another chance.
    fn resume(&mut self) {
        (self.overflows, self.overflow) = (0, None);
        self.corrections = self.corrections.map(|_| 0);
        match &mut self.phase {
            Phase::CutOff => self.phase = Phase::AwaitsReply,
            Phase::Answered(review) => review.until = None,
            _ => {}
        }
    }

    fn take(&mut self, message: &Arc<Message>, by: Sender) {
        match by {
            Sender::User => drop(self.inbox.pop_front()),
            Sender::Posted => drop(self.posted.pop_front()),
            Sender::Schema => *self.corrections.get_or_insert(0) += 1,
            _ => {}
        }
        self.history.push(Arc::clone(message), Some(by));
        self.phase = Phase::AwaitsReply;
    }

    /// Takes the result of the call or command at `position` in the present step.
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
                images.extend(result.images.first().map(|_| Part::Text(words::images_of(call))));
                images.extend(result.images.drain(..).map(Part::Image));
                parts.push(Part::ToolResult(ToolResult::of(call, result)));
            }
            parts.append(&mut images);
            self.history.push(Arc::new(Message::new(Role::Tool, parts)), None);
            self.phase = Phase::AwaitsReply;
        }
    }

    /// Takes the program's word on the last answer: the prompt of another turn, or none.
    pub(super) fn decide(&mut self, prompt: Option<String>) {
        if let Phase::Answered(review) = &mut self.phase {
            review.decision = Some(prompt);
        }
    }
}
