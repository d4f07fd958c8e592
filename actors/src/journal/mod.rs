//! The journal: how facts get into the store, and how they are read back.
//!
//! Appending never waits. It puts an entry into the outbox, which survives a restart of the
//! AuditActor, and that actor commits what has gathered there as one group.
//!
//! The journal must not know a run, the gate or any actor's code.

mod approvals;
mod cache;
mod chain;
mod export;
mod held;
mod inbox;
mod jobs;
mod kept_files;
mod log;
pub(crate) mod messages;
pub(crate) mod outbox;
mod outside;
mod privacy;
mod recent;
mod rechain;
mod repair;
mod retention;
mod service;
#[cfg(test)]
mod tests;
mod trail;
pub mod workspace_history;

use std::sync::Arc;

pub use approvals::{AnswerError, Decided};
pub use chain::{Broken, Flaw, Verified};
pub use export::{AuditError, Export};
pub use inbox::Inbox;
pub use log::{JobLog, TimedRecord};
pub use privacy::Transmission;
pub use recent::Past;
pub use repair::Repaired;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use service::OpenRequest;
use tokio::sync::watch;
pub use trail::{AuditFilter, Trail};

use self::messages::AuditMessage;
use self::outbox::Outbox;
use self::recent::Recent;
use crate::bus::address::{Address, Down};
use crate::bus::event::{Event, EventKind, Events, Observers};
use crate::record::entry::AuditEntry;
use crate::record::{AuditLevel, Record};
use crate::store::protocol::{Entries, Get, Request, Scan, StoreRequest};
use crate::store::{Lease, Store, StoreError, keys};

/// This process's handle on the journal. Cheap to clone.
#[derive(Clone)]
pub struct Journal {
    pub(crate) outbox: Arc<Outbox>,
    audit: Address<AuditMessage>,
    observers: Arc<Observers>,
    recent: Arc<Recent>,
}

impl From<Down> for StoreError {
    fn from(down: Down) -> Self {
        Self::Down(down.0)
    }
}

impl Journal {
    pub(crate) fn new(store: Store, audit: Address<AuditMessage>) -> Self {
        let (observers, recent) = Default::default();
        Self { outbox: Arc::new(Outbox::new(store)), audit, observers, recent }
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
        self.push(AuditEntry::of(None, &record), None);
        if let Some(kind) = EventKind::of(record) {
            self.observers.publish(&Event::new(None, kind));
        }
    }

    /// Appends an embedder's own entry, durably. If there is no such job, it appends nothing and
    /// returns false.
    pub async fn note(
        &self,
        job: Option<&str>,
        level: AuditLevel,
        kind: String,
        data: Value,
    ) -> Result<bool, StoreError> {
        if let Some(job) = job
            && self.job(job).await?.is_none()
        {
            // The job may have started so recently that it is not committed yet.
            self.sync().await?;
            if self.job(job).await?.is_none() {
                return Ok(false);
            }
        }
        self.ready().await?;
        self.push(AuditEntry::note(job, level, kind, data), None);
        self.sync().await.map(|()| true)
    }

    fn push(&self, entry: AuditEntry, lease: Option<Arc<Lease>>) {
        self.push_together([entry], lease.as_ref());
    }

    fn push_together(
        &self,
        entries: impl IntoIterator<Item = AuditEntry>,
        lease: Option<&Arc<Lease>>,
    ) {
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

    /// Asks for an immediate commit of all that was appended so far, and does not wait for it.
    pub(crate) fn commit_soon(&self) {
        self.audit.tell(AuditMessage::Due);
    }

    /// Returns at once, unless the store is failing or far behind. A job asks before each action.
    pub async fn ready(&self) -> Result<(), StoreError> {
        if self.outbox.is_failing_or_behind() { self.sync().await } else { Ok(()) }
    }

    /// Returns a counter that changes whenever any process answers a request, revokes an answer, or
    /// cancels or posts to a job.
    pub(crate) fn signal(&self) -> watch::Receiver<u64> {
        self.outbox.signal.subscribe()
    }

    /// Commits what is left and lets go of the store. The AuditActor has stopped by now.
    pub(crate) async fn close(&self) -> Result<(), StoreError> {
        self.observers.close(None);
        self.outbox.close().await
    }

    pub(crate) async fn ask<R: Request>(&self, request: R) -> Result<R::Response, StoreError> {
        let request: StoreRequest = request.into();
        let query = |reply| AuditMessage::Query { request: request.clone(), reply };
        R::response(self.audit.ask(query).await??)
    }

    /// A page of the entries of one job with `seq` above `after`, or of all with `id` above it.
    pub(crate) async fn page(
        &self,
        job: Option<&str>,
        after: u64,
        raw: bool,
    ) -> Result<Vec<AuditEntry>, StoreError> {
        self.ask(Entries { job: job.map(str::to_owned), after, raw }).await
    }

    /// A page of entries, as [`page`](Self::page) counts them, without raw values. Empty at the end.
    pub async fn entries(
        &self,
        job: Option<&str>,
        after: u64,
    ) -> Result<Vec<AuditEntry>, StoreError> {
        self.page(job, after, false).await
    }

    /// The `seq` of the last entry of one job, or the `id` of the last of all. 0 if there is none.
    pub async fn end(&self, job: Option<&str>) -> Result<u64, StoreError> {
        #[derive(Deserialize)]
        struct Head {
            seq: u64,
        }
        let end = match job {
            Some(job) => self.row::<Head>(keys::named(keys::HEADS, job)).await?.map(|it| it.seq),
            None => self.row(keys::LAST_ID.into()).await?,
        };
        Ok(end.unwrap_or(0))
    }

    async fn row<T: DeserializeOwned>(&self, key: String) -> Result<Option<T>, StoreError> {
        let row = self.ask(Get { key }).await?;
        Ok(row.as_deref().map(serde_json::from_str).transpose()?)
    }

    /// A whole table, in order, with the prefix taken off its keys.
    async fn table<T: DeserializeOwned>(
        &self,
        prefix: &str,
    ) -> Result<Vec<(String, T)>, StoreError> {
        let (mut table, mut after) = (Vec::new(), String::new());
        loop {
            let rows = self.ask(Scan { prefix: prefix.to_owned(), after }).await?;
            let Some((last, _)) = rows.last() else { return Ok(table) };
            after = last.clone();
            for (key, row) in rows {
                table.push((key[prefix.len()..].to_owned(), serde_json::from_str(&row)?));
            }
        }
    }
}
