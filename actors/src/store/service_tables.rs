//! The tables that the service reads: schedules, and each webhook's place in the journal.

use super::error::StoreError;
use super::keys;
use super::txn::Txn;
use crate::record::Record;
use crate::record::entry::AuditEntry;
use crate::record::service::{Fired, JobOrigin, ScheduleFile, ScheduleRow};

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
            if !firing.manual {
                row.through = row.through.max(firing.due);
            }
            row.last = Some(firing);
        }),
        Record::SchedulePaused { name } => {
            txn.put(keys::named(keys::PAUSED, &name), &entry.time)?;
            change(txn, &name, |row| {
                let skipped =
                    row.pending.take().map(|it| it.without_job(Fired::Skipped, "paused".into()));
                row.last = skipped.or(row.last.take());
            })
        }
        Record::ScheduleResumed { name } => {
            txn.remove(keys::named(keys::PAUSED, &name));
            change(txn, &name, |row| row.through = row.through.max(entry.time))
        }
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
