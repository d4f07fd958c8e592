//! Reads the classes that `flyball privacy set` has stored.

use std::path::{Path, PathBuf};

use flyball_actors::actor::handles::Actors;
use flyball_actors::journal::Journal;
use flyball_actors::store::Location;
use flyball_policies::privacy::Classed;

use crate::error::Error;

/// The stored classes that bind a Supervisor's jobs.
#[derive(Clone)]
pub(crate) struct StoredClasses {
    pub(crate) journal: Journal,
    /// Another state folder, whose classes hold too.
    pub(crate) other: Option<PathBuf>,
    /// Whether the journal is a replica, so that newer classes are only in its state folder's own store.
    pub(crate) reopens_own: bool,
}

impl StoredClasses {
    pub(crate) async fn read(&self) -> Result<Vec<Classed>, Error> {
        let mut classes = self.journal.classes().await?;
        // A folder without a store has no classes, and opening it would make one.
        let own = self.reopens_own.then(|| self.journal.store().path());
        for folder in own.into_iter().chain(self.other.as_deref().filter(|it| has_entries(it))) {
            classes.extend(Box::pin(read_folder(folder)).await?);
        }
        Ok(classes)
    }

    /// A value that changes whenever a class is set.
    pub(crate) fn stamp(&self) -> u64 {
        let folders = [self.journal.store().path()].into_iter().chain(self.other.as_deref());
        let stamps = folders.filter_map(|it| it.join(Journal::CLASSES_STAMP).metadata().ok());
        stamps.map(|it| it.len()).sum()
    }

    /// These classes for a job in a cluster, whose replica has the machine's classes only as they were
    /// when it opened.
    pub(crate) fn with_own_folder(&self) -> Self {
        Self { reopens_own: true, ..self.clone() }
    }
}

/// A folder that cannot be listed counts as having entries, so that opening it gives the error.
fn has_entries(folder: &Path) -> bool {
    match folder.read_dir() {
        Ok(mut entries) => entries.next().is_some(),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}

async fn read_folder(folder: &Path) -> Result<Vec<Classed>, Error> {
    let actors = Actors::start(Location::Folder(folder.into())).await?;
    let classes = actors.journal.classes().await;
    actors.shutdown().await?;
    Ok(classes?)
}
