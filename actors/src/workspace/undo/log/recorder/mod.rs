//! Keeps what is at a path just before one of the job's processes changes it.
//!
//! It runs in a sandbox's server while the process is stopped. If the old content cannot be kept, the
//! caller makes the operation fail.

mod content;
mod links;
mod unsettled;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flyball_policies::boundary::{Access, Boundary, Exposure, is_dependency};

pub(crate) use self::unsettled::Probes;
use self::unsettled::{OperationId, Unsettled};
use super::generated::GeneratedFolders;
use super::{ChangeLog, Counters, EntryKind, LOG, LogEntry, WORKERS, append, named, with_lock};
use crate::os::{self, Kind, Stat};
use crate::workspace::handle::{Dir, Existing};
use crate::workspace::undo::state::{FileRef, Omission, PathState, git_folder};

/// What an operation does to the entry that is at its path.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    /// The content stays: the entry is made, renamed or given another mode.
    Keeps,
    /// The entry loses this name.
    Removes,
    /// The content is changed in place.
    Writes,
}

/// A server's end of the change log.
pub(crate) struct Recorder {
    lock: File,
    /// Holds a shared lock, which shows that this server may still write.
    _in_use: File,
    state: RecorderState,
}

struct RecorderState {
    log: ChangeLog,
    boundary: Boundary,
    /// The log's folder as the machine has it. The job's file tree does not hold it.
    folder: Dir,
    /// Each recorded root, with the machine's own handle on the folder above it. A hard link cannot
    /// be made from the job's mount of the root.
    roots: Vec<(PathBuf, Dir)>,
    caches: Vec<PathBuf>,
    generated: GeneratedFolders,
    /// The files in generated folders that are kept all the same, and the edition of that list.
    named: BTreeSet<PathBuf>,
    named_edition: u64,
    /// The paths that an earlier part has logged.
    logged_earlier: HashSet<PathBuf>,
    /// The names of the versions that were there before the job, wherever it has moved them since.
    originals: HashSet<String>,
    part: Part,
    unsettled: Unsettled,
    operation: OperationId,
    in_background: bool,
}

/// What this server has logged in the present part.
#[derive(Default)]
struct Part {
    number: u64,
    log: Option<File>,
    /// For each path, whether it was logged as written, and as changed in the background.
    logged: HashMap<PathBuf, (bool, bool)>,
    /// The inodes of logged files whose content has not had to be kept yet.
    unkept: HashSet<u64>,
    unwritten: Vec<LogEntry>,
    /// The paths whose last entry says that they have settled, or that their operations have returned.
    settled: HashSet<PathBuf>,
    /// The names of each file with several, by device and inode.
    linked: Option<HashMap<(u64, u64), Vec<PathBuf>>>,
}

impl Recorder {
    /// Opens the log. Call it before the machine's own file tree is out of reach.
    pub(crate) fn open(log: &ChangeLog, boundary: &Boundary) -> io::Result<Self> {
        let lock = log.open()?;
        // A package cache is filled anew when it is needed.
        let is_cache = |root: &&Path| !root.starts_with(&log.workspace) && is_dependency(root);
        let (caches, roots): (Vec<_>, Vec<_>) = boundary.roots(Access::Write).partition(is_cache);
        let with_handle =
            |root: &Path| Ok((root.to_owned(), Dir::at(root.parent().unwrap_or(root))?));
        let state = RecorderState {
            folder: Dir::at(&log.folder)?,
            roots: roots.into_iter().map(with_handle).collect::<io::Result<_>>()?,
            caches: caches.into_iter().map(Path::to_owned).collect(),
            log: log.clone(),
            boundary: boundary.clone(),
            generated: GeneratedFolders::default(),
            named: BTreeSet::new(),
            named_edition: 0,
            logged_earlier: HashSet::new(),
            originals: HashSet::new(),
            part: Part::default(),
            unsettled: Unsettled::default(),
            operation: OperationId::default(),
            in_background: false,
        };
        let _in_use =
            os::private_options().write(true).create(true).open(log.folder.join(WORKERS))?;
        _in_use.lock_shared()?;
        Ok(Self { lock, _in_use, state })
    }

    /// Says which thread the next operation comes from, and whether its call has ended.
    pub(crate) fn begin_operation(&mut self, thread: i32, in_background: bool) {
        self.state.operation = OperationId { thread, number: self.state.operation.number + 1 };
        self.state.in_background = in_background;
    }

    /// How long until [`settle`](Self::settle) has work, if it has any.
    pub(crate) fn wait(&self) -> Option<Duration> {
        self.state.unsettled.wait()
    }

    /// Logs the state of the paths that the job has finished changing, if that is due.
    pub(crate) fn settle(&mut self, probes: Probes) -> io::Result<()> {
        if self.wait() != Some(Duration::ZERO) {
            return Ok(());
        }
        self.in_present_part(|state, _| {
            let mut unsettled = std::mem::take(&mut state.unsettled);
            for (path, found) in unsettled.take_settled(probes, |path| state.state_of(path)) {
                let kind = if found.is_some() { EntryKind::Settled } else { EntryKind::Returned };
                let found = found.unwrap_or(PathState::Absent);
                state.part.unwritten.push(LogEntry {
                    path: path.clone().into(),
                    state: found,
                    kind,
                });
                state.part.settled.insert(path);
            }
            state.unsettled = unsettled;
            Ok(())
        })
    }

    /// Logs the operations that may not have run yet, when a call ends and its processes go on.
    pub(crate) fn before_release(&mut self, probes: Probes) -> io::Result<()> {
        self.in_present_part(|state, _| {
            for path in state.unsettled.move_to_background(probes) {
                let kind = EntryKind::Before { writes: false, in_background: true };
                let found = state.state_of(&path);
                state.part.unwritten.push(LogEntry { path: path.into(), state: found, kind });
            }
            Ok(())
        })
    }

    /// Prepares for a change of a file's times. Undo leaves times alone, but knows an unread file by them,
    /// so for a file that is in the log this counts as a write.
    pub(crate) fn before_setting_times(&mut self, path: &Path) -> io::Result<()> {
        let RecorderState { part, logged_earlier, originals, .. } = &self.state;
        let is_logged = part.logged.contains_key(path) || logged_earlier.contains(path);
        // Git sets the time of an object or a pack each time that it finds it needs no writing.
        let matters = |state: PathState| match state {
            PathState::Unread(file) => {
                git_folder(path).is_none() || originals.contains(&file.name())
            }
            _ => false,
        };
        match is_logged && matters(self.state.state_of(path)) {
            true => self.before_change(path, Effect::Writes),
            false => Ok(()),
        }
    }

    /// Logs the entry at a resolved path, and keeps its content if `effect` would destroy that.
    pub(crate) fn before_change(&mut self, path: &Path, effect: Effect) -> io::Result<()> {
        self.record(path, |state, counters| state.note(counters, path, effect))
    }

    /// Logs a file whose content or mode is about to change in place, under each name that it has.
    pub(crate) fn before_change_in_place(&mut self, path: &Path, effect: Effect) -> io::Result<()> {
        self.record(path, |state, counters| {
            state.note(counters, path, effect)?;
            let linked =
                Stat::of_entry(path).ok().filter(|it| it.kind == Kind::File && it.links > 1);
            match linked.filter(|_| !state.is_generated(path)) {
                Some(file) => state
                    .names_of(path, &file)
                    .iter()
                    .try_for_each(|it| state.note(counters, it, effect)),
                None => Ok(()),
            }
        })
    }

    /// Logs both ends of a rename, and for a folder all that it holds.
    pub(crate) fn before_rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        self.record(if self.state.root(from).is_some() { from } else { to }, |state, counters| {
            // The walk below does not enter a generated folder.
            let moves = |it: &&PathBuf| {
                it.parent().is_some_and(|above| above.starts_with(from) || above.starts_with(to))
            };
            for path in Vec::from_iter(state.named.iter().filter(moves).cloned()) {
                state.note(counters, &path, Effect::Removes)?;
            }
            let mut pending = vec![(from.to_owned(), to.to_owned())];
            while let Some((from, to)) = pending.pop() {
                let was_generated = state.is_generated(&from);
                // Nothing is kept of what later happens in a generated folder, or in one such as `/tmp`.
                let is_unkept = state.is_generated(&to) || state.root(&to).is_none();
                let is_whole_folder = state.generated_folder(&from) == Some(&*from);
                if is_whole_folder && !is_unkept && from.file_name() == to.file_name() {
                    state.note_generated(&from);
                    state.note_generated(&to);
                    continue;
                } else if was_generated && !is_unkept {
                    // Undo removes the new name, so it must bring the old one back.
                    state.note_entry(counters, &from, Effect::Keeps)?;
                } else {
                    state.note(
                        counters,
                        &from,
                        if is_unkept { Effect::Removes } else { Effect::Keeps },
                    )?;
                }
                state.note(counters, &to, Effect::Removes)?;
                if !(was_generated && is_unkept) && state.state_of(&from).is_folder() {
                    for name in state.names_in(&from)? {
                        pending.push((from.join(&name), to.join(&name)));
                    }
                }
            }
            Ok(())
        })
    }

    /// Logs how the job's processes have left each path, in case the runtime has died and cannot look.
    pub(crate) fn finish(&mut self) -> io::Result<()> {
        let Part { number, log: Some(log), logged, .. } = &self.state.part else { return Ok(()) };
        let entry = |path: &PathBuf| LogEntry {
            path: path.into(),
            state: self.state.state_of(path),
            kind: EntryKind::After,
        };
        with_lock(&self.lock, |counters| match counters.part == *number {
            true => append(log, &logged.keys().map(entry).collect::<Vec<_>>()),
            false => Ok(()),
        })
    }

    fn record(
        &mut self,
        path: &Path,
        note: impl FnOnce(&mut RecorderState, &mut Counters) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.state.root(path).is_none() { Ok(()) } else { self.in_present_part(note) }
    }

    fn in_present_part(
        &mut self,
        note: impl FnOnce(&mut RecorderState, &mut Counters) -> io::Result<()>,
    ) -> io::Result<()> {
        let state = &mut self.state;
        with_lock(&self.lock, |counters| {
            if counters.part != state.part.number {
                let ended = std::mem::replace(
                    &mut state.part,
                    Part { number: counters.part, ..Part::default() },
                );
                state.unsettled.keep_background();
                state.logged_earlier.extend(ended.logged.into_keys());
                if state.logged_earlier.len() > state.log.limits.items {
                    // Every file then counts as an original, which is only stricter.
                    (state.logged_earlier, state.originals) = Default::default();
                }
            }
            if counters.named_edition != state.named_edition {
                state.named = named::read(&state.folder)?;
                state.named_edition = counters.named_edition;
            }
            note(state, counters)?;
            state.flush()
        })
    }
}

impl RecorderState {
    fn root(&self, path: &Path) -> Option<&(PathBuf, Dir)> {
        if self.caches.iter().any(|it| path.starts_with(it)) {
            return None;
        }
        self.roots.iter().find(|(root, _)| path.starts_with(root))
    }

    /// What is at a path on the machine's own tree, under any mask.
    fn state_of(&self, path: &Path) -> PathState {
        let Some((root, above)) = self.root(path) else { return PathState::Absent };
        PathState::below(above, path.strip_prefix(root.parent().unwrap_or(root)).unwrap_or(path))
    }

    fn names_in(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let Some((root, above)) = self.root(folder) else { return Ok(Vec::new()) };
        let below = folder.strip_prefix(root.parent().unwrap_or(root)).unwrap_or(folder);
        above.below(below)?.names(usize::MAX)
    }

    fn generated_folder<'a>(&mut self, path: &'a Path) -> Option<&'a Path> {
        let (root, _) = self.roots.iter().find(|(root, _)| path.starts_with(root))?;
        self.generated.find(&self.log.workspace, root, path)
    }

    fn is_generated(&mut self, path: &Path) -> bool {
        self.generated_folder(path).is_some()
    }

    fn note(&mut self, counters: &mut Counters, path: &Path, effect: Effect) -> io::Result<()> {
        if git_folder(path).is_some() {
            // A file counts as tracked though the job takes it out of the index before it destroys it.
            self.generated.read_index(&self.log.workspace);
        }
        if self.root(path).is_none() {
            return Ok(());
        } else if let Some(folder) = self.generated_folder(path)
            && !self.named.contains(path)
        {
            self.note_generated(folder);
            // A path is logged if its folder has only now become a generated one, or if a rename out
            // of that folder was tried. Where that fails, as between two mounts, a removal follows.
            if !self.part.logged.contains_key(path) {
                return Ok(());
            }
        }
        self.note_entry(counters, path, effect)
    }

    fn note_entry(
        &mut self,
        counters: &mut Counters,
        path: &Path,
        effect: Effect,
    ) -> io::Result<()> {
        let is_first = !self.part.logged.contains_key(path);
        if is_first && self.part.logged.len() >= self.log.limits.items {
            return Err(ErrorKind::QuotaExceeded.into());
        }
        let state = self.state_of(path);
        // The job cannot change a hidden file, though it may move its folder. One that has no mask yet
        // is kept like any other.
        if let PathState::Unread(file) = state
            && is_first
            && self.boundary.exposure(path, false) > Exposure::ReadOnly
        {
            if effect == Effect::Keeps {
                self.push(
                    path,
                    PathState::Unread(FileRef { why: Omission::Hidden, ..file }),
                    false,
                );
                return Ok(());
            } else if PathState::at(path) != state {
                return Ok(());
            }
        }
        if let PathState::Unread(file) = &state {
            self.part.unkept.extend(is_first.then_some(file.inode));
            if is_first && !self.logged_earlier.contains(path) {
                self.originals.insert(file.name());
            }
            if effect == Effect::Writes {
                self.separate(counters, path, file)?;
            }
            if effect != Effect::Keeps && self.part.unkept.contains(&file.inode) {
                let is_original = self.originals.contains(&file.name());
                // Only an undo to a later step needs one of the job's own versions. Those leave half of
                // the limit to the others, and the job's work goes on without them.
                let limit = self.log.limits.read_bytes / if is_original { 1 } else { 2 };
                match self.keep(counters, path, file, effect, limit) {
                    Err(error) if error.kind() == ErrorKind::QuotaExceeded && !is_original => {}
                    kept => kept?,
                }
                self.part.unkept.remove(&file.inode);
            }
        }
        self.push(path, state, effect == Effect::Writes);
        Ok(())
    }

    fn note_generated(&mut self, folder: &Path) {
        if !self.part.logged.contains_key(folder) {
            // The mark says whether the folder was there.
            let mark = i64::from(folder.exists());
            self.push(
                folder,
                PathState::Omitted { why: Omission::Generated, is_folder: true, mark },
                false,
            );
        }
    }

    /// Adds an entry, unless the part has one for this path that says as much.
    fn push(&mut self, path: &Path, state: PathState, writes: bool) {
        let known = self.part.logged.get(path).copied();
        let (writes, in_background) = known.map_or((writes, self.in_background), |it| {
            (it.0 || writes, it.1 || self.in_background)
        });
        self.unsettled.add(path, self.operation, in_background);
        if self.part.settled.remove(path) || known != Some((writes, in_background)) {
            self.part.logged.insert(path.to_owned(), (writes, in_background));
            self.part.unwritten.push(LogEntry {
                path: path.into(),
                state,
                kind: EntryKind::Before { writes, in_background },
            });
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.part.unwritten.is_empty() {
            self.open_part()?;
            self.part.log.iter().try_for_each(|log| append(log, &self.part.unwritten))?;
            self.part.unwritten.clear();
        }
        Ok(())
    }

    fn open_part(&mut self) -> io::Result<()> {
        if self.part.log.is_none() {
            let name = self.part.number.to_string();
            let is_there =
                |it: io::Error| (it.kind() == ErrorKind::AlreadyExists).then_some(()).ok_or(it);
            self.folder.make_folder(name.as_ref(), 0o700).or_else(is_there)?;
            self.part.log = Some(self.create(&format!("{name}/{LOG}"), Existing::Append)?);
        }
        Ok(())
    }

    fn create(&self, name: &str, existing: Existing) -> io::Result<File> {
        self.folder.create(name.as_ref(), 0o600, existing)
    }
}
