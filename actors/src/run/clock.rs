//! How long a job has run, and how long it has been idle.

use std::sync::Arc;
use std::time::Duration;

use flyball_policies::budget::{self, Budget, Limit};
use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Clone, Debug)]
pub struct Clock(Arc<Mutex<Times>>);

#[derive(Debug)]
struct Times {
    before: Duration,
    /// The running time that does not count against the limit, since it belongs to earlier tasks.
    earlier_tasks: Duration,
    started: Instant,
    active: Instant,
    holds: usize,
    /// The numbers of delegates at work, and of conversations in `wait` or in an outage.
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

/// A guard for a delegate's work or for a long wait. The running time stands still while every
/// conversation that could work is waiting.
#[derive(Debug)]
#[must_use]
pub struct ClockGuard(Clock, Counter);

impl Drop for ClockGuard {
    fn drop(&mut self) {
        self.0.0.lock().count(self.1, -1);
    }
}

/// A guard for a deliberate wait. While it lives, the job does not count as idle.
#[derive(Debug)]
#[must_use]
pub struct IdleExemption(Clock);

impl Drop for IdleExemption {
    fn drop(&mut self) {
        let mut times = self.0.0.lock();
        (times.holds, times.active) = (times.holds - 1, Instant::now());
    }
}

impl Clock {
    pub(crate) fn new(before: Duration, earlier_tasks: Duration) -> Self {
        let now = Instant::now();
        let times = Times {
            before,
            earlier_tasks,
            started: now,
            active: now,
            holds: 0,
            delegates: 0,
            waiting: 0,
        };
        Self(Arc::new(Mutex::new(times)))
    }

    /// Resets the idle time, because a model or a tool has shown a sign of life.
    pub fn touch(&self) {
        self.0.lock().active = Instant::now();
    }

    pub fn hold(&self) -> IdleExemption {
        self.0.lock().holds += 1;
        IdleExemption(self.clone())
    }

    pub fn delegating(&self) -> ClockGuard {
        self.guard(|times| &mut times.delegates)
    }

    pub fn waiting(&self) -> ClockGuard {
        self.guard(|times| &mut times.waiting)
    }

    fn guard(&self, counter: Counter) -> ClockGuard {
        self.0.lock().count(counter, 1);
        ClockGuard(self.clone(), counter)
    }

    /// The running time of this run and the earlier ones.
    pub fn running(&self) -> Duration {
        self.0.lock().running()
    }

    pub(crate) fn running_ms(&self) -> u64 {
        self.running().as_millis().try_into().unwrap_or(u64::MAX)
    }

    /// Makes the limit on running time count from now on.
    pub(crate) fn begin_task(&self) {
        let mut times = self.0.lock();
        times.earlier_tasks = times.running();
    }

    pub(crate) fn reset(&self) {
        let mut times = self.0.lock();
        times.earlier_tasks = Duration::ZERO;
        (times.before, times.started, times.active) =
            (Duration::ZERO, Instant::now(), Instant::now());
    }

    pub(super) fn left(&self, budget: &Budget) -> Option<(Duration, Limit)> {
        let times = self.0.lock();
        let idle = if times.holds > 0 { Duration::ZERO } else { times.active.elapsed() };
        budget::time_left(budget, times.running().saturating_sub(times.earlier_tasks), idle)
    }

    /// Waits until a time limit is reached. No event moves a limit nearer, so a plain sleep is
    /// enough.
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
