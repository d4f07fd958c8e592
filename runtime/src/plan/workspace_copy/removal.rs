//! Removes fresh copies, also those that a crash or a failed removal has left without a job.
//!
//! Every store of a user shares the folder of copies, so a copy that one store does not know may be
//! another's. A copy therefore has a marker for as long as it belongs to no job: while it is made, and
//! from when its removal begins. The process at work on it holds a lock on the marker.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use flyball_actors::os;
use flyball_actors::record::ending::Status;
use flyball_actors::store::rows::JobSummary;

use crate::settings::paths;

/// The mark of a copy that belongs to no job. If it is dropped, the next sweep removes the copy.
pub(super) struct Marker {
    pub(super) copy: PathBuf,
    path: PathBuf,
    _locked: File,
}

fn markers() -> io::Result<PathBuf> {
    paths::cache_folder("fresh", Path::new("unowned-copies")).map_err(io::Error::other)
}

fn marker_of(copy: &Path) -> io::Result<PathBuf> {
    Ok(markers()?.join(copy.file_name().ok_or(io::ErrorKind::InvalidInput)?))
}

fn unless_missing(done: io::Result<()>) -> io::Result<()> {
    done.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

impl Marker {
    pub(super) fn new(copy: &Path) -> io::Result<Self> {
        // It gets its name only once it is locked, so that no sweep takes it for abandoned.
        let (draft, path) = (tempfile::NamedTempFile::new_in(markers()?)?, marker_of(copy)?);
        draft.as_file().try_lock()?;
        Ok(Self { copy: copy.to_owned(), _locked: draft.persist(&path)?, path })
    }

    /// Takes over the marker of `copy`, unless it is gone or its process is still at work.
    fn abandoned(copy: &Path) -> io::Result<Option<Self>> {
        let path = marker_of(copy)?;
        let file = match File::options().write(true).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        match file.try_lock() {
            // A process that has given its copy to a job removes the marker before it unlocks it.
            Ok(()) => {
                Ok(path.exists().then(|| Self { copy: copy.to_owned(), path, _locked: file }))
            }
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub(super) fn remove_copy(self) -> Result<(), String> {
        let removed = unless_missing(fs::remove_dir_all(&self.copy)).or_else(|_| {
            make_writable(&self.copy)?;
            fs::remove_dir_all(&self.copy)
        });
        let unmarked = removed.and_then(|()| unless_missing(fs::remove_file(&self.path)));
        unmarked.map_err(|error| failure(&self.copy, error))
    }
}

/// Says that `copy` belongs to a job, so that no sweep removes it.
pub(crate) fn mark_owned(copy: &Path) -> Result<(), String> {
    let unmarked = marker_of(copy).and_then(|marker| unless_missing(fs::remove_file(marker)));
    unmarked.map_err(|error| format!("cannot give the copy {} to its job: {error}", copy.display()))
}

/// Opens up the folders that a job has made read-only, as Go does with its modules.
fn make_writable(top: &Path) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        if folder.symlink_metadata()?.is_dir() {
            os::make_private(&folder)?;
            for entry in fs::read_dir(&folder)? {
                let entry = entry?;
                folders.extend(entry.file_type()?.is_dir().then(|| entry.path()));
            }
        }
    }
    Ok(())
}

fn failure(copy: &Path, error: io::Error) -> String {
    format!("cannot remove the copy {}: {error}; the next prune tries again", copy.display())
}

pub(crate) fn remove(copy: &Path) -> Result<(), String> {
    Marker::new(copy).map_err(|error| failure(copy, error))?.remove_copy()
}

/// The copies that have a marker. This makes no folder, since most users never have a copy.
pub(crate) fn marked() -> Result<Vec<PathBuf>, String> {
    if !dirs::cache_dir().is_some_and(|it| it.join("flyball/unowned-copies").is_dir()) {
        return Ok(Vec::new());
    }
    let copies = paths::copies().map_err(|fault| fault.to_string())?;
    let names: io::Result<Vec<_>> =
        markers().and_then(fs::read_dir).and_then(|it| it.map(|it| Ok(it?.file_name())).collect());
    let names = names.map_err(|error| format!("cannot look for abandoned copies: {error}"))?;
    let is_draft = |name: &std::ffi::OsString| name.as_encoded_bytes().starts_with(b".");
    Ok(names.into_iter().filter(|it| !is_draft(it)).map(|name| copies.join(name)).collect())
}

/// Removes the copies of the jobs in `gone`, and the abandoned ones among `marked`, except those
/// that a job in `left` needs. One failure does not keep the others from being removed.
pub(crate) fn sweep(
    gone: &[JobSummary],
    marked: &[PathBuf],
    left: &[JobSummary],
) -> Result<(), String> {
    let in_use: HashSet<_> = left.iter().map(|job| &job.workspace).collect();
    let mut failures = Vec::new();
    // A run unmarks its copy as it starts, so the mark on a completed job's means that a removal was begun.
    let unfinished = left.iter().filter(|job| job.status != Status::Completed);
    let needed: HashSet<_> = unfinished.map(|job| &job.workspace).collect();
    for copy in marked.iter().filter(|it| !needed.contains(it)) {
        let marker = Marker::abandoned(copy).map_err(|error| failure(copy, error));
        failures.extend(marker.and_then(|it| it.map_or(Ok(()), Marker::remove_copy)).err());
    }
    for copy in gone.iter().map(|job| &job.workspace).filter(|it| !in_use.contains(it)) {
        let folder = copy.parent().filter(|it| it.ends_with("flyball/copies") && copy.exists());
        if folder.is_some() && folder == Some(&paths::copies().map_err(|it| it.to_string())?) {
            failures.extend(remove(copy).err());
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n")) }
}
