//! What observers are told, and how it reaches them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flyball_policies::budget::Spent;
use flyball_policies::verdict::Decision;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::record::Record;
use crate::record::approval::{ApprovalOutcome, ApprovalRequest};
use crate::record::attempt::{Attempt, Sender};
use crate::record::call::{CallId, CallStatus};
use crate::record::conversation::Usage;
use crate::record::ending::{Ending, Halt, Status};
use crate::record::outside::WaitingCall;

/// The most events that wait for one observer. Further ones are counted and left out.
const BACKLOG: usize = 16_384;
/// Room that is kept beyond the backlog, for a last notice of a gap and the last event.
const RESERVE: usize = 2;

/// Something that happened in a job or in the runtime.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
    /// The job that it happened in, unless it concerns the whole runtime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Arc<str>>,
}

/// The kinds of [`Event`]. In JSON the variant is the `type`, in snake case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text describes its fields")]
pub enum EventKind {
    /// A new job of that `name` began.
    #[non_exhaustive]
    JobStarted { name: String },
    /// A stored job goes on; `changes` are the keys of its settings that were set anew.
    #[non_exhaustive]
    JobResumed { changes: Vec<String> },
    /// The job takes up the conversation that the job `from` had before its step `before_step`.
    #[non_exhaustive]
    JobBranched { from: String, before_step: u64 },
    /// A turn, counted from 1, began with `prompt`. `by` says who or what sent the prompt.
    #[non_exhaustive]
    TurnStarted { turn: u64, prompt: String, by: Sender },
    /// The model was sent `text` within a turn. In each event that has it, `delegate` is the call
    /// whose conversation is meant, or `None` for the job's own conversation.
    #[non_exhaustive]
    MessageAdded { delegate: Option<CallId>, text: String, by: Sender },
    /// A message is stored, and waits for the job to take it. Only the service's streams have this event. The text of
    /// a posted message is withheld, since the job has not redacted it yet.
    #[non_exhaustive]
    MessageQueued { text: String, by: Sender },
    /// The next piece of the model's text.
    #[non_exhaustive]
    TextDelta { text: String },
    /// The next piece of the model's reasoning, where its provider shows that.
    #[non_exhaustive]
    ReasoningDelta { text: String },
    /// The next piece of the JSON arguments of the call at `position` in the reply that is arriving.
    #[non_exhaustive]
    ArgumentsDelta { position: usize, tool: String, text: String },
    /// The reply broke off, or a hook has changed it, so the deltas since the last complete reply are void.
    #[non_exhaustive]
    TextDiscarded,
    /// The model's reply is complete.
    #[non_exhaustive]
    ModelReplied {
        delegate: Option<CallId>,
        step: u64,
        model: String,
        text: String,
        usage: Usage,
        cost_usd: f64,
    },
    /// An `attempt` at `model`, counted from 1, gave no reply. Another follows in `retry_in_ms`, if set.
    #[non_exhaustive]
    RequestFailed {
        delegate: Option<CallId>,
        model: String,
        attempt: u32,
        error: String,
        retry_in_ms: Option<u64>,
    },
    /// From now on the model gets `summary` in place of a number of older `messages`.
    #[non_exhaustive]
    HistoryCompacted { delegate: Option<CallId>, messages: usize, summary: String },
    /// A `wait` call began, and lasts `until` the given time.
    #[non_exhaustive]
    WaitStarted { call: CallId, until: Timestamp },
    /// A call has come to the gate.
    #[non_exhaustive]
    CallRequested { call: CallId, tool: String, arguments: Value },
    /// The gate decided by `rule`. An `ask` is followed by a second decision.
    #[non_exhaustive]
    CallDecided { call: CallId, tool: String, decision: Decision, rule: String },
    /// The boundary refused the call access to `target`. `scope` is `read`, `write`, `network` or
    /// `execute`.
    #[non_exhaustive]
    BoundaryViolated { call: CallId, tool: String, scope: String, rule: String, target: String },
    /// A call waits for an answer to its approval request.
    #[non_exhaustive]
    ApprovalRequested { request: Box<ApprovalRequest> },
    /// The approval request `id` is no longer open.
    #[non_exhaustive]
    ApprovalEnded {
        id: String,
        #[serde(flatten)]
        outcome: ApprovalOutcome,
    },
    /// The job waits for a slot in `window`.
    #[non_exhaustive]
    RateWaited { window: String, wait_ms: u64 },
    /// The call passed the gate, and its tool is running.
    #[non_exhaustive]
    CallStarted { call: CallId, tool: String },
    /// The call's tool tells how far it has come.
    #[non_exhaustive]
    CallProgress { call: CallId, tool: String, text: String },
    /// A hook or an approver has given the call other `arguments`. `by` is `hook`, or the rule of the approval.
    #[non_exhaustive]
    CallChanged { call: CallId, tool: String, by: String, arguments: Value },
    /// A call has passed the gate, and waits for its result from outside.
    #[non_exhaustive]
    ReplyAwaited { waiting: Box<WaitingCall> },
    /// At this `point`, a hook took the `action` `rewrite`, `refuse` or `stop`.
    #[non_exhaustive]
    HookActed { point: String, action: String, reason: String },
    /// From here on, this `agent` leads the conversation. `None` is the job's own prompt and model.
    #[non_exhaustive]
    AgentChosen { agent: Option<String> },
    /// The call has ended. Each call gets exactly one result.
    #[non_exhaustive]
    CallFinished { call: CallId, tool: String, status: CallStatus, text: String },
    /// The job's policy was replaced.
    #[non_exhaustive]
    PolicyChanged,
    /// What the job had spent was set to zero.
    #[non_exhaustive]
    BudgetReset,
    /// A dead or hung worker was killed; the next call gets a new one.
    #[non_exhaustive]
    WorkerReplaced { cause: String },
    /// One of the six actors crashed and was started again.
    #[non_exhaustive]
    ActorRestarted { actor: String, cause: String },
    /// The job goes on, but something does not work as its author may expect.
    #[non_exhaustive]
    Warning { text: String },
    /// This observer was too slow for `count` events. All but deltas and progress are in the journal.
    #[non_exhaustive]
    Missed { count: u64 },
    /// The run is over. A job that is parked for a time can resume at `resume_at`. This is the
    /// run's last event.
    #[non_exhaustive]
    JobEnded {
        status: Status,
        reason: String,
        /// What happened and what to do, in sentences. It is empty for a completed job.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        explanation: String,
        output: String,
        spent: Spent,
        #[serde(skip_serializing_if = "Option::is_none")]
        resume_at: Option<Timestamp>,
        /// The job's fresh copy of its workspace, if that is kept.
        #[serde(skip_serializing_if = "Option::is_none")]
        copy: Option<std::path::PathBuf>,
    },
    /// An event of a later version, which this one has read from JSON.
    #[serde(other)]
    Unknown,
}

impl EventKind {
    #[doc(hidden)]
    pub fn text_delta(text: String) -> Self {
        Self::TextDelta { text }
    }

    #[doc(hidden)]
    pub fn reasoning_delta(text: String) -> Self {
        Self::ReasoningDelta { text }
    }

    #[doc(hidden)]
    pub fn arguments_delta(position: usize, tool: String, text: String) -> Self {
        Self::ArgumentsDelta { position, tool, text }
    }

    /// Whether the event is a piece of a reply that is arriving.
    #[doc(hidden)]
    pub fn is_delta(&self) -> bool {
        matches!(
            self,
            Self::TextDelta { .. } | Self::ReasoningDelta { .. } | Self::ArgumentsDelta { .. }
        )
    }

    #[doc(hidden)]
    pub fn text_discarded() -> Self {
        Self::TextDiscarded
    }

    #[doc(hidden)]
    pub fn warning(text: String) -> Self {
        Self::Warning { text }
    }

    /// The event for whoever reads `record` from the journal, which also has what other processes wrote.
    #[doc(hidden)]
    pub fn of_stored(record: Record) -> Option<Self> {
        match record {
            Record::MessagePosted { message } => {
                Some(Self::MessageQueued { text: message.text(), by: Sender::Posted })
            }
            Record::MessageReceived { message } => {
                Some(Self::MessageQueued { text: message.text(), by: Sender::User })
            }
            other => Self::of(other),
        }
    }

    /// The event that tells of `record`, if observers are told of it.
    #[doc(hidden)]
    pub fn of(record: Record) -> Option<Self> {
        Some(match record {
            Record::JobStarted { name, .. } => Self::JobStarted { name },
            Record::JobResumed { changes, .. } => Self::JobResumed { changes },
            Record::JobBranched { from, before_step } => Self::JobBranched { from, before_step },
            Record::JobEnded(Ending { halt, output, spent, copy }) => {
                let explanation = halt.explanation();
                let Halt { status, reason, resume_at, .. } = halt;
                Self::JobEnded { status, reason, explanation, output, spent, resume_at, copy }
            }
            Record::TurnStarted { turn, message, by } => {
                Self::TurnStarted { turn, prompt: message.text(), by }
            }
            Record::MessageAdded { delegate, message, by, .. } => {
                Self::MessageAdded { delegate, text: message.text(), by }
            }
            Record::ModelReplied { step, message, usage, attempt, .. } => {
                let Attempt { delegate, model, cost_usd, .. } = attempt;
                Self::ModelReplied { delegate, step, model, text: message.text(), usage, cost_usd }
            }
            Record::AttemptFailed { attempt, tries, error, retry_in_ms, .. } => {
                let Attempt { delegate, model, .. } = attempt;
                Self::RequestFailed { delegate, model, attempt: tries, error, retry_in_ms }
            }
            Record::HistoryCompacted { attempt, replaced, summary, .. } => Self::HistoryCompacted {
                delegate: attempt.delegate,
                messages: replaced,
                summary: summary.text(),
            },
            Record::CallReviewed { subject, by, arguments: Some(arguments), .. } => {
                Self::CallChanged { call: subject.call, tool: subject.tool, by, arguments }
            }
            Record::ReplyAwaited(waiting) => Self::ReplyAwaited { waiting },
            Record::HookActed { point, action, reason } => {
                Self::HookActed { point, action, reason }
            }
            Record::AgentChosen { agent } => Self::AgentChosen { agent },
            Record::WaitStarted { call, until } => Self::WaitStarted { call, until },
            Record::CallRequested { subject, arguments, .. }
            | Record::CommandRequested { subject, arguments } => {
                Self::CallRequested { call: subject.call, tool: subject.tool, arguments }
            }
            Record::CallDecided { subject, verdict } => Self::CallDecided {
                call: subject.call,
                tool: subject.tool,
                decision: verdict.decision,
                rule: verdict.rule,
            },
            Record::CallStarted { subject, .. } => {
                Self::CallStarted { call: subject.call, tool: subject.tool }
            }
            Record::CallFinished { subject, result } => Self::CallFinished {
                call: subject.call,
                tool: subject.tool,
                status: result.status,
                text: result.plain().to_owned(),
            },
            Record::ApprovalRequested(request) => Self::ApprovalRequested { request },
            Record::ApprovalEnded { id, outcome, .. } => Self::ApprovalEnded { id, outcome },
            Record::BoundaryViolated { subject, violation } => Self::BoundaryViolated {
                call: subject.call,
                tool: subject.tool,
                scope: violation.scope.to_string(),
                rule: violation.rule.to_string(),
                target: violation.path,
            },
            Record::RateWaited { window, wait_ms } => Self::RateWaited { window, wait_ms },
            Record::ExtensionFaulted { text, .. } => Self::Warning { text },
            Record::PolicyChanged(_) => Self::PolicyChanged,
            Record::BudgetReset {} => Self::BudgetReset,
            Record::ServiceRestarted { name, cause } => {
                Self::warning(format!("the service {name} was restarted: {cause}"))
            }
            Record::WorkerReplaced { cause } => Self::WorkerReplaced { cause },
            Record::ActorRestarted { actor, cause } => Self::ActorRestarted { actor, cause },
            _ => return None,
        })
    }
}

impl Event {
    #[doc(hidden)]
    pub fn new(job: Option<Arc<str>>, kind: EventKind) -> Self {
        Self { kind, job }
    }
}

/// A subscription to events. It never slows a job: one that falls behind is told what it missed.
#[derive(Debug)]
pub struct Events {
    queue: mpsc::Receiver<Event>,
    missed: Arc<AtomicU64>,
}

impl Events {
    /// The next event, or `None` when no more can come.
    pub async fn next(&mut self) -> Option<Event> {
        // Nothing is queued while the count is above zero, so the notice stands just where the gap is.
        if self.queue.is_empty()
            && let count @ 1.. = self.missed.swap(0, Ordering::AcqRel)
        {
            return Some(Event::new(None, EventKind::Missed { count }));
        }
        self.queue.recv().await
    }

    /// Stops the subscription. Events that are already queued can still be read.
    pub fn close(&mut self) {
        self.queue.close();
    }
}

/// The subscribers to one job, or to a whole runtime.
#[derive(Debug, Default)]
pub struct Observers(Mutex<Vec<(mpsc::Sender<Event>, Arc<AtomicU64>)>>);

impl Observers {
    pub fn subscribe(&self) -> Events {
        let (sender, queue) = mpsc::channel(BACKLOG + RESERVE);
        let missed = Arc::default();
        self.0.lock().push((sender, Arc::clone(&missed)));
        Events { queue, missed }
    }

    pub(crate) fn any(&self) -> bool {
        !self.0.lock().is_empty()
    }

    pub(crate) fn publish(&self, event: &Event) {
        self.0.lock().retain(|(sender, missed)| {
            let full = sender.capacity() <= RESERVE;
            let count = |missed: u64| (full || missed > 0).then_some(missed + 1);
            match missed.fetch_update(Ordering::AcqRel, Ordering::Acquire, count) {
                Ok(_) => !sender.is_closed(),
                Err(_) => sender.try_send(event.clone()).is_ok(),
            }
        });
    }

    /// Ends every subscription. Even an observer that is behind gets `last`.
    pub(crate) fn close(&self, last: Option<&Event>) {
        for (sender, missed) in self.0.lock().drain(..) {
            let count = missed.swap(0, Ordering::AcqRel);
            let gap = (count > 0).then(|| Event::new(None, EventKind::Missed { count }));
            // Sending fails only to an observer that has left.
            _ = gap
                .into_iter()
                .chain(last.cloned())
                .try_for_each(|event| sender.try_send(event).map_err(drop));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_slow_observer_is_told_how_much_it_missed_and_where() {
        let observers = Observers::default();
        let mut events = observers.subscribe();
        let publish =
            |n: usize| observers.publish(&Event::new(None, EventKind::text_delta(n.to_string())));
        (0..BACKLOG + 3).for_each(publish);
        for n in 0..BACKLOG {
            assert_eq!(events.next().await.unwrap().kind, EventKind::text_delta(n.to_string()));
        }
        publish(0);
        assert_eq!(events.next().await.unwrap().kind, EventKind::Missed { count: 4 });
        publish(7);
        assert_eq!(events.next().await.unwrap().kind, EventKind::text_delta("7".into()));
    }

    #[tokio::test]
    async fn the_last_event_reaches_an_observer_that_is_behind() {
        let observers = Observers::default();
        let mut events = observers.subscribe();
        (0..=BACKLOG).for_each(|_| observers.publish(&Event::new(None, EventKind::BudgetReset)));
        observers.close(Some(&Event::new(None, EventKind::PolicyChanged)));
        let mut all = Vec::new();
        while let Some(event) = events.next().await {
            all.push(event.kind);
        }
        assert_eq!(all[BACKLOG..], [EventKind::Missed { count: 1 }, EventKind::PolicyChanged]);
    }
}
