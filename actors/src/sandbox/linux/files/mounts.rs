//! Mounting by descriptor, so that a job cannot redirect a mount by swapping in a link.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::mount::{MsFlags, mount};

use crate::sandbox::linux::sys;

pub(super) const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY;
pub(super) const NO_DEVICES: u64 = libc::MOUNT_ATTR_NODEV;

/// Opens a path from `folder`, and fails at any link on the way.
pub(super) fn open_in(folder: impl AsFd, path: &Path, flags: OFlag) -> io::Result<File> {
    let how = OpenHow::new().flags(flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC);
    Ok(openat2(folder, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))?.into())
}

/// A handle on the entry at `path`, which may itself be a link.
pub(super) fn locate(path: impl AsRef<Path>) -> io::Result<File> {
    locate_in(AT_FDCWD, path)
}

pub(super) fn locate_in(folder: impl AsFd, path: impl AsRef<Path>) -> io::Result<File> {
    open_in(folder, path.as_ref(), OFlag::O_PATH)
}

/// Shows `source`, and the mounts below it, at `target`.
pub(super) fn bind(source: &File, target: &File, restrictions: u64) -> io::Result<()> {
    let copy = sys::copy_mount(source.as_fd(), true)?;
    sys::restrict_mount(copy.as_fd(), restrictions | libc::MOUNT_ATTR_NOSUID, true)?;
    sys::attach_mount(copy.as_fd(), target.as_fd())
}

/// Like [`bind`], making the mount point if there is none. No job may be able to write there.
pub(super) fn bind_at(source: &File, target: &Path, restrictions: u64) -> io::Result<()> {
    if source.metadata()?.is_dir() {
        fs::create_dir_all(target)?;
    } else if target.symlink_metadata().is_err() {
        target.parent().map(fs::create_dir_all).transpose()?;
        File::create(target)?;
    }
    bind(source, &locate(target)?, restrictions)
}

/// Mounts a new file system of this kind.
pub(super) fn fresh(kind: &str, target: impl AsRef<Path>, options: &str) -> io::Result<()> {
    fs::create_dir_all(&target)?;
    Ok(mount(Some(kind), target.as_ref(), Some(kind), MsFlags::MS_NOSUID, Some(options))?)
}

/// Makes one mount read-only, and leaves those below it as they are.
pub(super) fn seal(path: impl AsRef<Path>) -> io::Result<()> {
    sys::restrict_mount(locate(path)?.as_fd(), READ_ONLY, false)
}

/// Passes over an entry that was removed or replaced since it was seen.
pub(super) fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome.as_ref().map_err(io::Error::raw_os_error) {
        Err(Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP)) => Ok(None),
        _ => outcome.map(Some),
    }
}

/// Names the path in an error.
pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
