//! What the jobs of a scope have spent or set aside, in all processes.
//!
//! Spending is summed by hundredths of the period, and each sum counts until all of it is older than
//! the period. So a check costs the same however busy the scope is.

use std::time::Duration;

use flyball_policies::budget::{Amount, ScopeBudget};
use serde::{Deserialize, Serialize};

use super::error::StoreError;
use super::keys;
use super::txn::Txn;

/// A reservation this old has probably lost its job. It counts as spent, and nobody waits for it.
const ABANDONED_AFTER: Duration = Duration::from_secs(120);

/// The most that one model request can cost, reserved in its scope's budget.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reservation {
    /// The scope's table.
    pub(crate) window: String,
    /// `JOB.RUN.ID`. It is unique, which makes reserving and settling idempotent.
    pub(crate) name: String,
    pub(crate) budget: ScopeBudget,
    pub(crate) amount: Amount,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum ReservationResult {
    Held,
    /// The reservation fits only once other requests are settled.
    Later,
    /// The reservation does not fit beside this amount, which the scope has spent.
    Over(Amount),
}

#[derive(Serialize, Deserialize)]
struct SpendRow {
    at: Duration,
    kept_for: Duration,
    is_open: bool,
    amount: Amount,
}

pub(super) fn hold(
    txn: &mut Txn<'_>,
    hold: &Reservation,
    now: Duration,
) -> Result<ReservationResult, StoreError> {
    let (table, period) = (keys::window(&hold.window), hold.budget.period);
    let (mut spent, mut open) = (Amount::default(), Amount::default());
    for (name, mut row) in txn.table::<SpendRow>(&table)? {
        // A sum is dated a little ahead. One that lies further ahead comes from a clock that was wrong.
        if row.at > now.saturating_add(row.kept_for / 50) {
            row.at = now;
            txn.put(keys::named(&table, &name), &row)?;
        }
        let age = now.saturating_sub(row.at);
        match row.is_open && age < ABANDONED_AFTER && !is_of_earlier_run(&name, &hold.name) {
            _ if name == hold.name => return Ok(ReservationResult::Held),
            true => open = open + row.amount,
            false if age < period => spent = spent + row.amount,
            false if age >= row.kept_for => txn.remove(keys::named(&table, &name)),
            false => {}
        }
    }
    if (spent + hold.amount).within(hold.budget.limits()).is_err() {
        return Ok(ReservationResult::Over(spent));
    } else if (spent + open + hold.amount).within(hold.budget.limits()).is_err() {
        return Ok(ReservationResult::Later);
    }
    let row = SpendRow { at: now, kept_for: period, is_open: true, amount: hold.amount };
    txn.put(keys::named(&table, &hold.name), &row).map(|()| ReservationResult::Held)
}

/// Whether the reservation `name` is of the same job as `own`, but of another run, which has crashed.
fn is_of_earlier_run(name: &str, own: &str) -> bool {
    let mut same = name.split('.').zip(own.split('.')).map(|(a, b)| a == b);
    (same.next(), same.next()) == (Some(true), Some(false))
}

/// Replaces a reservation with what was really spent, which the caller has put in `amount`.
pub(super) fn settle(
    txn: &mut Txn<'_>,
    hold: &Reservation,
    now: Duration,
) -> Result<(), StoreError> {
    let (table, period) = (keys::window(&hold.window), hold.budget.period);
    if txn.get::<SpendRow>(&keys::named(&table, &hold.name))?.is_none() {
        return Ok(());
    }
    txn.remove(keys::named(&table, &hold.name));
    let grain = (period / 100).as_millis().max(1);
    let end = u64::try_from(now.as_millis().div_ceil(grain) * grain).unwrap_or(u64::MAX);
    let key = keys::numbered(&table, end);
    let (kept_for, amount) = match txn.get::<SpendRow>(&key)? {
        Some(sum) => (sum.kept_for.max(period), sum.amount + hold.amount),
        None => (period, hold.amount),
    };
    txn.put(key, &SpendRow { at: Duration::from_millis(end), kept_for, is_open: false, amount })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Memory;

    fn tokens(name: &str, tokens: u64) -> Reservation {
        let mut budget = ScopeBudget::default();
        (budget.period, budget.max_tokens) = (Duration::from_secs(1000), 100);
        Reservation {
            window: "w".into(),
            name: name.into(),
            budget,
            amount: Amount { tokens, usd: 0.0 },
        }
    }

    #[test]
    fn what_is_spent_counts_once_and_for_no_less_than_the_period() {
        let (mut memory, at) = (Memory::default(), Duration::from_secs);
        let txn = &mut Txn::new(&mut memory);
        for _sent_twice in 0..2 {
            assert!(matches!(hold(txn, &tokens("a", 90), at(1)), Ok(ReservationResult::Held)));
        }
        assert!(matches!(hold(txn, &tokens("b", 40), at(2)), Ok(ReservationResult::Later)));
        for _sent_twice in 0..2 {
            settle(txn, &tokens("a", 60), at(3)).unwrap();
        }
        assert!(matches!(
            hold(txn, &tokens("b", 41), at(1003)),
            Ok(ReservationResult::Over(Amount { tokens: 60, .. }))
        ));
        assert!(matches!(hold(txn, &tokens("b", 40), at(1003)), Ok(ReservationResult::Held)));
        assert!(matches!(hold(txn, &tokens("c", 60), at(1010)), Ok(ReservationResult::Held)));
    }

    #[test]
    fn spending_under_a_clock_that_ran_ahead_counts_for_one_period() {
        let (mut memory, at) = (Memory::default(), Duration::from_secs);
        let txn = &mut Txn::new(&mut memory);
        hold(txn, &tokens("a", 90), at(90_000)).unwrap();
        settle(txn, &tokens("a", 90), at(90_000)).unwrap();
        assert!(matches!(hold(txn, &tokens("b", 11), at(5)), Ok(ReservationResult::Over(_))));
        assert!(matches!(hold(txn, &tokens("b", 11), at(1005)), Ok(ReservationResult::Held)));
    }

    #[test]
    fn the_hold_of_a_job_that_crashed_counts_as_spent() {
        let mut memory = Memory::default();
        let txn = &mut Txn::new(&mut memory);
        hold(txn, &tokens("j.1.a", 90), Duration::ZERO).unwrap();
        let mut at_once = |name| hold(txn, &tokens(name, 11), Duration::ZERO).unwrap();
        assert!(matches!(at_once("j.1.b"), ReservationResult::Later));
        assert!(matches!(at_once("j.2.b"), ReservationResult::Over(_)));
        assert!(matches!(
            hold(txn, &tokens("b", 11), ABANDONED_AFTER),
            Ok(ReservationResult::Over(_))
        ));
    }
}
