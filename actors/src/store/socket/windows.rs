//! A port on loopback, since a named pipe has no timeouts. Any user can connect to a port, or take one
//! that a dead server has left. So each side first shows a secret from the file `socket`, which lies in the
//! private state folder and is written anew by each server.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::windows::io::AsRawSocket;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use windows_sys::Win32::Networking::WinSock::{POLLRDNORM, POLLWRNORM, WSAPOLLFD, WSAPoll};

/// How long a client has to show its secret.
const GREETING_MS: i32 = 5000;

type Secret = [u8; 32];

#[derive(Serialize, Deserialize)]
struct Contact {
    port: u16,
    process: i32,
    of_client: Secret,
    of_server: Secret,
}

#[derive(Debug)]
pub(in crate::store) struct Address(PathBuf);

pub(in crate::store) struct Listener(TcpListener, Contact);

/// The socket never blocks, since one whose own timeout has passed may have lost data.
#[derive(Debug)]
pub(in crate::store) struct Stream {
    socket: TcpStream,
    /// The milliseconds for which a read or write waits. A negative number is for ever.
    patience: AtomicI32,
    server: Option<i32>,
}

impl Address {
    pub(in crate::store) fn of(folder: &Path) -> io::Result<Self> {
        Ok(Self(folder.join("socket")))
    }

    /// Connects to the server. A read or write then fails with `WouldBlock` after each `slice`.
    pub(in crate::store) fn connect(&self, slice: Duration) -> io::Result<Stream> {
        // A new server may be writing the file.
        let contact: Contact = postcard::from_bytes(&std::fs::read(&self.0)?)
            .map_err(|_| ErrorKind::ConnectionRefused)?;
        let socket = TcpStream::connect_timeout(&on_loopback(contact.port), slice)
            .map_err(|_| ErrorKind::WouldBlock)?;
        let stream = Stream::new(socket, slice.as_millis() as i32, Some(contact.process))?;
        (&stream).write_all(&contact.of_client)?;
        stream.require(&contact.of_server).map(|()| stream)
    }

    pub(in crate::store) fn listen(&self) -> io::Result<Listener> {
        let (listener, mut secrets) = (TcpListener::bind(on_loopback(0))?, [Secret::default(); 2]);
        getrandom::fill(secrets.as_flattened_mut())
            .map_err(|it| io::Error::other(it.to_string()))?;
        let ([of_client, of_server], port) = (secrets, listener.local_addr()?.port());
        let contact =
            Contact { port, process: std::process::id().cast_signed(), of_client, of_server };
        std::fs::write(&self.0, postcard::to_stdvec(&contact).map_err(io::Error::other)?)?;
        Ok(Listener(listener, contact))
    }
}

fn on_loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

impl Listener {
    pub(in crate::store) fn accept(&self) -> io::Result<Stream> {
        Stream::new(self.0.accept()?.0, GREETING_MS, None)
    }

    /// Fails unless the client has read the state folder.
    pub(in crate::store) fn admit(&self, mut client: &Stream) -> io::Result<()> {
        client.require(&self.1.of_client)?;
        client.patience.store(-1, Ordering::Relaxed);
        client.write_all(&self.1.of_server)
    }

    /// Makes a waiting `accept` return.
    pub(in crate::store) fn wake(&self) -> io::Result<()> {
        TcpStream::connect(on_loopback(self.1.port)).map(drop)
    }
}

impl Stream {
    fn new(socket: TcpStream, patience: i32, server: Option<i32>) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, patience: patience.into(), server })
    }

    fn require(&self, secret: &Secret) -> io::Result<()> {
        let mut shown = Secret::default();
        { self }.read_exact(&mut shown)?;
        // The time that it takes to compare two hashes tells nothing of the secret.
        let is_right = Sha256::digest(shown) == Sha256::digest(secret);
        is_right.then_some(()).ok_or_else(|| ErrorKind::ConnectionRefused.into())
    }

    pub(in crate::store) fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.socket.shutdown(how)
    }

    pub(in crate::store) fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.patience.store(if nonblocking { 0 } else { -1 }, Ordering::Relaxed);
        Ok(())
    }

    #[allow(unsafe_code, reason = "this system call has no safe wrapper")]
    fn when_ready(
        &self,
        events: i16,
        mut io: impl FnMut() -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match io() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                done => return done,
            }
            let mut socket = WSAPOLLFD { fd: self.socket.as_raw_socket() as _, events, revents: 0 };
            let patience = self.patience.load(Ordering::Relaxed);
            // A wait may not notice that another thread has shut the socket down, so none is endless.
            let wait = if patience < 0 { 250 } else { patience };
            // SAFETY: the socket is open, and its one record is live for the system to write.
            match unsafe { WSAPoll(&raw mut socket, 1, wait) } {
                0 if patience >= 0 => return Err(ErrorKind::WouldBlock.into()),
                ..0 => return Err(io::Error::last_os_error()),
                _ => {}
            }
        }
    }
}

impl Read for &Stream {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.when_ready(POLLRDNORM, || (&self.socket).read(bytes))
    }
}

impl Write for &Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when_ready(POLLWRNORM, || (&self.socket).write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The id of the server at the other end of `stream`.
pub(in crate::store) fn peer(stream: &Stream) -> Option<i32> {
    stream.server
}
