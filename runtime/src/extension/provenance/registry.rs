//! Keeps artifact records and trusted sources in the store, and downloads in `artifacts/cache/`.
//!
//! A record describes files on this machine, so it is a local row, which no export carries. The
//! journal holds only the audit entry of each change.
//!
//! Every access first moves any files of an earlier release into the store: under a lock, it commits
//! their rows and then deletes them. Nothing changes a row while its file remains, so a migration
//! that was killed is simply repeated.

use std::fs;
use std::path::PathBuf;

use flyball_actors::journal::Journal;
use flyball_actors::record::Record;
use flyball_actors::store::{LocalRows, RowChanges, StoreError};
use flyball_policies::provenance::{ArtifactKind, DEFAULT_SOURCES, TrustedSource};
use tempfile::NamedTempFile;

use super::artifact::Artifact;
use super::files::{self, at};
use super::legacy;
use crate::error::Error;

/// The row with the list of trusted sources. It is absent until the user changes the defaults.
const SOURCES: &str = "sources";

fn record_row(id: &str) -> String {
    format!("artifacts/{id}")
}

/// The registry of one state folder, which no job can read or write. Its methods block.
#[derive(Clone)]
pub(crate) struct Registry {
    folder: PathBuf,
    rows: LocalRows,
    journal: Journal,
}

impl Registry {
    pub(crate) fn new(journal: &Journal) -> Self {
        let store = journal.store();
        let folder = store.path().join("artifacts");
        Self { folder, rows: store.local_rows(), journal: journal.clone() }
    }

    /// Appends `record` to the journal, and waits until it is on disk.
    pub(crate) async fn audit(&self, record: Record) -> Result<(), StoreError> {
        self.journal.record(None, &record).await
    }

    /// The rows and the folder for what describes this machine.
    #[cfg(feature = "mcp")]
    pub(crate) fn local_state(&self) -> (LocalRows, &std::path::Path) {
        (self.rows.clone(), &self.folder)
    }

    /// Reads the record with this id.
    pub(crate) fn get(&self, id: &str) -> Result<Option<Artifact>, StoreError> {
        self.migrate_records()?;
        Ok(self.rows.get(&record_row(id))?.as_deref().map(serde_json::from_str).transpose()?)
    }

    /// Reads the records of one kind, sorted by id.
    pub(crate) fn of_kind(&self, kind: ArtifactKind) -> Result<Vec<Artifact>, StoreError> {
        self.migrate_records()?;
        let rows = self.rows.values(&record_row(&format!("{kind}/")))?;
        rows.iter().map(|row| Ok(serde_json::from_str(row)?)).collect()
    }

    pub(crate) fn put(&self, artifact: &Artifact) -> Result<(), StoreError> {
        self.migrate_records()?;
        self.rows.apply([(record_row(&artifact.id), Some(serde_json::to_string(artifact)?))].into())
    }

    /// Removes a record, and its file if Flyball downloaded that.
    pub(super) fn remove(&self, artifact: &Artifact) -> Result<(), StoreError> {
        self.migrate_records()?;
        self.rows.apply([(record_row(&artifact.id), None)].into())?;
        if artifact.pin.is_none() { self.evict(artifact.kind, &artifact.name) } else { Ok(()) }
    }

    /// Reads the list of places that downloads may come from.
    pub(super) fn sources(&self) -> Result<Vec<TrustedSource>, Error> {
        self.rows.exclusively(|| self.load_sources())
    }

    /// Puts `source` at the end of the list or takes it off, without losing a concurrent change.
    pub(super) fn set_source(&self, source: TrustedSource, trusted: bool) -> Result<(), Error> {
        self.rows.exclusively(|| {
            let mut sources = self.load_sources()?;
            sources.retain(|it| *it != source);
            sources.extend(trusted.then_some(source));
            Ok(self.save_sources(&sources)?)
        })
    }

    /// The path at which the download of this kind and name is kept.
    pub(super) fn cached(&self, kind: ArtifactKind, name: &str) -> PathBuf {
        self.folder.join("cache").join(kind.as_str()).join(name)
    }

    pub(super) fn evict(&self, kind: ArtifactKind, name: &str) -> Result<(), StoreError> {
        files::remove(&self.cached(kind, name))
    }

    /// Creates a temporary file, which is removed unless it is passed to [`files::install`].
    pub(super) fn draft(&self) -> Result<NamedTempFile, StoreError> {
        let made = fs::create_dir_all(&self.folder);
        made.and_then(|()| NamedTempFile::with_prefix_in(".part-", &self.folder))
            .map_err(at(&self.folder))
    }

    fn migrate_records(&self) -> Result<(), StoreError> {
        if legacy::records(&self.folder)?.is_empty() {
            return Ok(());
        }
        self.rows.exclusively(|| {
            // Another process may have migrated and changed the records while this one waited.
            let records = legacy::records(&self.folder)?;
            let mut rows = RowChanges::new();
            for (_, record) in &records {
                rows.insert(record_row(&record.id), Some(serde_json::to_string(record)?));
            }
            self.rows.apply(rows)?;
            records.iter().try_for_each(|(file, _)| files::remove(file))
        })
    }

    /// Reads the sources, after migrating their file. The caller holds the lock.
    fn load_sources(&self) -> Result<Vec<TrustedSource>, Error> {
        let file = self.folder.join("sources.txt");
        if let Some(sources) = legacy::sources(&file)? {
            self.save_sources(&sources)?;
            files::remove(&file)?;
        }
        let texts: Vec<String> = match self.rows.get(SOURCES)? {
            Some(row) => serde_json::from_str(&row).map_err(StoreError::from)?,
            None => DEFAULT_SOURCES.iter().map(ToString::to_string).collect(),
        };
        let damaged = |why| StoreError::Damaged(format!("a trusted source is invalid: {why}"));
        Ok(texts.iter().map(|text| text.parse().map_err(damaged)).collect::<Result<_, _>>()?)
    }

    fn save_sources(&self, sources: &[TrustedSource]) -> Result<(), StoreError> {
        let texts: Vec<_> = sources.iter().map(TrustedSource::to_string).collect();
        self.rows.apply([(SOURCES.into(), Some(serde_json::to_string(&texts)?))].into())
    }
}
