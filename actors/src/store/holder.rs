//! The process that holds the store, serving the others on a socket.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::{self, JoinHandle};

use nix::sys::socket;

use super::book;
use super::folder::{Folder, Lock};
use super::protocol::{self, Request, Response, StoreError};
use super::storage::Storage;

/// The most processes that are served at once. A further one waits its turn.
const MAX_GUESTS: usize = 512;

/// `None` once the holder has let go.
type Shared = Arc<Mutex<Option<Box<dyn Storage>>>>;

pub(super) struct Holder {
    storage: Shared,
    listener: Arc<UnixListener>,
    porter: Option<JoinHandle<()>>,
    _lock: Lock,
}

impl Holder {
    /// Guests are served on threads, so that they do not depend on what this process does meanwhile.
    pub(super) fn start(
        folder: &Arc<Folder>,
        lock: Lock,
        storage: Box<dyn Storage>,
    ) -> io::Result<Self> {
        let path = folder.socket();
        fs::remove_file(&path).or_else(|error| {
            if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }
        })?;
        let listener = Arc::new(UnixListener::bind(&path)?);
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        let storage = Arc::new(Mutex::new(Some(storage)));
        let (door, shared, folder) =
            (Arc::clone(&listener), Arc::clone(&storage), Arc::downgrade(folder));
        let porter = thread::Builder::new()
            .name("flyball-porter".into())
            .spawn(move || admit(&door, &shared, &folder))?;
        Ok(Self { storage, listener, porter: Some(porter), _lock: lock })
    }

    pub(super) fn answer(&self, request: &Request) -> Result<Response, StoreError> {
        let mut storage = self.storage.lock().unwrap_or_else(PoisonError::into_inner);
        book::answer(storage.as_deref_mut().ok_or(StoreError::Closed)?, request)
    }
}

impl Drop for Holder {
    /// The storage is closed before the lock is freed, and a request in hand is finished first.
    fn drop(&mut self) {
        self.storage.lock().unwrap_or_else(PoisonError::into_inner).take();
        let woken = socket::shutdown(self.listener.as_raw_fd(), socket::Shutdown::Both).is_ok();
        if !woken || self.porter.take().is_some_and(|porter| porter.join().is_err()) {
            tracing::warn!("the store's socket did not close in order");
        }
    }
}

/// `None` once the holder has let go.
fn answer_guest(
    storage: &Shared,
    folder: &Weak<Folder>,
    request: &Request,
) -> Option<Result<Response, StoreError>> {
    let mut storage = storage.lock().unwrap_or_else(PoisonError::into_inner);
    let (storage, folder) = (storage.as_deref_mut()?, folder.upgrade()?);
    Some(check_leases(&folder, request).and_then(|()| book::answer(storage, request)))
}

/// A guest's last commit can wait in the socket after its death, until the job's next driver has
/// read the journal. It must not be written then.
fn check_leases(folder: &Folder, request: &Request) -> Result<(), StoreError> {
    if let Request::Commit { writer, driven, .. } = request {
        for job in driven {
            if !folder.was_last_leased_by(job, writer)? {
                return Err(StoreError::Io(format!("this process has lost its lease on `{job}`")));
            }
        }
    }
    Ok(())
}

fn admit(listener: &UnixListener, storage: &Shared, folder: &Weak<Folder>) {
    let mut guests: Vec<Weak<UnixStream>> = Vec::new();
    while storage.lock().unwrap_or_else(PoisonError::into_inner).is_some() {
        let served = listener.accept().and_then(|(stream, _)| {
            guests.retain(|guest| guest.strong_count() > 0);
            if guests.len() >= MAX_GUESTS {
                return Err(io::Error::other("too many processes use this state folder"));
            }
            let (stream, storage, folder) = (Arc::new(stream), Arc::clone(storage), folder.clone());
            guests.push(Arc::downgrade(&stream));
            thread::Builder::new()
                .name("flyball-guest".into())
                .spawn(move || serve(&stream, &storage, &folder))
        });
        match served {
            // The listener was shut down.
            Err(error) if error.kind() == ErrorKind::InvalidInput => break,
            Err(error) => {
                tracing::warn!(%error, "could not serve another process");
                thread::sleep(std::time::Duration::from_millis(50));
            }
            Ok(_) => {}
        }
    }
    for guest in guests.iter().filter_map(Weak::upgrade) {
        if let Err(error) = guest.shutdown(Shutdown::Both) {
            tracing::debug!(%error, "a guest of the store had already gone");
        }
    }
}

/// Ends with the connection. Whatever went wrong, the guest connects anew and asks again.
fn serve(mut guest: &UnixStream, storage: &Shared, folder: &Weak<Folder>) {
    while let Ok(request) = protocol::receive(&mut guest)
        && let Some(response) = answer_guest(storage, folder, &request)
        && protocol::send(&mut guest, &response).is_ok()
    {}
}
