//! Knows the credential files that a job made, which are no secret from it.
//!
//! A file is known by its inode, size and time of change, not by its path. It stays the job's when it
//! is moved, and becomes a person's when a person edits or replaces it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::Metadata;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use flyball_policies::boundary::{OwnFiles, is_credential_name};
use flyball_policies::privacy::Naming;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::handle;
use crate::os::Stat;
use crate::record::notice::FileVersion;

/// Past this many, a further file stays hidden.
const MAX_FILES: usize = 100_000;
const MAX_COPY_BYTES: u64 = 1 << 20;

impl FileVersion {
    fn of(path: &Path, entry: &Metadata) -> Option<Self> {
        let (time, size) = if entry.is_dir() {
            // What a folder holds is judged entry by entry.
            (entry.created(), 0)
        } else if has_only_database_name(path) {
            // A database changes through a descriptor that stays open, so it is known by its birth.
            (entry.created().or_else(|_| entry.modified()), 0)
        } else {
            (entry.modified(), entry.len())
        };
        let time = time.ok()?.duration_since(UNIX_EPOCH).ok()?;
        Some(Self {
            inode: Stat::of_listed(path, entry).ok()?.inode,
            size,
            time: (time.as_secs(), time.subsec_nanos()),
        })
    }
}

fn has_only_database_name(path: &Path) -> bool {
    path.file_name().is_some_and(|it| Naming::is_database(it) && !is_credential_name(it))
}

/// The credential files and databases that one job has made. Clones share their content.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<FileVersion>", into = "Vec<FileVersion>")]
pub struct MadeFiles(Arc<Mutex<KnownFiles>>);

#[derive(Debug, Default)]
struct KnownFiles {
    made: HashSet<FileVersion>,
    /// The versions that tracked files have had in this worker. One of them that is moved counts as made.
    tracked: HashSet<FileVersion>,
    /// The names that the job has been seen to write, each with the inode of its folder.
    written: HashSet<(u64, OsString)>,
    unreported: Vec<(PathBuf, FileVersion)>,
}

impl MadeFiles {
    /// Adds files that a worker or an earlier run has reported.
    pub fn extend(&self, files: impl IntoIterator<Item = FileVersion>) {
        self.0.lock().made.extend(files);
    }

    /// The lookup by which a boundary asks about these files.
    pub fn lookup(&self) -> OwnFiles {
        let files = self.clone();
        OwnFiles::new(move |path, tracked| match path.symlink_metadata() {
            // A folder or a link with a database's name is no database.
            Ok(entry) if !entry.is_file() && has_only_database_name(path) => true,
            Ok(entry) => {
                let is_python_environment = || {
                    path.as_os_str().as_encoded_bytes().ends_with(b".env")
                        && path.join("pyvenv.cfg").is_file()
                };
                files.recognize(path, &entry) || is_copy(path, tracked) || is_python_environment()
            }
            Err(error) => error.kind() == ErrorKind::NotFound,
        })
    }

    /// Notes that the job is about to write the entry `name` of the folder with this inode.
    pub(crate) fn expect(&self, folder: u64, name: OsString) {
        let mut state = self.0.lock();
        if state.written.len() + state.made.len() < MAX_FILES {
            state.written.insert((folder, name));
        }
    }

    /// Notes the present version of a tracked file.
    pub(crate) fn note_tracked(&self, path: &Path) {
        let version = path.symlink_metadata().ok().and_then(|it| FileVersion::of(path, &it));
        self.0.lock().tracked.extend(version);
    }

    /// Forgets the expected writes, and gives the files that were recognized since the last call.
    pub(crate) fn settle(&self) -> Vec<(PathBuf, FileVersion)> {
        let mut state = self.0.lock();
        state.written.clear();
        std::mem::take(&mut state.unreported)
    }

    fn recognize(&self, path: &Path, entry: &Metadata) -> bool {
        let Some(version) = FileVersion::of(path, entry) else { return false };
        let mut state = self.0.lock();
        if state.made.contains(&version) {
            return true;
        }
        let name = || Some((Stat::at(path.parent()?).ok()?.inode, path.file_name()?.to_owned()));
        let is_new = state.tracked.contains(&version)
            || !state.written.is_empty() && name().is_some_and(|it| state.written.contains(&it));
        if is_new {
            state.made.insert(version);
            state.unreported.push((path.to_owned(), version));
        }
        is_new
    }
}

/// Whether a file has the name and content of a tracked one, as the copy that a build makes of a fixture has.
pub fn is_copy(path: &Path, tracked: &[PathBuf]) -> bool {
    // A job could make a tracked path a link to the very file.
    let content = |path: &Path| {
        let file = handle::file_at(path).ok()?;
        let (entry, mut bytes) = (file.metadata().ok()?, Vec::new());
        (entry.len() < MAX_COPY_BYTES).then_some(())?;
        file.take(MAX_COPY_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
    };
    let mut namesakes =
        tracked.iter().filter(|it| *it != path && it.file_name() == path.file_name()).peekable();
    let own = namesakes.peek().and_then(|_| content(path));
    own.is_some() && namesakes.any(|it| content(it) == own)
}

impl From<Vec<FileVersion>> for MadeFiles {
    fn from(files: Vec<FileVersion>) -> Self {
        Self(Arc::new(Mutex::new(KnownFiles {
            made: files.into_iter().collect(),
            ..KnownFiles::default()
        })))
    }
}

impl From<MadeFiles> for Vec<FileVersion> {
    fn from(files: MadeFiles) -> Self {
        files.0.lock().made.iter().copied().collect()
    }
}
