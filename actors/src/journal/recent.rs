//! Keeps the records of recent conversations in memory, so that a turn reads only the entries that
//! were added since the turn before.

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Journal;
use super::log::TimedRecord;
use crate::record::Record;
use crate::record::entry::AuditEntry;
use crate::record::json_size;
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
    /// The last result of [`Past::fold`] over stored records, with their number.
    folded: Option<(usize, Box<dyn Any + Send + Sync>)>,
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
        self.bytes +=
            json_size(entry.raw.as_ref().unwrap_or(&entry.data)) + size_of::<TimedRecord>();
        self.records.extend(entry.record()?.map(|record| TimedRecord { time: entry.time, record }));
        (self.seq, self.hash) = (entry.seq, entry.hash);
        Ok(())
    }
}

impl Past {
    /// Applies every record to a new `T`. It goes on from the state that the turn before has reached, so
    /// `apply` must be the same each time for one `T`.
    pub fn fold<T: Any + Clone + Default + Send + Sync>(
        &mut self,
        apply: fn(&mut T, &Record),
    ) -> T {
        let earlier =
            self.read.folded.take().and_then(|(count, it)| Some((count, *it.downcast().ok()?)));
        let (count, mut state): (usize, T) = earlier.unwrap_or_default();
        let (stored, appended) = self.read.records.split_at(self.stored);
        stored.iter().skip(count).for_each(|it| apply(&mut state, &it.record));
        if self.stored >= MIN_RECORDS {
            self.read.folded = Some((self.stored, Box::new(state.clone())));
        }
        appended.iter().for_each(|it| apply(&mut state, &it.record));
        state
    }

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
