//! The Planner's state. Its methods are in the other files of this folder, by concern.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use flyball_actors::journal::Journal;
use flyball_actors::sandbox::Program;
use flyball_policies::isolation::SandboxLevel;
use tokio::sync::Mutex;

use super::classes::stored::StoredClasses;
use crate::extension::provenance::{Checksums, Registry};
use crate::net::http::Http;

/// Checks jobs and makes them ready to run. Clones share their connections and caches.
#[derive(Clone)]
pub(crate) struct Planner {
    pub(super) journal: Journal,
    pub(super) classes: StoredClasses,
    pub(super) http: Http,
    pub(super) checksums: Checksums,
    /// The executable that workers start from, if it is not the current one.
    pub(super) program: Option<Program>,
    /// The sandbox levels that were found to work in full on this machine.
    pub(super) proven_levels: Arc<Mutex<Vec<SandboxLevel>>>,
}

impl Planner {
    pub(crate) fn new(journal: Journal, http: Http, program: Option<Program>) -> Self {
        let (checksums, proven_levels) = Default::default();
        let classes = StoredClasses { journal: journal.clone(), other: None, reopens_own: false };
        Self { journal, classes, http, checksums, program, proven_levels }
    }

    /// Binds the jobs to the classes of another state folder too, and hides that folder from them.
    pub(crate) fn with_classes_from(mut self, folder: Option<PathBuf>) -> Self {
        self.classes.other = folder;
        self
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.journal
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn http(&self) -> &Http {
        &self.http
    }

    /// The state folder.
    pub(crate) fn folder(&self) -> &Path {
        self.journal.store().path()
    }

    pub(crate) fn registry(&self) -> Registry {
        Registry::new(&self.journal)
    }
}
