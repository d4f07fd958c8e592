//! A Unix socket in the state folder.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
pub(in crate::store) use std::os::unix::net::UnixStream as Stream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{Shutdown, getsockopt, shutdown, sockopt};

use crate::os;

const NAME: &str = "socket";

/// The longest path of a socket that every system takes.
const MAX_PATH_BYTES: usize = 103;

#[derive(Clone, Debug)]
pub(in crate::store) struct Address {
    folder: PathBuf,
    handle: Arc<File>,
}

pub(in crate::store) struct Listener(UnixListener, Address);

impl Address {
    pub(in crate::store) fn of(folder: &Path) -> io::Result<Self> {
        Ok(Self { folder: folder.into(), handle: File::open(folder)?.into() })
    }

    /// Calls `work` with a short path to the socket, however long the folder's own path is.
    fn reach<T>(&self, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let path = self.folder.join(NAME);
        if os::is_linux() {
            return work(format!("/proc/self/fd/{}/{NAME}", self.handle.as_raw_fd()).as_ref());
        } else if path.as_os_str().len() <= MAX_PATH_BYTES {
            return work(&path);
        }
        // The user's own temporary folder may have a long path too.
        let near = tempfile::Builder::new().prefix("flyball-").tempdir_in("/tmp")?;
        os::symlink(&self.folder, near.path().join("state"))?;
        work(&near.path().join("state").join(NAME))
    }

    /// Connects to the server. A read or write then fails with `WouldBlock` after each `slice`.
    pub(in crate::store) fn connect(&self, slice: Duration) -> io::Result<Stream> {
        let stream = self.reach(|path| Stream::connect(path))?;
        let timed = stream.set_read_timeout(Some(slice)).and(stream.set_write_timeout(Some(slice)));
        // macOS refuses the options once the server has closed the connection.
        timed.map(|()| stream).map_err(|_| ErrorKind::ConnectionReset.into())
    }

    pub(in crate::store) fn listen(&self) -> io::Result<Listener> {
        self.reach(|path| {
            fs::remove_file(path).or_else(|error| {
                if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }
            })?;
            let listener = UnixListener::bind(path)?;
            os::make_private(path).map(|()| Listener(listener, self.clone()))
        })
    }
}

impl Listener {
    pub(in crate::store) fn accept(&self) -> io::Result<Stream> {
        self.0.accept().map(|(stream, _)| stream)
    }

    /// The socket's mode has kept other users out already.
    pub(in crate::store) fn admit(&self, _: &Stream) -> io::Result<()> {
        Ok(())
    }

    /// Makes a waiting `accept` return.
    pub(in crate::store) fn wake(&self) -> io::Result<()> {
        match os::is_linux() {
            true => Ok(shutdown(self.0.as_raw_fd(), Shutdown::Both)?),
            false => self.1.reach(|path| Stream::connect(path)).map(drop),
        }
    }
}

/// The id of the process at the other end of `stream`, if this one can see it.
pub(in crate::store) fn peer(stream: &Stream) -> Option<i32> {
    #[cfg(target_os = "linux")]
    let id = getsockopt(stream, sockopt::PeerCredentials).map(|it| it.pid());
    #[cfg(target_os = "macos")]
    let id = getsockopt(stream, sockopt::LocalPeerPid);
    id.ok().filter(|id| *id > 0)
}
