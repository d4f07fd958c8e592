//! Stops a job in a store that is being filled, since the job may have done more than its entries say.

use flyball_policies::budget::Spent;

use super::TimedRecord;
use crate::record::Record;
use crate::record::ending::{Ending, Halt};
use crate::store::{Staging, StoreError};

/// Works out what a job has spent from its records.
pub(super) type CountSpent = fn(&[TimedRecord]) -> Spent;

/// The record that ends `job` as `entries_lost`.
pub(super) fn ending(
    staging: &mut Staging,
    job: &str,
    spent: CountSpent,
) -> Result<Record, StoreError> {
    let (mut past, mut after) = (Vec::new(), 0);
    loop {
        let entries = staging.entries(job, after)?;
        let Some(last) = entries.last() else { break };
        after = last.seq;
        for entry in entries {
            past.extend(entry.record()?.map(|record| TimedRecord { time: entry.time, record }));
        }
    }
    let (halt, spent) = (Halt::entries_lost(), spent(&past));
    Ok(Record::JobEnded(Ending { halt, output: String::new(), spent, copy: None }))
}
