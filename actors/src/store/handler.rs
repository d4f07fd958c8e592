//! Answers the store's requests. It numbers and chains entries, and commits each request atomically.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;

use super::error::StoreError;
use super::protocol::{
    Adopt, ClearScope, ClearWindow, Commit, Compact, Entries, Get, Keep, Leave, Present, Prune,
    Scan, Slots, StoreRequest, StoreResponse,
};
use super::rows::{ChainHead, JobRow};
use super::storage::Storage;
use super::txn::Txn;
use super::{keys, scope_spend, tables, times, windows};
use crate::record::Record;
use crate::record::entry::AuditEntry;

/// A page ends at this many rows, or at the first row past this many bytes.
const PAGE: (usize, usize) = (512, 4 << 20);
/// A running job's head is bound into the store's chain at least this often.
const BIND_EVERY: u64 = 1024;

pub(super) fn answer(
    storage: &mut dyn Storage,
    request: &StoreRequest,
) -> Result<StoreResponse, StoreError> {
    match request {
        StoreRequest::Get(Get { key }) => Ok(StoreResponse::Rows(
            storage.get(key)?.map(|it| (key.clone(), it)).into_iter().collect(),
        )),
        StoreRequest::Scan(Scan { prefix, after }) => {
            page(storage, prefix, after).map(StoreResponse::Rows)
        }
        StoreRequest::Entries(Entries { job, after, raw }) => {
            entries(storage, job.as_deref(), *after, *raw).map(StoreResponse::Entries)
        }
        StoreRequest::Signal => change(storage, signal),
        StoreRequest::Commit(Commit { writer, first, entries, .. }) => {
            commit(storage, writer, *first, entries)
        }
        StoreRequest::Leave(Leave { writer }) => change(storage, |txn| {
            if txn.get::<u64>(&keys::writer(writer))?.is_some() {
                txn.remove(keys::writer(writer));
            }
            Ok(StoreResponse::Done)
        }),
        StoreRequest::Slots(Slots { windows, take }) => change(storage, |txn| {
            windows::slots(txn, windows, *take, now()).map(StoreResponse::Standings)
        }),
        StoreRequest::Hold(hold) => {
            change(storage, |txn| scope_spend::hold(txn, hold, now()).map(StoreResponse::Room))
        }
        StoreRequest::Settle(hold) => change(storage, |txn| {
            scope_spend::settle(txn, hold, now()).map(|()| StoreResponse::Done)
        }),
        StoreRequest::ClearScope(ClearScope { scope }) => change(storage, |txn| {
            windows::clear(txn, &keys::windows_of(scope)).map(|()| StoreResponse::Done)
        }),
        StoreRequest::ClearWindow(ClearWindow { window }) => change(storage, |txn| {
            windows::clear(txn, &keys::window(window)).map(|()| StoreResponse::Done)
        }),
        StoreRequest::Keep(Keep { rows }) => {
            storage.apply(rows.clone())?;
            Ok(StoreResponse::Done)
        }
        StoreRequest::Present(Present { keys }) => present(storage, keys),
        StoreRequest::Seal => change(storage, seal),
        StoreRequest::Prune(Prune { job, before }) => {
            change(storage, |txn| prune(txn, job, *before))
        }
        StoreRequest::Compact(Compact { token }) => {
            Ok(StoreResponse::Compacted(storage.compact(token)?))
        }
        StoreRequest::Adopt(Adopt { token }) => adopt(storage, token),
    }
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn change(
    storage: &mut dyn Storage,
    work: impl FnOnce(&mut Txn<'_>) -> Result<StoreResponse, StoreError>,
) -> Result<StoreResponse, StoreError> {
    let mut txn = Txn::new(storage);
    let response = work(&mut txn)?;
    txn.commit()?;
    Ok(response)
}

fn commit(
    storage: &mut dyn Storage,
    writer: &str,
    first: u64,
    entries: &[Arc<AuditEntry>],
) -> Result<StoreResponse, StoreError> {
    let mut numbers = first..=u64::MAX;
    for group in entries.chunks(storage.group().max(1)) {
        let mut txn = Txn::new(storage);
        let committed = txn.get::<u64>(&keys::writer(writer))?.unwrap_or(0);
        let mut last = None;
        for (entry, number) in group.iter().zip(&mut numbers).filter(|(_, it)| *it > committed) {
            append(&mut txn, entry)?;
            last = Some(number);
        }
        last.map(|last| txn.put(keys::writer(writer), &last)).transpose()?;
        txn.commit()?;
    }
    change(storage, signal)
}

fn signal(txn: &mut Txn<'_>) -> Result<StoreResponse, StoreError> {
    Ok(StoreResponse::Signal(txn.get(keys::SIGNAL)?.unwrap_or(0)))
}

fn present(storage: &mut dyn Storage, keys: &[String]) -> Result<StoreResponse, StoreError> {
    let mut rows = Vec::new();
    for key in keys {
        rows.extend(storage.get(key)?.map(|_| (key.clone(), String::new())));
    }
    Ok(StoreResponse::Rows(rows))
}

fn page(
    storage: &mut dyn Storage,
    prefix: &str,
    after: &str,
) -> Result<Vec<(String, String)>, StoreError> {
    let (mut rows, mut bytes) = (Vec::new(), 0);
    storage.scan(prefix, after, &mut |key, value| {
        bytes += value.len();
        rows.push((key, value));
        rows.len() < PAGE.0 && bytes < PAGE.1
    })?;
    Ok(rows)
}

pub(super) fn entries(
    storage: &mut dyn Storage,
    job: Option<&str>,
    after: u64,
    raw: bool,
) -> Result<Vec<AuditEntry>, StoreError> {
    let table = job.map_or(keys::ENTRIES.into(), keys::chain);
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for (key, mut text) in page(storage, &table, &keys::numbered(&table, after))? {
        if job.is_some() {
            let stored =
                storage.get(&keys::numbered(keys::ENTRIES, serde_json::from_str(&text)?))?;
            text =
                stored.ok_or_else(|| StoreError::Damaged(format!("entry {text} was removed")))?;
        }
        let mut entry: AuditEntry =
            serde_json::from_str(&text).map_err(|e| StoreError::Damaged(format!("{key}: {e}")))?;
        if let Some(job) = job
            && let expected = successor(entries.last().map_or(after, |last: &AuditEntry| last.seq))?
            && entry.seq != expected
        {
            return Err(StoreError::Damaged(format!("job `{job}` lacks its entry {expected}")));
        }
        if raw {
            entry.raw = storage
                .get(&keys::raw(entry.id))?
                .as_deref()
                .map(serde_json::from_str)
                .transpose()?;
        }
        entries.push(entry);
        bytes += text.len();
        if bytes >= PAGE.1 {
            break;
        }
    }
    Ok(entries)
}

fn head_key(entry: &AuditEntry) -> String {
    keys::named(keys::HEADS, entry.job.as_deref().unwrap_or_default())
}

/// Gives the next number. An import can bring any number, and wrapping would overwrite the first entries.
fn successor(number: u64) -> Result<u64, StoreError> {
    number
        .checked_add(1)
        .ok_or_else(|| StoreError::Damaged(format!("no entry can follow {number}")))
}

fn append(txn: &mut Txn<'_>, entry: &AuditEntry) -> Result<(), StoreError> {
    let record = tables::tabled(entry)?;
    if let Some(record) = &record
        && tables::is_too_late(txn, record)?
    {
        return Ok(());
    }
    let last: ChainHead = txn.get(&head_key(entry))?.unwrap_or_default();
    let (id, seq) = (successor(txn.get(keys::LAST_ID)?.unwrap_or(0))?, successor(last.seq)?);
    let (text, hash) = entry.line(id, seq, &last.hash)?;
    let head = ChainHead { seq, hash, bound: last.bound };
    let bind = matches!(record, Some(Record::JobStarted { .. } | Record::JobEnded(_)))
        || seq.saturating_sub(head.bound) >= BIND_EVERY;
    if let Some(raw) = &entry.raw {
        txn.put(keys::raw(id), raw)?;
    }
    put(txn, entry, (id, &head), text)?;
    if let Some(record) = record {
        tables::update(
            txn,
            &AuditEntry { id, seq, hash: head.hash.clone(), ..entry.clone() },
            record,
        )?;
    }
    match entry.job.as_ref().filter(|_| bind).cloned() {
        Some(job) => {
            append(txn, &AuditEntry::of(None, &Record::JobHead { job, seq, hash: head.hash }))
        }
        None => Ok(()),
    }
}

/// Writes `entry` at its place in the store and in its chain, as the `text` that was hashed.
fn put(
    txn: &mut Txn<'_>,
    entry: &AuditEntry,
    (id, head): (u64, &ChainHead),
    text: String,
) -> Result<(), StoreError> {
    txn.put_text(keys::numbered(keys::ENTRIES, id), text);
    txn.put(keys::LAST_ID.into(), &id)?;
    txn.put(head_key(entry), head)?;
    if let Some(job) = &entry.job {
        txn.put(keys::numbered(&keys::chain(job), head.seq), &id)?;
    }
    times::note(txn, id, entry.time)?;
    super::spending::count(txn, id, entry)
}

fn seal(txn: &mut Txn<'_>) -> Result<StoreResponse, StoreError> {
    for (job, ChainHead { seq, hash, bound }) in txn.table(keys::HEADS)? {
        if !job.is_empty() && bound < seq {
            append(txn, &AuditEntry::of(None, &Record::JobHead { job, seq, hash }))?;
        }
    }
    let head: ChainHead = txn.get(keys::HEADS)?.unwrap_or_default();
    Ok(StoreResponse::Sealed { last_id: txn.get(keys::LAST_ID)?.unwrap_or(0), head: head.hash })
}

fn prune(txn: &mut Txn<'_>, job: &str, before: Timestamp) -> Result<StoreResponse, StoreError> {
    let row = txn.get::<JobRow>(&keys::named(keys::JOBS, job))?;
    if row.is_some_and(|row| row.summary.status.is_finished())
        && let Some(ChainHead { seq, hash, .. }) = txn.get(&keys::named(keys::HEADS, job))?
        && let Some(id) = txn.get(&keys::numbered(&keys::chain(job), seq))?
        && let Some(last) = txn.get::<AuditEntry>(&keys::numbered(keys::ENTRIES, id))?
        && last.time < before
    {
        tables::remove_job(txn, job)?;
        if txn.get::<Timestamp>(keys::PRUNED_SINCE)?.is_none() {
            txn.put(keys::PRUNED_SINCE.into(), &Timestamp::now())?;
        }
        append(txn, &AuditEntry::of(None, &Record::JobPruned { job: job.into(), seq, hash }))?;
        return Ok(StoreResponse::Pruned(true));
    }
    Ok(StoreResponse::Pruned(false))
}

fn adopt(storage: &mut dyn Storage, token: &str) -> Result<StoreResponse, StoreError> {
    let mut txn = Txn::new(storage);
    if txn.get::<String>(keys::IMPORT)?.is_some_and(|done| done == token) {
        return Ok(StoreResponse::Done);
    } else if txn.get::<u64>(keys::LAST_ID)?.is_some() {
        return Err(StoreError::NotEmpty);
    }
    storage.adopt()?;
    Ok(StoreResponse::Done)
}

/// Adds entries that were numbered and chained elsewhere, as their text, and rows.
pub(super) fn restore(
    txn: &mut Txn<'_>,
    entries: &[String],
    rows: &[(String, String)],
) -> Result<(), StoreError> {
    for text in entries {
        let entry: AuditEntry = serde_json::from_str(text)?;
        let bound = txn.get::<ChainHead>(&head_key(&entry))?.unwrap_or_default().bound;
        let head = ChainHead { seq: entry.seq, hash: entry.hash.clone(), bound };
        put(txn, &entry, (entry.id, &head), text.clone())?;
        tables::tabled(&entry)?.map(|record| tables::update(txn, &entry, record)).transpose()?;
    }
    rows.iter().for_each(|(key, value)| txn.put_text(key.clone(), value.clone()));
    Ok(())
}
