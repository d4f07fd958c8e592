//! The rate windows that all jobs and processes share.

use std::time::Duration;

use flyball_policies::rate::{self, Rate, Standing};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::keys;
use super::protocol::StoreError;
use super::txn::Txn;

#[derive(Serialize, Deserialize)]
struct Use {
    at: Duration,
    /// The longest window that any job has applied here. Uses are kept for that long.
    kept_for: Duration,
}

pub(super) fn slots(
    txn: &mut Txn<'_>,
    windows: &[(String, Rate)],
    take: bool,
    now: Duration,
) -> Result<Vec<Standing>, StoreError> {
    let tables = windows
        .iter()
        .map(|(name, _)| txn.table::<Use>(&keys::window(name)))
        .collect::<Result<Vec<_>, _>>()?;
    // A use that seems to lie ahead means that the clock was set back. It counts as made now.
    let standing = |rate, uses: &[(String, Use)]| {
        rate::standing(rate, uses.iter().map(|(_, it)| it.at.min(now)), now)
    };
    let standings: Vec<_> =
        windows.iter().zip(&tables).map(|((_, rate), uses)| standing(*rate, uses)).collect();
    if take && standings.iter().all(|standing| standing.remaining > 0) {
        for ((name, rate), uses) in windows.iter().zip(tables) {
            let table = keys::window(name);
            let newest = uses.first().map(|(_, newest)| newest);
            let kept_for = newest.map_or(rate.window, |newest| newest.kept_for.max(rate.window));
            let at = newest.map_or(now, |newest| now.max(newest.at + Duration::from_nanos(1)));
            for (key, _) in uses.iter().filter(|(_, old)| old.at + kept_for <= now) {
                txn.remove(keys::named(&table, key));
            }
            let newest_first = u64::MAX - u64::try_from(at.as_nanos()).unwrap_or(u64::MAX);
            txn.put(keys::numbered(&table, newest_first), &Use { at, kept_for })?;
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
