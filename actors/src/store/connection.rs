//! Connects a process to the store, either as its server or as a client of the process that is.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use super::error::StoreError;
use super::files::{Blocks, Disk, ReadOnly};
use super::folder::{REPAIR_ADVICE, StateFolder};
use super::protocol::{StoreRequest, StoreResponse};
use super::server::StoreServer;
use super::socket::{self, Stream};
use super::storage::Storage;
use super::suspend::{self, ServerSlot};
use super::{handler, protocol, times};

/// How long the server may be silent or absent before a request fails.
const SERVER_TIMEOUT: Duration = Duration::from_secs(30);
/// A wait is counted in slices and not by the clock, so that this process's own suspension is no part of it.
const SLICE: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_millis(2);

type Answer = Result<StoreResponse, StoreError>;

pub(super) struct StoreConnection {
    server: ServerSlot,
    client: Option<Stream>,
    /// The rows of a read-only folder that no process serves.
    read_only: Option<ReadOnly>,
    /// The storage to use instead of sled, if any.
    storage: Option<Box<dyn Storage>>,
    folder: Arc<StateFolder>,
}

impl StoreConnection {
    pub(super) fn new(folder: Arc<StateFolder>, storage: Option<Box<dyn Storage>>) -> Self {
        // No other process could take over a storage of this one's own.
        let server = if storage.is_some() { ServerSlot::default() } else { suspend::slot() };
        Self { server, client: None, read_only: None, storage, folder }
    }

    /// Sends a request. An error names the state folder, which may be on another disk than the workspace.
    pub(super) fn ask(&mut self, request: &StoreRequest) -> Answer {
        let answer = self.ask_with_retries(request);
        let folder = self.folder.path().display();
        answer.map_err(|error| match error {
            StoreError::Io(cause) => StoreError::Io(format!("{folder}: {cause}")),
            StoreError::Damaged(cause) => {
                StoreError::Damaged(format!("{folder}: {cause}; {REPAIR_ADVICE}"))
            }
            other => other,
        })
    }

    /// Retries until a server answers, and becomes the server if there is none.
    fn ask_with_retries(&mut self, request: &StoreRequest) -> Answer {
        if self.folder.is_read_only && !request.only_reads() {
            return Err(self.folder.read_only().into());
        }
        self.require_no_silence()?;
        let mut left = SERVER_TIMEOUT;
        loop {
            match self.attempt(request, &mut left) {
                Ok(answer) => return answer,
                Err(error) if !server_is_away(&error) => return Err(error.into()),
                Err(_) if left.is_zero() => {
                    return Err(silence(self.folder.unanswered.lock().as_ref()));
                }
                Err(_) => {
                    std::thread::sleep(RETRY_PAUSE);
                    left = left.saturating_sub(RETRY_PAUSE);
                }
            }
        }
    }

    /// Fails at once while the server has yet to answer a request that timed out. Each request that
    /// waits behind that one would otherwise wait as long again.
    fn require_no_silence(&self) -> Result<(), StoreError> {
        let mut unanswered = self.folder.unanswered.lock();
        if let Some(mut stream) = unanswered.as_ref()
            && stream.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        {
            return Err(silence(Some(stream)));
        }
        *unanswered = None;
        Ok(())
    }

    fn attempt(&mut self, request: &StoreRequest, left: &mut Duration) -> io::Result<Answer> {
        let stream = match self.client.take() {
            Some(stream) => stream,
            None if self.folder.is_read_only => {
                // The folder may be served through a mount that is not read-only.
                match self.read_only.is_none().then(|| self.connect()) {
                    Some(Ok(stream)) => stream,
                    _ => return self.answer_read_only(request),
                }
            }
            None => match self.answer_as_server(request)? {
                Some(answer) => return Ok(answer),
                None => self.connect().inspect_err(|error| {
                    if error.kind() == ErrorKind::WouldBlock {
                        *left = left.saturating_sub(SLICE);
                    }
                })?,
            },
        };
        let mut timed = TimedStream { stream: &stream, left };
        let answer =
            protocol::send(&mut timed, request).and_then(|()| protocol::receive(&mut timed));
        if answer.is_ok() {
            self.client = Some(stream);
        } else if left.is_zero() {
            // The server then also ends the connection if it gets only a part of the request.
            stream.shutdown(std::net::Shutdown::Write)?;
            stream.set_nonblocking(true)?;
            *self.folder.unanswered.lock() = Some(stream);
        }
        answer
    }

    fn answer_read_only(&mut self, request: &StoreRequest) -> io::Result<Answer> {
        let open = || ReadOnly::open(self.folder.path(), self.folder.is_format_1()?);
        let rows = self.read_only.take().map_or_else(open, Ok)?;
        Ok(handler::answer(self.read_only.insert(rows), request))
    }

    /// Answers `request`, unless another process is the server.
    fn answer_as_server(&mut self, request: &StoreRequest) -> io::Result<Option<Answer>> {
        let _serving = suspend::serving();
        let mut server = self.server.lock();
        if server.is_none()
            && let Some(lock) = self.folder.try_lock_server()?
        {
            let storage = self.storage.take().map_or_else(|| open_disk(&self.folder), Ok)?;
            *server = Some(StoreServer::start(&self.folder, lock, storage)?);
        }
        Ok(server.as_ref().map(|server| server.answer(request)))
    }

    fn connect(&self) -> io::Result<Stream> {
        self.folder.socket.connect(SLICE).map_err(|error| match error.kind() {
            // The new server has yet to make the socket.
            ErrorKind::NotFound => ErrorKind::ConnectionRefused.into(),
            _ => error,
        })
    }
}

impl Drop for StoreConnection {
    fn drop(&mut self) {
        let _serving = suspend::serving();
        self.server.lock().take();
    }
}

/// Opens the folder's rows, and migrates them if they have format 1. Until the last step, the folder
/// is still a store of format 1, with rows that this format ignores.
fn open_disk(folder: &StateFolder) -> io::Result<Box<dyn Storage>> {
    let is_format_1 = folder.is_format_1()?;
    let mut storage = Blocks::new(Disk::new(folder.path().into(), is_format_1));
    if is_format_1 {
        times::index_all(&mut storage).map_err(io::Error::other)?;
        folder.end_migration()?;
    }
    Ok(Box::new(storage))
}

/// A connection whose reads and writes together wait no longer than is `left`.
struct TimedStream<'a> {
    stream: &'a Stream,
    left: &'a mut Duration,
}

impl TimedStream<'_> {
    fn wait(&mut self, mut io: impl FnMut(&Stream) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            match io(self.stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && !self.left.is_zero() => {
                    *self.left = self.left.saturating_sub(SLICE);
                }
                done => return done,
            }
        }
    }
}

impl Read for TimedStream<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.wait(|mut stream| stream.read(bytes))
    }
}

impl Write for TimedStream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wait(|mut stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn silence(stream: Option<&Stream>) -> StoreError {
    let id = stream.and_then(socket::peer).map(|id| format!(" ({id})")).unwrap_or_default();
    StoreError::Io(format!(
        "the process that holds it{id} does not answer; if it is suspended, continue or end it"
    ))
}

fn server_is_away(error: &io::Error) -> bool {
    use ErrorKind::{
        BrokenPipe, ConnectionAborted, ConnectionRefused, ConnectionReset, NotConnected,
        UnexpectedEof, WouldBlock,
    };
    matches!(
        error.kind(),
        BrokenPipe
            | ConnectionAborted
            | NotConnected
            | ConnectionRefused
            | ConnectionReset
            | UnexpectedEof
            | WouldBlock
    )
}
