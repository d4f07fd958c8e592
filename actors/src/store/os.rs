//! The parts of the store that are specific to Linux.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::sys::socket::{getsockopt, sockopt};

/// Gives a short path to `name` in the open `folder`, however long the folder's own path is.
pub(super) fn short_path(folder: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into()
}

/// The id of the process at the other end of `stream`, if this one can see it.
pub(super) fn peer(stream: &UnixStream) -> Option<i32> {
    getsockopt(stream, sockopt::PeerCredentials).ok().map(|it| it.pid()).filter(|id| *id > 0)
}
