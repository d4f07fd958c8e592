//! How a boundary learns which files the job made, without reading the file system itself.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Answers whether the entry at a path is no secret from the job, though it has a credential's name:
/// the job made it, it does not exist yet, or it is a copy of one of the given tracked files.
///
/// The default answers no. It is not serialized, so a stored boundary keeps every credential file closed.
#[derive(Clone, Default)]
pub struct OwnFiles(Option<Arc<Lookup>>);

type Lookup = dyn Fn(&Path, &[PathBuf]) -> bool + Send + Sync;

impl OwnFiles {
    /// Answers by calling `lookup`.
    pub fn new(lookup: impl Fn(&Path, &[PathBuf]) -> bool + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(lookup)))
    }

    pub(super) fn contains(&self, path: &Path, tracked: &[PathBuf]) -> bool {
        self.0.as_ref().is_some_and(|lookup| lookup(path, tracked))
    }
}

impl fmt::Debug for OwnFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OwnFiles")
    }
}

/// The answers depend on the disk, so they are no part of what makes two sets of rules equal.
impl PartialEq for OwnFiles {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for OwnFiles {}
