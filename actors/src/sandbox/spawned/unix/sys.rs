//! The system calls with which a monitor gets its socket, and keeps other descriptors from its call.

use std::io;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;

fn set_flags(descriptor: RawFd, flags: i32) -> io::Result<()> {
    // SAFETY: this changes only whether the descriptor is inherited, and fails if it is not open.
    Ok(Errno::result(unsafe { libc::fcntl(descriptor, libc::F_SETFD, flags) }).map(drop)?)
}

/// Has `command` inherit `socket`, and start in a session of its own. With no terminal, a call cannot
/// prompt on it, type into it or get its Ctrl-C.
pub(super) fn start_apart(command: &mut Command, socket: RawFd) {
    let prepare = move || set_flags(socket, 0).and_then(|()| Ok(nix::unistd::setsid().map(drop)?));
    // SAFETY: both calls are safe between a fork and an exec, and nothing is allocated.
    unsafe { command.pre_exec(prepare) };
}

/// The socket that this process has inherited under this number.
pub(super) fn adopt_socket(number: &str) -> io::Result<UnixStream> {
    let descriptor = number.parse().ok().filter(|it| *it > 2).ok_or(io::ErrorKind::InvalidInput)?;
    set_flags(descriptor, libc::FD_CLOEXEC)?;
    // SAFETY: the descriptor is open, and the runtime has passed it for this use alone.
    Ok(unsafe { UnixStream::from_raw_fd(descriptor) })
}

/// Keeps every descriptor but the standard streams from the programs that this process starts.
pub(super) fn close_inherited() -> io::Result<()> {
    for entry in std::fs::read_dir("/dev/fd")? {
        let descriptor = entry?.file_name().to_str().and_then(|it| it.parse().ok());
        // One that another thread has closed meanwhile needs nothing.
        _ = descriptor.filter(|it| *it > 2).map(|it| set_flags(it, libc::FD_CLOEXEC));
    }
    Ok(())
}
