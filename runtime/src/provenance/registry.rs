//! The artifacts' part of the state folder: `records/ID.json`, `cache/KIND/NAME` and `sources.txt`.
//!
//! A record speaks of files on this machine, so it is kept beside the journal, which an export
//! carries to others. Each change to one is audited there.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use flyball_actors::journal::Journal;
use flyball_actors::record::Record;
use flyball_actors::store::StoreError;
use flyball_policies::provenance::Kind;
use tempfile::NamedTempFile;

use super::Artifact;

/// No job can read or write it, since it is in the state folder.
#[derive(Clone)]
pub(crate) struct Registry {
    folder: PathBuf,
    journal: Journal,
}

/// Names the file in an error.
pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |error| StoreError::Io(format!("{}: {error}", path.display()))
}

impl Registry {
    pub(crate) fn new(journal: &Journal) -> Self {
        Self { folder: journal.store().path().join("artifacts"), journal: journal.clone() }
    }

    /// Puts `record` on disk.
    pub(crate) async fn audit(&self, record: Record) -> Result<(), StoreError> {
        self.journal.record(None, &record).await
    }

    fn file(&self, id: &str) -> PathBuf {
        self.folder.join("records").join(format!("{id}.json"))
    }

    /// Where the download of this kind and name is kept.
    pub(super) fn cached(&self, kind: Kind, name: &str) -> PathBuf {
        self.folder.join("cache").join(kind.as_str()).join(name)
    }

    pub(super) fn sources_file(&self) -> PathBuf {
        self.folder.join("sources.txt")
    }

    /// The record with this id, whose name has been checked.
    pub(crate) fn get(&self, id: &str) -> Result<Option<Artifact>, StoreError> {
        read(&self.file(id))
    }

    /// The records of one kind, by id.
    pub(crate) fn of_kind(&self, kind: Kind) -> Result<Vec<Artifact>, StoreError> {
        let folder = self.folder.join("records").join(kind.as_str());
        let entries = unless_missing(fs::read_dir(&folder)).map_err(at(&folder))?;
        let mut records = Vec::new();
        for entry in entries.into_iter().flatten() {
            let path = entry.map_err(at(&folder))?.path();
            if path.extension().is_some_and(|it| it == "json") {
                records.extend(read(&path)?);
            }
        }
        records.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(records)
    }

    pub(crate) fn put(&self, artifact: &Artifact) -> Result<(), StoreError> {
        self.write(&self.file(&artifact.id), &serde_json::to_vec_pretty(artifact)?)
    }

    /// Removes a record, and its file if Flyball downloaded that.
    pub(super) fn remove(&self, artifact: &Artifact) -> Result<(), StoreError> {
        let file = self.file(&artifact.id);
        unless_missing(fs::remove_file(&file)).map_err(at(&file))?;
        if artifact.pin.is_none() { self.evict(artifact.kind, &artifact.name) } else { Ok(()) }
    }

    pub(super) fn evict(&self, kind: Kind, name: &str) -> Result<(), StoreError> {
        let file = self.cached(kind, name);
        unless_missing(fs::remove_file(&file)).map(drop).map_err(at(&file))
    }

    pub(super) fn write(&self, path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
        let mut draft = self.draft()?;
        draft.write_all(bytes).map_err(at(path))?;
        install(draft, path)
    }

    /// A file that is removed unless it is [`install`]ed.
    pub(super) fn draft(&self) -> Result<NamedTempFile, StoreError> {
        let made = fs::create_dir_all(&self.folder);
        made.and_then(|()| NamedTempFile::with_prefix_in(".part-", &self.folder))
            .map_err(at(&self.folder))
    }
}

/// Moves `draft` to `path` in one step, durably.
pub(super) fn install(draft: NamedTempFile, path: &Path) -> Result<(), StoreError> {
    let folder = path.parent().unwrap_or(path);
    let moved = || {
        draft.as_file().sync_all()?;
        fs::create_dir_all(folder)?;
        draft.persist(path)?;
        File::open(folder)?.sync_all()
    };
    moved().map_err(at(path))
}

fn read(path: &Path) -> Result<Option<Artifact>, StoreError> {
    let damaged = |error| {
        StoreError::Io(format!("{} is damaged ({error}); delete that file", path.display()))
    };
    let bytes = unless_missing(fs::read(path)).map_err(at(path))?;
    bytes.map(|bytes| serde_json::from_slice(&bytes).map_err(damaged)).transpose()
}

pub(super) fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
