//! Derives the tables from the entries. The tables hold nothing else, so an import rebuilds them.

use flyball_policies::privacy::Class;

use super::error::StoreError;
use super::rows::{ApprovalRow, ChainHead, JobRow, JobSummary, WaitingRow};
use super::txn::Txn;
use super::{keys, service_tables, spending};
use crate::record::Record;
use crate::record::approval::ApprovalOutcome;
use crate::record::attempt::Sender;
use crate::record::ending::{Ending, Halt, Status};
use crate::record::entry::AuditEntry;
use crate::record::service::ScheduleRow;

/// The record of `entry`, if a table may depend on it. The entries of a step, which are most, are not parsed.
pub(super) fn tabled(entry: &AuditEntry) -> Result<Option<Record>, StoreError> {
    let is_tabled = ["job_", "cancel_", "approval_", "answer_", "folder_", "message_", "turn_"]
        .iter()
        .chain(&["schedule_", "webhook_", "store_", "reply_"])
        .any(|start| entry.kind.starts_with(start));
    Ok(if is_tabled { entry.record()? } else { None })
}

/// Whether `record` comes too late: a request is opened once, and its first answer stands.
pub(super) fn is_too_late(txn: &mut Txn<'_>, record: &Record) -> Result<bool, StoreError> {
    let mut row = |id| txn.get::<ApprovalRow>(&keys::named(keys::APPROVALS, id));
    Ok(match record {
        Record::ApprovalRequested(request) => row(&request.id)?.is_some(),
        Record::ApprovalEnded { id, .. } | Record::ApprovalEdited { id, .. } => {
            row(id)?.is_none_or(|row| row.ended.is_some())
        }
        Record::ReplyAwaited(call) => txn.get::<WaitingRow>(&keys::waiting(&call.id))?.is_some(),
        Record::ReplyGiven(reply) => {
            txn.get::<WaitingRow>(&keys::waiting(&reply.id))?.is_none_or(|row| row.reply.is_some())
        }
        Record::AnswerRemembered(answer) => {
            row(&answer.request)?.is_none_or(|row| row.ended.is_some())
        }
        _ => false,
    })
}

pub(super) fn update(
    txn: &mut Txn<'_>,
    entry: &AuditEntry,
    record: Record,
) -> Result<(), StoreError> {
    let job = entry.job.as_deref().unwrap_or_default();
    match record {
        Record::JobStarted { name, scope, workspace, origin, .. } => {
            service_tables::started(txn, job, origin.as_ref())?;
            let summary = JobSummary {
                id: job.to_owned(),
                name,
                scope,
                workspace,
                origin,
                status: Status::Running,
                reason: String::new(),
                explanation: String::new(),
                resume_at: None,
                started: entry.time,
                updated: entry.time,
                spent: Default::default(),
            };
            txn.put(
                keys::named(keys::JOBS, job),
                &JobRow { summary, cancel_requested: false, inbox: Vec::new() },
            )
        }
        Record::JobResumed { .. } => change_job(txn, job, |row| {
            // A `cancel` that came just after the job had finished is not meant for this run.
            row.cancel_requested &= !row.summary.status.is_finished();
            let summary = &mut row.summary;
            (summary.status, summary.reason, summary.updated) =
                (Status::Running, String::new(), entry.time);
            (summary.resume_at, summary.explanation) = (None, String::new());
        }),
        Record::JobEnded(Ending { halt, spent, .. }) => {
            if halt.status.is_finished() && halt.status != Status::Failed {
                for (id, _) in txn.table::<u64>(&keys::open(job))? {
                    end_approval(txn, entry, &id, ApprovalOutcome::Withdrawn)?;
                }
            }
            if halt.status == Status::Completed || halt.reason == Halt::CANCELLED {
                clear_waiting(txn, job)?;
            }
            change_job(txn, job, |row| {
                row.cancel_requested &= !halt.status.is_finished();
                let summary = &mut row.summary;
                summary.explanation = halt.explanation();
                (summary.status, summary.reason, summary.updated) =
                    (halt.status, halt.reason, entry.time);
                (summary.spent, summary.resume_at) = (spent, halt.resume_at);
            })
        }
        Record::CancelRequested {} => {
            change_job(txn, job, |row| row.cancel_requested = true)?;
            signal(txn, entry)
        }
        Record::MessagePosted { .. } => {
            change_job(txn, job, |row| row.inbox.push(entry.seq))?;
            signal(txn, entry)
        }
        Record::TurnStarted { by: Sender::Posted, .. }
        | Record::MessageAdded { by: Sender::Posted, .. } => {
            change_job(txn, job, |row| drop(row.inbox.drain(..row.inbox.len().min(1))))
        }
        Record::ApprovalRequested(request) => {
            txn.put(keys::named(&keys::open(job), &request.id), &entry.id)?;
            let row = ApprovalRow {
                entry: entry.id,
                tool: request.tool,
                ended: None,
                denial: String::new(),
                edit: None,
            };
            txn.put(keys::named(keys::APPROVALS, &request.id), &row)
        }
        Record::ApprovalEnded { id, outcome, .. } => end_approval(txn, entry, &id, outcome),
        Record::ApprovalEdited { id, .. } => {
            let key = keys::named(keys::APPROVALS, &id);
            txn.get(&key)?
                .map_or(Ok(()), |row| txn.put(key, &ApprovalRow { edit: Some(entry.id), ..row }))
        }
        Record::ReplyAwaited(call) => {
            txn.put(keys::waiting(&call.id), &WaitingRow { entry: entry.id, reply: None })
        }
        Record::ReplyGiven(reply) => {
            let key = keys::waiting(&reply.id);
            txn.get(&key)?
                .map_or(Ok(()), |row| txn.put(key, &WaitingRow { reply: Some(entry.id), ..row }))?;
            signal(txn, entry)
        }
        // A new message ends the calls that are open.
        Record::MessageReceived { .. } => clear_waiting(txn, job),
        Record::AnswerRemembered(answer) => {
            txn.put(keys::named(keys::REMEMBERED, &answer.id), &entry.data)?;
            signal(txn, entry)
        }
        Record::AnswerRevoked { id } => {
            txn.remove(keys::named(keys::REMEMBERED, &id));
            signal(txn, entry)
        }
        Record::FolderClassed(folder) => {
            let key = keys::named(keys::CLASSES, &folder.path.to_string_lossy());
            if folder.class == Class::Standard {
                txn.remove(key);
                return Ok(());
            }
            txn.put(key, &folder)
        }
        Record::JobHead { job, seq, .. } => {
            let key = keys::named(keys::HEADS, &job);
            txn.get::<ChainHead>(&key)?
                .map_or(Ok(()), |head| txn.put(key, &ChainHead { bound: seq, ..head }))
        }
        Record::JobAdopted { origin } => {
            change_job(txn, job, |row| row.summary.origin = Some(origin))
        }
        // A firing whose entries are lost must not be taken for one that was missed.
        Record::StoreRepaired { is_whole: false, .. } => {
            for (name, mut row) in txn.table::<ScheduleRow>(keys::SCHEDULES)? {
                (row.through, row.pending) = (row.through.max(entry.time), None);
                txn.put(keys::named(keys::SCHEDULES, &name), &row)?;
            }
            Ok(())
        }
        other => service_tables::update(txn, entry, other),
    }
}

/// Tells every process to look again at what its jobs wait for.
fn signal(txn: &mut Txn<'_>, entry: &AuditEntry) -> Result<(), StoreError> {
    txn.put(keys::SIGNAL.into(), &entry.id)
}

fn clear_waiting(txn: &mut Txn<'_>, job: &str) -> Result<(), StoreError> {
    txn.table::<WaitingRow>(&keys::waiting_in(job))?
        .iter()
        .for_each(|(id, _)| txn.remove(keys::waiting(id)));
    Ok(())
}

fn change_job(
    txn: &mut Txn<'_>,
    job: &str,
    change: impl FnOnce(&mut JobRow),
) -> Result<(), StoreError> {
    let key = keys::named(keys::JOBS, job);
    let Some(mut row) = txn.get(&key)? else { return Ok(()) };
    change(&mut row);
    txn.put(key, &row)
}

fn end_approval(
    txn: &mut Txn<'_>,
    entry: &AuditEntry,
    id: &str,
    outcome: ApprovalOutcome,
) -> Result<(), StoreError> {
    let key = keys::named(keys::APPROVALS, id);
    let Some(row) = txn.get::<ApprovalRow>(&key)? else { return Ok(()) };
    let denial = entry.data["denial"].as_str().unwrap_or_default().into();
    txn.put(key, &ApprovalRow { ended: Some((entry.time, outcome)), denial, ..row })?;
    txn.remove(keys::named(&keys::open(entry.job.as_deref().unwrap_or_default()), id));
    signal(txn, entry)
}

/// Removes a job's entries and rows.
pub(super) fn remove_job(txn: &mut Txn<'_>, job: &str) -> Result<(), StoreError> {
    let chain = keys::chain(job);
    for (seq, id) in txn.table::<u64>(&chain)? {
        let key = keys::numbered(keys::ENTRIES, id);
        if let Some(entry) = txn.get::<AuditEntry>(&key)? {
            spending::remove_for_job(txn, &entry);
            if let Some(Record::ApprovalRequested(request)) = tabled(&entry)? {
                txn.remove(keys::named(keys::APPROVALS, &request.id));
                txn.remove(keys::named(&keys::open(job), &request.id));
            }
        }
        for key in [key, keys::raw(id), keys::named(&chain, &seq)] {
            txn.remove(key);
        }
    }
    let pins = keys::pins(job);
    for (root, ()) in txn.table(&pins)? {
        txn.remove(keys::named(&pins, &root));
    }
    clear_waiting(txn, job)?;
    txn.remove(keys::named(keys::HEADS, job));
    txn.remove(keys::named(keys::JOBS, job));
    Ok(())
}
