//! Stops a call's processes just before they write or rename a file, so that the server can look first.
//!
//! This is seccomp's user notification. It is no barrier, since a process can change a path after
//! the server has read it. The server uses it to learn what the job does, and to do for the job what a
//! mount would refuse. All that must hold is still held by the mounts.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::thread;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::sys;
use crate::sandbox::{Confinement, SandboxLevel};

const WRITING: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
/// As many links as Linux follows in one path.
const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;
/// No page is smaller, so a read that ends at a multiple of this stays in mapped memory.
const PAGE_BYTES: usize = 4096;

/// The positions of a path among a system call's arguments: its folder's descriptor, if any, and its text.
type PathAt = (Option<usize>, usize);

/// What a system call does, with the positions of its arguments.
#[derive(Clone, Copy)]
enum SyscallShape {
    Open {
        path: PathAt,
        flags: usize,
    },
    /// `openat2`, whose flags are in memory that a filter cannot read.
    OpenHow,
    Create(PathAt),
    Remove(PathAt),
    /// `creat` or `truncate`.
    Write(PathAt),
    SetMode(PathAt),
    /// `fchmod` or `fsetxattr`, which names its file by a descriptor.
    SetModeOfOpen,
    /// With no path, the call names its file by the descriptor.
    SetTimes(PathAt),
    Rename {
        from: PathAt,
        to: PathAt,
        flags: Option<usize>,
    },
}

#[rustfmt::skip]
const CALLS: &[(libc::c_long, SyscallShape)] = &[
    (libc::SYS_openat, SyscallShape::Open { path: (Some(0), 1), flags: 2 }),
    (libc::SYS_openat2, SyscallShape::OpenHow),
    (libc::SYS_mkdirat, SyscallShape::Create((Some(0), 1))),
    (libc::SYS_linkat, SyscallShape::Create((Some(2), 3))),
    (libc::SYS_symlinkat, SyscallShape::Create((Some(1), 2))),
    (libc::SYS_mknodat, SyscallShape::Create((Some(0), 1))),
    (libc::SYS_unlinkat, SyscallShape::Remove((Some(0), 1))),
    (libc::SYS_truncate, SyscallShape::Write((None, 0))),
    (libc::SYS_fchmodat, SyscallShape::SetMode((Some(0), 1))),
    (FCHMODAT2, SyscallShape::SetMode((Some(0), 1))),
    (libc::SYS_fchmod, SyscallShape::SetModeOfOpen),
    // An access control list is an attribute, and sets the mode. `cp -a` copies modes in that way.
    (libc::SYS_setxattr, SyscallShape::SetMode((None, 0))),
    (libc::SYS_lsetxattr, SyscallShape::SetMode((None, 0))),
    (libc::SYS_fsetxattr, SyscallShape::SetModeOfOpen),
    (libc::SYS_utimensat, SyscallShape::SetTimes((Some(0), 1))),
    #[cfg(target_arch = "x86_64")] (libc::SYS_futimesat, SyscallShape::SetTimes((Some(0), 1))),
    #[cfg(target_arch = "x86_64")] (libc::SYS_utimes, SyscallShape::SetTimes((None, 0))),
    #[cfg(target_arch = "x86_64")] (libc::SYS_utime, SyscallShape::SetTimes((None, 0))),
    #[cfg(target_arch = "x86_64")] (libc::SYS_symlink, SyscallShape::Create((None, 1))),
    #[cfg(target_arch = "x86_64")] (libc::SYS_mknod, SyscallShape::Create((None, 0))),
    #[cfg(target_arch = "x86_64")] (libc::SYS_unlink, SyscallShape::Remove((None, 0))),
    #[cfg(target_arch = "x86_64")] (libc::SYS_rmdir, SyscallShape::Remove((None, 0))),
    #[cfg(target_arch = "x86_64")] (libc::SYS_chmod, SyscallShape::SetMode((None, 0))),
    (libc::SYS_renameat2, SyscallShape::Rename { from: (Some(0), 1), to: (Some(2), 3), flags: Some(4) }),
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    (RENAMEAT, SyscallShape::Rename { from: (Some(0), 1), to: (Some(2), 3), flags: None }),
    #[cfg(target_arch = "x86_64")] (libc::SYS_open, SyscallShape::Open { path: (None, 0), flags: 1 }),
    #[cfg(target_arch = "x86_64")] (libc::SYS_creat, SyscallShape::Write((None, 0))),
    #[cfg(target_arch = "x86_64")] (libc::SYS_mkdir, SyscallShape::Create((None, 0))),
    #[cfg(target_arch = "x86_64")] (libc::SYS_link, SyscallShape::Create((None, 1))),
    #[cfg(target_arch = "x86_64")] (libc::SYS_rename, SyscallShape::Rename { from: (None, 0), to: (None, 1), flags: None }),
];

/// This call has the same number on every architecture.
const FCHMODAT2: libc::c_long = 452;

/// The libc crate does not name this call on every target that has it.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
const RENAMEAT: libc::c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// What a stopped process is about to do.
pub(super) enum Operation {
    Read(NamedEntry),
    /// Make a folder, a link or a special file.
    Create(NamedEntry),
    Remove(NamedEntry),
    /// Open a file for writing, which may make it, or cut it short.
    Write(NamedEntry),
    SetMode(NamedEntry),
    SetTimes(NamedEntry),
    Rename {
        from: NamedEntry,
        to: NamedEntry,
        flags: u32,
    },
}

impl Operation {
    /// The id of the stopped thread.
    pub(super) fn thread(&self) -> i32 {
        let (Self::Read(entry)
        | Self::Create(entry)
        | Self::Remove(entry)
        | Self::Write(entry)
        | Self::SetMode(entry)
        | Self::SetTimes(entry)
        | Self::Rename { from: entry, .. }) = self;
        entry.pid.as_raw()
    }
}

/// Whether a thread has certainly returned from the operation at which it was last stopped: it has
/// ended, or it waits in a system call of another kind.
pub(super) fn has_gone_on(thread: i32) -> bool {
    match fs::read_to_string(format!("/proc/{thread}/syscall")) {
        // The first word is the call's number, -1 outside of any, or `running`.
        Ok(text) => text.split(' ').next().and_then(|it| it.parse().ok()).is_some_and(
            |waits_in: libc::c_long| CALLS.iter().all(|(number, _)| *number != waits_in),
        ),
        Err(error) => matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)),
    }
}

/// An entry as a stopped process names it.
pub(super) struct NamedEntry {
    /// Leads to its folder by way of `/proc`.
    folder: PathBuf,
    pub name: OsString,
    pid: Pid,
}

impl NamedEntry {
    /// A handle on the entry's folder, and the entry's resolved path.
    pub(super) fn locate(&self) -> io::Result<(File, PathBuf)> {
        let mut options = File::options();
        let folder =
            options.read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(&self.folder)?;
        let path = fs::read_link(format!("/proc/self/fd/{}", folder.as_raw_fd()))?;
        Ok((folder, path.join(&self.name)))
    }

    /// Like [`locate`](Self::locate), but a link is followed to where it leads, even if nothing is there.
    pub(super) fn follow(&self) -> io::Result<(File, PathBuf)> {
        let mut found = self.locate()?;
        for _ in 0..MAX_LINKS {
            let Ok(target) = fs::read_link(&found.1) else { break };
            let target = found.1.with_file_name(as_seen_by(self.pid, &target));
            let (folder, name) =
                target.parent().zip(target.file_name()).ok_or(io::ErrorKind::NotFound)?;
            found = Self { folder: folder.into(), name: name.into(), pid: self.pid }.locate()?;
        }
        Ok(found)
    }
}

/// A path in which `/proc/self` means the process `pid`, as it does to that process.
fn as_seen_by(pid: Pid, path: &Path) -> PathBuf {
    let own = [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd")];
    let in_proc = own
        .iter()
        .find_map(|(start, part)| Some(Path::new(part).join(path.strip_prefix(start).ok()?)));
    in_proc.map_or(path.into(), |rest| Path::new("/proc").join(pid.to_string()).join(rest))
}

/// What becomes of a stopped operation.
pub(super) enum OperationReply {
    /// The kernel carries it out.
    Continue,
    /// The server has carried it out.
    Done,
    Fail(Errno),
    /// It returns this file.
    Open(File),
}

/// Receives the operations of one call's processes. Once it is dropped, they fail with `ENOSYS`.
pub(super) struct Listener(pub OwnedFd);

impl Listener {
    /// Has this process and its children stopped at each write, and with `reads` at each `open` too.
    ///
    /// A process can have one listener only, so this fails in a container whose runtime has one.
    pub(super) fn install(reads: bool) -> io::Result<Self> {
        const ARGUMENTS: u32 = 16;
        let step = |code: u32, k, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
        let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
        let skip_unless = |test, k, count| step(libc::BPF_JMP | test | libc::BPF_K, k, 0, count);
        let [stop, allow] = [libc::SECCOMP_RET_USER_NOTIF, libc::SECCOMP_RET_ALLOW]
            .map(|action| step(libc::BPF_RET | libc::BPF_K, action, 0, 0));

        // The server's own filter has already refused the calls of other architectures.
        let mut filter = vec![load(0)];
        for (number, shape) in CALLS {
            let body = match shape {
                SyscallShape::Open { flags, .. } if !reads => {
                    let if_writing = skip_unless(libc::BPF_JSET, WRITING.cast_unsigned(), 1);
                    vec![load(ARGUMENTS + 8 * *flags as u32), if_writing, stop, allow]
                }
                _ => vec![stop],
            };
            filter.push(skip_unless(libc::BPF_JEQ, *number as u32, body.len() as u8));
            filter.extend(body);
        }
        filter.push(allow);
        sys::filter_with_listener(&filter).map(Self)
    }

    /// Answers the next stopped operation. Call it only when the listener is ready to be read.
    pub(super) fn answer(
        &self,
        decide: impl FnOnce(Operation) -> OperationReply,
    ) -> io::Result<()> {
        let listener = self.0.as_fd();
        let answered = sys::receive_stopped(listener).and_then(|stopped| {
            let send = |error: i32, flags: libc::c_ulong| {
                let (id, flags) = (stopped.id, flags as u32);
                // A process that has been received waits for its answer through any signal.
                let answer = libc::seccomp_notif_resp { id, val: 0, error, flags };
                sys::uninterrupted(|| sys::answer_stopped(listener, answer))
            };
            // Of an argument that cannot be read, the kernel says what is wrong.
            match operation(&stopped).map_or(OperationReply::Continue, decide) {
                OperationReply::Continue => send(0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE),
                OperationReply::Done => send(0, 0),
                OperationReply::Fail(errno) => send(-(errno as i32), 0),
                OperationReply::Open(file) => {
                    sys::uninterrupted(|| sys::answer_with_file(listener, stopped.id, file.as_fd()))
                        .or_else(|errno| send(-(errno as i32), 0))
                }
            }
        });
        match answered {
            // The process has been killed or interrupted meanwhile, or is yet to be received.
            Err(Errno::ENOENT | Errno::EINTR) => Ok(()),
            answered => Ok(answered?),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether the sandbox of this confinement can stop each change that its processes make.
pub(in crate::sandbox) fn can_observe_changes(confinement: &Confinement) -> bool {
    static HAS_LISTENER: OnceLock<bool> = OnceLock::new();
    // A filter binds only the thread that installs it.
    let trial = || prctl::set_no_new_privs().is_ok() && Listener::install(false).is_ok();
    let on_own_thread =
        || thread::Builder::new().spawn(trial).is_ok_and(|it| it.join().unwrap_or(false));
    confinement.level == SandboxLevel::Full
        && *HAS_LISTENER.get_or_init(on_own_thread)
        && can_read_paths(!confinement.allow_weaker)
}

/// Whether this machine lets a process read the memory of its children, and so their paths.
pub(super) fn can_read_paths(has_capabilities: bool) -> bool {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let probe = [0_u8; 1];
    scope.trim().parse().unwrap_or(0) < 2 + u8::from(has_capabilities)
        && read_memory(Pid::this(), probe.as_ptr().addr(), &mut [0]).is_some()
}

fn operation(stopped: &libc::seccomp_notif) -> Option<Operation> {
    let (pid, arguments) = (Pid::from_raw(stopped.pid.cast_signed()), stopped.data.args);
    let target = |(folder, text): PathAt| {
        let path = read_path(pid, usize::try_from(arguments[text]).ok()?)?;
        let path = &as_seen_by(pid, Path::new(OsStr::from_bytes(&path)));
        let start = match folder.map(|at| arguments[at] as i32) {
            _ if path.is_absolute() => format!("/proc/{pid}/root"),
            None | Some(libc::AT_FDCWD) => format!("/proc/{pid}/cwd"),
            Some(fd) => format!("/proc/{pid}/fd/{fd}"),
        };
        // `chmod .` and the like name a folder by no name of its own.
        let Some(name) = path.file_name() else {
            let real =
                fs::canonicalize(Path::new(&start).join(path.strip_prefix("/").unwrap_or(path)))
                    .ok()?;
            return Some(NamedEntry {
                folder: real.parent()?.into(),
                name: real.file_name()?.into(),
                pid,
            });
        };
        let above = path.parent()?;
        let folder = Path::new(&start).join(above.strip_prefix("/").unwrap_or(above));
        Some(NamedEntry { folder, name: name.to_owned(), pid })
    };
    let open = |path, flags: u64| {
        target(path).map(if flags as i32 & WRITING == 0 {
            Operation::Read
        } else {
            Operation::Write
        })
    };
    let open_file = || {
        let name = (arguments[0] as i32).to_string().into();
        NamedEntry { folder: format!("/proc/{pid}/fd").into(), name, pid }
    };
    match CALLS.iter().find(|(number, _)| *number == libc::c_long::from(stopped.data.nr))?.1 {
        SyscallShape::Open { path, flags } => open(path, arguments[flags]),
        SyscallShape::OpenHow => {
            let mut flags = [0; 8];
            read_memory(pid, usize::try_from(arguments[2]).ok()?, &mut flags)?;
            open((Some(0), 1), u64::from_ne_bytes(flags))
        }
        SyscallShape::Create(path) => target(path).map(Operation::Create),
        SyscallShape::Remove(path) => target(path).map(Operation::Remove),
        SyscallShape::Write(path) => target(path).map(Operation::Write),
        SyscallShape::SetMode(path) => target(path).map(Operation::SetMode),
        SyscallShape::SetModeOfOpen => Some(Operation::SetMode(open_file())),
        SyscallShape::SetTimes((Some(_), text)) if arguments[text] == 0 => {
            Some(Operation::SetTimes(open_file()))
        }
        SyscallShape::SetTimes(path) => target(path).map(Operation::SetTimes),
        SyscallShape::Rename { from, to, flags } => {
            let flags = flags.map_or(0, |at| arguments[at] as u32);
            Some(Operation::Rename { from: target(from)?, to: target(to)?, flags })
        }
    }
}

fn read_path(pid: Pid, address: usize) -> Option<Vec<u8>> {
    let mut path = Vec::new();
    while path.len() < MAX_PATH_BYTES {
        let (known, next) = (path.len(), address.checked_add(path.len())?);
        path.resize(known + (PAGE_BYTES - next % PAGE_BYTES).min(256), 0);
        read_memory(pid, next, &mut path[known..])?;
        if let Some(end) = path[known..].iter().position(|byte| *byte == 0) {
            path.truncate(known + end);
            return Some(path);
        }
    }
    None
}

fn read_memory(pid: Pid, base: usize, into: &mut [u8]) -> Option<()> {
    let len = into.len();
    let read = process_vm_readv(pid, &mut [IoSliceMut::new(into)], &[RemoteIoVec { base, len }]);
    (read == Ok(len)).then_some(())
}
