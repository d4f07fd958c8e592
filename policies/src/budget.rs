//! What a job may spend, and whether its next action fits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::tier::Tier;
use crate::{named_enum, span};

/// The most that a job may spend. Zero means no limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Budget {
    /// Turns.
    pub max_turns: u64,
    /// Running time. It cuts a request or a tool in flight.
    #[serde(with = "span")]
    pub max_duration: Duration,
    /// Calls in one turn, refused ones included. By default the tier decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tool_calls_per_turn: Option<u64>,
    /// Calls in all, refused ones included.
    pub max_total_tool_calls: u64,
    /// Time with no token and no tool activity. It cuts a request or a tool in flight.
    #[serde(with = "span")]
    pub idle_timeout: Duration,
    /// Input and output tokens together.
    pub max_tokens: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            max_turns: 20,
            max_duration: Duration::from_secs(60 * 60),
            max_tool_calls_per_turn: None,
            max_total_tool_calls: 1000,
            idle_timeout: Duration::from_secs(5 * 60),
            max_tokens: 0,
        }
    }
}

/// What a job has spent since it started, or since its budget was last reset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Spent {
    /// Turns started.
    pub turns: u64,
    /// Replies of the model.
    pub steps: u64,
    /// Calls, refused ones included.
    pub tool_calls: u64,
    /// Those of the present turn.
    pub tool_calls_this_turn: u64,
    /// Tokens sent.
    pub input_tokens: u64,
    /// Tokens received.
    pub output_tokens: u64,
    /// Running time in milliseconds: not the time parked or crashed.
    pub running_ms: u64,
}

impl Spent {
    /// Input and output tokens together.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

named_enum! {
    /// A limit of the budget, named by its key.
    pub enum Limit {
        Turns = "max_turns",
        Duration = "max_duration",
        CallsPerTurn = "max_tool_calls_per_turn",
        TotalCalls = "max_total_tool_calls",
        Idle = "idle_timeout",
        Tokens = "max_tokens",
    }
}

fn fits(total: u64, max: u64, limit: Limit) -> Result<(), Limit> {
    if max == 0 || total <= max { Ok(()) } else { Err(limit) }
}

pub fn admit_turn(budget: &Budget, spent: &Spent) -> Result<(), Limit> {
    fits(spent.turns + 1, budget.max_turns, Limit::Turns)
}

/// `context_tokens` is the size of the last request with its reply, which the next one sends again.
pub fn admit_request(budget: &Budget, spent: &Spent, context_tokens: u64) -> Result<(), Limit> {
    fits(spent.tokens().saturating_add(context_tokens.max(1)), budget.max_tokens, Limit::Tokens)
}

pub fn admit_call(budget: &Budget, spent: &Spent, tier: Tier) -> Result<(), Limit> {
    fits(spent.tool_calls + 1, budget.max_total_tool_calls, Limit::TotalCalls)?;
    let per_turn = budget.max_tool_calls_per_turn.unwrap_or(tier.calls_per_turn());
    fits(spent.tool_calls_this_turn + 1, per_turn, Limit::CallsPerTurn)
}

/// The time until the nearest limit on time is reached, if there is one.
pub fn time_left(budget: &Budget, running: Duration, idle: Duration) -> Option<(Duration, Limit)> {
    let limits =
        [(budget.max_duration, running, Limit::Duration), (budget.idle_timeout, idle, Limit::Idle)];
    limits
        .into_iter()
        .filter(|(max, ..)| !max.is_zero())
        .map(|(max, used, limit)| (max.saturating_sub(used), limit))
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tier_sets_the_calls_of_a_turn_unless_the_budget_does() {
        let spent = |calls| Spent { tool_calls_this_turn: calls, ..Spent::default() };
        assert_eq!(admit_call(&Budget::default(), &spent(49), Tier::Assistant), Ok(()));
        assert_eq!(
            admit_call(&Budget::default(), &spent(50), Tier::Assistant),
            Err(Limit::CallsPerTurn)
        );
        let unlimited = Budget { max_tool_calls_per_turn: Some(0), ..Budget::default() };
        assert_eq!(admit_call(&unlimited, &spent(900), Tier::Assistant), Ok(()));
    }

    #[test]
    fn a_request_whose_input_would_pass_the_limit_is_not_made() {
        let budget = Budget { max_tokens: 100, ..Budget::default() };
        let spent = Spent { input_tokens: 60, ..Spent::default() };
        assert_eq!(admit_request(&budget, &spent, 40), Ok(()));
        assert_eq!(admit_request(&budget, &spent, 41), Err(Limit::Tokens));
    }

    #[test]
    fn the_nearer_of_the_two_clocks_decides() {
        let (budget, minutes) = (Budget::default(), |n: u64| Duration::from_secs(60 * n));
        assert_eq!(time_left(&budget, minutes(1), minutes(1)), Some((minutes(4), Limit::Idle)));
        assert_eq!(
            time_left(&budget, minutes(61), minutes(1)),
            Some((minutes(0), Limit::Duration))
        );
    }
}
