//! The RateLimiterActor: hands out the slots of sliding windows.
//!
//! It owns what this process knows of each window: whether it is full, until when, and the queue of
//! those who wait for it, whom it serves in order of arrival. Each slot that it hands out is first
//! counted in the store, which all processes share, so neither a crash nor a second process refills
//! a window. After a crash the waiters ask again. A request that is sent again may take a second
//! slot, which errs on the safe side.

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use flyball_policies::budget::Budget;
use flyball_policies::rate::{Rate, Standing};
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::bus::address::answer;
use crate::journal::Journal;
use crate::record::Record;
use crate::run::Run;
use crate::store::protocol::{ClearWindow, Hold, Settle, Slots};
use crate::store::scope_spend::{Reservation, ReservationResult};
use crate::store::{StoreError, keys};

const OF_SCOPE: &str = "scope.";
/// A full window is read again at least this often, since another process may have reset it.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A window as a job applies it.
#[derive(Clone)]
pub(crate) struct AppliedWindow {
    /// The window's key under `[rate_limit]`.
    pub(crate) key: String,
    /// The window's name in the store. Jobs that use the same name share the window.
    shared: String,
    rate: Rate,
}

impl AppliedWindow {
    /// Returns the run's window under `key`, if it sets one. The key of a scope's window starts
    /// with `scope.`.
    pub(crate) fn of(run: &Run, key: &str) -> Option<Self> {
        let config = &run.config;
        let (rate, shared) = match key.strip_prefix(OF_SCOPE) {
            Some(key) => (config.scope_rates.get(key)?, keys::scoped(config.scope.as_ref()?, key)),
            None if key == "model" => (config.rates.get(key)?, format!("model {}", config.model)),
            None if key == "turns" => (config.rates.get(key)?, format!("turns {}", config.key)),
            None => (config.rates.get(key)?, key.to_owned()),
        };
        Some(Self { key: key.to_owned(), shared, rate })
    }

    /// The run's own window under `key` and that of its scope, as far as it sets them.
    pub(crate) fn both(run: &Run, key: &str) -> impl Iterator<Item = Self> + use<> {
        let of_scope =
            run.config.scope.as_ref().and_then(|_| Self::of(run, &format!("{OF_SCOPE}{key}")));
        Self::of(run, key).into_iter().chain(of_scope)
    }

    /// Returns the windows for a request to `model`, which is the endpoint and name of one of the
    /// run's models.
    pub(crate) fn of_model(run: &Run, model: &str) -> Vec<Self> {
        let mut windows = Vec::from_iter(Self::both(run, "model"));
        let own = windows.iter_mut().filter(|window| window.key == "model");
        own.for_each(|window| window.shared = format!("model {model}"));
        windows
    }

    fn id(&self) -> WindowId {
        (self.shared.clone(), self.rate.max, self.rate.window)
    }
}

/// A window's name in the store, with its rate. Jobs can apply different rates to the same uses.
type WindowId = (String, NonZeroU32, Duration);

/// Why no slot was taken: the full window that takes longest to get one.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NoSlot {
    pub(crate) wait: Duration,
    /// The window's key under `[rate_limit]`.
    pub(crate) key: String,
}

type SlotReply = RpcReplyPort<Result<Result<(), NoSlot>, StoreError>>;

/// A job that waits for a slot in each of its `windows`.
pub(crate) struct Waiter {
    pub(crate) windows: Vec<AppliedWindow>,
    /// If set, the wait ends without a slot once it is so long that this budget parks the job.
    pub(crate) parks_under: Option<Budget>,
    pub(crate) reply: SlotReply,
}

pub(crate) enum LimiterMessage {
    /// Takes a slot in all of the windows if all have one now, and otherwise in none.
    Take(Vec<AppliedWindow>, SlotReply),
    /// Joins the queue for a slot.
    Await(Box<Waiter>),
    /// The actor's own timer: a full window is due to be read again.
    Recheck,
    /// Tells how full each window is, and takes nothing.
    Standings(Vec<AppliedWindow>, RpcReplyPort<Result<Vec<Standing>, StoreError>>),
    Reset {
        run: Arc<Run>,
        window: AppliedWindow,
        reply: RpcReplyPort<Result<(), StoreError>>,
    },
    /// Reserves the most that a request can cost in the budget of its scope, which is one more
    /// shared window.
    Hold(Reservation, RpcReplyPort<Result<ReservationResult, StoreError>>),
    Settle(Reservation, RpcReplyPort<Result<(), StoreError>>),
}

/// A window that had no slot when it was last read.
struct FullWindow {
    read_at: Instant,
    /// The time from `read_at` to its next slot.
    wait: Duration,
}

impl FullWindow {
    fn recheck_at(&self) -> Instant {
        self.read_at + self.wait.min(RECHECK_INTERVAL)
    }
}

#[derive(Default)]
pub(crate) struct LimiterState {
    /// However many jobs wait for one of these, the store is not asked until its recheck is due.
    full: HashMap<WindowId, FullWindow>,
    /// The jobs that wait, in order of arrival. A halted one is dropped at the next recheck.
    waiters: VecDeque<Waiter>,
    timer: Option<AbortOnDropHandle<()>>,
}

impl LimiterState {
    fn known_full(&self, windows: &[AppliedWindow]) -> Option<NoSlot> {
        let full = windows.iter().filter_map(|window| {
            let FullWindow { read_at, wait } = self.full.get(&window.id())?;
            Some(NoSlot { wait: wait.saturating_sub(read_at.elapsed()), key: window.key.clone() })
        });
        full.max()
    }

    fn set_timer(&mut self, actor: ActorRef<LimiterMessage>) {
        let due = self.full.values().map(FullWindow::recheck_at).min();
        self.timer = due.filter(|_| !self.waiters.is_empty()).map(|due| {
            AbortOnDropHandle::new(tokio::spawn(async move {
                sleep_until(due).await;
                // Sending fails only if the actor has stopped, and then its waiters ask again.
                _ = actor.send_message(LimiterMessage::Recheck);
            }))
        });
    }
}

#[derive(Clone)]
pub(crate) struct RateLimiterActor(pub(crate) Journal);

impl RateLimiterActor {
    async fn slots(
        &self,
        windows: &[AppliedWindow],
        take: bool,
    ) -> Result<Vec<Standing>, StoreError> {
        let windows = windows.iter().map(|window| (window.shared.clone(), window.rate)).collect();
        self.0.ask(Slots { windows, take }).await
    }

    async fn take(
        &self,
        state: &mut LimiterState,
        windows: &[AppliedWindow],
    ) -> Result<Result<(), NoSlot>, StoreError> {
        let standings = self.slots(windows, true).await?;
        let mut longest = None;
        for (window, standing) in windows.iter().zip(standings) {
            if standing.remaining == 0 {
                let wait = standing.next_slot;
                state.full.insert(window.id(), FullWindow { read_at: Instant::now(), wait });
                longest = longest.max(Some(NoSlot { wait, key: window.key.clone() }));
            }
        }
        Ok(longest.map_or(Ok(()), Err))
    }

    /// Gives the free slots to the waiters, oldest first.
    async fn serve_waiters(&self, state: &mut LimiterState) {
        let now = Instant::now();
        state.full.retain(|_, window| window.recheck_at() > now);
        for waiter in std::mem::take(&mut state.waiters) {
            // A job that was halted has left, and must not use up a slot.
            if waiter.reply.is_closed() {
                continue;
            }
            let taken = match state.known_full(&waiter.windows) {
                Some(no_slot) => Ok(Err(no_slot)),
                None => self.take(state, &waiter.windows).await,
            };
            let parks = |wait| waiter.parks_under.as_ref().is_some_and(|it| it.parks(wait));
            match taken {
                Ok(Err(NoSlot { wait, .. })) if !parks(wait) => state.waiters.push_back(waiter),
                taken => answer(waiter.reply, taken),
            }
        }
    }

    async fn hold(&self, hold: Reservation) -> Result<ReservationResult, StoreError> {
        self.0.ask(Hold(hold)).await
    }

    async fn reset(&self, run: &Run, window: AppliedWindow) -> Result<(), StoreError> {
        run.log.append(Record::RateReset { window: window.key });
        self.0.sync().await?;
        self.0.ask(ClearWindow { window: window.shared }).await
    }
}

impl Actor for RateLimiterActor {
    type Msg = LimiterMessage;
    type State = LimiterState;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<Self::Msg>,
        (): (),
    ) -> Result<LimiterState, ActorProcessingErr> {
        Ok(LimiterState::default())
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        message: Self::Msg,
        state: &mut LimiterState,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            LimiterMessage::Take(windows, reply) => {
                // Those who already wait come first.
                self.serve_waiters(state).await;
                answer(reply, self.take(state, &windows).await);
            }
            LimiterMessage::Await(waiter) => {
                state.waiters.push_back(*waiter);
                self.serve_waiters(state).await;
            }
            LimiterMessage::Recheck => self.serve_waiters(state).await,
            LimiterMessage::Standings(windows, reply) => {
                answer(reply, self.slots(&windows, false).await)
            }
            LimiterMessage::Hold(hold, reply) => answer(reply, self.hold(hold).await),
            LimiterMessage::Settle(hold, reply) => answer(reply, self.0.ask(Settle(hold)).await),
            LimiterMessage::Reset { run, window, reply } => {
                state.full.retain(|(shared, ..), _| *shared != window.shared);
                answer(reply, self.reset(&run, window).await);
                self.serve_waiters(state).await;
            }
        }
        state.set_timer(myself);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream::{FuturesUnordered, StreamExt};
    use tokio::sync::oneshot;

    use super::*;
    use crate::actor::handles::Actors;
    use crate::store::Location;

    fn one_in(window: Duration) -> Vec<AppliedWindow> {
        let rate = Rate { max: NonZeroU32::MIN, window };
        vec![AppliedWindow { key: "tools".into(), shared: "tools".into(), rate }]
    }

    async fn take(actors: &Actors, windows: &[AppliedWindow]) -> Result<(), NoSlot> {
        let take = |reply| LimiterMessage::Take(windows.to_vec(), reply);
        actors.limiter.ask(take).await.unwrap().unwrap()
    }

    #[tokio::test]
    async fn waiters_get_their_slots_in_order_of_arrival() {
        let actors = Actors::start(Location::Temporary).await.unwrap();
        let windows = one_in(Duration::from_millis(30));
        let waiters = (0..6).map(|number| {
            let (reply, slot) = oneshot::channel();
            let waiter =
                Waiter { windows: windows.clone(), parks_under: None, reply: reply.into() };
            actors.limiter.tell(LimiterMessage::Await(Box::new(waiter)));
            async move { slot.await.unwrap().unwrap().map(|()| number).unwrap() }
        });
        let order: Vec<_> = FuturesUnordered::from_iter(waiters).collect().await;
        assert_eq!(order, [0, 1, 2, 3, 4, 5]);
    }

    #[tokio::test]
    async fn a_full_window_stays_full_after_a_crash_and_for_another_process() {
        let folder = tempfile::tempdir().unwrap();
        let start = async || Actors::start(Location::Folder(folder.path().into())).await.unwrap();
        let (first, second, windows) =
            (start().await, start().await, one_in(Duration::from_hours(1)));
        take(&first, &windows).await.unwrap();
        let mut events = first.journal.subscribe();
        first.kill("rate_limiter");
        events.next().await.unwrap();
        for actors in [first, second] {
            assert_eq!(take(&actors, &windows).await.unwrap_err().key, "tools");
        }
    }
}
