//! The rate windows that all jobs and processes share.
//!
//! A window's uses are numbered, so that taking a slot reads a few of them, however many there are.

use std::time::Duration;

use flyball_policies::rate::{self, Rate, Standing};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::error::StoreError;
use super::keys;
use super::txn::Txn;

/// The row, beside the times of a window's uses, that says which of them are kept.
const KEPT: &str = "kept";
/// The most old uses that are dropped for each new one.
const MAX_DROPPED: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
struct WindowBounds {
    oldest: u64,
    next: u64,
    /// The longest window that any job has applied here.
    lasting: Duration,
}

struct StoredWindow {
    table: String,
    kept: WindowBounds,
}

impl StoredWindow {
    fn read(txn: &mut Txn<'_>, name: &str) -> Result<Self, StoreError> {
        let table = keys::window(name);
        Ok(Self { kept: txn.get(&keys::named(&table, KEPT))?.unwrap_or_default(), table })
    }

    /// Reads the time of a use. An export that was made while jobs ran can lack one.
    fn time_of(&self, txn: &mut Txn<'_>, number: u64) -> Result<Duration, StoreError> {
        Ok(txn.get(&keys::numbered(&self.table, number))?.unwrap_or_default())
    }

    /// Dates to `now` the uses that lie ahead, as they do once the clock is set back. They would otherwise
    /// fill the window until the clock has caught up with them.
    fn redate(&self, txn: &mut Txn<'_>, now: Duration) -> Result<(), StoreError> {
        for number in (self.kept.oldest..self.kept.next).rev() {
            if self.time_of(txn, number)? <= now {
                break;
            }
            txn.put(keys::numbered(&self.table, number), &now)?;
        }
        Ok(())
    }

    fn standing(
        &self,
        txn: &mut Txn<'_>,
        rate: Rate,
        now: Duration,
    ) -> Result<Standing, StoreError> {
        let WindowBounds { oldest, next, .. } = self.kept;
        self.redate(txn, now)?;
        let before = |newer| self.time_of(txn, next - 1 - u64::from(newer));
        rate::standing_among(rate, next.saturating_sub(oldest), before, now)
    }

    fn take(mut self, txn: &mut Txn<'_>, rate: Rate, now: Duration) -> Result<(), StoreError> {
        let WindowBounds { oldest, next, lasting } = self.kept;
        self.kept = WindowBounds {
            oldest,
            next: next.saturating_add(1),
            lasting: lasting.max(rate.window),
        };
        for number in (oldest..next).take(MAX_DROPPED) {
            if self.time_of(txn, number)?.saturating_add(self.kept.lasting) > now {
                break;
            }
            txn.remove(keys::numbered(&self.table, number));
            self.kept.oldest += 1;
        }
        txn.put(keys::numbered(&self.table, next), &now)?;
        txn.put(keys::named(&self.table, KEPT), &self.kept)
    }
}

pub(super) fn slots(
    txn: &mut Txn<'_>,
    windows: &[(String, Rate)],
    take: bool,
    now: Duration,
) -> Result<Vec<Standing>, StoreError> {
    let standings =
        windows.iter().map(|(name, rate)| StoredWindow::read(txn, name)?.standing(txn, *rate, now));
    let standings = standings.collect::<Result<Vec<_>, _>>()?;
    if take && standings.iter().all(|standing| standing.remaining > 0) {
        for (name, rate) in windows {
            StoredWindow::read(txn, name)?.take(txn, *rate, now)?;
        }
    }
    Ok(standings)
}

/// Empties every window whose table starts with `prefix`.
pub(super) fn clear(txn: &mut Txn<'_>, prefix: &str) -> Result<(), StoreError> {
    for (key, IgnoredAny) in txn.table(prefix)? {
        txn.remove(keys::named(prefix, &key));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;
    use crate::store::{Memory, RowChanges, Storage};

    /// Storage that counts the rows that are read.
    #[derive(Default)]
    struct Counting(Memory, usize);

    impl Storage for Counting {
        fn get(&mut self, key: &str) -> io::Result<Option<String>> {
            self.1 += 1;
            self.0.get(key)
        }

        fn scan(
            &mut self,
            prefix: &str,
            after: &str,
            visit: &mut dyn FnMut(String, String) -> bool,
        ) -> io::Result<()> {
            self.0.scan(prefix, after, &mut |key, value| {
                self.1 += 1;
                visit(key, value)
            })
        }

        fn apply(&mut self, changes: RowChanges) -> io::Result<()> {
            self.0.apply(changes)
        }
    }

    #[test]
    fn uses_under_a_clock_that_ran_ahead_fill_the_window_only_for_its_length() {
        let (mut memory, at) = (Memory::default(), Duration::from_secs);
        let (txn, rate) =
            (&mut Txn::new(&mut memory), Rate { max: 2.try_into().unwrap(), window: at(10) });
        let mut take = |now| slots(txn, &[("w".into(), rate)], true, at(now)).unwrap()[0].remaining;
        assert_eq!([9000, 9001, 100, 105, 111, 112, 113].map(&mut take), [2, 1, 0, 0, 2, 1, 0]);
    }

    #[test]
    fn a_slot_in_a_wide_window_costs_a_few_reads_and_old_uses_go() {
        let mut storage = Counting::default();
        let rate = Rate { max: 1000.try_into().unwrap(), window: Duration::from_secs(5000) };
        let mut take = |second| {
            let (mut txn, now) = (Txn::new(&mut storage), Duration::from_secs(second));
            let standing = slots(&mut txn, &[("w".into(), rate)], true, now).unwrap()[0];
            txn.commit().unwrap();
            (standing.remaining, standing.next_slot.as_secs(), std::mem::take(&mut storage.1))
        };
        for second in 0..1000 {
            let (remaining, _, reads) = take(second.into());
            assert!(remaining == 1000 - second && reads < 20, "{remaining} after {reads} reads");
        }
        assert!(matches!(take(1200), (0, 3800, _)));
        assert!(matches!(take(5499), (500, 0, _)));
        assert!(matches!(take(20_000), (1000, 0, _)));
        assert_eq!(Txn::new(&mut storage).table::<IgnoredAny>(keys::WINDOWS).unwrap().len(), 2);
    }
}
