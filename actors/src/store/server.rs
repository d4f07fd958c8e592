//! The store's server, which has the files open and answers other processes on a socket.

use std::io;
use std::net::Shutdown;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::error::StoreError;
use super::folder::{Lock, StateFolder};
use super::protocol::{Commit, StoreRequest, StoreResponse};
use super::socket::{Listener, Stream};
use super::storage::Storage;
use super::{handler, protocol};

/// The most processes that are served at once. A further one waits its turn.
const MAX_CLIENTS: usize = 512;

/// The storage, or `None` once the server has shut down.
type ServerState = Arc<Mutex<Option<Box<dyn Storage>>>>;

pub(super) struct StoreServer {
    storage: ServerState,
    listener: Arc<Listener>,
    acceptor: Option<JoinHandle<()>>,
    _lock: Lock,
}

impl StoreServer {
    /// Starts serving. Clients get their own threads, so they do not depend on this process's runtime.
    pub(super) fn start(
        folder: &Arc<StateFolder>,
        lock: Lock,
        storage: Box<dyn Storage>,
    ) -> io::Result<Self> {
        let listener = Arc::new(folder.socket.listen()?);
        let storage = Arc::new(Mutex::new(Some(storage)));
        let (accepting, shared, folder) =
            (Arc::clone(&listener), Arc::clone(&storage), Arc::downgrade(folder));
        let acceptor = thread::Builder::new()
            .name("flyball-acceptor".into())
            .spawn(move || accept_clients(&accepting, &shared, &folder))?;
        Ok(Self { storage, listener, acceptor: Some(acceptor), _lock: lock })
    }

    pub(super) fn answer(&self, request: &StoreRequest) -> Result<StoreResponse, StoreError> {
        let mut storage = self.storage.lock();
        handler::answer(storage.as_deref_mut().ok_or(StoreError::Closed)?, request)
    }
}

impl Drop for StoreServer {
    /// Finishes the request in progress, and closes the storage before the lock is freed.
    fn drop(&mut self) {
        self.storage.lock().take();
        let woken = self.listener.wake().is_ok();
        if !woken || self.acceptor.take().is_some_and(|acceptor| acceptor.join().is_err()) {
            tracing::warn!("the store's socket did not close in order");
        }
    }
}

/// Answers a client's request, or gives `None` once the server has shut down.
fn answer_client(
    storage: &ServerState,
    folder: &Weak<StateFolder>,
    request: &StoreRequest,
) -> Option<Result<StoreResponse, StoreError>> {
    let mut storage = storage.lock();
    let (storage, folder) = (storage.as_deref_mut()?, folder.upgrade()?);
    Some(check_leases(&folder, request).and_then(|()| handler::answer(storage, request)))
}

/// A client's last commit can wait in the socket after its death, until the job's next driver has
/// read the journal. It must not be written then.
fn check_leases(folder: &StateFolder, request: &StoreRequest) -> Result<(), StoreError> {
    if let StoreRequest::Commit(Commit { writer, driven, .. }) = request {
        for job in driven {
            if !folder.was_last_leased_by(job, writer)? {
                return Err(StoreError::Io(format!("this process has lost its lease on `{job}`")));
            }
        }
    }
    Ok(())
}

fn accept_clients(listener: &Arc<Listener>, storage: &ServerState, folder: &Weak<StateFolder>) {
    let mut clients: Vec<Weak<Stream>> = Vec::new();
    while storage.lock().is_some() {
        let served = listener.accept().and_then(|stream| {
            clients.retain(|client| client.strong_count() > 0);
            if clients.len() >= MAX_CLIENTS {
                return Err(io::Error::other("too many processes use this state folder"));
            }
            let (stream, storage, folder) = (Arc::new(stream), Arc::clone(storage), folder.clone());
            clients.push(Arc::downgrade(&stream));
            let listener = Arc::clone(listener);
            thread::Builder::new()
                .name("flyball-client".into())
                .spawn(move || listener.admit(&stream).map(|()| serve(&stream, &storage, &folder)))
        });
        match served {
            // The listener was shut down.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => break,
            Err(error) => {
                tracing::warn!(%error, "could not serve another process");
                thread::sleep(std::time::Duration::from_millis(50));
            }
            Ok(_) => {}
        }
    }
    for client in clients.iter().filter_map(Weak::upgrade) {
        if let Err(error) = client.shutdown(Shutdown::Both) {
            tracing::debug!(%error, "a client of the store had already gone");
        }
    }
}

/// Serves one client until its connection ends. After any failure, the client reconnects and retries.
fn serve(mut client: &Stream, storage: &ServerState, folder: &Weak<StateFolder>) {
    while let Ok(request) = protocol::receive(&mut client)
        && let Some(response) = answer_client(storage, folder, &request)
        && protocol::send(&mut client, &response).is_ok()
    {}
}
