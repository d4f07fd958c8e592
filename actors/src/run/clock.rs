//! How long a job has run, and how long it has been idle.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use flyball_policies::budget::{self, Budget, Limit};
use tokio::time::Instant;

#[derive(Clone, Debug)]
pub struct Clock(Arc<Mutex<Times>>);

#[derive(Debug)]
struct Times {
    before: Duration,
    started: Instant,
    active: Instant,
    holds: usize,
    /// The delegates at work, and the conversations in `wait`.
    delegates: usize,
    waiting: usize,
}

impl Times {
    fn running(&self) -> Duration {
        let is_stopped = self.waiting >= self.delegates.max(1);
        self.before + if is_stopped { Duration::ZERO } else { self.started.elapsed() }
    }

    fn count(&mut self, counter: Counter, change: isize) {
        (self.before, self.started) = (self.running(), Instant::now());
        let count = counter(self);
        *count = count.saturating_add_signed(change);
    }
}

type Counter = fn(&mut Times) -> &mut usize;

/// A delegate's work, or a `wait`. Running time stands still while all who could work are waiting.
#[derive(Debug)]
#[must_use]
pub struct Presence(Clock, Counter);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.times().count(self.1, -1);
    }
}

/// A deliberate wait. While one lasts, the job is not idle.
#[derive(Debug)]
#[must_use]
pub struct Hold(Clock);

impl Drop for Hold {
    fn drop(&mut self) {
        let mut times = self.0.times();
        (times.holds, times.active) = (times.holds - 1, Instant::now());
    }
}

impl Clock {
    pub(super) fn new(before: Duration) -> Self {
        let now = Instant::now();
        let times = Times { before, started: now, active: now, holds: 0, delegates: 0, waiting: 0 };
        Self(Arc::new(Mutex::new(times)))
    }

    fn times(&self) -> MutexGuard<'_, Times> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes a token, or a tool's activity.
    pub fn touch(&self) {
        self.times().active = Instant::now();
    }

    pub fn hold(&self) -> Hold {
        self.times().holds += 1;
        Hold(self.clone())
    }

    pub fn delegating(&self) -> Presence {
        self.presence(|times| &mut times.delegates)
    }

    pub fn waiting(&self) -> Presence {
        self.presence(|times| &mut times.waiting)
    }

    fn presence(&self, counter: Counter) -> Presence {
        self.times().count(counter, 1);
        Presence(self.clone(), counter)
    }

    /// The running time of this run and the earlier ones.
    pub fn running(&self) -> Duration {
        self.times().running()
    }

    pub(crate) fn reset(&self) {
        let mut times = self.times();
        (times.before, times.started, times.active) =
            (Duration::ZERO, Instant::now(), Instant::now());
    }

    pub(super) fn left(&self, budget: &Budget) -> Option<(Duration, Limit)> {
        let times = self.times();
        let idle = if times.holds > 0 { Duration::ZERO } else { times.active.elapsed() };
        budget::time_left(budget, times.running(), idle)
    }

    /// Waits until a limit on time is reached. Nothing brings one nearer, so it needs no waking.
    pub(super) async fn runs_out(&self, budget: &Budget) -> Limit {
        loop {
            match self.left(budget) {
                Some((Duration::ZERO, limit)) => return limit,
                Some((left, _)) => tokio::time::sleep(left).await,
                None => std::future::pending().await,
            }
        }
    }
}
