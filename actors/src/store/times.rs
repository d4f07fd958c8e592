//! The index from a time to the first entry that can be from then or later.
//!
//! Entries are not in the order of their times: processes commit late, and clocks are set back. So
//! the index has each second in which an entry passed all earlier ones.

use jiff::Timestamp;
use serde::Deserialize;

use super::error::StoreError;
use super::storage::Storage;
use super::txn::Txn;
use super::{keys, spending};
use crate::record::entry::AuditEntry;

/// How many entries a migration indexes in one commit.
const BATCH: usize = 16_384;

/// Counts from 1, so that the index of a store without entries is before every time.
fn second(time: Timestamp) -> u64 {
    u64::try_from(time.as_second()).unwrap_or(0) + 1
}

/// The first row after this key names the first entry that can be from `time` or later.
pub(crate) fn key_before(time: Timestamp) -> String {
    keys::numbered(keys::TIMES, second(time) - 1)
}

/// Indexes the entry `id`, which follows all that were indexed before.
pub(super) fn note(txn: &mut Txn<'_>, id: u64, time: Timestamp) -> Result<(), StoreError> {
    let latest = match txn.latest_second {
        Some(latest) => latest,
        None => txn.get(keys::LATEST_SECOND)?.unwrap_or(0),
    };
    let second = second(time);
    txn.latest_second = Some(latest.max(second));
    if second > latest {
        txn.put(keys::numbered(keys::TIMES, second), &id)?;
        txn.put(keys::LATEST_SECOND.into(), &second)?;
    }
    Ok(())
}

/// Indexes the entries of a store of format 1, and sums what each job has spent. After an interruption it can start again.
pub(super) fn index_all(storage: &mut dyn Storage) -> Result<(), StoreError> {
    #[derive(Deserialize)]
    struct Stamp {
        id: u64,
        time: Timestamp,
    }
    let mut after = String::new();
    loop {
        let (mut stamps, mut requests) = (Vec::new(), Vec::new());
        storage.scan(keys::ENTRIES, &after.clone(), &mut |key, text| {
            after = key;
            stamps.push(serde_json::from_str::<Stamp>(&text));
            if text.contains(r#""usage":{"#) {
                requests.extend(serde_json::from_str::<AuditEntry>(&text));
            }
            stamps.len() < BATCH && requests.len() < BATCH / 16
        })?;
        if stamps.is_empty() {
            return Ok(());
        }
        let mut txn = Txn::new(storage);
        // An entry that cannot be read is for `audit verify` to name, and must not keep the store closed.
        for Stamp { id, time } in stamps.into_iter().flatten() {
            note(&mut txn, id, time)?;
        }
        requests.iter().try_for_each(|it| spending::count_for_job(&mut txn, it.id, it))?;
        txn.commit()?;
    }
}
