//! Keeps a file's old content, by a hard link or a copy.

use std::io::{self, ErrorKind, Read};
use std::path::Path;

use super::{Effect, RecorderState};
use crate::os::Stat;
use crate::workspace::handle::{self, Existing};
use crate::workspace::undo::log::{Counters, FILES};
use crate::workspace::undo::state::FileRef;

impl RecorderState {
    pub(super) fn keep(
        &mut self,
        counters: &mut Counters,
        path: &Path,
        file: &FileRef,
        effect: Effect,
        limit: u64,
    ) -> io::Result<()> {
        self.open_part()?;
        let name = format!("{}/{}", self.part.number, file.name());
        if self.folder.stat(name.as_ref()).is_ok()
            || effect == Effect::Removes && self.link(path, file, &name)?
        {
            return Ok(());
        }
        self.copy(counters, path, file, &name, limit)
    }

    /// Keeps a file by a hard link, and says whether the file system allowed that.
    fn link(&self, path: &Path, file: &FileRef, name: &str) -> io::Result<bool> {
        let Some((root, above)) = self.root(path) else { return Ok(false) };
        let below = path.strip_prefix(root.parent().unwrap_or(root)).map_err(io::Error::other)?;
        // Through another of its names, someone could still change the kept content.
        let has_other_names = Stat::of_entry(path)?.links > 1;
        if has_other_names
            || above.hard_link(below.as_os_str(), &self.folder, name.as_ref()).is_err()
        {
            return Ok(false);
        }
        // Another of the job's processes may have swapped a folder on the way for a link.
        let is_same = self.folder.stat(name.as_ref())?.inode == file.inode;
        if !is_same {
            self.folder.remove(name.as_ref())?;
        }
        Ok(is_same)
    }

    /// Replaces a kept link to a file with a copy, since the file is about to be written in place.
    pub(super) fn separate(
        &mut self,
        counters: &mut Counters,
        path: &Path,
        file: &FileRef,
    ) -> io::Result<()> {
        for name in
            [format!("{}/{}", self.part.number, file.name()), format!("{FILES}/{}", file.name())]
        {
            if self.folder.stat(name.as_ref()).is_ok_and(|it| it.inode == file.inode) {
                self.copy(counters, path, file, &name, self.log.limits.read_bytes)?;
            }
        }
        Ok(())
    }

    fn copy(
        &self,
        counters: &mut Counters,
        path: &Path,
        file: &FileRef,
        name: &str,
        limit: u64,
    ) -> io::Result<()> {
        let copied = counters.pending_bytes.saturating_add(file.size);
        if copied.saturating_add(counters.retained_bytes) > limit {
            return Err(ErrorKind::QuotaExceeded.into());
        }
        let draft = format!("{name}.tmp");
        let mut copy = self.create(&draft, Existing::Truncate)?;
        io::copy(&mut handle::file_at(path)?.take(file.size), &mut copy)?;
        copy.set_modified(file.time())?;
        self.folder.rename(draft.as_ref(), name.as_ref())?;
        counters.pending_bytes = copied;
        Ok(())
    }
}
