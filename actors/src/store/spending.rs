//! Sums what models were paid, by quarters of an hour: for all jobs, which outlasts them, and for each.

use super::error::StoreError;
use super::keys;
use super::txn::Txn;
use crate::record::entry::AuditEntry;
use crate::record::service::{JobSpend, SPEND_BUCKET_SECONDS, ScopeSpend};

/// The start of the quarter of an hour and the usage of the model request in `entry`, if there is one.
fn spent_in(entry: &AuditEntry) -> Option<(u64, ScopeSpend)> {
    let usage = entry.data.get("usage").filter(|it| it.is_object() && !entry.is_note())?;
    let second = u64::try_from(entry.time.as_second()).unwrap_or(0);
    let [input_tokens, output_tokens] =
        ["input_tokens", "output_tokens"].map(|it| usage[it].as_u64().unwrap_or(0));
    let cost_usd = entry.data["attempt"]["cost_usd"].as_f64().unwrap_or(0.0);
    Some((
        second - second % SPEND_BUCKET_SECONDS,
        ScopeSpend { requests: 1, input_tokens, output_tokens, cost_usd },
    ))
}

fn job_key(start: u64, entry: &AuditEntry) -> String {
    keys::numbered(keys::JOB_SPEND, start) + entry.job.as_deref().unwrap_or_default()
}

/// Counts the entry `id`.
pub(super) fn count(txn: &mut Txn<'_>, id: u64, entry: &AuditEntry) -> Result<(), StoreError> {
    let Some((start, spent)) = spent_in(entry) else { return Ok(()) };
    let key = keys::numbered(keys::SPEND, start);
    let mut sum: ScopeSpend = txn.get(&key)?.unwrap_or_default();
    sum.add(&spent);
    txn.put(key, &sum)?;
    count_for_job(txn, id, entry)
}

/// Counts the entry `id` for its job, unless that was done before.
pub(super) fn count_for_job(
    txn: &mut Txn<'_>,
    id: u64,
    entry: &AuditEntry,
) -> Result<(), StoreError> {
    let Some((start, spent)) = spent_in(entry) else { return Ok(()) };
    let key = job_key(start, entry);
    let mut row: JobSpend = txn.get(&key)?.unwrap_or_default();
    if std::mem::replace(&mut row.through, id) >= id {
        return Ok(());
    }
    let model = entry.data["attempt"]["model"].as_str().unwrap_or_default();
    row.by_model.entry(model.into()).or_default().add(&spent);
    txn.put(key, &row)
}

/// Removes the row of its job that `entry` is counted in.
pub(super) fn remove_for_job(txn: &mut Txn<'_>, entry: &AuditEntry) {
    spent_in(entry).into_iter().for_each(|(start, _)| txn.remove(job_key(start, entry)));
}
