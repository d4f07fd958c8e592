//! Operations on a folder's entries through an open [`Dir`]. None follows a link or checks a boundary.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

#[cfg(unix)]
pub(crate) use self::unix::{Dir, Held, is_link_error, pass_on};
#[cfg(windows)]
pub(crate) use self::windows::{Dir, Held, is_link_error, pass_on};
use crate::os::Stat;

/// What to do with a file that is already there, when one is created.
#[derive(Clone, Copy)]
pub(crate) enum Existing {
    Fail,
    Truncate,
    Append,
}

/// Whether the entry is missing, or a folder on the way to it is a file or a link.
pub(crate) fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) || is_link_error(error)
}

/// The folder that holds the entry at an absolute path with no link in it, and the entry's name.
pub(crate) fn parent_of(path: &Path) -> io::Result<(Dir, &OsStr)> {
    let (above, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    Ok((Dir::at(above)?, name))
}

/// Opens the regular file at an absolute path that holds no link.
pub(crate) fn file_at(path: &Path) -> io::Result<File> {
    let (folder, name) = parent_of(path)?;
    let file = folder.open_to_read(name)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(ErrorKind::InvalidInput.into()) }
}

/// Opens the workspace, whose path is resolved.
pub(super) fn workspace(path: &Path) -> io::Result<Dir> {
    Dir::at(path).map_err(|error| {
        io::Error::other(format!("cannot open the workspace `{}`: {error}", path.display()))
    })
}

impl Dir {
    /// What is at `name`, or `None` if nothing is.
    pub(crate) fn look(&self, name: &OsStr) -> io::Result<Option<Stat>> {
        match self.stat(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            stat => stat.map(Some),
        }
    }

    /// Reads the content of a regular file, or gives `None` if it has more than `most` bytes.
    pub(crate) fn read(&self, name: &OsStr, most: u64) -> io::Result<Option<Vec<u8>>> {
        let file = self.open_to_read(name)?;
        let about = file.metadata()?;
        if !about.is_file() {
            return Err(ErrorKind::InvalidInput.into());
        }
        let mut bytes = Vec::with_capacity(about.len().min(most) as usize + 1);
        file.take(most.saturating_add(1)).read_to_end(&mut bytes)?;
        Ok((bytes.len() as u64 <= most).then_some(bytes))
    }
}
