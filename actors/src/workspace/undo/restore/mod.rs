//! Plans how to reverse a set of changes, and finds the conflicts.

mod apply;
mod git;
mod ignored;
mod made_repositories;
mod unread;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use flyball_policies::boundary::{Access, Boundary};
use serde::Serialize;

use super::changes::{Doubt, Net, PathHistory};
use super::log::ChangeLog;
use super::objects::Objects;
use super::state::{Change, FileRef, Omission, PathState, git_folder};
use crate::os::Stat;
use crate::workspace::generated::{has_generated_name, is_generated};
use crate::workspace::handle::{self, Dir};

/// File times lag the clock by up to this much.
const CLOCK_TICK: Duration = Duration::from_millis(20);

type Histories<'n> = BTreeMap<&'n Path, &'n PathHistory>;
type States = BTreeMap<PathBuf, PathState>;

/// Why restoring a path could lose what someone else did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ConflictCause {
    /// The path is no longer as the job left it.
    #[error("it has changed since")]
    ChangedSince,
    /// Someone else also changed the path while the job ran.
    #[error("something else changed it too while the job ran")]
    ChangedMeanwhile,
    /// The call that may have changed the path was interrupted.
    #[error("a call was cut short, so this change may be someone else's")]
    Uncertain,
    /// The path is not a folder where one is needed, or is a folder with other files where a file belongs.
    #[error("it stands in the way of a file that is to be restored")]
    InTheWay,
}

/// Why a path is not as it was after a restore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Leftover {
    /// The path changed, but was not captured.
    #[error("not captured: {0}")]
    NotCaptured(Omission),
    /// The path's earlier content was not in the store, and is not among the job's kept files either.
    #[error("its earlier content is not among the job's kept files")]
    NotKept,
    /// The job made this folder, but it holds other files.
    #[error("the folder holds other files")]
    NotEmpty,
    /// Something that was not captured stood where another thing was restored, and was moved here.
    #[error("moved out of the way, since nothing else holds its content")]
    SetAside,
    /// The job added this file while something that was not captured vanished or changed.
    #[error("it may be the last copy of something that was not captured")]
    MayBeLastCopy,
    /// The job added commits, or made other changes that destroyed nothing, in this git folder.
    #[error("what the job added to the repository stays, commits included")]
    Repository,
    /// The job made this git folder, and someone else has worked in it since.
    #[error("someone else has used this repository since the job made it")]
    InUse,
    /// The refs of this git folder are in a format that an undo cannot take apart.
    #[error("its refs are in a reftable, and stay as the job left them, beside its commits")]
    Reftable,
    /// The file is ignored, and a program other than the job's may have changed it.
    #[error("an ignore file lists it, and another program may have changed it")]
    MayBeInUse,
}

/// A plan that returns paths to their first state. Planning changes nothing in the workspace.
#[derive(Debug)]
pub struct Restore {
    log: ChangeLog,
    /// The unread files that are restored from another path, each with that path.
    moved: Vec<(PathBuf, FileRef)>,
    /// The change from each path's present state to its target, each folder before its contents.
    pub changes: Vec<Change>,
    /// The paths at which someone else's work would be replaced.
    pub conflicts: BTreeMap<PathBuf, ConflictCause>,
    /// The paths that the restore will not return to their first state.
    pub left: BTreeMap<PathBuf, Leftover>,
    /// Whether something that was there before the job cannot be brought back.
    pub is_incomplete: bool,
}

/// What a restore needs to know of its job.
pub struct RestoreScope<'a> {
    pub log: &'a ChangeLog,
    /// The job's boundary. No path outside its writable roots is touched.
    pub boundary: &'a Boundary,
    /// When the job first started.
    pub started: SystemTime,
    /// Whether an undo is taken back, and not the job's own calls.
    pub is_redo: bool,
}

impl Restore {
    /// Compares `net` with the workspace. What would be replaced goes into `objects`.
    pub fn plan(objects: &mut Objects, scope: &RestoreScope<'_>, net: &Net) -> io::Result<Self> {
        let mut plan = Self {
            log: scope.log.clone(),
            moved: Vec::new(),
            changes: Vec::new(),
            conflicts: BTreeMap::new(),
            left: BTreeMap::new(),
            is_incomplete: false,
        };
        let (in_git, wanted): (BTreeMap<_, _>, BTreeMap<_, _>) =
            plan.restorable(scope, net)?.into_iter().partition(|(path, history)| {
                // In a submodule, `.git` is an ordinary file.
                let (first, last) = history.ends();
                git_folder(path)
                    .is_some_and(|it| it != *path || first.is_folder() || last.is_folder())
            });
        let edited =
            net.edited_and_removed().filter(|path| git_folder(path).is_none() && !scope.is_redo);
        plan.conflicts
            .extend(edited.map(|path| (path.to_owned(), ConflictCause::ChangedMeanwhile)));
        let mut now = BTreeMap::new();
        for (path, history) in wanted.iter().chain(&in_git) {
            now.insert(path.to_path_buf(), plan.observe(objects, path, Some(history))?);
        }
        let (mut wanted, mut in_git) =
            (plan.with_content(wanted, &now), plan.with_content(in_git, &now));
        plan.leave_ignored(objects, net, &mut wanted, &now)?;
        if plan.is_incomplete && !scope.is_redo {
            let is_added_file = |_: &&Path, history: &mut &PathHistory| {
                *history.ends().0 == PathState::Absent && !history.ends().1.is_folder()
            };
            let added = wanted
                .extract_if(.., is_added_file)
                .filter(|(path, _)| now[*path] != PathState::Absent);
            plan.left.extend(added.map(|(path, _)| (path.to_owned(), Leftover::MayBeLastCopy)));
        }
        let mut targets = match scope.is_redo {
            true => States::new(),
            false => plan.remove_made_repositories(objects, &mut in_git, &now)?,
        };
        targets.extend(git::targets(objects, scope, &in_git, &now, &mut plan.left)?);
        plan.is_incomplete |= plan.left.values().any(|why| *why == Leftover::Reftable);
        // The deepest paths go first, since what becomes of a folder depends on its contents.
        for (path, history) in wanted.into_iter().rev() {
            let (target, state) = (history.ends().0, &now[path]);
            if state == target {
                continue;
            }
            let mut conflict = conflict(history, state);
            if state.is_folder() && !target.is_folder() && !plan.empties(path, &targets)? {
                if *target == PathState::Absent {
                    plan.left.insert(path.to_owned(), Leftover::NotEmpty);
                    continue;
                }
                conflict = Some(ConflictCause::InTheWay);
            }
            plan.conflicts.extend(conflict.map(|conflict| (path.to_owned(), conflict)));
            targets.insert(path.to_owned(), target.clone());
        }
        plan.leave_generated_whole(&mut targets);
        let placed = targets
            .iter()
            .filter(|(_, it)| **it != PathState::Absent)
            .map(|(path, _)| path.clone());
        let placed: Vec<_> = placed.collect();
        let folders: BTreeSet<_> =
            placed.iter().flat_map(|path| path.ancestors().skip(1)).collect();
        for path in folders.iter().copied().chain(placed.iter().map(PathBuf::as_path)) {
            if !now.contains_key(path) {
                now.insert(path.to_owned(), plan.observe(objects, path, None)?);
            }
        }
        for above in folders {
            if !targets.get(above).unwrap_or(&now[above]).is_folder() {
                if now[above] != PathState::Absent {
                    plan.conflicts.insert(above.to_owned(), ConflictCause::InTheWay);
                }
                targets.insert(above.to_owned(), PathState::Folder { mode: 0o755 });
            }
        }
        let on_disk = unread::by_name(now.iter().map(|(path, state)| (path.as_path(), state)));
        let moved = targets.values().filter_map(|target| match target {
            PathState::Unread(file) => Some((*on_disk.get(&file.name())?, *file)),
            _ => None,
        });
        plan.moved = moved.map(|(path, file)| (path.to_owned(), file)).collect();
        for (path, after) in targets {
            if let PathState::File { content, .. } = after {
                // Missing content must fail the plan, and not the restore when it is half done.
                objects.get(content)?;
            }
            let before = match &now[&path] {
                // It may be made from what is missing, so it is set aside where its owner can see it.
                PathState::Unread(file)
                    if plan.is_incomplete
                        && !scope.is_redo
                        && !net.is_observed(&path)
                        && !plan.moved.iter().any(|(from, _)| *from == path) =>
                {
                    PathState::Omitted { why: file.why, is_folder: false, mark: 0 }
                }
                state => state.clone(),
            };
            plan.changes.push(Change { before, path, after });
        }
        Ok(plan)
    }

    /// The paths of `net` whose first state is known. The others are noted as left.
    fn restorable<'n>(
        &mut self,
        scope: &RestoreScope<'_>,
        net: &'n Net,
    ) -> io::Result<Histories<'n>> {
        let is_lost = |(path, history): (&Path, &PathHistory)| match history.ends() {
            (PathState::Omitted { why: Omission::Repository, .. }, last) => {
                *last == PathState::Absent
            }
            (PathState::Omitted { why: Omission::Ignored | Omission::Grown, .. }, _) => {
                ignored::is_loss(path, history)
            }
            (PathState::Omitted { why, is_folder, .. }, _) => {
                !(matches!(why, Omission::Generated | Omission::Hidden | Omission::Special)
                    || *is_folder && has_generated_name(path))
            }
            _ => false,
        };
        self.is_incomplete = net.histories().any(is_lost);
        // Only a look at the whole workspace leaves things out. A file moved from there keeps its age.
        let is_older = |path: &Path| {
            let born = self.absolute(path).symlink_metadata().and_then(|it| it.created());
            born.is_ok_and(|it| it + CLOCK_TICK < scope.started)
        };
        let (mut wanted, mut left) = (BTreeMap::new(), Vec::new());
        for (path, history) in net.histories() {
            // An imported store could name any path.
            let is_plain =
                path.components().all(|it| matches!(it, Component::Normal(_) | Component::RootDir));
            if !is_plain
                || !scope
                    .boundary
                    .roots(Access::Write)
                    .any(|it| self.absolute(path).starts_with(it))
            {
                return Err(io::Error::other(format!(
                    "`{}` is not in the workspace",
                    path.display()
                )));
            }
            let (first, last) = history.ends();
            let is_added_file = *first == PathState::Absent && !last.is_folder() && !scope.is_redo;
            let came_from_elsewhere = || {
                !history.is_observed
                    && is_older(path)
                    && !net.histories().any(|(_, it)| it.ends().0 == last)
            };
            // What appeared without being captured may have been moved there, and be the only copy.
            match first.omission().or(last.omission().filter(|_| *first == PathState::Absent)) {
                Some(why) => left.push((path.to_owned(), Leftover::NotCaptured(why))),
                None if is_added_file && came_from_elsewhere() => {
                    left.push((path.to_owned(), Leftover::MayBeLastCopy));
                }
                None => drop(wanted.insert(path, history)),
            }
        }
        self.is_incomplete |= left.iter().any(|(_, why)| *why == Leftover::MayBeLastCopy);
        self.left.extend(left);
        Ok(wanted)
    }

    fn absolute(&self, path: &Path) -> PathBuf {
        self.log.workspace().join(path)
    }

    /// What is at `path` now, in a form that can be compared with its history.
    fn observe(
        &self,
        objects: &mut Objects,
        path: &Path,
        history: Option<&PathHistory>,
    ) -> io::Result<PathState> {
        let (whole, most) = (self.absolute(path), self.log.limits().file_bytes);
        let state = PathState::at(&whole);
        let PathState::Unread(file) = state else { return Ok(state) };
        let is_unread = |end: &PathState| matches!(end, PathState::Unread(_));
        // The undo of a later job may have put a copy in the place of the file that this job left.
        if let Some(last) =
            history.map(|it| it.ends().1).filter(|it| is_unread(it) && it.resembles(&state))
            && history.is_some_and(|it| *it.ends().0 != state)
        {
            return Ok(last.clone());
        }
        if history.map(PathHistory::ends).is_some_and(|(first, last)| {
            is_unread(last) || is_unread(first) && first.resembles(&state)
        }) {
            return Ok(state);
        }
        let mut bytes = Vec::new();
        let why = match handle::file_at(&whole).and_then(|it| it.take(most).read_to_end(&mut bytes))
        {
            _ if file.size > most => Omission::TooLarge,
            Err(_) => Omission::Unreadable,
            Ok(size) => {
                return Ok(PathState::File {
                    mode: file.mode,
                    size: size as u64,
                    content: objects.put(bytes, &[])?,
                });
            }
        };
        let changed = Stat::of_entry(&whole).map(|it| it.changed);
        Ok(PathState::Omitted { why, is_folder: false, mark: changed.unwrap_or_default() })
    }

    /// Leaves out the paths whose first content is neither kept nor anywhere on disk.
    fn with_content<'n>(
        &mut self,
        mut wanted: Histories<'n>,
        now: &BTreeMap<PathBuf, PathState>,
    ) -> Histories<'n> {
        let on_disk = unread::by_name(now.iter().map(|(path, state)| (path.as_path(), state)));
        wanted.retain(|path, history| {
            let PathState::Unread(file) = history.ends().0 else { return true };
            let is_there = unread::source(&self.log, &on_disk, file).is_some();
            if !is_there && !now[*path].resembles(history.ends().0) {
                let why = match file.why {
                    Omission::Hidden | Omission::Unreadable => Leftover::NotCaptured(file.why),
                    Omission::TooLarge if !history.is_observed => Leftover::NotCaptured(file.why),
                    _ => Leftover::NotKept,
                };
                self.left.insert(path.to_path_buf(), why);
                self.is_incomplete = true;
            }
            is_there
        });
        wanted
    }

    /// The first files of a new virtual environment are logged before it is known for one. Removing only
    /// those would break it.
    fn leave_generated_whole(&mut self, targets: &mut States) {
        let stays = self.left.iter().filter(|(_, why)| **why == Leftover::NotEmpty);
        let generated =
            stays.map(|(path, _)| path.clone()).filter(|it| is_generated(&self.absolute(it)));
        for folder in Vec::from_iter(generated) {
            targets.retain(|path, _| !path.starts_with(&folder));
            self.conflicts.retain(|path, _| !path.starts_with(&folder));
            self.left.retain(|path, _| !path.starts_with(&folder));
            self.left.insert(folder, Leftover::NotCaptured(Omission::Generated));
        }
    }

    /// Whether everything in this folder is to be removed.
    fn empties(&self, folder: &Path, targets: &BTreeMap<PathBuf, PathState>) -> io::Result<bool> {
        let opened = Dir::at(&self.absolute(folder));
        let names = opened.and_then(|folder| folder.names(targets.len() + 2));
        let goes = |name: &std::ffi::OsString| {
            name == apply::DRAFT
                || targets.get(folder.join(name).as_path()) == Some(&PathState::Absent)
        };
        Ok(names.is_ok_and(|names| names.iter().all(goes)))
    }
}

/// Whether `state` is one that the job found or left, or that an interrupted restore did.
fn is_known(history: &PathHistory, state: &PathState) -> bool {
    let (first, last) = history.ends();
    let alike = |known: &PathState| match (known, state) {
        // A restore that was cut short can leave a folder open to its owner, or only just made.
        (PathState::Folder { mode: known }, PathState::Folder { mode }) => {
            known | 0o700 == *mode || known == mode
        }
        (PathState::Unread(_), PathState::Unread(_)) => known.resembles(state),
        _ => known == state,
    };
    // An interrupted restore can leave nothing at a path where a file and a folder change places.
    let halfway = |end: &PathState| match state {
        PathState::Absent => !history.perhaps.is_empty() && first.is_folder() != end.is_folder(),
        PathState::Folder { mode } => !history.perhaps.is_empty() && *mode == 0o700,
        _ => false,
    };
    [first, last].into_iter().chain(&history.perhaps).any(|end| alike(end) || halfway(end))
}

/// Finds the conflict, if any, in restoring a path that is now in `state`.
fn conflict(history: &PathHistory, state: &PathState) -> Option<ConflictCause> {
    match history.doubt {
        _ if !is_known(history, state) => Some(ConflictCause::ChangedSince),
        Some(Doubt::Interleaved) => Some(ConflictCause::ChangedMeanwhile),
        Some(Doubt::SeenLate) => Some(ConflictCause::Uncertain),
        None => None,
    }
}

fn unless_absent(removed: io::Result<()>) -> io::Result<()> {
    removed
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
