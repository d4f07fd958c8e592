//! The sandbox's `unsafe`: system calls that the standard library and nix do not wrap safely.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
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
    let pid = Errno::result(unsafe { libc::waitpid(-1, &raw mut status, flags) })?;
    Ok((Pid::from_raw(pid), std::os::unix::process::ExitStatusExt::from_raw(status)))
}

/// Sets a variable for this process and those that it starts.
pub(super) fn set_env(name: &OsStr, value: &OsStr) {
    // SAFETY: only a forked process calls this, and it has one thread.
    unsafe { std::env::set_var(name, value) }
}

/// A copy of the mount at `source`, with those below it if `deep`, not yet attached anywhere.
pub(super) fn copy_mount(source: BorrowedFd, deep: bool) -> io::Result<OwnedFd> {
    let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | at_itself(deep);
    // SAFETY: the path is a live C string, which the kernel only reads.
    let fd = unsafe { libc::syscall(libc::SYS_open_tree, source.as_raw_fd(), c"".as_ptr(), flags) };
    Ok(adopt(Errno::result(fd)? as RawFd))
}

/// Adds `MOUNT_ATTR_*` flags to a mount, and to those below it if `deep`.
pub(super) fn restrict_mount(mount: BorrowedFd, flags: u64, deep: bool) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: flags, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (fd, size) = (mount.as_raw_fd(), size_of_val(&change));
    // SAFETY: the path and `change` are live, `size` is that of `change`, and both are only read.
    let done = unsafe {
        let path = c"".as_ptr();
        libc::syscall(libc::SYS_mount_setattr, fd, path, at_itself(deep), &raw const change, size)
    };
    Ok(Errno::result(done).map(drop)?)
}

/// Attaches a copied mount on top of `target`.
pub(super) fn attach_mount(mount: BorrowedFd, target: BorrowedFd) -> io::Result<()> {
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    let (from, to, empty) = (mount.as_raw_fd(), target.as_raw_fd(), c"".as_ptr());
    // SAFETY: both paths are a live C string, which the kernel only reads.
    let done = unsafe { libc::syscall(libc::SYS_move_mount, from, empty, to, empty, flags) };
    Ok(Errno::result(done).map(drop)?)
}

fn at_itself(deep: bool) -> libc::c_uint {
    (libc::AT_EMPTY_PATH | if deep { libc::AT_RECURSIVE } else { 0 }).cast_unsigned()
}

/// Gives up every capability but those whose bits are in `kept`.
pub(super) fn keep_capabilities(kept: u32) -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    // The header is a version and a process; the data is the effective, permitted and inheritable
    // sets, for the low 32 capabilities and then the high.
    let (mut header, data) = ([VERSION_3, 0], [kept, kept, 0, 0, 0, 0]);
    // SAFETY: both arrays are live, and have the layout and size that version 3 states.
    let done = unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), data.as_ptr()) };
    Ok(Errno::result(done).map(drop)?)
}

/// Puts this process under a seccomp filter, and gives the listener for the calls that it stops.
pub(super) fn filter_with_listener(filter: &[libc::sock_filter]) -> io::Result<OwnedFd> {
    /// Has the kernel switch straight between the caller and the listener. Linux 6.6 has it.
    const SYNC_WAKE_UP: u64 = 1;
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // With the second flag, a signal does not interrupt a call that the listener has received.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: `program` and the instructions that it counts are live, and the kernel only reads them.
    let fd = unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    };
    let listener = adopt(Errno::result(fd)? as RawFd);
    // SAFETY: this request takes a number and touches no memory. An older kernel refuses it, and is slower.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
    Ok(listener)
}

/// The next stopped call. Fails with `ENOENT` if its process has been killed or interrupted.
pub(super) fn receive_stopped(listener: BorrowedFd) -> nix::Result<libc::seccomp_notif> {
    // SAFETY: all zeros is a valid `seccomp_notif`, which the kernel demands, and it is live while written.
    unsafe {
        let mut stopped: libc::seccomp_notif = std::mem::zeroed();
        let done =
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut stopped);
        Errno::result(done).map(|_| stopped)
    }
}

/// Makes a system call again for as long as a signal interrupts it.
pub(super) fn uninterrupted<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            done => return done,
        }
    }
}

/// Lets a stopped call go on, or gives its result.
pub(super) fn answer_stopped(
    listener: BorrowedFd,
    answer: libc::seccomp_notif_resp,
) -> nix::Result<()> {
    // SAFETY: `answer` is live, has the type that the request states, and is only read.
    let done = unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer)
    };
    Errno::result(done).map(drop)
}

/// Has a stopped `open` return a copy of `file`.
pub(super) fn answer_with_file(listener: BorrowedFd, id: u64, file: BorrowedFd) -> nix::Result<()> {
    let answer = libc::seccomp_notif_addfd {
        id,
        flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
        srcfd: file.as_raw_fd().cast_unsigned(),
        newfd: 0,
        newfd_flags: libc::O_CLOEXEC.cast_unsigned(),
    };
    // SAFETY: `answer` is live, has the type that the request states, and is only read.
    let done = unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const answer)
    };
    Errno::result(done).map(drop)
}

/// Whether any process has this file open for writing. The kernel refuses a read lease on such a file.
/// `None` if it gives no lease at all, as on another user's file.
pub(crate) fn is_open_for_writing(file: &std::fs::File) -> Option<bool> {
    const SET_SIGNAL: libc::c_int = 10;
    let fd = file.as_raw_fd();
    // SAFETY: these requests take numbers and touch no memory. A writer that comes while the lease is
    // held signals this process, so the signal is first set to one that is ignored by default.
    unsafe {
        Errno::result(libc::fcntl(fd, SET_SIGNAL, libc::SIGURG)).ok()?;
        let leased = Errno::result(libc::fcntl(fd, libc::F_SETLEASE, libc::F_RDLCK));
        libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK);
        matches!(leased, Ok(_) | Err(Errno::EAGAIN)).then_some(leased.is_err())
    }
}

/// Switches on the loopback device of this process's network namespace.
pub(super) fn raise_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: all zeros is a valid `ifreq`, and it is live while the kernel reads it.
    let done = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request)
    };
    Ok(Errno::result(done).map(drop)?)
}
