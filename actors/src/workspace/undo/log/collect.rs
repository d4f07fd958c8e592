//! Turns the entries of the change log into a set of changes in the store.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::{
    ChangeLog, Counters, EntryKind, LOG, LogEntry, append, read_entries, unless_absent, with_lock,
};
use crate::os::Stat;
use crate::record::hash::Hash;
use crate::workspace::generated::is_generated;
use crate::workspace::handle;
use crate::workspace::ignore_rules::IgnoreRules;
use crate::workspace::undo::objects::Objects;
use crate::workspace::undo::state::{Change, FileRef, Omission, PathState, git_folder};

/// The most content that one collection puts into the store. Further files are kept unread.
const MAX_STORED_BYTES: u64 = 64 << 20;

/// When the log is collected.
#[derive(Clone, Copy)]
pub enum Moment {
    /// The job's processes may still run. The function tells whether any has a file open for writing.
    Running(fn(&File) -> Option<bool>),
    /// The job's processes have just ended.
    Ended,
    /// The runtime died some time ago, and a person may have changed the workspace since.
    AfterCrash,
}

/// The changes in the parts of the log up to `part`.
#[derive(Clone, Copy)]
pub struct Collected {
    pub part: u64,
    pub paths: usize,
    pub changes: Option<Hash>,
    /// Whether some path was seen only after a crash, so that its change may not all be the job's.
    pub seen_late: bool,
}

/// What the log says of one path.
struct Logged {
    before: PathState,
    after: Option<PathState>,
    /// How the job left the path, unless an operation has followed.
    settled: Option<PathState>,
    /// Whether the path changed between two of the job's operations.
    is_mixed: bool,
    writes: bool,
    in_background: bool,
    /// Whether an operation was let through in the background, and may not have run yet.
    is_under_way: bool,
}

impl Logged {
    fn new(before: PathState) -> Self {
        Self {
            before,
            after: None,
            settled: None,
            is_mixed: false,
            writes: false,
            in_background: false,
            is_under_way: false,
        }
    }

    fn add(&mut self, kind: EntryKind, state: PathState) {
        self.after = None;
        match kind {
            EntryKind::Before { writes, in_background } => {
                self.is_mixed |= self.settled.take().is_some_and(|it| it.has_other_content(&state));
                self.writes |= writes;
                self.in_background |= in_background;
                self.is_under_way |= in_background;
            }
            EntryKind::After => (self.after, self.is_under_way) = (Some(state), false),
            EntryKind::Settled => (self.settled, self.is_under_way) = (Some(state), false),
            EntryKind::Returned => self.is_under_way = false,
            EntryKind::Mixed => self.is_mixed = true,
        }
    }
}

impl ChangeLog {
    /// Ends the present part, and stores the changes in all parts after `recorded`, the last one that
    /// the journal has. The parts stay until [`discard`](Self::discard).
    pub fn collect(
        &self,
        objects: &mut Objects,
        recorded: u64,
        moment: Moment,
    ) -> io::Result<Collected> {
        let mut collected = Collected { part: recorded, paths: 0, changes: None, seen_late: false };
        if !self.exists() {
            return Ok(collected);
        }
        let lock = self.open()?;
        let (parts, (mut changes, mixed)) = with_lock(&lock, |counters| {
            let parts: Vec<_> =
                self.parts()?.into_iter().filter(|(number, _)| *number > recorded).collect();
            let Some((last, _)) = parts.last() else {
                counters.part = counters.part.max(recorded + 1);
                return Ok(Default::default());
            };
            collected.part = *last;
            let parts: Vec<_> = parts.iter().map(|(_, folder)| folder.clone()).collect();
            *counters = Counters { part: collected.part + 1, pending_bytes: 0, ..*counters };
            let changes = self.end_parts(&parts, moment, &mut collected)?;
            Ok((parts, changes))
        })?;
        if parts.is_empty() {
            return Ok(collected);
        }

        let mut reader = ContentReader::new(self, parts, collected.part + 1, &changes);
        changes.iter_mut().try_for_each(|change| reader.fill(objects, change))?;
        changes.retain(|change| change.before != change.after || mixed.contains(&change.path));
        let copied = reader.retain(&changes)?;
        with_lock(&lock, |counters| {
            counters.retained_bytes += copied;
            Ok(())
        })?;
        collected.paths = changes.len();
        let mut stored = Vec::new();
        for change in changes {
            let unpatched = reader.why_unpatched(&change).map(PathState::unpatched);
            let Change { path, mut before, after } = change;
            let relative = path.strip_prefix(&self.workspace).unwrap_or(&path).to_owned();
            let overwritten = mixed.contains(&path).then_some(PathState::OVERWRITTEN);
            for between in overwritten.into_iter().chain(unpatched) {
                let before = std::mem::replace(&mut before, between.clone());
                stored.push(Change { path: relative.clone(), before, after: between });
            }
            stored.push(Change { path: relative, before, after });
        }
        collected.changes = objects.keep_changes(stored)?;
        Ok(collected)
    }

    /// Removes the parts up to `recorded`, whose record must be on disk.
    pub fn discard(&self, recorded: u64) -> io::Result<()> {
        let done = self.parts()?.into_iter().filter(|(number, _)| *number <= recorded);
        done.into_iter().try_for_each(|(_, folder)| fs::remove_dir_all(folder))
    }

    fn parts(&self) -> io::Result<BTreeMap<u64, PathBuf>> {
        let mut parts = BTreeMap::new();
        for entry in unless_absent(fs::read_dir(&self.folder))?.into_iter().flatten() {
            let path = entry?.path();
            let number = path.file_name().and_then(|it| it.to_str()?.parse().ok());
            parts.extend(number.map(|number: u64| (number, path)));
        }
        Ok(parts)
    }

    /// Pairs each logged path with its present state, and gives those that someone else has changed too.
    /// One that is still changing moves to the next part.
    fn end_parts(
        &self,
        parts: &[PathBuf],
        moment: Moment,
        collected: &mut Collected,
    ) -> io::Result<(Vec<Change>, HashSet<PathBuf>)> {
        let mut paths = BTreeMap::<PathBuf, Logged>::new();
        for part in parts {
            for LogEntry { path, state, kind } in read_entries(&part.join(LOG))? {
                if matches!(kind, EntryKind::Returned) && !paths.contains_key(Path::new(&path)) {
                    continue;
                }
                let logged = paths.entry(path.into()).or_insert_with(|| Logged::new(state.clone()));
                logged.add(kind, state);
            }
        }

        let next = self.folder.join((collected.part + 1).to_string());
        let (mut changes, mut open, mut mixed) = (Vec::new(), Vec::new(), HashSet::new());
        for (path, logged) in paths {
            let Logged {
                mut before,
                after,
                settled,
                is_mixed,
                writes,
                in_background,
                is_under_way,
            } = logged;
            let mut after = match (moment, after) {
                (Moment::Running(is_written), _)
                    if in_background
                        || writes
                            && handle::file_at(&path)
                                .is_ok_and(|it| is_written(&it) == Some(true)) =>
                {
                    fs::create_dir_all(&next)?;
                    if let PathState::Unread(file) = &before
                        && let Some(kept) =
                            find_in(parts, file).filter(|_| !next.join(file.name()).exists())
                    {
                        fs::hard_link(kept, next.join(file.name()))?;
                    }
                    let kind = EntryKind::Before { writes, in_background: is_under_way };
                    let entry = |state, kind| LogEntry { path: path.clone().into(), state, kind };
                    open.push(entry(before, kind));
                    open.extend(is_mixed.then(|| entry(PathState::Absent, EntryKind::Mixed)));
                    open.extend(settled.map(|state| entry(state, EntryKind::Settled)));
                    continue;
                }
                (Moment::AfterCrash, Some(after)) => after,
                (Moment::AfterCrash, None) => {
                    collected.seen_late = true;
                    PathState::at(&path)
                }
                _ => PathState::at(&path),
            };
            match settled.filter(|it| it.has_other_content(&after)) {
                // The job had changed nothing, as when it opens a file and does not write.
                Some(left) if left == before && !is_mixed => continue,
                left => mixed.extend((is_mixed || left.is_some()).then(|| path.clone())),
            }
            if let PathState::Omitted { why: why @ Omission::Generated, is_folder, mark } = before {
                let omitted = |mark| PathState::Omitted { why, is_folder, mark };
                before = if mark == 0 { PathState::Absent } else { omitted(0) };
                after = if after.is_folder() { omitted(1) } else { after };
            }
            changes.push(Change { path, before, after });
        }
        if !open.is_empty() {
            append(&File::options().append(true).create(true).open(next.join(LOG))?, &open)?;
        }
        Ok((changes, mixed))
    }
}

fn find_in(parts: &[PathBuf], file: &FileRef) -> Option<PathBuf> {
    parts.iter().map(|part| part.join(file.name())).find(|it| it.exists())
}

/// Puts the content of small, ordinary files into the store, where `diff` and an export find it.
struct ContentReader<'a> {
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
    ignore_rules: HashMap<PathBuf, IgnoreRules>,
    bytes_left: u64,
}

impl<'a> ContentReader<'a> {
    fn new(log: &'a ChangeLog, parts: Vec<PathBuf>, next: u64, changes: &[Change]) -> Self {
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
        });
        let late_generated = late_generated.map(|it| it.path.clone()).collect();
        let (next, on_disk) = (log.folder.join(next.to_string()), on_disk.collect());
        Self {
            log,
            parts,
            next,
            on_disk,
            hidden,
            late_generated,
            ignore_rules: HashMap::new(),
            bytes_left: MAX_STORED_BYTES,
        }
    }

    fn fill(&mut self, objects: &mut Objects, change: &mut Change) -> io::Result<()> {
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
        } else if self.is_ignored(path) {
            Some(Omission::Ignored)
        } else {
            (file.size > self.bytes_left).then_some(Omission::OverLimit)
        }
    }

    /// An ignored file has no patch because it is not read. A link is always read, and so needs a mark.
    fn why_unpatched(&mut self, Change { path, before, after }: &Change) -> Option<Omission> {
        let has_link = [before, after].iter().any(|it| matches!(it, PathState::Link { .. }));
        if self.late_generated.iter().any(|it| path.starts_with(it)) {
            Some(Omission::Generated)
        } else {
            (has_link && self.is_ignored(path)).then_some(Omission::Ignored)
        }
    }

    fn is_ignored(&mut self, path: &Path) -> bool {
        let folders: Vec<_> =
            path.ancestors().skip(1).take_while(|it| it.starts_with(&self.log.workspace)).collect();
        for folder in &folders {
            let read = |name: &str| {
                let (file, mut text) = (handle::file_at(&folder.join(name)).ok()?, Vec::new());
                file.take(IgnoreRules::MAX_FILE_BYTES as u64).read_to_end(&mut text).ok()?;
                Some(String::from_utf8_lossy(&text).into_owned())
            };
            if !self.ignore_rules.contains_key(*folder) {
                self.ignore_rules.insert(folder.into(), IgnoreRules::load(folder, read));
            }
        }
        path.ancestors().take(folders.len()).enumerate().any(|(level, entry)| {
            let rules = folders[level..].iter().filter_map(|it| self.ignore_rules.get(*it));
            IgnoreRules::is_ignored(rules, entry, level > 0)
        })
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
    fn retain(&self, changes: &[Change]) -> io::Result<u64> {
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
