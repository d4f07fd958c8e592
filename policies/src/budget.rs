//! What a job may spend, and whether its next action fits.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::stuck::StuckLimits;
use crate::tier::Tier;
use crate::{duration, named_enum};

/// The most that a job may spend. Zero means no limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Budget {
    /// The most turns.
    pub max_turns: u64,
    /// The most running time. Reaching it cancels a request or a tool in flight.
    #[serde(with = "duration")]
    #[schemars(schema_with = "duration::schema")]
    pub max_duration: Duration,
    /// The most calls in one turn, refused ones included. By default the tier decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tool_calls_per_turn: Option<u64>,
    /// The most calls in the whole job, refused ones included.
    pub max_total_tool_calls: u64,
    /// The longest time with no sign of life from a model and no call running. Reaching it cancels a request in
    /// flight. If it is not set, it is longer than each model's `timeout`.
    #[serde(with = "duration")]
    #[schemars(schema_with = "duration::schema")]
    pub idle_timeout: Duration,
    /// The most input and output tokens together. They are reserved before each request, as its cost is.
    pub max_tokens: u64,
    /// The most dollars. Each request's worst-case cost is reserved before it is made, so this is never
    /// exceeded.
    pub max_cost_usd: f64,
    /// The longest that a process waits for `wait` or for a provider. Beyond it the job is parked.
    #[serde(with = "duration")]
    #[schemars(schema_with = "duration::schema")]
    pub park_after: Duration,
    /// The limits at which a job that repeats itself is warned and stopped.
    pub stuck: StuckLimits,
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
            max_cost_usd: 0.0,
            park_after: Duration::from_secs(15 * 60),
            stuck: StuckLimits::default(),
        }
    }
}

impl Budget {
    /// Whether a wait of that length parks the job.
    #[doc(hidden)]
    pub fn parks(&self, wait: Duration) -> bool {
        !self.park_after.is_zero() && wait > self.park_after
    }

    /// The limits on tokens and on cost.
    #[doc(hidden)]
    pub fn limits(&self) -> Amount {
        Amount { tokens: self.max_tokens, usd: self.max_cost_usd }
    }

    fn calls_per_turn(&self, tier: Tier) -> u64 {
        self.max_tool_calls_per_turn.unwrap_or(tier.calls_per_turn())
    }
}

/// The most that all the jobs of one scope may spend in any stretch of time as long as `period`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ScopeBudget {
    /// How long spending counts against this budget.
    #[serde(with = "duration")]
    #[schemars(schema_with = "duration::schema")]
    pub period: Duration,
    /// The most input and output tokens together. Zero means no limit.
    pub max_tokens: u64,
    /// The most dollars, which are reserved before each request as a job's own are. Zero means no limit.
    pub max_cost_usd: f64,
}

impl Default for ScopeBudget {
    fn default() -> Self {
        Self { period: Duration::from_hours(24), max_tokens: 0, max_cost_usd: 0.0 }
    }
}

impl ScopeBudget {
    /// The limits on tokens and on cost.
    #[doc(hidden)]
    pub fn limits(&self) -> Amount {
        Amount { tokens: self.max_tokens, usd: self.max_cost_usd }
    }
}

/// Tokens and dollars. As a limit, zero means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amount {
    pub tokens: u64,
    pub usd: f64,
}

impl std::ops::Add for Amount {
    type Output = Self;

    /// Adds two amounts. The sum stays finite, since JSON cannot hold an infinity.
    fn add(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_add(other.tokens),
            usd: f64::MAX.min(self.usd + other.usd),
        }
    }
}

impl Amount {
    /// Requires that this amount passes neither of `limits`.
    pub fn within(self, limits: Self) -> Result<(), Limit> {
        match () {
            () if limits.tokens > 0 && self.tokens > limits.tokens => Err(Limit::Tokens),
            () if limits.usd == 0.0 || self.usd <= limits.usd => Ok(()),
            () => Err(Limit::Cost),
        }
    }
}

/// Which limits are for one task, and so start anew with each message from a person. Those are the ones
/// that the job has left at their defaults.
#[derive(Clone, Copy, Debug, Default)]
pub struct PerTask {
    pub turns: bool,
    pub duration: bool,
    pub calls: bool,
}

impl PerTask {
    /// The part of `spent` that counts against the budget, if the present task began at `start`.
    pub fn counted(self, spent: &Spent, start: &Spent) -> Spent {
        let since = |applies, now: u64, then| if applies { now.saturating_sub(then) } else { now };
        Spent {
            turns: since(self.turns, spent.turns, start.turns),
            tool_calls: since(self.calls, spent.tool_calls, start.tool_calls),
            running_ms: since(self.duration, spent.running_ms, start.running_ms),
            ..spent.clone()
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
    /// The calls of the present turn.
    pub tool_calls_this_turn: u64,
    /// Tokens sent.
    pub input_tokens: u64,
    /// Tokens received.
    pub output_tokens: u64,
    /// Dollars, at the prices that the job gives.
    pub cost_usd: f64,
    /// Whether tokens or cost include an estimate, for a request whose usage was not reported.
    pub estimated: bool,
    /// Running time in milliseconds: not the time parked, crashed, in `wait` or waiting for an outage to end.
    pub running_ms: u64,
}

impl Spent {
    /// Input and output tokens together.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// The tokens and the cost.
    #[doc(hidden)]
    pub fn amount(&self) -> Amount {
        Amount { tokens: self.tokens(), usd: self.cost_usd }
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
        Cost = "max_cost_usd",
    }
}

fn fits(total: u64, max: u64, limit: Limit) -> Result<(), Limit> {
    if max == 0 || total <= max { Ok(()) } else { Err(limit) }
}

pub fn admit_turn(budget: &Budget, spent: &Spent) -> Result<(), Limit> {
    fits(spent.turns + 1, budget.max_turns, Limit::Turns)
}

pub fn admit_call(budget: &Budget, spent: &Spent, tier: Tier) -> Result<(), Limit> {
    fits(spent.tool_calls + 1, budget.max_total_tool_calls, Limit::TotalCalls)?;
    fits(spent.tool_calls_this_turn + 1, budget.calls_per_turn(tier), Limit::CallsPerTurn)
}

/// What is known of the request that is about to be made.
#[derive(Clone, Copy, Debug)]
pub struct RequestForecast {
    pub tier: Tier,
    /// What the last request used, with its reply.
    pub last: Amount,
    /// What must be left for the coming request to be made.
    pub needed: Amount,
    /// Whether the job starts further turns by itself.
    pub goes_on: bool,
}

/// The limits that are about to be reached: a tenth is left, or room for only two more steps.
pub fn nearing(
    budget: &Budget,
    spent: &Spent,
    ahead: RequestForecast,
) -> impl Iterator<Item = Limit> {
    let calls = |used: u64, max: u64| (used as f64, max as f64, 2.0);
    let two_more = ahead.needed + ahead.last + ahead.last;
    let gauges = [
        (Limit::Cost, (spent.cost_usd, budget.max_cost_usd, two_more.usd)),
        (Limit::Tokens, (spent.tokens() as f64, budget.max_tokens as f64, two_more.tokens as f64)),
        (Limit::Duration, (spent.running_ms as f64, budget.max_duration.as_millis() as f64, 0.0)),
        (Limit::TotalCalls, calls(spent.tool_calls, budget.max_total_tool_calls)),
        (Limit::CallsPerTurn, calls(spent.tool_calls_this_turn, budget.calls_per_turn(ahead.tier))),
    ];
    let low = gauges.into_iter().filter(|(_, (used, max, margin))| {
        *max > 0.0 && *used > 0.0 && max - used <= margin.max(max / 10.0)
    });
    let is_last_turn = ahead.goes_on && spent.turns > 1 && spent.turns == budget.max_turns;
    low.map(|(limit, _)| limit).chain(is_last_turn.then_some(Limit::Turns))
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
    fn a_limit_is_near_in_its_last_tenth_or_two_steps_before_it() {
        let budget = Budget { max_cost_usd: 10.0, ..Budget::default() };
        let usd = |usd| Amount { tokens: 0, usd };
        let ahead = RequestForecast {
            tier: Tier::Operator,
            last: usd(0.1),
            needed: usd(0.2),
            goes_on: true,
        };
        let near = |spent: Spent, ahead| nearing(&budget, &spent, ahead).collect::<Vec<_>>();
        let cost = |cost_usd| Spent { cost_usd, ..Spent::default() };
        assert_eq!(near(cost(8.9), ahead), []);
        assert_eq!(near(cost(9.0), ahead), [Limit::Cost]);
        assert_eq!(
            near(cost(6.0), RequestForecast { last: usd(1.0), needed: usd(2.0), ..ahead }),
            [Limit::Cost]
        );
        let late = Spent { turns: 20, running_ms: 3_300_000, tool_calls: 900, ..Spent::default() };
        assert_eq!(near(late.clone(), ahead), [Limit::Duration, Limit::TotalCalls, Limit::Turns]);
        assert!(!near(late, RequestForecast { goes_on: false, ..ahead }).contains(&Limit::Turns));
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
