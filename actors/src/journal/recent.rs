//! Keeps the records of recent conversations in memory, so that a turn reads only the entries that
//! were added since the turn before.

use std::collections::VecDeque;
use std::io;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Journal;
use super::log::TimedRecord;
use crate::record::entry::AuditEntry;
use crate::store::StoreError;

/// The most that is kept, counted as the entries' JSON. The jobs that were used last stay.
const MAX_BYTES: usize = 64 << 20;
/// A job with fewer records is quickly read again.
const MIN_RECORDS: usize = 100;

#[derive(Default)]
struct Read {
    job: String,
    records: Vec<TimedRecord>,
    /// The `seq` and the hash of the last entry that was read.
    seq: u64,
    hash: String,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Recent(Mutex<VecDeque<Read>>);

/// A job's records, with their raw values. Those that came from the store are kept when this is dropped.
pub struct Past {
    read: Read,
    /// How many of the records came from the store.
    stored: usize,
    recent: Arc<Recent>,
}

impl Journal {
    /// Gives what [`past`](Self::past) gives, and reads only what it has not read lately.
    pub async fn recall(&self, job: &str) -> Result<Past, StoreError> {
        self.sync().await?;
        let mut read = self.recent.take(job);
        let mut entries = self.page(Some(job), read.seq.saturating_sub(1), true).await?;
        // The job may have been pruned since, and its id given to another.
        if read.seq > 0 && entries.first().is_none_or(|it| it.hash != read.hash) {
            (read, entries) = (Read::default(), self.page(Some(job), 0, true).await?);
        }
        while !entries.is_empty() {
            let known = read.seq;
            entries.into_iter().filter(|it| it.seq > known).try_for_each(|it| read.add(it))?;
            entries = self.page(Some(job), read.seq, true).await?;
        }
        read.job = job.into();
        Ok(Past { stored: read.records.len(), read, recent: Arc::clone(&self.recent) })
    }
}

impl Recent {
    pub(super) fn forget(&self, job: &str) {
        self.take(job);
    }

    fn take(&self, job: &str) -> Read {
        let mut all = self.0.lock();
        all.iter().position(|it| it.job == job).and_then(|at| all.remove(at)).unwrap_or_default()
    }
}

impl Read {
    fn add(&mut self, entry: AuditEntry) -> Result<(), StoreError> {
        serde_json::to_writer(
            ByteCount(&mut self.bytes),
            entry.raw.as_ref().unwrap_or(&entry.data),
        )?;
        self.bytes += size_of::<TimedRecord>();
        self.records.extend(entry.record()?.map(|record| TimedRecord { time: entry.time, record }));
        (self.seq, self.hash) = (entry.seq, entry.hash);
        Ok(())
    }
}

struct ByteCount<'a>(&'a mut usize);

impl io::Write for ByteCount<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        *self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Past {
    /// Adds a record that the caller has appended to the journal.
    pub fn push(&mut self, record: TimedRecord) {
        self.read.records.push(record);
    }
}

impl Extend<TimedRecord> for Past {
    fn extend<T: IntoIterator<Item = TimedRecord>>(&mut self, records: T) {
        self.read.records.extend(records);
    }
}

impl Deref for Past {
    type Target = [TimedRecord];

    fn deref(&self) -> &[TimedRecord] {
        &self.read.records
    }
}

impl Drop for Past {
    fn drop(&mut self) {
        let mut read = std::mem::take(&mut self.read);
        if self.stored < MIN_RECORDS || read.bytes > MAX_BYTES {
            return;
        }
        read.records.truncate(self.stored);
        let (mut all, mut bytes) = (self.recent.0.lock(), read.bytes);
        all.retain(|it| {
            bytes += it.bytes;
            it.job != read.job && bytes <= MAX_BYTES
        });
        all.push_front(read);
    }
}
