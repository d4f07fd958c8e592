//! A process's way to the store: as its holder, or as a guest of the process that is.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::disk::Disk;
use super::folder::Folder;
use super::holder::Holder;
use super::protocol::{self, Request, Response, StoreError};
use super::runs::Runs;
use super::storage::Storage;

/// How long a holder may be silent or absent before a request fails.
const PATIENCE: Duration = Duration::from_secs(30);

enum Role {
    Holder(Holder),
    Guest(UnixStream),
}

pub(super) struct Link {
    role: Option<Role>,
    /// Takes the place of sled, if given.
    storage: Option<Box<dyn Storage>>,
    folder: Arc<Folder>,
}

impl Link {
    pub(super) fn new(folder: Arc<Folder>, storage: Option<Box<dyn Storage>>) -> Self {
        Self { role: None, storage, folder }
    }

    /// A failure names the folder, since its disk need not be the workspace's.
    pub(super) fn ask(&mut self, request: &Request) -> Result<Response, StoreError> {
        self.insist(request).map_err(|error| match error {
            StoreError::Io(cause) => {
                StoreError::Io(format!("{}: {cause}", self.folder.path().display()))
            }
            other => other,
        })
    }

    /// Asks until a holder answers, becoming the holder if there is none.
    fn insist(&mut self, request: &Request) -> Result<Response, StoreError> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.attempt(request) {
                Ok(response) => return response,
                Err(error) if !holder_is_away(&error) => return Err(error.into()),
                Err(error) if Instant::now() >= deadline => {
                    let advice = "if a flyball process is suspended, continue or end it";
                    return Err(StoreError::Io(format!(
                        "the process that holds it does not answer ({error}); {advice}"
                    )));
                }
                Err(_) => std::thread::sleep(Duration::from_millis(2)),
            }
        }
    }

    fn attempt(&mut self, request: &Request) -> io::Result<Result<Response, StoreError>> {
        let mut role = self.role.take().map_or_else(|| self.join(), Ok)?;
        let response = match &mut role {
            Role::Holder(holder) => holder.answer(request),
            Role::Guest(stream) => {
                protocol::send(stream, request)?;
                protocol::receive(stream)?
            }
        };
        self.role = Some(role);
        Ok(response)
    }

    fn join(&mut self) -> io::Result<Role> {
        if let Some(lock) = self.folder.try_hold()? {
            let storage = match self.storage.take() {
                Some(storage) => storage,
                None => Box::new(Runs::new(Disk::new(self.folder.data()?))),
            };
            return Holder::start(&self.folder, lock, storage).map(Role::Holder);
        }
        let stream =
            UnixStream::connect(self.folder.socket()).map_err(|error| match error.kind() {
                // The new holder has yet to make the socket.
                ErrorKind::NotFound => ErrorKind::ConnectionRefused.into(),
                _ => error,
            })?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Role::Guest(stream))
    }
}

fn holder_is_away(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof, WouldBlock};
    matches!(
        error.kind(),
        BrokenPipe | ConnectionRefused | ConnectionReset | UnexpectedEof | WouldBlock
    )
}
