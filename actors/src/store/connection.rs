//! Connects a process to the store, either as its server or as a client of the process that is.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::blocks::Blocks;
use super::disk::Disk;
use super::error::StoreError;
use super::folder::StateFolder;
use super::protocol;
use super::protocol::{StoreRequest, StoreResponse};
use super::server::StoreServer;
use super::storage::Storage;

/// How long the server may be silent or absent before a request fails.
const SERVER_TIMEOUT: Duration = Duration::from_secs(30);

enum ConnectionRole {
    Server(StoreServer),
    Client(UnixStream),
}

pub(super) struct StoreConnection {
    role: Option<ConnectionRole>,
    /// The storage to use instead of sled, if any.
    storage: Option<Box<dyn Storage>>,
    folder: Arc<StateFolder>,
}

impl StoreConnection {
    pub(super) fn new(folder: Arc<StateFolder>, storage: Option<Box<dyn Storage>>) -> Self {
        Self { role: None, storage, folder }
    }

    /// Sends a request. An error names the state folder, which may be on another disk than the workspace.
    pub(super) fn ask(&mut self, request: &StoreRequest) -> Result<StoreResponse, StoreError> {
        self.ask_with_retries(request).map_err(|error| match error {
            StoreError::Io(cause) => {
                StoreError::Io(format!("{}: {cause}", self.folder.path().display()))
            }
            other => other,
        })
    }

    /// Retries until a server answers, and becomes the server if there is none.
    fn ask_with_retries(&mut self, request: &StoreRequest) -> Result<StoreResponse, StoreError> {
        let deadline = Instant::now() + SERVER_TIMEOUT;
        loop {
            match self.attempt(request) {
                Ok(response) => return response,
                Err(error) if !server_is_away(&error) => return Err(error.into()),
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

    fn attempt(&mut self, request: &StoreRequest) -> io::Result<Result<StoreResponse, StoreError>> {
        let mut role = self.role.take().map_or_else(|| self.join(), Ok)?;
        let response = match &mut role {
            ConnectionRole::Server(server) => server.answer(request),
            ConnectionRole::Client(stream) => {
                protocol::send(stream, request)?;
                protocol::receive(stream)?
            }
        };
        self.role = Some(role);
        Ok(response)
    }

    fn join(&mut self) -> io::Result<ConnectionRole> {
        if let Some(lock) = self.folder.try_lock_server()? {
            let storage = match self.storage.take() {
                Some(storage) => storage,
                None => Box::new(Blocks::new(Disk::new(self.folder.data()?))),
            };
            return StoreServer::start(&self.folder, lock, storage).map(ConnectionRole::Server);
        }
        let stream =
            UnixStream::connect(self.folder.socket()).map_err(|error| match error.kind() {
                // The new server has yet to make the socket.
                ErrorKind::NotFound => ErrorKind::ConnectionRefused.into(),
                _ => error,
            })?;
        stream.set_read_timeout(Some(SERVER_TIMEOUT))?;
        stream.set_write_timeout(Some(SERVER_TIMEOUT))?;
        Ok(ConnectionRole::Client(stream))
    }
}

fn server_is_away(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof, WouldBlock};
    matches!(
        error.kind(),
        BrokenPipe | ConnectionRefused | ConnectionReset | UnexpectedEof | WouldBlock
    )
}
