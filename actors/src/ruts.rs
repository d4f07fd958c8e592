//! Whether each of a job's conversations is going in circles, as a fold over its records.

use std::collections::HashMap;

use flyball_policies::stuck::{Fate, Finding, StuckLimits, Watch, fingerprint};

use crate::attempt::Sender;
use crate::call::{CallId, CallResult, CallStatus};
use crate::conversation::Message;
use crate::ending::Halt;
use crate::record::Record;

/// The tool whose presence in a round earns that round a longer leash.
const WAIT: &str = "wait";

/// As much of a result as tells it from another.
#[derive(Clone, Copy)]
pub(crate) struct Mark(CallStatus, u64);

impl Mark {
    pub(crate) fn of(result: &CallResult) -> Self {
        Self(result.status, fingerprint(&result.text))
    }
}

pub(crate) struct Ruts {
    limits: StuckLimits,
    conversations: HashMap<Option<CallId>, Watched>,
}

#[derive(Default)]
struct Watched {
    watch: Watch,
    step: u64,
    /// The calls of that step: what each asks, whether it waits, and its result. They are judged
    /// in this order, whichever ends first.
    open: Vec<(u64, bool, Option<Mark>)>,
    /// What the conversation has earned and not yet got.
    finding: Option<Finding>,
}

impl Ruts {
    pub(crate) fn new(limits: StuckLimits) -> Self {
        Self { limits, conversations: HashMap::new() }
    }

    pub(crate) fn finding(&self, delegate: &Option<CallId>) -> Option<Finding> {
        self.conversations.get(delegate)?.finding
    }

    pub(crate) fn apply(&mut self, record: &Record) {
        match record {
            Record::ModelReplied { step, message, cut_off, attempt, .. } => {
                let watched = self.conversations.entry(attempt.delegate.clone()).or_default();
                watched.replied(*step, message);
                if watched.open.is_empty() && !cut_off {
                    watched.finding = watched.watch.answer(&self.limits, &message.text());
                }
            }
            Record::CallFinished { subject, result } => {
                self.finished(&subject.call, Mark::of(result))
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

    /// Takes in a call's result. The same one twice does no harm.
    pub(crate) fn finished(&mut self, call: &CallId, mark: Mark) {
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
        for (call, waits, Mark(status, result)) in done {
            let fate = match status {
                CallStatus::Denied | CallStatus::Invalid => Fate::Refused,
                _ if waits => Fate::Waited,
                _ => Fate::Ran,
            };
            self.finding = match (self.finding, self.watch.call(limits, (call, result), fate)) {
                // A warning that was earned in this very step has not reached the model yet.
                (Some(Finding::Warn(_)), Some(Finding::Stop(rut))) => Some(Finding::Warn(rut)),
                (stop @ Some(Finding::Stop(_)), _) => stop,
                (earlier, found) => found.or(earlier),
            };
        }
    }
}
