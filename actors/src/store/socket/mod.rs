//! The socket on which a store's server answers other processes. Only the state folder's owner can use it.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub(super) use self::unix::{Address, Listener, Stream, peer};
#[cfg(windows)]
pub(super) use self::windows::{Address, Listener, Stream, peer};
