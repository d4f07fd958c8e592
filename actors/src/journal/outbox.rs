//! The entries that were appended and are not yet on disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::record::entry::AuditEntry;
use crate::store::protocol::{Commit, Leave};
use crate::store::{Lease, Store, StoreError};
use crate::telemetry::metric;

/// With this many entries waiting, jobs wait for the disk before they act again.
const BACKLOG: usize = 2048;

pub(crate) struct Outbox {
    pub(crate) store: Store,
    pub(crate) signal: watch::Sender<u64>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    /// How many entries were committed. Those that wait are numbered on from there.
    synced: u64,
    /// The waiting entries. Each holds its job's lease, so that no other driver starts before the
    /// entry is in the journal.
    waiting: VecDeque<(Arc<AuditEntry>, Option<Arc<Lease>>)>,
    failing: bool,
}

impl Outbox {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, signal: watch::Sender::new(0), queue: Mutex::default() }
    }

    /// Adds entries that will be committed together. Returns true if the outbox was empty, so that
    /// the AuditActor must be woken.
    pub(crate) fn push(
        &self,
        entries: impl IntoIterator<Item = AuditEntry>,
        lease: Option<&Arc<Lease>>,
    ) -> bool {
        let entries: Vec<_> = entries.into_iter().map(AuditEntry::readable).map(Arc::new).collect();
        let mut queue = self.queue.lock();
        let was_empty = queue.waiting.is_empty();
        queue.waiting.extend(entries.into_iter().map(|entry| (entry, lease.cloned())));
        was_empty
    }

    pub(crate) fn last_unsynced(&self) -> Option<u64> {
        let queue = self.queue.lock();
        (!queue.waiting.is_empty()).then(|| queue.synced + queue.waiting.len() as u64)
    }

    pub(crate) fn has_synced(&self, number: u64) -> bool {
        self.queue.lock().synced >= number
    }

    pub(crate) fn is_failing_or_behind(&self) -> bool {
        let queue = self.queue.lock();
        queue.failing || queue.waiting.len() >= BACKLOG
    }

    /// Commits all waiting entries, and updates the store's signal. After a failure they all still
    /// wait.
    pub(crate) async fn flush(&self) -> Result<(), StoreError> {
        let (through, commit) = {
            let queue = self.queue.lock();
            let leased = queue.waiting.iter().filter(|(_, lease)| lease.is_some());
            let commit = Commit {
                writer: self.store.writer(),
                first: queue.synced + 1,
                entries: queue.waiting.iter().map(|(entry, _)| Arc::clone(entry)).collect(),
                driven: leased.filter_map(|(entry, _)| entry.job.clone()).collect(),
            };
            (queue.synced + queue.waiting.len() as u64, commit)
        };
        let began = Instant::now();
        let answer = self.store.ask(commit).await;
        let mut queue = self.queue.lock();
        if answer.is_ok() && queue.synced < through {
            metric::COMMIT_TIME.time(began.elapsed(), &[]);
        }
        queue.failing = answer.is_err() && !queue.waiting.is_empty();
        let signal = answer?;
        while queue.synced < through && queue.waiting.pop_front().is_some() {
            queue.synced += 1;
        }
        self.signal.send_if_modified(|known| std::mem::replace(known, signal) != signal);
        Ok(())
    }

    pub(crate) async fn close(&self) -> Result<(), StoreError> {
        let flushed = if self.last_unsynced().is_some() { self.flush().await } else { Ok(()) };
        let left = self.store.ask(Leave { writer: self.store.writer() }).await;
        self.queue.lock().waiting.clear();
        flushed.and(left)
    }
}
