//! What a job has spent, as a fold over its records.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use flyball_policies::budget::{Limit, Spent};
use jiff::Timestamp;

use crate::journal::TimedRecord;
use crate::record::Record;
use crate::record::attempt::Attempt;
use crate::record::call::CallId;
use crate::record::conversation::Usage;

/// Calls that belong to no reply of a model are forgotten beyond this many.
const RECENT_CALLS: usize = 4096;

#[derive(Debug, Default)]
pub struct Ledger {
    pub spent: Spent,
    /// The dollars set aside for the request that each conversation has under way.
    pub(crate) reserved: BTreeMap<Option<CallId>, f64>,
    /// The number of each conversation's last attempt that was counted.
    settled: HashMap<Option<CallId>, u64>,
    /// The limits that each conversation has been warned of.
    pub(crate) noticed: BTreeSet<(Option<CallId>, Limit)>,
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
        spent.cost_usd += self.reserved.values().sum::<f64>();
        spent.estimated |= !self.reserved.is_empty();
        spent
    }

    pub(crate) fn has_settled(&self, attempt: &Attempt) -> bool {
        self.settled.get(&attempt.delegate).is_some_and(|last| attempt.number <= *last)
    }

    /// Drops what is known of the conversation of a `delegate` call that has its result.
    pub(crate) fn forget(&mut self, call: &CallId) {
        let conversation = Some(call.clone());
        self.settled.remove(&conversation);
        self.noticed.retain(|(of, _)| *of != conversation);
    }

    fn settle(&mut self, attempt: &Attempt, usage: &Usage) {
        self.reserved.remove(&attempt.delegate);
        self.settled.insert(attempt.delegate.clone(), attempt.number);
        let spent = &mut self.spent;
        spent.input_tokens = spent.input_tokens.saturating_add(usage.input_tokens);
        spent.output_tokens = spent.output_tokens.saturating_add(usage.output_tokens);
        spent.cost_usd += attempt.cost_usd;
        spent.estimated |= usage.estimated;
    }

    pub(crate) fn apply(&mut self, record: &Record) {
        let spent = &mut self.spent;
        match record {
            Record::TurnStarted { turn, .. } => {
                (self.turn, spent.turns, spent.tool_calls_this_turn) = (*turn, spent.turns + 1, 0);
                self.by_tool.clear();
                self.noticed.remove(&(None, Limit::CallsPerTurn));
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
                self.reserved.insert(attempt.delegate.clone(), attempt.cost_usd);
            }
            Record::MessageAdded { delegate, limit: Some(limit), .. } => {
                self.noticed.insert((delegate.clone(), *limit));
            }
            Record::CallFinished { subject, .. } => self.forget(&subject.call),
            // The provider may have charged for a request that the end of a run cut off.
            Record::JobEnded(_) | Record::JobResumed { .. } => {
                self.spent = self.spent_at_most();
                self.reserved.clear();
                if matches!(record, Record::JobResumed { changes, .. } if !changes.is_empty()) {
                    self.noticed.clear();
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
                *spent = Spent::default();
                self.noticed.clear();
                self.by_tool.clear();
            }
            _ => {}
        }
    }
}
