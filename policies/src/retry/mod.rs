//! When a failed request to a model is made again, and to which model.

#[cfg(test)]
mod tests;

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
    /// The most attempts at one request to one model, the first included. If this is not set, a job
    /// that nobody waits for then goes on trying for hours.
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
        let half = self.doubled(failures) / 2;
        let least = half.max(asked.unwrap_or_default());
        (failures < self.max_attempts.get()).then(|| least.saturating_add(half.mul_f64(chance)))
    }

    fn doubled(&self, failures: u32) -> Duration {
        let factor = 2u32.saturating_pow(failures.saturating_sub(1));
        self.first_delay.saturating_mul(factor).min(self.max_delay)
    }
}

/// How long a model that was given up is skipped, while another model serves.
const COOLDOWN: Duration = Duration::from_secs(5 * 60);

/// How long an outage is waited out.
const LONGEST_OUTAGE: Duration = Duration::from_hours(12);
/// The least delay during an outage, whatever the job's delays are.
const MIN_OUTAGE_DELAY: Duration = Duration::from_secs(1);
/// How many attempts at one request to one model may be paid for in vain, and the longest delay between them.
const MAX_CHARGED: u32 = 30;
const MAX_CHARGED_DELAY: Duration = Duration::from_mins(10);
/// A model that has been silent for this long at one request counts as having used its attempts.
const MAX_SILENCE: Duration = Duration::from_mins(5);

/// How long a request is tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persistence {
    /// For the `max_attempts` that the job has set.
    AsSet,
    /// For the default attempts, since a person waits for the answer.
    Brief,
    /// For the default attempts, and then until an outage of all models is over.
    ThroughOutage,
}

/// How an attempt failed.
#[derive(Clone, Copy, Debug)]
pub enum FailureKind {
    /// The model is down for now.
    Transient {
        /// When the provider said to retry.
        retry_after: Option<Duration>,
        /// Whether the attempt counted against the budget.
        is_charged: bool,
        /// How long the attempt lasted, if its reply never began.
        silence: Duration,
    },
    /// Nothing has ever answered at the model's address, which is therefore probably wrong.
    NeverReached,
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
#[derive(Clone, Debug)]
pub struct Failover {
    models: Vec<ModelHealth>,
    persistence: Persistence,
    /// When the last model was given up at the present request, if the request is still being tried.
    outage_since: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
struct ModelHealth {
    /// The model's failures at the present request, those of them that were charged, and their silence.
    failures: u32,
    charged: u32,
    silence: Duration,
    /// How the last attempt at the present request failed.
    last: Option<FailureKind>,
    is_given_up: bool,
    /// The earliest time at which the model is asked again.
    due: Duration,
    /// Until this time, the model is asked only if no other model is left.
    cooldown_until: Duration,
}

impl Failover {
    pub fn new(models: usize, persistence: Persistence) -> Self {
        Self { models: vec![ModelHealth::default(); models], persistence, outage_since: None }
    }

    /// Starts on a new request.
    pub fn begin(&mut self) {
        self.outage_since = None;
        for form in &mut self.models {
            let (due, cooldown_until) = (form.due, form.cooldown_until);
            *form = ModelHealth { due, cooldown_until, ..ModelHealth::default() };
        }
    }

    /// The failures of `model` at the present request.
    pub fn failures(&self, model: usize) -> u32 {
        self.models[model].failures
    }

    /// Whether every model is down, so that the request waits for one to return.
    pub fn is_in_outage(&self) -> bool {
        self.outage_since.is_some()
    }

    pub fn failed(
        &mut self,
        model: usize,
        how: FailureKind,
        retry: &Retry,
        now: Duration,
        chance: f64,
    ) {
        let form = &mut self.models[model];
        (form.failures, form.last) = (form.failures.saturating_add(1), Some(how));
        let mut asked = None;
        if let FailureKind::Transient { retry_after, is_charged, silence } = how {
            form.charged += u32::from(is_charged);
            (asked, form.silence) = (retry_after, form.silence.saturating_add(silence));
        }
        let is_spent = matches!(how, FailureKind::Permanent)
            || self.outage_since.is_some()
            || (self.persistence != Persistence::AsSet && form.silence >= MAX_SILENCE);
        let delay = retry.delay(form.failures, asked, chance).filter(|_| !is_spent);
        // A long wait is no reason to give up, however many attempts came before it.
        let delay = delay.or(asked
            .filter(|asked| *asked > retry.max_delay && form.failures == retry.max_attempts.get()));
        form.due = now.saturating_add(delay.or(asked).unwrap_or_default());
        if delay.is_none() {
            (form.is_given_up, form.cooldown_until) = (true, now.saturating_add(COOLDOWN));
        }
        if self.persistence == Persistence::ThroughOutage
            && self.models.iter().all(|form| form.is_given_up)
        {
            self.wait_for_return(retry, now, chance);
        }
    }

    /// Gives one more attempt to each model that may return. The delay grows with the outage, and is longer
    /// where each attempt costs money.
    fn wait_for_return(&mut self, retry: &Retry, now: Duration, chance: f64) {
        let since = self.outage_since.unwrap_or(now);
        let lasted = now.saturating_sub(since);
        for form in self.models.iter_mut().filter(|_| lasted < LONGEST_OUTAGE) {
            let delay = match form.last {
                Some(FailureKind::Transient { is_charged: false, .. }) => {
                    retry.doubled(form.failures).max(lasted / 8).min(retry.max_delay)
                }
                Some(FailureKind::Transient { .. }) if form.charged < MAX_CHARGED => {
                    retry.doubled(form.failures).max(lasted).min(MAX_CHARGED_DELAY)
                }
                _ => continue,
            };
            let delay = delay.mul_f64(0.5 + chance / 2.0).max(MIN_OUTAGE_DELAY);
            (form.is_given_up, form.due) = (false, form.due.max(now.saturating_add(delay)));
            self.outage_since = Some(since);
        }
    }

    /// The first model that is due within the usual delays, or else the one that is due first.
    pub fn next(&self, retry: &Retry, now: Duration, parks: impl Fn(Duration) -> bool) -> Move {
        let left = self.models.iter().enumerate().filter(|(_, form)| !form.is_given_up);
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
