//! How often each of many clients may do something.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use crate::rate::Rate;

/// The most clients that are told apart. Further ones share one allowance.
const MAX_CLIENTS: usize = 16_384;

/// Gives each client `max` uses at once, which come back evenly over the rate's `window`.
#[derive(Debug)]
pub struct Throttle<K> {
    rate: Rate,
    /// The time at which each client has all of its uses back.
    whole_at: HashMap<Option<K>, Duration>,
    swept: Duration,
}

impl<K: Copy + Eq + Hash> Throttle<K> {
    pub fn new(rate: Rate) -> Self {
        Self { rate, whole_at: HashMap::new(), swept: Duration::ZERO }
    }

    /// How long `client` has to wait for a use, if it has none left.
    pub fn wait(&self, client: K, now: Duration) -> Option<Duration> {
        let owed = self.whole_at.get(&self.key(client))?.saturating_sub(now);
        owed.saturating_add(self.each())
            .checked_sub(self.rate.window)
            .filter(|wait| !wait.is_zero())
    }

    /// Takes a use, or tells how long to wait for one.
    pub fn take(&mut self, client: K, now: Duration) -> Result<(), Duration> {
        if now.saturating_sub(self.swept) >= self.rate.window {
            self.whole_at.retain(|_, whole_at| *whole_at > now);
            self.swept = now;
        }
        self.wait(client, now).map_or(Ok(()), Err)?;
        let each = self.each();
        let whole_at = self.whole_at.entry(self.key(client)).or_default();
        *whole_at = now.max(*whole_at).saturating_add(each);
        Ok(())
    }

    fn each(&self) -> Duration {
        self.rate.window / self.rate.max.get()
    }

    fn key(&self, client: K) -> Option<K> {
        let has_room = self.whole_at.len() < MAX_CLIENTS;
        Some(client).filter(|client| has_room || self.whole_at.contains_key(&Some(*client)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn three_a_minute() -> Throttle<usize> {
        Throttle::new(Rate { max: 3.try_into().unwrap(), window: Duration::from_secs(60) })
    }

    #[test]
    fn uses_run_out_for_one_client_and_come_back_evenly() {
        let (mut throttle, at) = (three_a_minute(), Duration::from_secs);
        let taken = [0, 0, 0, 5, 20, 20].map(|second| throttle.take(1, at(second)));
        assert_eq!(taken, [Ok(()), Ok(()), Ok(()), Err(at(15)), Ok(()), Err(at(20))]);
        assert_eq!(throttle.take(2, at(20)), Ok(()));
    }

    #[test]
    fn a_crowd_of_clients_is_neither_free_nor_remembered_for_ever() {
        let mut throttle = three_a_minute();
        let admitted = (0..2 * MAX_CLIENTS).filter(|&it| throttle.take(it, Duration::ZERO).is_ok());
        assert_eq!(admitted.count(), MAX_CLIENTS + 3);
        throttle.take(0, Duration::from_secs(60)).unwrap();
        assert_eq!(throttle.whole_at.len(), 1);
    }

    #[test]
    fn the_longest_window_does_not_overflow() {
        let rate = Rate { max: 1.try_into().unwrap(), window: Duration::MAX };
        assert_eq!(Throttle::new(rate).take(1, Duration::from_secs(1)), Ok(()));
    }
}
