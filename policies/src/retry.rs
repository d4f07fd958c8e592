//! When a failed request to a model is made again, and to which model.

use std::num::NonZeroU32;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::duration;

/// How a job retries a request when its model fails with a transient error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Retry {
    /// The most attempts at one request to one model, the first included.
    pub max_attempts: NonZeroU32,
    /// The delay after the first failure. Each further failure doubles it.
    #[serde(with = "duration")]
    #[schemars(schema_with = "duration::schema")]
    pub first_delay: Duration,
    /// The delay at which the doubling ends.
    #[serde(with = "duration")]
    #[schemars(schema_with = "duration::schema")]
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
    /// The time until the next attempt after so many `failures`. `None` if no attempt is left.
    ///
    /// `asked` is the provider's `Retry-After`, which is never undercut. `chance`, from 0 to 1,
    /// spreads out jobs that failed together.
    #[doc(hidden)]
    pub fn delay(&self, failures: u32, asked: Option<Duration>, chance: f64) -> Option<Duration> {
        let doubled =
            self.first_delay.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        let half = doubled.min(self.max_delay) / 2;
        let least = half.max(asked.unwrap_or_default());
        (failures < self.max_attempts.get()).then(|| least.saturating_add(half.mul_f64(chance)))
    }
}

/// How long a model that was given up is skipped, while another model serves.
const COOLDOWN: Duration = Duration::from_secs(5 * 60);

/// How an attempt failed.
#[derive(Clone, Copy, Debug)]
pub enum FailureKind {
    /// The failure is transient. The provider may have said when to retry.
    Transient(Option<Duration>),
    /// No attempt at this model can succeed.
    Permanent,
}

/// What to do about a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Ask {
        model: usize,
        after: Duration,
    },
    /// No model will answer sooner than this, which is too long to wait.
    Park(Duration),
    GiveUp,
}

/// The health of a conversation's models, in their order of preference. Times count from any fixed start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failover(Vec<ModelHealth>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct ModelHealth {
    /// The model's failures at the present request.
    failures: u32,
    is_given_up: bool,
    /// The earliest time at which the model is asked again.
    due: Duration,
    /// Until this time, the model is asked only if no other model is left.
    cooldown_until: Duration,
}

impl Failover {
    pub fn new(models: usize) -> Self {
        Self(vec![ModelHealth::default(); models])
    }

    /// Starts on a new request.
    pub fn begin(&mut self) {
        self.0.iter_mut().for_each(|form| (form.failures, form.is_given_up) = (0, false));
    }

    /// The failures of `model` at the present request.
    pub fn failures(&self, model: usize) -> u32 {
        self.0[model].failures
    }

    pub fn failed(
        &mut self,
        model: usize,
        how: FailureKind,
        retry: &Retry,
        now: Duration,
        chance: f64,
    ) {
        let form = &mut self.0[model];
        form.failures += 1;
        let (asked, delay) = match how {
            FailureKind::Transient(asked) => (asked, retry.delay(form.failures, asked, chance)),
            FailureKind::Permanent => (None, None),
        };
        // A long wait is no reason to give up, however many attempts came before it.
        let delay = delay.or(asked
            .filter(|asked| *asked > retry.max_delay && form.failures == retry.max_attempts.get()));
        form.due = now.saturating_add(delay.or(asked).unwrap_or_default());
        if delay.is_none() {
            (form.is_given_up, form.cooldown_until) = (true, now.saturating_add(COOLDOWN));
        }
    }

    /// The first model that is due within the usual delays, or else the one that is due first.
    pub fn next(&self, retry: &Retry, now: Duration, parks: impl Fn(Duration) -> bool) -> Move {
        let left = self.0.iter().enumerate().filter(|(_, form)| !form.is_given_up);
        let best = left.min_by_key(|(_, form)| {
            let wait = form.due.saturating_sub(now);
            let long = (wait > retry.max_delay.saturating_mul(2) || parks(wait)).then_some(wait);
            (long, form.cooldown_until > now)
        });
        match best.map(|(model, form)| (model, form.due.saturating_sub(now))) {
            None => Move::GiveUp,
            Some((_, wait)) if parks(wait) => Move::Park(wait),
            Some((model, after)) => Move::Ask { model, after },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);
    const NOW: Duration = Duration::ZERO;

    fn next(failover: &Failover, now: Duration) -> Move {
        failover.next(&Retry::default(), now, |wait| wait > 15 * MINUTE)
    }

    fn at_once(model: usize) -> Move {
        Move::Ask { model, after: Duration::ZERO }
    }

    #[test]
    fn each_model_gets_its_attempts_before_the_next() {
        let (mut failover, mut asked) = (Failover::new(2), Vec::new());
        while let Move::Ask { model, .. } = next(&failover, NOW) {
            asked.push(model);
            failover.failed(model, FailureKind::Transient(None), &Retry::default(), NOW, 1.0);
        }
        assert_eq!((asked, next(&failover, NOW)), ([[0; 7], [1; 7]].concat(), Move::GiveUp));
    }

    #[test]
    fn a_model_that_was_given_up_rests_unless_it_is_the_last() {
        let mut failover = Failover::new(2);
        failover.failed(0, FailureKind::Permanent, &Retry::default(), NOW, 0.0);
        failover.begin();
        assert_eq!([next(&failover, MINUTE), next(&failover, COOLDOWN)], [at_once(1), at_once(0)]);
        failover.failed(1, FailureKind::Permanent, &Retry::default(), MINUTE, 0.0);
        assert_eq!(next(&failover, MINUTE), at_once(0));
    }

    #[test]
    fn a_long_wait_is_sat_out_or_parks_only_if_no_other_model_is_left() {
        for (minutes, alone) in
            [(10, Move::Ask { model: 0, after: 10 * MINUTE }), (60, Move::Park(60 * MINUTE))]
        {
            let (mut failover, retry) = (Failover::new(2), Retry::default());
            failover.failed(0, FailureKind::Transient(Some(minutes * MINUTE)), &retry, NOW, 0.0);
            assert_eq!(next(&failover, NOW), at_once(1));
            failover.failed(1, FailureKind::Permanent, &retry, NOW, 0.0);
            assert_eq!(next(&failover, NOW), alone);
        }
    }

    #[test]
    fn a_long_wait_at_the_last_attempt_still_parks() {
        let (mut failover, retry) =
            (Failover::new(1), Retry { max_attempts: NonZeroU32::MIN, ..Retry::default() });
        failover.failed(0, FailureKind::Transient(Some(60 * MINUTE)), &retry, NOW, 0.0);
        assert_eq!(next(&failover, NOW), Move::Park(60 * MINUTE));
    }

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
