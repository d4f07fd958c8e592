//! The setters for a job's budget and approvals.

use std::time::Duration;

use flyball_actors::record::approval::OnTimeout;
use serde_json::Value;

use super::Job;

impl Job {
    /// Makes the value of `key` count as chosen, even if it equals the default.
    fn chosen(mut self, key: &str) -> Self {
        self.settings.note_explicit(key, &Value::Null);
        self
    }

    /// Limits the turns of the whole job.
    #[must_use]
    pub fn max_turns(mut self, turns: u64) -> Self {
        self.settings.budget.max_turns = turns;
        self.chosen("budget.max_turns")
    }

    /// Limits the running time of the whole job.
    #[must_use]
    pub fn max_duration(mut self, time: Duration) -> Self {
        self.settings.budget.max_duration = time;
        self.chosen("budget.max_duration")
    }

    /// Limits the calls of the whole job.
    #[must_use]
    pub fn max_total_tool_calls(mut self, calls: u64) -> Self {
        self.settings.budget.max_total_tool_calls = calls;
        self.chosen("budget.max_total_tool_calls")
    }

    /// Limits the job's input and output tokens together.
    #[must_use]
    pub fn max_tokens(mut self, tokens: u64) -> Self {
        self.settings.budget.max_tokens = tokens;
        self
    }

    /// Limits what the job's requests cost.
    #[must_use]
    pub fn max_cost_usd(mut self, dollars: f64) -> Self {
        self.settings.budget.max_cost_usd = dollars;
        self
    }

    /// Sets how long a call waits for its approval, and what follows `then`.
    #[must_use]
    pub fn approval_timeout(mut self, timeout: Duration, then: OnTimeout) -> Self {
        (self.settings.approval.timeout, self.settings.approval.on_timeout) = (timeout, then);
        self.chosen("approval.timeout")
    }
}
