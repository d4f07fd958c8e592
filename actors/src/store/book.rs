//! The holder's answers: it numbers and chains entries, and commits each request as a whole.

use std::time::{SystemTime, UNIX_EPOCH};

use super::protocol::{Request, Response, StoreError};
use super::rows::Head;
use super::storage::Storage;
use super::txn::Txn;
use super::{keys, objects, tables, windows};
use crate::entry::Entry;
use crate::record::Record;

/// A page ends at this many rows, or at the first row past this many bytes.
const PAGE: (usize, usize) = (512, 4 << 20);
/// A running job's head is bound into the store's chain at least this often.
const BIND_EVERY: u64 = 1024;

pub(super) fn answer(storage: &mut dyn Storage, request: &Request) -> Result<Response, StoreError> {
    match request {
        Request::Get { key } => {
            Ok(Response::Rows(storage.get(key)?.map(|it| (key.clone(), it)).into_iter().collect()))
        }
        Request::Scan { prefix, after } => page(storage, prefix, after).map(Response::Rows),
        Request::Entries { job, after, raw } => {
            entries(storage, job.as_deref(), *after, *raw).map(Response::Entries)
        }
        Request::Signal => change(storage, signal),
        Request::Commit { writer, first, entries } => change(storage, |txn| {
            let committed = txn.get::<u64>(&keys::writer(writer))?.unwrap_or(0);
            for (number, entry) in (*first..).zip(entries).filter(|(number, _)| *number > committed)
            {
                append(txn, Entry::clone(entry))?;
                txn.put(keys::writer(writer), &number)?;
            }
            signal(txn)
        }),
        Request::Leave { writer } => change(storage, |txn| {
            if txn.get::<u64>(&keys::writer(writer))?.is_some() {
                txn.remove(keys::writer(writer));
            }
            Ok(Response::Done)
        }),
        Request::Slots { windows, take } => {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            change(storage, |txn| windows::slots(txn, windows, *take, now).map(Response::Standings))
        }
        Request::ClearWindow { window } => {
            change(storage, |txn| windows::clear(txn, window).map(|()| Response::Done))
        }
        Request::Keep { rows } => objects::keep(storage, rows),
        Request::Present { keys } => objects::present(storage, keys),
        Request::Seal => change(storage, seal),
        Request::Prune { job } => change(storage, |txn| prune(txn, job)),
        Request::Import { entries } => change(storage, |txn| import(txn, entries)),
    }
}

fn change(
    storage: &mut dyn Storage,
    work: impl FnOnce(&mut Txn<'_>) -> Result<Response, StoreError>,
) -> Result<Response, StoreError> {
    let mut txn = Txn::new(storage);
    let response = work(&mut txn)?;
    txn.commit()?;
    Ok(response)
}

fn signal(txn: &mut Txn<'_>) -> Result<Response, StoreError> {
    Ok(Response::Signal(txn.get(keys::SIGNAL)?.unwrap_or(0)))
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

fn entries(
    storage: &mut dyn Storage,
    job: Option<&str>,
    after: u64,
    raw: bool,
) -> Result<Vec<Entry>, StoreError> {
    let table = job.map_or(keys::ENTRIES.into(), keys::chain);
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for (key, mut text) in page(storage, &table, &keys::numbered(&table, after))? {
        if job.is_some() {
            let stored =
                storage.get(&keys::numbered(keys::ENTRIES, serde_json::from_str(&text)?))?;
            text =
                stored.ok_or_else(|| StoreError::Damaged(format!("entry {text} was removed")))?;
        }
        let mut entry: Entry =
            serde_json::from_str(&text).map_err(|e| StoreError::Damaged(format!("{key}: {e}")))?;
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

fn head_key(entry: &Entry) -> String {
    keys::named(keys::HEADS, entry.job.as_deref().unwrap_or_default())
}

fn append(txn: &mut Txn<'_>, mut entry: Entry) -> Result<(), StoreError> {
    let record = tables::tabled(&entry)?;
    if let Some(record) = &record
        && tables::is_moot(txn, record)?
    {
        return Ok(());
    }
    let head: Head = txn.get(&head_key(&entry))?.unwrap_or_default();
    entry.id = txn.get::<u64>(keys::LAST_ID)?.unwrap_or(0) + 1;
    entry.seq = head.seq + 1;
    entry.chain_to(&head.hash)?;
    let bind = matches!(record, Some(Record::JobStarted { .. } | Record::JobEnded(_)))
        || entry.seq - head.bound >= BIND_EVERY;
    put(txn, &mut entry, head.bound, record)?;
    match entry.job {
        Some(job) if bind => {
            append(txn, Entry::of(None, &Record::JobHead { job, seq: entry.seq, hash: entry.hash }))
        }
        _ => Ok(()),
    }
}

/// Writes an entry that has its id and hash.
fn put(
    txn: &mut Txn<'_>,
    entry: &mut Entry,
    bound: u64,
    record: Option<Record>,
) -> Result<(), StoreError> {
    if let Some(raw) = entry.raw.take() {
        txn.put(keys::raw(entry.id), &raw)?;
    }
    txn.put(keys::numbered(keys::ENTRIES, entry.id), entry)?;
    txn.put(keys::LAST_ID.into(), &entry.id)?;
    txn.put(head_key(entry), &Head { seq: entry.seq, hash: entry.hash.clone(), bound })?;
    if let Some(job) = &entry.job {
        txn.put(keys::numbered(&keys::chain(job), entry.seq), &entry.id)?;
    }
    record.map_or(Ok(()), |record| tables::update(txn, entry, record))
}

fn seal(txn: &mut Txn<'_>) -> Result<Response, StoreError> {
    for (job, Head { seq, hash, bound }) in txn.table(keys::HEADS)? {
        if !job.is_empty() && bound < seq {
            append(txn, Entry::of(None, &Record::JobHead { job, seq, hash }))?;
        }
    }
    let head: Head = txn.get(keys::HEADS)?.unwrap_or_default();
    Ok(Response::Sealed { last_id: txn.get(keys::LAST_ID)?.unwrap_or(0), head: head.hash })
}

fn prune(txn: &mut Txn<'_>, job: &str) -> Result<Response, StoreError> {
    if let Some(Head { seq, hash, .. }) = txn.get(&keys::named(keys::HEADS, job))? {
        tables::remove_job(txn, job)?;
        append(txn, Entry::of(None, &Record::JobPruned { job: job.into(), seq, hash }))?;
    }
    Ok(Response::Done)
}

fn import(txn: &mut Txn<'_>, entries: &[Entry]) -> Result<Response, StoreError> {
    if txn.get::<u64>(keys::LAST_ID)?.is_some() {
        return Err(StoreError::NotEmpty);
    }
    for entry in entries {
        let bound = txn.get::<Head>(&head_key(entry))?.unwrap_or_default().bound;
        put(txn, &mut entry.clone(), bound, tables::tabled(entry)?)?;
    }
    Ok(Response::Done)
}
