//! Keeps two jobs from changing one file at once. The lock is on the file itself, so it holds across
//! processes and sandboxes, and leaves nothing in the workspace.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::stat::{FileStat, SFlag, fstat};

use super::error::PathProblem;
use super::handle;

const MAX_WAIT: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(1);

/// The right to replace the file that was at a path when this was taken. It ends when dropped.
#[derive(Debug, Default)]
pub struct FileLock {
    _locked: Option<File>,
    /// The state of the file, or `None` if nothing was there.
    found: Option<FileStat>,
}

impl FileLock {
    pub(super) fn take(folder: &OwnedFd, name: &OsStr) -> Result<Self, PathProblem> {
        let deadline = Instant::now() + MAX_WAIT;
        loop {
            match Self::try_take(folder, name)? {
                Some(lock) => return Ok(lock),
                None if Instant::now() < deadline => std::thread::sleep(PAUSE),
                None => return Err(PathProblem::Locked),
            }
        }
    }

    fn try_take(folder: &OwnedFd, name: &OsStr) -> Result<Option<Self>, PathProblem> {
        let found = look(folder, name)?;
        let unlocked = Self { _locked: None, found };
        if found.is_none_or(|it| handle::kind(&it) != SFlag::S_IFREG) {
            return Ok(Some(unlocked));
        }
        let file = match handle::open_to_read(folder, name) {
            Err(Errno::ENOENT) => return Ok(None),
            // No job can edit a file that it cannot read.
            Err(Errno::EACCES) => return Ok(Some(unlocked)),
            file => file?,
        };
        match file.try_lock() {
            Ok(()) => {
                // The last holder may have put another file in this one's place.
                let lock = Self { found: Some(fstat(&file)?), _locked: Some(file) };
                Ok(lock.is_current(folder, name)?.then_some(lock))
            }
            Err(TryLockError::WouldBlock) => Ok(None),
            // Some network file systems have no such lock. The check before the rename remains.
            Err(TryLockError::Error(_)) => Ok(Some(unlocked)),
        }
    }

    /// Whether the file is as it was found. An editor or a command changes it without the lock.
    pub(super) fn is_current(&self, folder: &OwnedFd, name: &OsStr) -> Result<bool, PathProblem> {
        let version = |it: FileStat| (it.st_ino, it.st_size, it.st_mtime, it.st_mtime_nsec);
        Ok(look(folder, name)?.map(version) == self.found.map(version))
    }
}

fn look(folder: &OwnedFd, name: &OsStr) -> Result<Option<FileStat>, PathProblem> {
    match handle::stat(folder, name) {
        Err(Errno::ENOENT) => Ok(None),
        stat => Ok(Some(stat?)),
    }
}
