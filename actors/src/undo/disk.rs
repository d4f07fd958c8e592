//! Looking at a folder's entries through its descriptor.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag, open, openat};
use nix::sys::stat::{FileStat, Mode, SFlag, fstatat};
use serde::{Deserialize, Serialize};

pub(super) const NO_LINK: OFlag = OFlag::O_NOFOLLOW.union(OFlag::O_CLOEXEC);
const PASS: OFlag = NO_LINK.union(OFlag::O_DIRECTORY).union(OFlag::O_PATH);
const SECOND: i64 = 1_000_000_000;

/// What changes whenever an entry does. No program can set `changed` back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    inode: u64,
    size: i64,
    modified: i64,
    pub(super) changed: i64,
}

impl Stamp {
    pub(super) fn of(stat: &FileStat) -> Self {
        let nanos = |seconds: i64, nanos| seconds.wrapping_mul(SECOND).wrapping_add(nanos);
        Self {
            inode: stat.st_ino,
            size: stat.st_size,
            modified: nanos(stat.st_mtime, stat.st_mtime_nsec),
            changed: nanos(stat.st_ctime, stat.st_ctime_nsec),
        }
    }

    /// Whether any change after `now`, in nanoseconds, is sure to give another stamp.
    ///
    /// File times move in ticks: the kernel's of up to 10 ms, or a file system's of up to 2 s. An
    /// entry changed twice in one tick keeps its stamp.
    pub(super) fn is_settled(self, now: i64) -> bool {
        let tick = if self.changed % SECOND == 0 { 3 * SECOND } else { SECOND / 20 };
        self.changed.saturating_add(tick) < now
    }
}

pub(super) fn kind(stat: &FileStat) -> SFlag {
    SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT
}

pub(super) fn mode(stat: &FileStat) -> u32 {
    stat.st_mode & 0o7777
}

pub(super) fn stat(folder: &OwnedFd, name: &OsStr) -> nix::Result<FileStat> {
    fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)
}

pub(super) fn enter(folder: &OwnedFd, name: &OsStr) -> nix::Result<OwnedFd> {
    openat(folder, name, PASS, Mode::empty())
}

/// Goes down from `folder`, one name at a time.
pub(super) fn descend(folder: &OwnedFd, path: &Path) -> nix::Result<OwnedFd> {
    path.iter().try_fold(enter(folder, ".".as_ref())?, |folder, name| enter(&folder, name))
}

/// Opens the workspace, whose path is resolved.
pub(super) fn workspace(path: &Path) -> io::Result<OwnedFd> {
    let below = path.strip_prefix("/").map_err(io::Error::other)?;
    let opened = open("/", PASS, Mode::empty()).and_then(|top| descend(&top, below));
    opened.map_err(|errno| {
        io::Error::other(format!(
            "cannot open the workspace `{}`: {}",
            path.display(),
            errno.desc()
        ))
    })
}

/// Up to `most` of the names in a folder, sorted.
pub(super) fn names(folder: &OwnedFd, most: usize) -> nix::Result<Vec<OsString>> {
    let listing = Dir::openat(folder, ".", NO_LINK | OFlag::O_DIRECTORY, Mode::empty())?;
    let all = listing
        .into_iter()
        .map(|it| it.map(|it| OsStr::from_bytes(it.file_name().to_bytes()).to_owned()));
    let real = all.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == ".."));
    let mut names = real.take(most).collect::<nix::Result<Vec<_>>>()?;
    names.sort_unstable();
    Ok(names)
}

/// The content of a regular file, or `None` if it has more than `most` bytes.
pub(super) fn read(folder: &OwnedFd, name: &OsStr, most: u64) -> io::Result<Option<Vec<u8>>> {
    // The flags and the look after opening are for an entry that was swapped since it was seen.
    let flags = NO_LINK | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let file = File::from(openat(folder, name, flags, Mode::empty())?);
    let about = file.metadata()?;
    if !about.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut bytes = Vec::with_capacity(about.len().min(most) as usize + 1);
    file.take(most.saturating_add(1)).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= most).then_some(bytes))
}
