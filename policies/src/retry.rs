//! When a failed request to a model is made again.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::span;

/// How hard a job tries when its model fails in a way that may pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Retry {
    /// The most attempts at one request to one model, the first included.
    pub max_attempts: NonZeroU32,
    /// The delay after the first failure. Each further one doubles it.
    #[serde(with = "span")]
    pub first_delay: Duration,
    /// The delay at which the doubling ends.
    #[serde(with = "span")]
    pub max_delay: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            max_attempts: const { NonZeroU32::new(7).unwrap() },
            first_delay: Duration::from_millis(500),
            max_delay: Duration::from_secs(60),
        }
    }
}

impl Retry {
    /// The time until the next attempt after so many `failures`, unless those were all.
    ///
    /// `asked` is the provider's `Retry-After`, which is never undercut. `chance`, from 0 to 1,
    /// spreads out jobs that failed together.
    pub fn delay(&self, failures: u32, asked: Option<Duration>, chance: f64) -> Option<Duration> {
        let doubled =
            self.first_delay.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        let half = doubled.min(self.max_delay) / 2;
        let least = half.max(asked.unwrap_or_default());
        (failures < self.max_attempts.get()).then(|| least.saturating_add(half.mul_f64(chance)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_their_limit_until_the_attempts_are_used() {
        let retry = Retry { max_delay: Duration::from_secs(5), ..Retry::default() };
        let delays = |chance| {
            (1..)
                .map_while(|n| retry.delay(n, None, chance))
                .map(|it| it.as_millis())
                .collect::<Vec<_>>()
        };
        assert_eq!(delays(1.0), [500, 1000, 2000, 4000, 5000, 5000]);
        assert_eq!(delays(0.0), [250, 500, 1000, 2000, 2500, 2500]);
        let endless = Retry { max_attempts: NonZeroU32::MAX, ..retry };
        assert_eq!(endless.delay(1000, None, 1.0), Some(Duration::from_secs(5)));
    }

    #[test]
    fn the_wait_that_a_provider_asks_for_is_never_undercut() {
        let (retry, asked) = (Retry::default(), Duration::from_secs(400_000));
        assert_eq!(retry.delay(1, Some(asked), 0.0), Some(asked));
        assert_eq!(retry.delay(3, Some(Duration::ZERO), 0.0), Some(Duration::from_secs(1)));
    }
}
