//! Turns the entries of the change log into a set of changes in the store.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::content_reader::{ContentReader, find_in};
use super::{
    ChangeLog, Counters, EntryKind, LOG, LogEntry, append, read_entries, unless_absent, with_lock,
};
use crate::record::hash::Hash;
use crate::workspace::handle;
use crate::workspace::undo::objects::Objects;
use crate::workspace::undo::state::{Change, Omission, PathState};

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
            let overwritten = mixed.contains(&change.path).then_some(PathState::OVERWRITTEN);
            let path = change.path.strip_prefix(&self.workspace).unwrap_or(&change.path).to_owned();
            stored.extend(
                Change { path, ..change }.by_way_of(overwritten.into_iter().chain(unpatched)),
            );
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
