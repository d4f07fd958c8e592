//! Rate limits, which are counted in sliding windows.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::num::NonZeroU32;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::duration;

/// A limit of `max` uses in any stretch of time as long as `window`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    /// The most uses in one window.
    pub max: NonZeroU32,
    /// The length of the window.
    #[serde(with = "duration")]
    #[schemars(schema_with = "duration::schema")]
    pub window: Duration,
}

/// A job's rate limits. The job waits for a slot under each limit that applies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RateLimits {
    /// Requests to the job's model, counted with those of other jobs that limit the same model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Rate>,
    /// The job's own turns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turns: Option<Rate>,
    /// Calls of any tool, counted with those of other jobs that set this limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Rate>,
    /// Calls of one tool, counted with those of other jobs that limit the same tool.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tool: BTreeMap<String, Rate>,
}

impl RateLimits {
    /// The limit under a key such as `model` or `tool.shell`.
    #[doc(hidden)]
    pub fn get(&self, key: &str) -> Option<Rate> {
        match key {
            "model" => self.model,
            "turns" => self.turns,
            "tools" => self.tools,
            _ => self.tool.get(key.strip_prefix("tool.")?).copied(),
        }
    }

    /// Whether it sets no limit.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// How full a window is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Standing {
    /// The slots that are free now.
    pub remaining: u32,
    /// The time until one is free; zero if one is.
    pub next_slot: Duration,
}

/// How full a window that was used at `times` is at `now`. All times count from one origin.
pub fn standing(
    rate: Rate,
    newest_first: impl IntoIterator<Item = Duration>,
    now: Duration,
) -> Standing {
    let times: Vec<_> = newest_first.into_iter().take(rate.max.get() as usize).collect();
    let use_before = |newer| Ok::<_, Infallible>(times[newer as usize]);
    let Ok(standing) = standing_among(rate, times.len() as u64, use_before, now);
    standing
}

/// Like [`standing`], for `uses` that are costly to read. `use_before(n)` gives the time of the use that has `n`
/// later ones.
pub fn standing_among<E>(
    rate: Rate,
    uses: u64,
    mut use_before: impl FnMut(u32) -> Result<Duration, E>,
    now: Duration,
) -> Result<Standing, E> {
    let max = rate.max.get();
    let (mut used, mut at_most) = (0, uses.try_into().map_or(max, |uses| max.min(uses)));
    let mut next_slot = Duration::ZERO;
    while used < at_most {
        let middle = used.midpoint(at_most);
        match use_before(middle)?.saturating_add(rate.window).saturating_sub(now) {
            Duration::ZERO => at_most = middle,
            left => (used, next_slot) = (middle + 1, left),
        }
    }
    let next_slot = if used == max { next_slot } else { Duration::ZERO };
    Ok(Standing { remaining: max - used, next_slot })
}

/// Counts restarts, so that what keeps failing is given up.
#[derive(Debug, Default)]
pub struct Restarts(VecDeque<Duration>);

impl Restarts {
    /// The most restarts that are tolerated.
    pub const LIMIT: Rate =
        Rate { max: NonZeroU32::new(10).unwrap(), window: Duration::from_secs(60) };

    /// Counts a restart at `now`, unless it is one too many.
    pub fn admit(&mut self, now: Duration) -> bool {
        let admitted = standing(Self::LIMIT, self.0.iter().copied(), now).remaining > 0;
        if admitted {
            self.0.push_front(now);
            self.0.truncate(Self::LIMIT.max.get() as usize);
        }
        admitted
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_window_agrees_with_a_naive_count(
            max in 1..6u32,
            window in 1..40u64,
            // A use that is `forced` stands for another job, whose own limit is wider.
            uses in proptest::collection::vec((0..12u64, proptest::bool::weighted(0.2)), 0..60),
        ) {
            let ms = Duration::from_millis;
            let rate = Rate { max: max.try_into().unwrap(), window: ms(window) };
            let (mut now, mut times) = (0, Vec::new());
            for (gap, forced) in uses {
                now += gap;
                let used_at = |at: u64| times.iter().filter(|&&time| at - time < window).count() as u32;
                let wait = (0..).find(|wait| used_at(now + wait) < max).unwrap();
                let found = standing(rate, times.iter().rev().copied().map(ms), ms(now));
                prop_assert_eq!(found, Standing { remaining: max.saturating_sub(used_at(now)), next_slot: ms(wait) });
                if forced || found.remaining > 0 {
                    times.push(now);
                }
            }
        }
    }

    #[test]
    fn restarts_are_refused_past_the_limit_until_the_window_moves_on() {
        let mut restarts = Restarts::default();
        assert_eq!(
            (0..15).filter(|&second| restarts.admit(Duration::from_secs(second))).count(),
            10
        );
        assert!(restarts.admit(Duration::from_secs(60)));
    }
}
