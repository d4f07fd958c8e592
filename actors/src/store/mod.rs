//! The store holds the journal's entries, the tables derived from them, and captured content. It
//! knows nothing of actors, tools or running jobs.
//!
//! One process at a time is the server, which has the files open. The others are its clients over a
//! socket, and one of them takes over when it exits. Every request is idempotent.

mod connection;
mod error;
mod files;
mod folder;
mod handler;
pub(crate) mod keys;
mod local;
mod objects;
pub(crate) mod protocol;
pub mod replica;
pub mod rows;
pub(crate) mod scope_spend;
mod server;
mod service_tables;
mod shared_limits;
mod socket;
mod spending;
mod staging;
mod storage;
mod suspend;
mod tables;
#[cfg(test)]
mod tests;
pub(crate) mod times;
mod txn;
mod windows;

use std::path::PathBuf;
use std::sync::Arc;

pub use error::StoreError;
pub(crate) use files::{Part, Salvage};
pub use folder::{FORMAT, Lease};
pub(crate) use folder::{Lock, unique_name};
pub use local::LocalRows;
pub(crate) use staging::{DamagedFolder, Staging};
pub use storage::{Memory, RowChanges, Storage};
pub use suspend::while_suspended;
use tokio::sync::{mpsc, oneshot};

use self::connection::StoreConnection;
use self::folder::StateFolder;
use self::protocol::{Leave, Request, Signal, StoreRequest, StoreResponse};
use self::replica::Replica;

/// No job can have this id, so its lease stands for the service.
pub const SERVICE_LEASE: &str = ".service";

/// Where a store is kept.
pub enum Location {
    /// The store is in a state folder, which other processes may use at the same time.
    Folder(PathBuf),
    /// The store is in a temporary folder, which is removed when the store closes.
    Temporary,
    /// The rows are in the given storage, and the locks and socket in a temporary folder.
    Storage(Box<dyn Storage>),
    /// The rows are in a replica. Locks and local rows are in the state folder, or else a temporary one.
    Replica(Option<PathBuf>, Box<Replica>),
}

type QueuedRequest = (StoreRequest, oneshot::Sender<Result<StoreResponse, StoreError>>);

/// This process's handle on the store. The work is done in order, on a thread of its own.
#[derive(Clone, Debug)]
pub struct Store {
    requests: mpsc::Sender<QueuedRequest>,
    folder: Arc<StateFolder>,
    is_replica: bool,
    is_on_disk: bool,
}

impl Store {
    pub async fn open(location: Location) -> Result<Self, StoreError> {
        let (path, storage, replica) = match location {
            Location::Folder(path) => (Some(path), None, None),
            Location::Temporary => (None, None, None),
            Location::Storage(storage) => (None, Some(storage), None),
            Location::Replica(path, replica) => (path, None, Some(replica)),
        };
        let folder =
            Arc::new(path.map_or_else(StateFolder::temporary, |path| StateFolder::open(&path))?);
        let ((requests, queue), is_replica) = (mpsc::channel(16), replica.is_some());
        let is_on_disk = !is_replica && storage.is_none();
        let mut connection = StoreConnection::new(Arc::clone(&folder), storage);
        std::thread::Builder::new().name("flyball-store".into()).spawn(|| match replica {
            Some(mut replica) => work(move |request| replica.ask(request), queue),
            None => work(move |request| connection.ask(request), queue),
        })?;
        let store = Self { requests, folder, is_replica, is_on_disk };
        if let Err(error) = store.ask(Signal).await {
            // The folder's lock is free once this has an answer, which can only be the same error.
            _ = store.ask(Leave { writer: store.writer() }).await;
            return Err(error);
        }
        Ok(store)
    }

    pub fn path(&self) -> &std::path::Path {
        self.folder.path()
    }

    /// The rows that describe this machine. A replica uses those of its state folder.
    pub fn local_rows(&self) -> LocalRows {
        LocalRows(Arc::clone(&self.folder))
    }

    /// A store of format 1 has no such index while it is read-only, or served by the last release.
    pub(crate) fn has_time_index(&self) -> Result<bool, StoreError> {
        Ok(!self.is_on_disk || !self.folder.is_format_1()?)
    }

    /// Identifies this handle and its clones to the server, so that it can skip an entry sent twice.
    pub(crate) fn writer(&self) -> String {
        self.folder.writer().to_owned()
    }

    /// Locks out retention while all entries are read.
    pub(crate) async fn share_history(&self) -> Result<Lock, StoreError> {
        Ok(self.lock_history(false, folder::SHARED_LOCK_TIMEOUT).await?)
    }

    /// Locks the past entries, `alone` to remove some. After `wait` it fails with `ResourceBusy`.
    pub(crate) async fn lock_history(
        &self,
        alone: bool,
        wait: std::time::Duration,
    ) -> std::io::Result<Lock> {
        let folder = Arc::clone(&self.folder);
        tokio::task::spawn_blocking(move || folder.lock_history(alone, wait)).await?
    }

    pub(crate) async fn ask<R: Request>(&self, request: R) -> Result<R::Response, StoreError> {
        let (reply, response) = oneshot::channel();
        self.requests.send((request.into(), reply)).await.map_err(|_| StoreError::Closed)?;
        R::response(response.await.map_err(|_| StoreError::Closed)??)
    }

    fn ask_blocking<R: Request>(&self, request: R) -> Result<R::Response, StoreError> {
        let (reply, response) = oneshot::channel();
        self.requests.blocking_send((request.into(), reply)).map_err(|_| StoreError::Closed)?;
        R::response(response.blocking_recv().map_err(|_| StoreError::Closed)??)
    }

    /// Takes the right to drive `job`, unless another driver has it.
    pub fn try_lease(&self, job: &str) -> Result<Option<Lease>, StoreError> {
        self.folder.try_lease(job)
    }

    /// A replica's job always counts as leased, since another machine takes over if its driver dies.
    pub(crate) fn is_leased(&self, job: &str) -> Result<bool, StoreError> {
        Ok(self.is_replica || self.folder.is_leased(job)?)
    }
}

fn work(
    mut ask: impl FnMut(&StoreRequest) -> Result<StoreResponse, StoreError>,
    mut queue: mpsc::Receiver<QueuedRequest>,
) {
    while let Some((request, reply)) = queue.blocking_recv() {
        let response = ask(&request);
        // A caller that no longer waits has crashed, and its successor sends the request again.
        if matches!(request, StoreRequest::Leave(_)) {
            drop(ask);
            return drop(reply.send(response));
        }
        drop(reply.send(response));
    }
}
