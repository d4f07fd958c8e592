//! What a job has spent, as a fold over its records.

use std::collections::{BTreeMap, HashMap};

use flyball_policies::budget::Spent;
use jiff::Timestamp;

use crate::call::CallId;
use crate::journal::Fact;
use crate::record::Record;

/// Calls that belong to no reply of a model are forgotten beyond this many.
const RECENT_CALLS: usize = 4096;

#[derive(Debug, Default)]
pub struct Ledger {
    pub spent: Spent,
    /// The size of the last request with its reply, which the next request sends again.
    pub(crate) context_tokens: u64,
    /// The last turn and step that were counted. A reset leaves them.
    pub(crate) turn: u64,
    pub(crate) step: u64,
    /// The calls of this turn, by tool.
    by_tool: HashMap<String, u64>,
    /// The calls of this step that were counted, each with its number among its tool's in this turn.
    pub(crate) counted: BTreeMap<CallId, u64>,
}

impl Ledger {
    pub fn of(past: &[Fact]) -> Self {
        let mut ledger = Self::default();
        // While the job runs, the time up to which `running_ms` is counted.
        let mut counted_to: Option<Timestamp> = None;
        for Fact { time, record } in past {
            match record {
                Record::JobStarted { .. } | Record::JobResumed { .. } | Record::BudgetReset {} => {
                    counted_to = Some(*time)
                }
                Record::JobEnded(ending) => {
                    (ledger.spent.running_ms, counted_to) = (ending.spent.running_ms, None)
                }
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

    pub(crate) fn apply(&mut self, record: &Record) {
        let spent = &mut self.spent;
        match record {
            Record::TurnStarted { turn, .. } => {
                (self.turn, spent.turns, spent.tool_calls_this_turn) = (*turn, spent.turns + 1, 0);
                self.by_tool.clear();
            }
            Record::ModelReplied { step, usage, .. } => {
                (self.step, spent.steps, self.context_tokens) =
                    (*step, spent.steps + 1, usage.total());
                spent.input_tokens = spent.input_tokens.saturating_add(usage.input_tokens);
                spent.output_tokens = spent.output_tokens.saturating_add(usage.output_tokens);
                self.counted.clear();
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
                self.by_tool.clear();
            }
            _ => {}
        }
    }
}
