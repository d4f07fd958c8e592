//! The tables that the service reads: schedules, each webhook's place in the journal, and spending.

use super::error::StoreError;
use super::keys;
use super::txn::Txn;
use crate::record::Record;
use crate::record::entry::AuditEntry;
use crate::record::service::{
    Fired, JobOrigin, SPEND_BUCKET_SECONDS, ScheduleFile, ScheduleRow, ScopeSpend,
};

pub(super) fn update(
    txn: &mut Txn<'_>,
    entry: &AuditEntry,
    record: Record,
) -> Result<(), StoreError> {
    match record {
        Record::ScheduleRead(read) => {
            let key = keys::named(keys::SCHEDULES, &read.name);
            let times =
                |file: &ScheduleFile| file.schedule.clone().map(|it| (it.cron, it.timezone));
            let (read, through) = (*read, entry.time);
            let row = match txn.get::<ScheduleRow>(&key)? {
                Some(row) if times(&row.read) == times(&read) => ScheduleRow { read, ..row },
                // Times that were not in force then were not missed.
                Some(row) => ScheduleRow { read, through: through.max(row.through), ..row },
                None => ScheduleRow { read, through, last: None, pending: None, last_job: None },
            };
            txn.put(key, &row)
        }
        Record::ScheduleRemoved { name } => {
            txn.remove(keys::named(keys::SCHEDULES, &name));
            Ok(())
        }
        Record::ScheduleFired { name, firing } => change(txn, &name, |row| {
            row.pending.take_if(|pending| pending.due == firing.due);
            if firing.outcome == Fired::Pending {
                row.pending = Some(firing.clone());
            }
            row.through = row.through.max(firing.due);
            row.last = Some(firing);
        }),
        Record::ScheduleRewound { name } => change(txn, &name, |row| row.through = entry.time),
        Record::WebhookAdded { hook } => txn.put(keys::named(keys::WEBHOOKS, &hook), &entry.id),
        Record::WebhookSettled { hook, entry, .. } => {
            txn.put(keys::named(keys::WEBHOOKS, &hook), &entry)
        }
        _ => Ok(()),
    }
}

/// Settles a firing in the commit that starts its job.
pub(super) fn started(
    txn: &mut Txn<'_>,
    job: &str,
    origin: Option<&JobOrigin>,
) -> Result<(), StoreError> {
    let Some(JobOrigin::Schedule { name }) = origin else { return Ok(()) };
    change(txn, name, |row| {
        (row.pending, row.last_job) = (None, Some(job.into()));
        if let Some(last) = row.last.as_mut().filter(|last| last.job.as_deref() == Some(job)) {
            last.outcome = Fired::Started;
        }
    })
}

fn change(
    txn: &mut Txn<'_>,
    name: &str,
    change: impl FnOnce(&mut ScheduleRow),
) -> Result<(), StoreError> {
    let key = keys::named(keys::SCHEDULES, name);
    let Some(mut row) = txn.get(&key)? else { return Ok(()) };
    change(&mut row);
    txn.put(key, &row)
}

/// Adds the usage of the model request in `entry`, if any, to the sum for its time.
pub(super) fn count_spend(txn: &mut Txn<'_>, entry: &AuditEntry) -> Result<(), StoreError> {
    let usage = &entry.data["usage"];
    if !usage.is_object() || entry.is_note() {
        return Ok(());
    }
    let second = u64::try_from(entry.time.as_second()).unwrap_or(0);
    let key = keys::numbered(keys::SPEND, second - second % SPEND_BUCKET_SECONDS);
    let mut sum: ScopeSpend = txn.get(&key)?.unwrap_or_default();
    let add = |sum: u64, name: &str| sum.saturating_add(usage[name].as_u64().unwrap_or(0));
    sum.requests = sum.requests.saturating_add(1);
    sum.input_tokens = add(sum.input_tokens, "input_tokens");
    sum.output_tokens = add(sum.output_tokens, "output_tokens");
    // JSON cannot hold an infinity.
    sum.cost_usd =
        f64::MAX.min(sum.cost_usd + entry.data["attempt"]["cost_usd"].as_f64().unwrap_or(0.0));
    txn.put(key, &sum)
}
