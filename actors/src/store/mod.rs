//! The store: every entry, and the tables that follow from them.
//!
//! One process at a time holds the files and keeps the [`book`]. The others reach it through a
//! socket, and one of them takes over when it goes. Any request can safely be sent again.

mod book;
mod counting;
mod disk;
mod folder;
mod holder;
pub(crate) mod keys;
mod link;
mod objects;
pub(crate) mod outlays;
pub(crate) mod protocol;
pub mod replica;
pub mod rows;
mod runs;
mod served;
mod storage;
mod tables;
#[cfg(test)]
mod tests;
mod txn;
mod windows;

use std::path::PathBuf;
use std::sync::Arc;

pub use folder::{FORMAT, Lease};
pub(crate) use folder::{Lock, unique_name};
pub use protocol::StoreError;
pub use storage::{Changes, Memory, Storage};
use tokio::sync::{mpsc, oneshot};

use self::folder::Folder;
use self::link::Link;
use self::protocol::{Request, Response};
use self::replica::Replica;

/// Where a store is kept.
pub enum Place {
    /// In a state folder, which other processes may use at the same time.
    Folder(PathBuf),
    /// In a folder of its own, which is removed when the store closes.
    Temporary,
    /// In the given storage, with a temporary folder for the rest.
    Storage(Box<dyn Storage>),
    /// In a replica, with a state folder for the rest, or else a temporary one.
    Replica(Option<PathBuf>, Box<Replica>),
}

type Asked = (Request, oneshot::Sender<Result<Response, StoreError>>);

/// This process's handle on the store. The work is done in order, on a thread of its own.
#[derive(Clone, Debug)]
pub struct Store {
    requests: mpsc::Sender<Asked>,
    folder: Arc<Folder>,
    is_replica: bool,
}

impl Store {
    pub async fn open(place: Place) -> Result<Self, StoreError> {
        let (path, storage, replica) = match place {
            Place::Folder(path) => (Some(path), None, None),
            Place::Temporary => (None, None, None),
            Place::Storage(storage) => (None, Some(storage), None),
            Place::Replica(path, replica) => (path, None, Some(replica)),
        };
        let folder = Arc::new(path.map_or_else(Folder::temporary, |path| Folder::open(&path))?);
        let ((requests, queue), is_replica) = (mpsc::channel(16), replica.is_some());
        let mut link = Link::new(Arc::clone(&folder), storage);
        std::thread::Builder::new().name("flyball-store".into()).spawn(|| match replica {
            Some(mut replica) => work(move |request| replica.ask(request), queue),
            None => work(move |request| link.ask(request), queue),
        })?;
        let store = Self { requests, folder, is_replica };
        store.ask(Request::Signal).await?;
        Ok(store)
    }

    pub fn path(&self) -> &std::path::Path {
        self.folder.path()
    }

    /// Names this handle and its clones to the holder, which thereby knows an entry that is sent twice.
    pub(crate) fn writer(&self) -> String {
        self.folder.writer().to_owned()
    }

    /// Keeps retention away while all entries are read; `alone` is retention's side of that.
    pub(crate) async fn lock_history(&self, alone: bool) -> Result<Lock, StoreError> {
        let folder = Arc::clone(&self.folder);
        let locked = tokio::task::spawn_blocking(move || folder.lock_history(alone)).await;
        Ok(locked.map_err(|_| StoreError::Closed)??)
    }

    pub(crate) async fn ask(&self, request: Request) -> Result<Response, StoreError> {
        let (reply, response) = oneshot::channel();
        self.requests.send((request, reply)).await.map_err(|_| StoreError::Closed)?;
        response.await.map_err(|_| StoreError::Closed)?
    }

    fn ask_blocking(&self, request: Request) -> Result<Response, StoreError> {
        let (reply, response) = oneshot::channel();
        self.requests.blocking_send((request, reply)).map_err(|_| StoreError::Closed)?;
        response.blocking_recv().map_err(|_| StoreError::Closed)?
    }

    /// The right to drive `job`, unless another has it.
    pub fn try_lease(&self, job: &str) -> Result<Option<Lease>, StoreError> {
        self.folder.try_lease(job)
    }

    /// The job of a replica is driven on any machine, and another takes over if that one dies.
    pub(crate) fn is_leased(&self, job: &str) -> Result<bool, StoreError> {
        Ok(self.is_replica || self.folder.is_leased(job)?)
    }
}

fn work(
    mut ask: impl FnMut(&Request) -> Result<Response, StoreError>,
    mut queue: mpsc::Receiver<Asked>,
) {
    while let Some((request, reply)) = queue.blocking_recv() {
        let response = ask(&request);
        // An asker that is gone has crashed, and its successor asks again.
        if matches!(request, Request::Leave { .. }) {
            drop(ask);
            return drop(reply.send(response));
        }
        drop(reply.send(response));
    }
}
