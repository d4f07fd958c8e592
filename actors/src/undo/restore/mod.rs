//! Plans the way back from a set of changes, and finds what stands in it.

mod apply;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Component, Path, PathBuf};

use serde::Serialize;

use super::changes::{Course, Doubt, Net};
use super::disk;
use super::objects::Objects;
use super::state::{Change, Omission, State};
use super::tree::Limits;
use super::walk::observe;

/// Why restoring a path could lose what someone else did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Conflict {
    /// It is no longer as the job left it.
    #[error("it has changed since")]
    ChangedSince,
    /// It also changed between two of the job's calls.
    #[error("something else changed it too while the job ran")]
    ChangedMeanwhile,
    /// The call that may have changed it was cut short.
    #[error("a call was cut short, so this change may be someone else's")]
    Uncertain,
    /// It is not a folder where one is needed, or a folder with other files where none may be.
    #[error("it stands in the way of a file that is to be restored")]
    InTheWay,
}

/// Why a path is not as it was after a restore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Leftover {
    /// It changed, but was not captured.
    #[error("not captured: {0}")]
    NotCaptured(Omission),
    /// The job made this folder, but it holds other files.
    #[error("the folder holds other files")]
    NotEmpty,
    /// Something that was not captured stood where another thing was restored, and was moved here.
    #[error("moved out of the way, since nothing else holds its content")]
    SetAside,
}

/// What it takes to bring paths back to how they began. Making it changes nothing.
#[derive(Debug)]
pub struct Restore {
    workspace: PathBuf,
    /// From how each path is now to how it is to be, each folder before what is in it.
    pub changes: Vec<Change>,
    /// Those of the paths at which someone's work would be replaced.
    pub conflicts: BTreeMap<PathBuf, Conflict>,
    /// What it will leave as it is.
    pub left: BTreeMap<PathBuf, Leftover>,
}

impl Restore {
    /// Compares `net` with the workspace. What would be replaced goes into `objects`.
    pub fn plan(
        objects: &mut Objects,
        workspace: &Path,
        limits: Limits,
        net: &Net,
    ) -> io::Result<Self> {
        let mut plan = Self {
            workspace: workspace.to_owned(),
            changes: Vec::new(),
            conflicts: BTreeMap::new(),
            left: BTreeMap::new(),
        };
        let mut wanted = BTreeMap::new();
        for (path, course) in net.courses() {
            // An imported store could name any path.
            if !path.components().all(|part| matches!(part, Component::Normal(_))) {
                return Err(io::Error::other(format!(
                    "`{}` is not in the workspace",
                    path.display()
                )));
            }
            let (first, last) = course.ends();
            // What appeared without being captured may have been moved there, and be the only copy.
            match first.omission().or(last.omission().filter(|_| *first == State::Absent)) {
                Some(why) => drop(plan.left.insert(path.to_owned(), Leftover::NotCaptured(why))),
                None => drop(wanted.insert(path, course)),
            }
        }
        let paths: BTreeSet<&Path> = wanted.keys().flat_map(|path| path.ancestors()).collect();
        let paths = Vec::from_iter(paths);
        let now: BTreeMap<_, _> =
            paths.iter().copied().zip(observe(objects, workspace, limits, &paths)?).collect();

        let mut targets = BTreeMap::new();
        // Deepest first, since what becomes of a folder depends on what is in it.
        for (path, course) in wanted.into_iter().rev() {
            let (target, state) = (course.ends().0, &now[path]);
            if state == target {
                continue;
            }
            let mut conflict = conflict(course, state);
            if state.is_folder() && !target.is_folder() && !plan.empties(path, &targets)? {
                if *target == State::Absent {
                    plan.left.insert(path.to_owned(), Leftover::NotEmpty);
                    continue;
                }
                conflict = Some(Conflict::InTheWay);
            }
            plan.conflicts.extend(conflict.map(|conflict| (path.to_owned(), conflict)));
            targets.insert(path, target.clone());
        }
        let placed: Vec<&Path> =
            targets.iter().filter(|(_, it)| **it != State::Absent).map(|(path, _)| *path).collect();
        for above in placed.into_iter().flat_map(|path| path.ancestors().skip(1)) {
            if !targets.get(above).unwrap_or(&now[above]).is_folder() {
                if now[above] != State::Absent {
                    plan.conflicts.insert(above.to_owned(), Conflict::InTheWay);
                }
                targets.insert(above, State::Folder { mode: 0o755 });
            }
        }
        for (path, after) in targets {
            if let State::File { content, .. } = after {
                // Better to find content missing now than halfway.
                objects.get(content)?;
            }
            plan.changes.push(Change { path: path.to_owned(), before: now[path].clone(), after });
        }
        Ok(plan)
    }

    /// Whether everything in this folder is to be removed.
    fn empties(&self, folder: &Path, targets: &BTreeMap<&Path, State>) -> io::Result<bool> {
        let opened = disk::descend(&disk::workspace(&self.workspace)?, folder);
        let names = opened.and_then(|folder| disk::names(&folder, targets.len() + 2));
        let goes = |name: &std::ffi::OsString| {
            name == apply::DRAFT || targets.get(folder.join(name).as_path()) == Some(&State::Absent)
        };
        Ok(names.is_ok_and(|names| names.iter().all(goes)))
    }
}

/// What speaks against restoring a path that is now in `state`.
fn conflict(course: &Course, state: &State) -> Option<Conflict> {
    let (first, last) = course.ends();
    let alike = |known: &State| match (known, state) {
        // A restore that was cut short can leave a folder open to its owner, or only just made.
        (State::Folder { mode: known }, State::Folder { mode }) => {
            known | 0o700 == *mode || known == mode
        }
        _ => known == state,
    };
    // It can also leave a gap where a file and a folder change places.
    let halfway = |end: &State| match state {
        State::Absent => !course.perhaps.is_empty() && first.is_folder() != end.is_folder(),
        State::Folder { mode } => !course.perhaps.is_empty() && *mode == 0o700,
        _ => false,
    };
    let known =
        [first, last].into_iter().chain(&course.perhaps).any(|end| alike(end) || halfway(end));
    match course.doubt {
        _ if !known => Some(Conflict::ChangedSince),
        Some(Doubt::Interleaved) => Some(Conflict::ChangedMeanwhile),
        Some(Doubt::SeenLate) => Some(Conflict::Uncertain),
        None => None,
    }
}
