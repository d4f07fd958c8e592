//! An open folder on Linux and macOS, which is a descriptor.

use std::ffi::{OsStr, OsString};
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, readlinkat, renameat};
use nix::sys::stat::{FchmodatFlags, FileStat, Mode, fchmod, fchmodat, fstat, fstatat, mkdirat};
use nix::unistd::{
    AccessFlags, UnlinkatFlags, faccessat, fchown, fchownat, geteuid, linkat, symlinkat, unlinkat,
};

use super::Existing;
use crate::os::{self, Stat};

const NO_LINK: OFlag = OFlag::O_NOFOLLOW.union(OFlag::O_CLOEXEC);
const LIST: OFlag = NO_LINK.union(OFlag::O_DIRECTORY);

/// On Linux, a folder that is opened only to reach its entries needs no permission to list it.
#[cfg(target_os = "linux")]
const TRAVERSE: OFlag = LIST.union(OFlag::O_PATH);
#[cfg(target_os = "macos")]
const TRAVERSE: OFlag = LIST;

#[cfg(target_os = "linux")]
fn open_without_links(start: impl AsFd, path: &Path) -> nix::Result<OwnedFd> {
    use nix::fcntl::{OpenHow, ResolveFlag, openat2};
    openat2(start, path, OpenHow::new().flags(TRAVERSE).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

#[cfg(target_os = "macos")]
fn open_without_links(start: impl AsFd, path: &Path) -> nix::Result<OwnedFd> {
    // macOS refuses the two flags together.
    let flags = (TRAVERSE - OFlag::O_NOFOLLOW) | OFlag::from_bits_retain(libc::O_NOFOLLOW_ANY);
    openat(start, path, flags, Mode::empty())
}

/// Nothing here is opened without `O_NOFOLLOW`, which reports a link as `ELOOP`.
pub(crate) fn is_link_error(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ELOOP)
}

#[derive(Debug)]
pub(crate) struct Dir(OwnedFd);

/// A lock on a file, which ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Held {
    _file: File,
}

impl Dir {
    /// Opens the folder at an absolute path that holds no link.
    pub(crate) fn at(path: &Path) -> io::Result<Self> {
        Self::from_start(AT_FDCWD, path)
    }

    /// Opens the folder at a path from this one that holds no link.
    pub(crate) fn below(&self, path: &Path) -> io::Result<Self> {
        Self::from_start(&self.0, path)
    }

    fn from_start(start: impl AsFd, path: &Path) -> io::Result<Self> {
        match open_without_links(&start, &path.join(".")) {
            // The kernel is older than `openat2`, a container's filter is, or the path is too long for one call.
            Err(Errno::ENOSYS | Errno::EPERM | Errno::ENAMETOOLONG) => {
                let first = Self(openat(start, ".", TRAVERSE, Mode::empty())?);
                path.iter().try_fold(first, |folder, name| folder.enter(name))
            }
            opened => Ok(Self(opened?)),
        }
    }

    pub(crate) fn enter(&self, name: &OsStr) -> io::Result<Self> {
        Ok(Self(openat(&self.0, name, TRAVERSE, Mode::empty())?))
    }

    pub(crate) fn stat(&self, name: &OsStr) -> io::Result<Stat> {
        Ok(converted(fstatat(&self.0, name, AtFlags::AT_SYMLINK_NOFOLLOW)?))
    }

    pub(crate) fn own_stat(&self) -> io::Result<Stat> {
        Ok(converted(fstat(&self.0)?))
    }

    /// Lists up to `most` of the folder's names, sorted.
    pub(crate) fn names(&self, most: usize) -> io::Result<Vec<OsString>> {
        let all = nix::dir::Dir::openat(&self.0, ".", LIST, Mode::empty())?
            .into_iter()
            .map(|it| it.map(|it| OsStr::from_bytes(it.file_name().to_bytes()).to_owned()));
        let real = all.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == ".."));
        let mut names = real.take(most).collect::<nix::Result<Vec<_>>>()?;
        names.sort_unstable();
        Ok(names)
    }

    /// Makes the changes to the folder's entries durable, after giving it `mode` if there is one.
    pub(crate) fn sync(&self, mode: Option<u32>) -> io::Result<()> {
        let folder = File::from(openat(&self.0, ".", LIST, Mode::empty())?);
        mode.map(|mode| fchmod(&folder, bits(mode))).transpose()?;
        os::sync_file(&folder)
    }

    /// Opens an entry without blocking on a pipe or taking over a terminal. The caller must check that
    /// the result is a regular file, since the entry may have been swapped after it was last seen.
    pub(crate) fn open_to_read(&self, name: &OsStr) -> io::Result<File> {
        self.open(name, OFlag::O_NONBLOCK | OFlag::O_NOCTTY, 0)
    }

    pub(crate) fn open_to_write(&self, name: &OsStr) -> io::Result<File> {
        self.open(name, OFlag::O_WRONLY | OFlag::O_NONBLOCK, 0)
    }

    pub(crate) fn create(&self, name: &OsStr, mode: u32, existing: Existing) -> io::Result<File> {
        let flag = match existing {
            Existing::Fail => OFlag::O_EXCL,
            Existing::Truncate => OFlag::O_TRUNC,
            Existing::Append => OFlag::O_APPEND,
        };
        self.open(name, OFlag::O_WRONLY | OFlag::O_CREAT | flag, mode)
    }

    fn open(&self, name: &OsStr, flags: OFlag, mode: u32) -> io::Result<File> {
        Ok(openat(&self.0, name, NO_LINK | flags, bits(mode))?.into())
    }

    /// Fails unless this process may write to the file.
    pub(crate) fn require_writable(&self, name: &OsStr) -> io::Result<()> {
        Ok(faccessat(&self.0, name, AccessFlags::W_OK, AtFlags::empty())?)
    }

    pub(crate) fn make_folder(&self, name: &OsStr, mode: u32) -> io::Result<()> {
        Ok(mkdirat(&self.0, name, bits(mode))?)
    }

    pub(crate) fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        Ok(renameat(&self.0, from, &self.0, to)?)
    }

    /// Removes a file or a link.
    pub(crate) fn remove(&self, name: &OsStr) -> io::Result<()> {
        Ok(unlinkat(&self.0, name, UnlinkatFlags::NoRemoveDir)?)
    }

    pub(crate) fn remove_folder(&self, name: &OsStr) -> io::Result<()> {
        Ok(unlinkat(&self.0, name, UnlinkatFlags::RemoveDir)?)
    }

    pub(crate) fn read_link(&self, name: &OsStr) -> io::Result<OsString> {
        Ok(readlinkat(&self.0, name)?)
    }

    pub(crate) fn symlink(&self, target: &OsStr, name: &OsStr) -> io::Result<()> {
        Ok(symlinkat(target, &self.0, name)?)
    }

    /// Gives the file `name` a second name in `folder`.
    pub(crate) fn hard_link(&self, name: &OsStr, folder: &Self, second: &OsStr) -> io::Result<()> {
        Ok(linkat(&self.0, name, &folder.0, second, AtFlags::empty())?)
    }

    pub(crate) fn set_mode(&self, name: &OsStr, mode: u32) -> io::Result<()> {
        Ok(fchmodat(&self.0, name, bits(mode), FchmodatFlags::NoFollowSymlink)?)
    }

    /// Gives the new file `draft` the extended attributes of the file `like`, which on Linux include its
    /// access list. As when an editor saves, those that this process may not read or set are lost.
    pub(crate) fn copy_attributes(&self, draft: (&OsStr, &File), like: &OsStr) -> io::Result<()> {
        use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr};
        let Ok(like) = self.open_to_read(like) else { return Ok(()) };
        // Linux allows no more for the list of names, or for one value.
        let (mut names, mut value) = (vec![0; 64 << 10], vec![0; 64 << 10]);
        let length = flistxattr(&like, &mut names).unwrap_or(0);
        // These vouch for the old content, and a write in place would drop them too.
        let is_kept = |name: &&[u8]| {
            !matches!(
                *name,
                b"" | b"security.capability"
                    | b"security.ima"
                    | b"security.evm"
                    | b"com.apple.decmpfs"
            )
        };
        for name in names[..length].split(|byte| *byte == 0).filter(is_kept) {
            let copied = fgetxattr(&like, name, &mut value)
                .and_then(|length| fsetxattr(draft.1, name, &value[..length], XattrFlags::empty()));
            if let Err(error) = copied {
                tracing::debug!(%error, "an extended attribute was not passed on");
            }
        }
        Ok(())
    }

    /// When run as root, gives the entry `name` the owner of the entry `like`, or else of this folder.
    pub(crate) fn copy_owner(&self, name: &OsStr, like: &OsStr) -> io::Result<()> {
        if !geteuid().is_root() {
            return Ok(());
        }
        let (user, group) = self.stat(like).or_else(|_| self.own_stat())?.owner;
        let (user, group) = (Some(user.into()), Some(group.into()));
        match fchownat(&self.0, name, user, group, AtFlags::AT_SYMLINK_NOFOLLOW) {
            // In a user namespace, root can give files only to the ids that are mapped.
            Err(Errno::EPERM | Errno::EINVAL) => Ok(()),
            other => Ok(other?),
        }
    }

    /// Locks the regular file `name` against other jobs, and gives its state under the lock. The lock is on
    /// the file itself, so it holds across processes and sandboxes. It fails with `WouldBlock` if it is
    /// taken, and gives `None` where there can be no lock.
    pub(crate) fn try_lock(&self, name: &OsStr) -> io::Result<Option<(Held, Stat)>> {
        let file = match self.open_to_read(name) {
            // No job can edit a file that it cannot read.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(None),
            file => file?,
        };
        match file.try_lock() {
            Ok(()) => Stat::of(&file).map(|stat| Some((Held { _file: file }, stat))),
            Err(TryLockError::WouldBlock) => Err(ErrorKind::WouldBlock.into()),
            // Some network file systems have no such lock.
            Err(TryLockError::Error(_)) => Ok(None),
        }
    }
}

/// Gives an open draft the mode of the file that it replaces, and its owner where the system allows that.
pub(crate) fn pass_on(draft: &File, mode: u32, owner: Option<(u32, u32)>) -> io::Result<()> {
    let mut mode = bits(mode);
    let changes = owner.into_iter().flat_map(|(user, group)| {
        [(None, Some(group.into()), Mode::S_ISGID), (Some(user.into()), None, Mode::S_ISUID)]
    });
    for (user, group, runs_as) in changes {
        match fchown(draft, user, group) {
            Ok(()) => {}
            // Only root gives files away, and only to ids that its user namespace maps.
            Err(Errno::EPERM | Errno::EINVAL | Errno::EOPNOTSUPP) => mode.remove(runs_as),
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(fchmod(draft, mode)?)
}

fn bits(mode: u32) -> Mode {
    Mode::from_bits_truncate(mode as libc::mode_t)
}

#[allow(clippy::unnecessary_cast, reason = "the fields have other types on each system")]
fn converted(stat: FileStat) -> Stat {
    Stat {
        kind: os::kind_of(stat.st_mode as u32),
        mode: stat.st_mode as u32 & 0o7777,
        size: stat.st_size.unsigned_abs(),
        device: stat.st_dev as u64,
        inode: stat.st_ino,
        links: stat.st_nlink as u64,
        modified: os::nanoseconds(stat.st_mtime, stat.st_mtime_nsec),
        changed: os::nanoseconds(stat.st_ctime, stat.st_ctime_nsec),
        owner: (stat.st_uid, stat.st_gid),
    }
}
