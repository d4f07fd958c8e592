//! What a job has spent, as a fold over its records.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use flyball_policies::budget::{Amount, Limit, Spent};
use jiff::Timestamp;

use crate::journal::TimedRecord;
use crate::record::Record;
use crate::record::attempt::{Attempt, Sender, Series};
use crate::record::call::CallId;
use crate::record::conversation::Usage;

/// Calls that belong to no reply of a model are forgotten beyond this many.
const RECENT_CALLS: usize = 4096;

#[derive(Debug, Default)]
pub struct Ledger {
    pub spent: Spent,
    /// What had been spent when a person last gave the job a message.
    pub(crate) task_start: Spent,
    /// The reservation for the request that each conversation has under way.
    reserved: BTreeMap<Series, Attempt>,
    /// The number of each conversation's last attempt that was counted.
    settled: HashMap<Series, u64>,
    /// The limits that each conversation has been warned of.
    pub(crate) noticed: BTreeSet<(Option<CallId>, Limit)>,
    /// The limits that a delegate has been warned of, so that its part may be unfinished.
    pub(crate) noticed_by_delegates: BTreeSet<Limit>,
    /// The last turn and step that were counted. A reset leaves them.
    pub(crate) turn: u64,
    pub(crate) step: u64,
    /// The calls of this turn, by tool.
    by_tool: HashMap<String, u64>,
    /// The calls of this step that were counted, each with its number among its tool's in this turn.
    pub(crate) counted: BTreeMap<CallId, u64>,
}

impl Ledger {
    pub fn of(past: &[TimedRecord]) -> Self {
        let mut ledger = Self::default();
        // This is the time up to which `running_ms` is counted, or `None` between runs.
        let mut counted_to: Option<Timestamp> = None;
        for TimedRecord { time, record } in past {
            match record {
                Record::JobStarted { .. } | Record::JobResumed { .. } | Record::BudgetReset {} => {
                    counted_to = Some(*time)
                }
                Record::JobEnded(ending) => {
                    (ledger.spent.running_ms, counted_to) = (ending.spent.running_ms, None)
                }
                Record::Heartbeat { running_ms } if counted_to.is_some() => {
                    (ledger.spent.running_ms, counted_to) = (*running_ms, Some(*time))
                }
                // The limit on time must not end the next run before that has taken the message.
                Record::MessagePosted { .. } if counted_to.is_none() => ledger.begin_task(),
                Record::WaitStarted { until, .. } => counted_to = counted_to.map(|_| *until),
                // A run that crashed counts up to its last sign of life. Other records may come from outside it.
                Record::ModelReplied { .. }
                | Record::CallStarted { .. }
                | Record::CallDecided { .. } => {
                    if let Some(since) = counted_to.as_mut() {
                        let passed =
                            time.duration_since(std::mem::replace(since, *time)).as_millis();
                        ledger.spent.running_ms += u64::try_from(passed).unwrap_or(0);
                    }
                }
                _ => {}
            }
            ledger.apply(record);
        }
        ledger
    }

    /// What the job has spent if none of the requests that are under way is ever settled.
    pub fn spent_at_most(&self) -> Spent {
        let mut spent = self.spent.clone();
        for attempt in self.reserved.values() {
            let (input, output) = attempt.reserved_tokens.unwrap_or_default();
            spent.input_tokens = spent.input_tokens.saturating_add(input);
            spent.output_tokens = spent.output_tokens.saturating_add(output);
            (spent.cost_usd, spent.estimated) = (spent.cost_usd + attempt.cost_usd, true);
        }
        spent
    }

    /// What is reserved for the requests of all other series.
    pub(crate) fn reserved_by_others(&self, series: &Series) -> Amount {
        let others = self.reserved.iter().filter(|it| it.0 != series).map(|it| it.1);
        others.fold(Amount::default(), |sum, attempt| {
            let (input, output) = attempt.reserved_tokens.unwrap_or_default();
            sum + Amount { tokens: input.saturating_add(output), usd: attempt.cost_usd }
        })
    }

    /// Whether `record` gives the job a new message from a person.
    pub(crate) fn begins_task(record: &Record) -> bool {
        matches!(
            record,
            Record::MessageReceived { .. }
                | Record::TurnStarted { by: Sender::Posted, .. }
                | Record::MessageAdded { by: Sender::Posted, .. }
        )
    }

    fn begin_task(&mut self) {
        self.task_start = self.spent.clone();
        self.clear_notices();
    }

    fn clear_notices(&mut self) {
        self.noticed.clear();
        self.noticed_by_delegates.clear();
    }

    pub(crate) fn has_settled(&self, attempt: &Attempt) -> bool {
        self.settled.get(&attempt.series()).is_some_and(|last| attempt.number <= *last)
    }

    /// Drops what is known of the conversation of a `delegate` call that has its result.
    pub(crate) fn forget(&mut self, call: &CallId) {
        let conversation = Some(call.clone());
        self.settled.remove(&(conversation.clone(), 0));
        self.noticed.retain(|(of, _)| *of != conversation);
    }

    fn settle(&mut self, attempt: &Attempt, usage: &Usage) {
        self.reserved.remove(&attempt.series());
        self.settled.insert(attempt.series(), attempt.number);
        let spent = &mut self.spent;
        spent.input_tokens = spent.input_tokens.saturating_add(usage.input_tokens);
        spent.output_tokens = spent.output_tokens.saturating_add(usage.output_tokens);
        spent.cost_usd += attempt.cost_usd;
        spent.estimated |= usage.estimated;
    }

    pub(crate) fn apply(&mut self, record: &Record) {
        if Self::begins_task(record) {
            self.begin_task();
        }
        let spent = &mut self.spent;
        match record {
            Record::TurnStarted { turn, .. } => {
                (self.turn, spent.turns, spent.tool_calls_this_turn) = (*turn, spent.turns + 1, 0);
                self.by_tool.clear();
                self.noticed.remove(&(None, Limit::CallsPerTurn));
                self.noticed_by_delegates.remove(&Limit::CallsPerTurn);
            }
            Record::ModelReplied { step, usage, attempt, .. } => {
                spent.steps += 1;
                self.settle(attempt, usage);
                if attempt.delegate.is_none() {
                    self.step = *step;
                    self.counted.clear();
                } else {
                    let is_its =
                        |call: &CallId| call.place().is_some_and(|it| it.0 == attempt.delegate);
                    self.counted.retain(|call, _| !is_its(call));
                }
            }
            Record::AttemptFailed { attempt, usage, .. }
            | Record::HistoryCompacted { attempt, usage, .. } => self.settle(attempt, usage),
            Record::CostReserved(attempt) => {
                self.reserved.insert(attempt.series(), attempt.clone());
            }
            Record::MessageAdded { delegate, limit: Some(limit), .. } => {
                self.noticed.insert((delegate.clone(), *limit));
                self.noticed_by_delegates.extend(delegate.as_ref().map(|_| *limit));
            }
            Record::CallFinished { subject, .. } => self.forget(&subject.call),
            // The provider may have charged for a request that the end of a run cut off.
            Record::JobEnded(_) | Record::JobResumed { .. } => {
                self.spent = self.spent_at_most();
                self.reserved.clear();
                if matches!(record, Record::JobResumed { changes, .. } if !changes.is_empty()) {
                    self.clear_notices();
                }
            }
            Record::CallRequested { subject, over_budget: None, .. } => {
                spent.tool_calls += 1;
                spent.tool_calls_this_turn += 1;
                let of_tool = self.by_tool.entry(subject.tool.clone()).or_default();
                *of_tool += 1;
                self.counted.insert(subject.call.clone(), *of_tool);
                if self.counted.len() > RECENT_CALLS && subject.call.step() != self.step {
                    self.counted.pop_first();
                }
            }
            Record::BudgetReset {} => {
                (*spent, self.task_start) = Default::default();
                self.clear_notices();
                self.by_tool.clear();
            }
            _ => {}
        }
    }
}
