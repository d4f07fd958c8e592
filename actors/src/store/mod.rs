//! The store: every entry, and the tables that follow from them.
//!
//! One process at a time holds the files and keeps the [`book`]. The others reach it through a
//! socket, and one of them takes over when it goes. Any request can safely be sent again.

mod book;
mod disk;
mod folder;
mod holder;
pub(crate) mod keys;
mod link;
mod objects;
pub(crate) mod outlays;
pub(crate) mod protocol;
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

/// Where a store is kept.
pub enum Place {
    /// In a state folder, which other processes may use at the same time.
    Folder(PathBuf),
    /// In a folder of its own, which is removed when the store closes.
    Temporary,
    /// In the given storage, with a temporary folder for the rest.
    Storage(Box<dyn Storage>),
}

type Asked = (Request, oneshot::Sender<Result<Response, StoreError>>);

/// This process's handle on the store. The work is done in order, on a thread of its own.
#[derive(Clone, Debug)]
pub struct Store {
    requests: mpsc::Sender<Asked>,
    folder: Arc<Folder>,
}

impl Store {
    pub async fn open(place: Place) -> Result<Self, StoreError> {
        let (folder, storage) = match place {
            Place::Folder(path) => (Folder::open(&path)?, None),
            Place::Temporary => (Folder::temporary()?, None),
            Place::Storage(storage) => (Folder::temporary()?, Some(storage)),
        };
        let folder = Arc::new(folder);
        let (requests, queue) = mpsc::channel(16);
        let link = Link::new(Arc::clone(&folder), storage);
        std::thread::Builder::new().name("flyball-store".into()).spawn(|| work(link, queue))?;
        let store = Self { requests, folder };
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

    pub(crate) fn is_leased(&self, job: &str) -> Result<bool, StoreError> {
        self.folder.is_leased(job)
    }
}

fn work(mut link: Link, mut queue: mpsc::Receiver<Asked>) {
    while let Some((request, reply)) = queue.blocking_recv() {
        let response = link.ask(&request);
        // An asker that is gone has crashed, and its successor asks again.
        if matches!(request, Request::Leave { .. }) {
            drop(link);
            return drop(reply.send(response));
        }
        drop(reply.send(response));
    }
}
