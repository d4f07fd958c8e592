//! Decides what of a set of changes goes into the store, and reads it.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::ChangeLog;
use crate::os::Stat;
use crate::workspace::generated::{MARKERS, is_generated};
use crate::workspace::handle;
use crate::workspace::ignore_rules::IgnoreRules;
use crate::workspace::undo::ignored::IgnoredPaths;
use crate::workspace::undo::objects::Objects;
use crate::workspace::undo::state::{Change, FileRef, Omission, PathState, git_folder};

/// The most content that one collection puts into the store. Further files are kept unread.
const MAX_STORED_BYTES: u64 = 64 << 20;

pub(super) fn find_in(parts: &[PathBuf], file: &FileRef) -> Option<PathBuf> {
    parts.iter().map(|part| part.join(file.name())).find(|it| it.exists())
}

/// Puts the content of small, ordinary files into the store, where `diff` and an export find it.
pub(super) struct ContentReader<'a> {
    log: &'a ChangeLog,
    parts: Vec<PathBuf>,
    /// The part that is being written. It has a file that has changed again since the log was ended.
    next: PathBuf,
    /// Where each version of a file was when the log was ended.
    on_disk: HashMap<String, PathBuf>,
    /// The inodes of hidden files, which are logged when their folder is moved.
    hidden: HashSet<u64>,
    /// The new folders that were not known as generated ones until their first files were made.
    late_generated: Vec<PathBuf>,
    ignored: IgnoredPaths<'a>,
    bytes_left: u64,
}

impl<'a> ContentReader<'a> {
    pub(super) fn new(
        log: &'a ChangeLog,
        parts: Vec<PathBuf>,
        next: u64,
        changes: &[Change],
    ) -> Self {
        let on_disk = changes.iter().filter_map(|change| match &change.after {
            PathState::Unread(file) => Some((file.name(), change.path.clone())),
            _ => None,
        });
        let hidden = changes.iter().filter_map(|change| match &change.before {
            PathState::Unread(file) if file.why == Omission::Hidden => Some(file.inode),
            _ => None,
        });
        let hidden = hidden.collect();
        let late_generated = changes.iter().filter(|it| {
            matches!((&it.before, &it.after), (PathState::Absent, PathState::Folder { .. }))
                && is_generated(&it.path)
                && MARKERS.iter().any(|marker| it.path.join(marker).exists())
        });
        let late_generated = late_generated.map(|it| it.path.clone()).collect();
        let earlier_indexes = changes.iter().filter_map(|change| match &change.before {
            PathState::Unread(file) if change.path.ends_with("index") => {
                Some((change.path.parent()?.to_owned(), find_in(&parts, file)?))
            }
            _ => None,
        });
        let changed = changes.iter().map(|it| it.path.clone());
        let ignored = IgnoredPaths::new(&log.workspace, changed, earlier_indexes.collect());
        let (next, on_disk) = (log.folder.join(next.to_string()), on_disk.collect());
        let mut reader = Self {
            log,
            parts,
            next,
            on_disk,
            hidden,
            late_generated,
            ignored,
            bytes_left: MAX_STORED_BYTES,
        };
        let rules = changes.iter().filter_map(|Change { path, before, .. }| match before {
            PathState::Unread(file) if IgnoreRules::are_in(path) => {
                Some((path.as_path(), reader.read(file, find_in(&reader.parts, file))?))
            }
            _ => None,
        });
        let rules = rules.collect();
        reader.ignored.add_earlier_rules(changes, rules);
        reader
    }

    pub(super) fn fill(&mut self, objects: &mut Objects, change: &mut Change) -> io::Result<()> {
        // A write within one tick of the clock, or one that sets the time back, leaves the same version.
        let is_same = change.before == change.after;
        for (state, is_before) in [(&mut change.before, true), (&mut change.after, false)] {
            let PathState::Unread(file) = state else { continue };
            let kept = find_in(&self.parts, file);
            if is_same && kept.is_none() {
                return Ok(());
            } else if let Some(why) = self.why_unread(&change.path, file, is_same) {
                file.why = why;
                continue;
            }
            let Some(bytes) = self.read(file, kept.filter(|_| is_before)) else {
                file.why = Omission::Unreadable;
                continue;
            };
            self.bytes_left = self.bytes_left.saturating_sub(if is_same { 0 } else { file.size });
            *state = PathState::File {
                mode: file.mode,
                size: bytes.len() as u64,
                content: objects.put(bytes, &[])?,
            };
        }
        Ok(())
    }

    fn why_unread(&mut self, path: &Path, file: &FileRef, is_same: bool) -> Option<Omission> {
        // Undo reads a repository's refs, logs and settings, and never its objects or index.
        let is_bulk = |it: &std::ffi::OsStr| it == "objects" || it == "index" || it == "lfs";
        if self.hidden.contains(&file.inode) {
            Some(Omission::Hidden)
        } else if file.size > self.log.limits.file_bytes {
            Some(Omission::TooLarge)
        } else if is_same {
            None
        } else if let Some(folder) = git_folder(path) {
            let mut inside = path.iter().skip(folder.iter().count()).take_while(|it| *it != "refs");
            inside.any(is_bulk).then_some(Omission::Repository)
        } else if self.ignored.contains(path) {
            Some(Omission::Ignored)
        } else {
            (file.size > self.bytes_left).then_some(Omission::OverLimit)
        }
    }

    /// An ignored file has no patch because it is not read. A link is always read, and so needs a mark.
    pub(super) fn why_unpatched(
        &mut self,
        Change { path, before, after }: &Change,
    ) -> Option<Omission> {
        let has_link = [before, after].iter().any(|it| matches!(it, PathState::Link { .. }));
        if self.late_generated.iter().any(|it| path.starts_with(it))
            && self.ignored.is_untracked(path)
        {
            Some(Omission::Generated)
        } else {
            (has_link && self.ignored.contains(path)).then_some(Omission::Ignored)
        }
    }

    /// The content of one version, unless it is nowhere any more.
    fn read(&self, file: &FileRef, kept: Option<PathBuf>) -> Option<Vec<u8>> {
        let content = |path: &Path| {
            let mut bytes = Vec::new();
            handle::file_at(path)
                .ok()?
                .take(self.log.limits.file_bytes)
                .read_to_end(&mut bytes)
                .ok()?;
            Some(bytes)
        };
        let is_still_there = |path: &Path| matches!(PathState::at(path), PathState::Unread(now) if now.name() == file.name());
        let from_disk = || {
            let path = self.on_disk.get(&file.name())?;
            content(path).filter(|_| is_still_there(path))
        };
        let elsewhere =
            || content(&self.next.join(file.name())).or_else(|| content(&self.log.kept(file)));
        kept.and_then(|it| content(&it)).or_else(from_disk).or_else(elsewhere)
    }

    /// Keeps for good the old content that was not stored, and gives how many bytes of it are copies.
    pub(super) fn retain(&self, changes: &[Change]) -> io::Result<u64> {
        let mut copied = 0;
        for change in changes {
            // Undo compares git's index with the one that the job left. Git never writes it in place.
            if let PathState::Unread(index) = &change.after
                && index.why == Omission::Repository
                && change.path.ends_with("index")
                && !self.log.kept(index).exists()
                && fs::hard_link(&change.path, self.log.kept(index)).is_err()
            {
                self.keep_moved(index)?;
            }
            let PathState::Unread(file) = &change.before else { continue };
            if let Some(kept) = find_in(&self.parts, file).filter(|_| !self.log.kept(file).exists())
            {
                copied += if Stat::at(&kept)?.inode == file.inode { 0 } else { file.size };
                fs::hard_link(&kept, self.log.kept(file))
                    .or_else(|_| fs::rename(&kept, self.log.kept(file)))?;
            } else if self.is_small_and_moved(file) {
                // Under its new name the file may be known by its content, and never be kept by this one.
                copied += self.keep_moved(file)?;
            }
        }
        Ok(copied)
    }

    fn is_small_and_moved(&self, file: &FileRef) -> bool {
        self.on_disk.contains_key(&file.name())
            && file.size <= self.log.limits.file_bytes
            && !self.hidden.contains(&file.inode)
            && !self.log.kept(file).exists()
    }

    /// Copies a file that the job has moved, and gives its size. A link would change with the file.
    fn keep_moved(&self, file: &FileRef) -> io::Result<u64> {
        let (kept, Some(bytes)) = (self.log.kept(file), self.read(file, None)) else {
            return Ok(0);
        };
        let mut copy = File::create(kept.with_extension("tmp"))?;
        copy.write_all(&bytes)?;
        copy.set_modified(file.time())?;
        fs::rename(kept.with_extension("tmp"), kept).map(|()| file.size)
    }
}
