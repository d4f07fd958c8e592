//! Carries the jobs' kept files through a raw export. They lie beside the store, and may be large, so
//! each goes in pieces.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD as BASE64;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::os;
use crate::record::Record;
use crate::record::entry::AuditEntry;
use crate::workspace::undo::ChangeLog;

const PIECE_BYTES: u64 = 1 << 20;

/// A part of a kept file. The pieces of one file follow each other in order.
#[derive(Serialize, Deserialize)]
pub(super) struct Piece {
    /// The key of the file's job.
    key: String,
    name: String,
    /// An undo knows a kept file by its size and this time.
    modified: Timestamp,
    base64: String,
}

/// The key of the job that starts with this entry, if one does.
pub(super) fn key_in(entry: &str) -> Option<String> {
    let text = Some(entry).filter(|it| it.contains("\"job_started\""))?;
    match serde_json::from_str::<AuditEntry>(text).ok()?.record().ok()?? {
        Record::JobStarted { key, .. } => Some(key),
        _ => None,
    }
}

/// Whether a kept file can have this name. A draft has another, and so has a path that leads elsewhere.
fn is_version(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|it| it.is_ascii_hexdigit() || it == '-')
}

fn paths_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

/// Gives `take` each piece of the files that are kept for the job with this `key`. This blocks.
pub(super) fn read(
    state: &Path,
    key: &str,
    mut take: impl FnMut(Piece) -> io::Result<()>,
) -> io::Result<()> {
    for path in paths_in(&ChangeLog::files_of(state, key))? {
        let name = path.file_name().and_then(|it| it.to_str());
        let Some(name) = name.filter(|it| is_version(it)) else { continue };
        let file = match File::open(&path) {
            // A file that is kept by a hard link has the mode that it had in the workspace.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                tracing::warn!(%error, ?path, "the export lacks a file that was kept for undo");
                continue;
            }
            file => file?,
        };
        loop {
            let mut bytes = Vec::new();
            let count = (&file).take(PIECE_BYTES).read_to_end(&mut bytes)?;
            // The time is read last, so that it shows a write through another name of the file.
            let modified =
                Timestamp::try_from(file.metadata()?.modified()?).map_err(io::Error::other)?;
            let base64 = BASE64.encode(bytes);
            take(Piece { key: key.into(), name: name.into(), modified, base64 })?;
            if (count as u64) < PIECE_BYTES {
                break;
            }
        }
    }
    Ok(())
}

impl Piece {
    pub(super) fn has_valid_name(&self) -> bool {
        is_version(&self.name)
    }

    /// Appends this piece to its file under `staged`, which is laid out as a state folder is.
    pub(super) fn stage(&self, staged: &Path) -> io::Result<()> {
        let bytes = BASE64.decode(&self.base64).map_err(io::Error::other)?;
        let folder = ChangeLog::files_of(staged, &self.key);
        os::make_private_folder(&folder)?;
        let mut file =
            os::private_options().write(true).create(true).open(folder.join(&self.name))?;
        file.seek(SeekFrom::End(0))?;
        file.write_all(&bytes)?;
        file.set_modified(self.modified.into())?;
        file.sync_all()
    }
}

/// Moves each job's files from `staged` into the state folder.
pub(super) fn adopt(staged: &Path, state: &Path) -> io::Result<()> {
    let kept = ChangeLog::root(state);
    for folder in paths_in(&ChangeLog::root(staged))? {
        let target = kept.join(folder.file_name().unwrap_or_default());
        // An import that was killed just before its end has left these.
        if target.exists() {
            fs::remove_dir_all(&target)?;
        }
        fs::rename(&folder, &target)?;
        paths_in(&target)?.iter().chain([&target, &kept]).try_for_each(|it| os::sync_folder(it))?;
    }
    Ok(())
}
