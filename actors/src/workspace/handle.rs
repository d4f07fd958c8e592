//! Operations on a folder's entries through its descriptor. None follows a link or checks a boundary.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::dir::Dir;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, open, openat, openat2};
use nix::sys::stat::{FileStat, Mode, SFlag, fstatat};
use nix::unistd::fsync;

use super::os;

pub(super) const NO_LINK: OFlag = OFlag::O_NOFOLLOW.union(OFlag::O_CLOEXEC);
const TRAVERSE: OFlag = NO_LINK.union(OFlag::O_DIRECTORY).union(os::TRAVERSE_ONLY);
const LIST: OFlag = NO_LINK.union(OFlag::O_DIRECTORY);

pub(super) fn kind(stat: &FileStat) -> SFlag {
    SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT
}

pub(super) fn mode(stat: &FileStat) -> u32 {
    stat.st_mode & 0o7777
}

pub(super) fn stat(folder: &OwnedFd, name: &OsStr) -> nix::Result<FileStat> {
    fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)
}

pub(super) fn root() -> nix::Result<OwnedFd> {
    open("/", TRAVERSE, Mode::empty())
}

pub(super) fn enter(folder: &OwnedFd, name: &OsStr) -> nix::Result<OwnedFd> {
    openat(folder, name, TRAVERSE, Mode::empty())
}

/// Opens the folder at `path` below `folder`, one name at a time.
pub(super) fn descend(folder: &OwnedFd, path: &Path) -> nix::Result<OwnedFd> {
    path.iter().try_fold(enter(folder, ".".as_ref())?, |folder, name| enter(&folder, name))
}

/// Opens the folder at an absolute path that holds no link.
pub(super) fn folder_at(path: &Path) -> nix::Result<OwnedFd> {
    folder_below(AT_FDCWD, path)
}

/// Opens the folder at a path from `start` that holds no link.
pub(super) fn folder_below(start: impl AsFd, path: &Path) -> nix::Result<OwnedFd> {
    let how = OpenHow::new().flags(TRAVERSE).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(start, &path.join("."), how)
}

/// Opens the regular file at an absolute path that holds no link.
pub(super) fn file_at(path: &Path) -> io::Result<File> {
    let (above, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let file = open_to_read(&folder_at(above)?, name)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

/// Opens the workspace, whose path is resolved.
pub(super) fn workspace(path: &Path) -> io::Result<OwnedFd> {
    let below = path.strip_prefix("/").map_err(io::Error::other)?;
    let opened = root().and_then(|top| descend(&top, below));
    opened.map_err(|errno| {
        io::Error::other(format!(
            "cannot open the workspace `{}`: {}",
            path.display(),
            errno.desc()
        ))
    })
}

/// Lists up to `most` of the names in a folder, sorted.
pub(super) fn names(folder: &OwnedFd, most: usize) -> nix::Result<Vec<OsString>> {
    let listing = Dir::openat(folder, ".", LIST, Mode::empty())?;
    let all = listing
        .into_iter()
        .map(|it| it.map(|it| OsStr::from_bytes(it.file_name().to_bytes()).to_owned()));
    let real = all.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == ".."));
    let mut names = real.take(most).collect::<nix::Result<Vec<_>>>()?;
    names.sort_unstable();
    Ok(names)
}

/// Makes the changes to a folder's entries durable.
pub(super) fn sync(folder: &OwnedFd) -> nix::Result<()> {
    fsync(openat(folder, ".", LIST, Mode::empty())?)
}

/// Opens an entry without blocking on a pipe or taking over a terminal. The caller must check that
/// the result is a regular file, since the entry may have been swapped after it was last seen.
pub(super) fn open_to_read(folder: &OwnedFd, name: &OsStr) -> nix::Result<File> {
    let flags = NO_LINK | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    openat(folder, name, flags, Mode::empty()).map(File::from)
}

/// Reads the content of a regular file, or gives `None` if it has more than `most` bytes.
pub(super) fn read(folder: &OwnedFd, name: &OsStr, most: u64) -> io::Result<Option<Vec<u8>>> {
    let file = open_to_read(folder, name)?;
    let about = file.metadata()?;
    if !about.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut bytes = Vec::with_capacity(about.len().min(most) as usize + 1);
    file.take(most.saturating_add(1)).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= most).then_some(bytes))
}
