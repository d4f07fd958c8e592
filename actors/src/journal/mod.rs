//! The journal: how facts get into the store, and how they are read back.
//!
//! Appending never waits. It puts an entry into the outbox, which outlives the AuditActor's
//! incarnations, and the actor commits what has gathered there as one group.

mod approvals;
pub(crate) mod audit;
mod chain;
mod export;
mod inbox;
mod jobs;
mod log;
mod outbox;
mod privacy;
mod retention;
mod served;
#[cfg(test)]
mod tests;
mod trail;

use std::sync::Arc;

pub use approvals::{AnswerError, Decided};
pub use chain::{Broken, Flaw, Verified};
pub use export::{AuditError, Export};
pub use inbox::Inbox;
pub use log::{Fact, JobLog};
pub use privacy::Transmission;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use served::Open;
use tokio::sync::watch;
pub use trail::{Filter, Trail};

use self::audit::AuditMessage;
use self::outbox::Outbox;
use crate::address::{Address, Down};
use crate::entry::Entry;
use crate::event::{Event, EventKind, Events, Observers};
use crate::record::{Level, Record};
use crate::store::protocol::{Request, Response};
use crate::store::{Lease, Store, StoreError};

/// This process's handle on the journal. Cheap to clone.
#[derive(Clone)]
pub struct Journal {
    outbox: Arc<Outbox>,
    audit: Address<AuditMessage>,
    observers: Arc<Observers>,
}

impl From<Down> for StoreError {
    fn from(down: Down) -> Self {
        Self::Down(down.0)
    }
}

impl Journal {
    pub(crate) fn new(store: Store, audit: Address<AuditMessage>) -> Self {
        Self { outbox: Arc::new(Outbox::new(store)), audit, observers: Arc::default() }
    }

    pub fn store(&self) -> &Store {
        &self.outbox.store
    }

    /// The events of every job of this process, from now on.
    pub fn subscribe(&self) -> Events {
        self.observers.subscribe()
    }

    /// Appends a fact that concerns no one job.
    pub(crate) fn append(&self, record: Record) {
        self.push(Entry::of(None, &record), None);
        if let Some(kind) = EventKind::of(record) {
            self.observers.publish(&Event::new(None, kind));
        }
    }

    /// Appends an embedder's own entry, durably. Tells false, and appends nothing, if there is no such job.
    pub async fn note(
        &self,
        job: Option<&str>,
        level: Level,
        kind: String,
        data: Value,
    ) -> Result<bool, StoreError> {
        if let Some(job) = job
            && self.job(job).await?.is_none()
        {
            // It may have started just now.
            self.sync().await?;
            if self.job(job).await?.is_none() {
                return Ok(false);
            }
        }
        self.ready().await?;
        self.push(Entry::note(job, level, kind, data), None);
        self.sync().await.map(|()| true)
    }

    fn push(&self, entry: Entry, lease: Option<Arc<Lease>>) {
        self.push_together([entry], lease.as_ref());
    }

    fn push_together(&self, entries: impl IntoIterator<Item = Entry>, lease: Option<&Arc<Lease>>) {
        if self.outbox.push(entries, lease) {
            self.audit.tell(AuditMessage::Wake);
        }
    }

    /// Waits until all that was appended so far would outlast a power cut.
    pub async fn sync(&self) -> Result<(), StoreError> {
        match self.outbox.last_unsynced() {
            Some(through) => {
                self.audit.ask(|reply| AuditMessage::Commit { through, reply }).await?
            }
            None => Ok(()),
        }
    }

    /// Has all that was appended so far committed at once, without waiting for that.
    pub(crate) fn hurry(&self) {
        self.audit.tell(AuditMessage::Due);
    }

    /// Returns at once, unless the store is failing or far behind. A job asks before each action.
    pub async fn ready(&self) -> Result<(), StoreError> {
        if self.outbox.is_strained() { self.sync().await } else { Ok(()) }
    }

    /// Changes whenever any process answers a request, revokes an answer, or cancels or posts to a job.
    pub(crate) fn signal(&self) -> watch::Receiver<u64> {
        self.outbox.signal.subscribe()
    }

    /// Commits what is left and lets go of the store. The AuditActor has stopped by now.
    pub(crate) async fn close(&self) -> Result<(), StoreError> {
        self.observers.close(None);
        self.outbox.close().await
    }

    pub(crate) async fn ask(&self, request: Request) -> Result<Response, StoreError> {
        self.audit.ask(|reply| AuditMessage::Query { request: request.clone(), reply }).await?
    }

    /// A page of the entries of one job with `seq` above `after`, or of all with `id` above it.
    pub(crate) async fn page(
        &self,
        job: Option<&str>,
        after: u64,
        raw: bool,
    ) -> Result<Vec<Entry>, StoreError> {
        match self.ask(Request::Entries { job: job.map(str::to_owned), after, raw }).await? {
            Response::Entries(entries) => Ok(entries),
            other => Err(other.unexpected()),
        }
    }

    /// A page of entries, as [`page`](Self::page) counts them, without raw values. Empty at the end.
    pub async fn entries(&self, job: Option<&str>, after: u64) -> Result<Vec<Entry>, StoreError> {
        self.page(job, after, false).await
    }

    async fn rows(&self, request: Request) -> Result<Vec<(String, String)>, StoreError> {
        match self.ask(request).await? {
            Response::Rows(rows) => Ok(rows),
            other => Err(other.unexpected()),
        }
    }

    async fn row<T: DeserializeOwned>(&self, key: String) -> Result<Option<T>, StoreError> {
        let rows = self.rows(Request::Get { key }).await?;
        Ok(rows.first().map(|(_, row)| serde_json::from_str(row)).transpose()?)
    }

    /// A whole table, in order, with the prefix taken off its keys.
    async fn table<T: DeserializeOwned>(
        &self,
        prefix: &str,
    ) -> Result<Vec<(String, T)>, StoreError> {
        let (mut table, mut after) = (Vec::new(), String::new());
        loop {
            let rows = self.rows(Request::Scan { prefix: prefix.to_owned(), after }).await?;
            let Some((last, _)) = rows.last() else { return Ok(table) };
            after = last.clone();
            for (key, row) in rows {
                table.push((key[prefix.len()..].to_owned(), serde_json::from_str(&row)?));
            }
        }
    }

    pub(crate) fn auditor(&self) -> audit::AuditActor {
        audit::AuditActor::new(Arc::clone(&self.outbox))
    }
}
