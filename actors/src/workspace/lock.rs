//! Keeps two jobs from changing one file at once. The lock leaves nothing in the workspace.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use super::error::PathProblem;
use super::handle::{Dir, Held};
use crate::os::{Kind, Stat};

const MAX_WAIT: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(1);

/// The right to replace the file that was at a path when this was taken. It ends when dropped.
#[derive(Debug, Default)]
pub struct FileLock {
    _held: Option<Held>,
    /// The state of the file, or `None` if nothing was there.
    found: Option<Stat>,
}

impl FileLock {
    pub(super) fn take(folder: &Dir, name: &OsStr) -> Result<Self, PathProblem> {
        let deadline = Instant::now() + MAX_WAIT;
        loop {
            match Self::try_take(folder, name)? {
                Some(lock) => return Ok(lock),
                None if Instant::now() < deadline => std::thread::sleep(PAUSE),
                None => return Err(PathProblem::Locked),
            }
        }
    }

    fn try_take(folder: &Dir, name: &OsStr) -> Result<Option<Self>, PathProblem> {
        let found = folder.look(name)?;
        let unlocked = Self { _held: None, found };
        if found.is_none_or(|it| it.kind != Kind::File) {
            return Ok(Some(unlocked));
        }
        match folder.try_lock(name) {
            Ok(Some((held, found))) => {
                // The last holder may have put another file in this one's place.
                let lock = Self { _held: Some(held), found: Some(found) };
                Ok(lock.is_current(folder, name)?.then_some(lock))
            }
            // The check before the rename remains.
            Ok(None) => Ok(Some(unlocked)),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::NotFound) => {
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Whether the file is as it was found. An editor or a command changes it without the lock.
    pub(super) fn is_current(&self, folder: &Dir, name: &OsStr) -> Result<bool, PathProblem> {
        let version = |it: Stat| (it.inode, it.size, it.modified);
        Ok(folder.look(name)?.map(version) == self.found.map(version))
    }
}
