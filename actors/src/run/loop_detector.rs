//! Detects whether a job's conversations repeat themselves, as a fold over its records.

use std::collections::HashMap;

use flyball_policies::stuck::{CallOutcome, LoopFinding, RecentActivity, StuckLimits, fingerprint};

use crate::record::Record;
use crate::record::attempt::Sender;
use crate::record::call::{CallId, CallResult, CallStatus};
use crate::record::conversation::Message;
use crate::record::ending::Halt;

/// The name of the `wait` tool. A cycle of calls that includes it may repeat more often.
const WAIT: &str = "wait";

/// A result's status and a hash of its text, which are enough to tell it from another.
#[derive(Clone, Copy)]
pub(crate) struct ResultFingerprint(CallStatus, u64);

impl ResultFingerprint {
    pub(crate) fn of(result: &CallResult) -> Self {
        Self(result.status, fingerprint(&result.text))
    }
}

pub(crate) struct LoopDetector {
    limits: StuckLimits,
    conversations: HashMap<Option<CallId>, Watched>,
}

#[derive(Default)]
struct Watched {
    watch: RecentActivity,
    step: u64,
    /// The calls of that step: what each asks, whether it waits, and its result. They are judged
    /// in this order, whichever ends first.
    open: Vec<(u64, bool, Option<ResultFingerprint>)>,
    /// The warning or stop that is due to the conversation and has not been delivered.
    finding: Option<LoopFinding>,
}

impl LoopDetector {
    pub(crate) fn new(limits: StuckLimits) -> Self {
        Self { limits, conversations: HashMap::new() }
    }

    pub(crate) fn finding(&self, delegate: &Option<CallId>) -> Option<LoopFinding> {
        self.conversations.get(delegate)?.finding
    }

    pub(crate) fn apply(&mut self, record: &Record) {
        match record {
            // Another agent may ask many unrelated questions, which can rightly have the same answer.
            Record::ModelReplied { message, attempt, .. }
                if attempt.lane > 0 && message.calls().next().is_none() => {}
            Record::ModelReplied { step, message, cut_off, attempt, .. } => {
                let watched = self.conversations.entry(attempt.delegate.clone()).or_default();
                watched.replied(*step, message);
                if watched.open.is_empty() && !cut_off {
                    watched.finding = watched.watch.answer(&self.limits, &message.text());
                }
            }
            Record::CallFinished { subject, result } => {
                self.finished(&subject.call, ResultFingerprint::of(result))
            }
            Record::MessageAdded { delegate, by: Sender::Stuck, .. } => {
                self.conversations.entry(delegate.clone()).or_default().finding = None;
            }
            // A person has seen where the job stands, so it starts afresh.
            Record::TurnStarted { by, .. } | Record::MessageAdded { by, .. } if by.is_person() => {
                self.conversations.remove(&None);
            }
            Record::JobEnded(ending) if ending.halt == Halt::stuck() => self.conversations.clear(),
            _ => {}
        }
    }

    /// Records a call's result. Recording the same result twice does no harm.
    pub(crate) fn finished(&mut self, call: &CallId, mark: ResultFingerprint) {
        self.conversations.remove(&Some(call.clone()));
        let Some((delegate, step, position)) = call.place() else { return };
        let watched = self.conversations.get_mut(&delegate).filter(|it| it.step == step);
        let Some(watched) = watched else { return };
        if let Some((.., result)) = watched.open.get_mut(position) {
            *result = Some(mark);
            if watched.open.iter().all(|(.., result)| result.is_some()) {
                watched.judge(&self.limits);
            }
        }
    }
}

impl Watched {
    fn replied(&mut self, step: u64, message: &Message) {
        let calls = message.calls();
        let open = calls.map(|it| (fingerprint((&it.tool, &it.arguments)), it.tool == WAIT, None));
        (self.step, self.open, self.finding) = (step, open.collect(), None);
    }

    fn judge(&mut self, limits: &StuckLimits) {
        let done = self.open.drain(..).filter_map(|(call, waits, mark)| Some((call, waits, mark?)));
        for (call, waits, ResultFingerprint(status, result)) in done {
            let fate = match status {
                CallStatus::Denied | CallStatus::Invalid => CallOutcome::Refused,
                _ if waits => CallOutcome::Waited,
                _ => CallOutcome::Ran,
            };
            self.finding = match (self.finding, self.watch.call(limits, (call, result), fate)) {
                // A warning from this same step has not reached the model yet, so it is too early
                // to stop.
                (Some(LoopFinding::Warn(_)), Some(LoopFinding::Stop(looping))) => {
                    Some(LoopFinding::Warn(looping))
                }
                (stop @ Some(LoopFinding::Stop(_)), _) => stop,
                (earlier, found) => found.or(earlier),
            };
        }
    }
}
