//! The sandbox's `unsafe`: system calls that the standard library and nix do not wrap safely.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use nix::unistd::{ForkResult, Pid};

/// Forks, and gives the child's id in the parent and `None` in the child.
pub(super) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: only a worker forks. It has one thread, or, under `#[tokio::main]`, idle threads that
    // hold no lock but the allocator's, which the C library carries across a fork.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Ends a forked process without running the exit handlers of the program that it came from.
pub(super) fn exit(code: i32) -> ! {
    // SAFETY: `_exit` takes any number and touches no memory.
    unsafe { libc::_exit(code) }
}

/// Takes ownership of a descriptor that the kernel has just made for this process.
pub(super) fn adopt(fd: RawFd) -> OwnedFd {
    // SAFETY: callers pass a descriptor straight from the system call that opened it.
    unsafe { OwnedFd::from_raw_fd(fd) }
}

/// Closes what the runtime's own parent left open, which would be a way out of the sandbox.
pub(super) fn close_inherited() -> io::Result<()> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        let fd = entry?.file_name().to_str().and_then(|name| name.parse::<RawFd>().ok());
        if let Some(fd @ 3..) = fd {
            // SAFETY: Rust opens everything close-on-exec, so one without that flag has no owner.
            unsafe {
                if libc::fcntl(fd, libc::F_GETFD) == 0 {
                    libc::close(fd);
                }
            }
        }
    }
    Ok(())
}

/// Waits for any child, and gives its id and status. nix's `wait` fails on real-time signals.
pub(super) fn wait_any(flags: libc::c_int) -> io::Result<(Pid, std::process::ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` is a live integer for the kernel to write.
    let pid = nix::errno::Errno::result(unsafe { libc::waitpid(-1, &raw mut status, flags) })?;
    Ok((Pid::from_raw(pid), std::os::unix::process::ExitStatusExt::from_raw(status)))
}
