//! File operations in the `artifacts` folder, with errors that name the file.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use flyball_actors::os;
use flyball_actors::store::StoreError;
use tempfile::NamedTempFile;

/// Adds the file's path to an error.
pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |error| StoreError::Io(format!("{}: {error}", path.display()))
}

/// Moves `draft` to `path` atomically and durably.
pub(super) fn install(draft: NamedTempFile, path: &Path) -> Result<(), StoreError> {
    let folder = path.parent().unwrap_or(path);
    let moved = || {
        draft.as_file().sync_all()?;
        fs::create_dir_all(folder)?;
        draft.persist(path)?;
        os::sync_folder(folder)
    };
    moved().map_err(at(path))
}

/// Removes the file at `path` durably, if there is one.
pub(super) fn remove(path: &Path) -> Result<(), StoreError> {
    let removed = || {
        fs::remove_file(path)?;
        os::sync_folder(path.parent().unwrap_or(path))
    };
    unless_missing(removed()).map(drop).map_err(at(path))
}

pub(super) fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
