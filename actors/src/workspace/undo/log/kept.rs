//! Keeps the content of a file outside the store, for a change that no sandbox's server sees.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::Path;

use super::{ChangeLog, FILES, unless_absent};
use crate::os;
use crate::workspace::handle::{self, Dir, Existing};
use crate::workspace::undo::state::{FileRef, PathState};

impl ChangeLog {
    /// Keeps the file at `path`, which is about to be replaced or removed, if a capture would not store it.
    pub fn keep_if_large(&self, path: &Path) -> io::Result<()> {
        let PathState::Unread(file) = PathState::at(path) else { return Ok(()) };
        if file.size <= self.limits.file_bytes || file.is_at(&self.kept(&file)) {
            return Ok(());
        }
        self.keep_within(path, &file, self.limits.read_bytes)
    }

    /// Keeps the file at `path`, which is about to be replaced or removed.
    pub(in crate::workspace::undo) fn keep(&self, path: &Path, file: &FileRef) -> io::Result<()> {
        self.keep_within(path, file, u64::MAX)
    }

    fn keep_within(&self, path: &Path, file: &FileRef, most_copied: u64) -> io::Result<()> {
        os::make_private_folder(&self.folder.join(FILES))?;
        let draft = self.kept(file).with_extension("tmp");
        unless_absent(fs::remove_file(&draft))?;
        let (folder, name) = handle::parent_of(&draft)?;
        if file.size <= most_copied {
            duplicate(path, file, &folder, name)?;
        } else if fs::hard_link(path, &draft).is_err() {
            // An undo then names the file as one that was not kept.
            return Ok(());
        }
        fs::rename(&draft, self.kept(file))
    }
}

/// Makes `name` in `folder` a hard link to `source`, or else a copy with the time of `file`.
pub(in crate::workspace::undo) fn duplicate(
    source: &Path,
    file: &FileRef,
    folder: &Dir,
    name: &OsStr,
) -> io::Result<()> {
    let (above, own_name) = handle::parent_of(source)?;
    if above.hard_link(own_name, folder, name).is_ok() {
        return Ok(());
    }
    let mut copy = folder.create(name, 0o400, Existing::Fail)?;
    io::copy(&mut handle::file_at(source)?, &mut copy)?;
    copy.set_modified(file.time())?;
    os::sync_file(&copy)
}
