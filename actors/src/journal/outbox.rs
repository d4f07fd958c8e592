//! The entries that were appended and are not yet on disk.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use tokio::sync::watch;

use crate::conventions::metric;
use crate::entry::Entry;
use crate::store::protocol::{Request, Response};
use crate::store::{Lease, Store, StoreError};

/// With this many entries waiting, jobs wait for the disk before they act again.
const BACKLOG: usize = 2048;

pub(super) struct Outbox {
    pub(super) store: Store,
    pub(super) signal: watch::Sender<u64>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    /// How many entries were committed. Those that wait are numbered on from there.
    synced: u64,
    /// Each keeps its job's lease, so that no other driver starts on a journal that lacks it.
    waiting: VecDeque<(Arc<Entry>, Option<Arc<Lease>>)>,
    failing: bool,
}

impl Outbox {
    pub(super) fn new(store: Store) -> Self {
        Self { store, signal: watch::Sender::new(0), queue: Mutex::default() }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds entries that will be committed together. Tells whether no commit is under way to follow them up.
    pub(super) fn push(
        &self,
        entries: impl IntoIterator<Item = Entry>,
        lease: Option<&Arc<Lease>>,
    ) -> bool {
        let entries: Vec<_> = entries.into_iter().map(Entry::readable).map(Arc::new).collect();
        let mut queue = self.queue();
        let was_empty = queue.waiting.is_empty();
        queue.waiting.extend(entries.into_iter().map(|entry| (entry, lease.cloned())));
        was_empty
    }

    pub(super) fn last_unsynced(&self) -> Option<u64> {
        let queue = self.queue();
        (!queue.waiting.is_empty()).then(|| queue.synced + queue.waiting.len() as u64)
    }

    pub(super) fn has_synced(&self, number: u64) -> bool {
        self.queue().synced >= number
    }

    pub(super) fn is_strained(&self) -> bool {
        let queue = self.queue();
        queue.failing || queue.waiting.len() >= BACKLOG
    }

    /// Commits all that waits, and learns the store's signal. After a failure all of it still waits.
    pub(super) async fn flush(&self) -> Result<(), StoreError> {
        let (through, commit) = {
            let queue = self.queue();
            let leased = queue.waiting.iter().filter(|(_, lease)| lease.is_some());
            let commit = Request::Commit {
                writer: self.store.writer(),
                first: queue.synced + 1,
                entries: queue.waiting.iter().map(|(entry, _)| Arc::clone(entry)).collect(),
                driven: leased.filter_map(|(entry, _)| entry.job.clone()).collect(),
            };
            (queue.synced + queue.waiting.len() as u64, commit)
        };
        let began = Instant::now();
        let answer = self.store.ask(commit).await;
        let mut queue = self.queue();
        if answer.is_ok() && queue.synced < through {
            metric::COMMIT_TIME.time(began.elapsed(), &[]);
        }
        queue.failing = answer.is_err() && !queue.waiting.is_empty();
        let signal = match answer? {
            Response::Signal(signal) => signal,
            other => return Err(other.unexpected()),
        };
        while queue.synced < through && queue.waiting.pop_front().is_some() {
            queue.synced += 1;
        }
        self.signal.send_if_modified(|known| std::mem::replace(known, signal) != signal);
        Ok(())
    }

    pub(super) async fn close(&self) -> Result<(), StoreError> {
        let flushed = if self.last_unsynced().is_some() { self.flush().await } else { Ok(()) };
        let left = self.store.ask(Request::Leave { writer: self.store.writer() }).await;
        self.queue().waiting.clear();
        flushed.and(left.map(drop))
    }
}
