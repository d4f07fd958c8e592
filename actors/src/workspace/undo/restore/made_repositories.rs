//! Finds the clones, worktrees and submodules that the job made, which an undo removes whole or not at all.

use std::io;
use std::path::Path;

use super::git::{is_object_id, was_only_refreshed};
use super::{Histories, Leftover, Restore, States, apply, is_known};
use crate::workspace::handle::Dir;
use crate::workspace::repository::text_of;
use crate::workspace::undo::changes::Doubt;
use crate::workspace::undo::objects::Objects;
use crate::workspace::undo::state::{PathState, git_folder};

/// The folders in which a repository keeps those of its worktrees and submodules.
const WORKTREES: &str = "worktrees";
const MODULES: &str = "modules";

impl Restore {
    /// Takes the paths of such repositories out of `in_git`, and gives the state that each is to get.
    pub(super) fn remove_made_repositories(
        &mut self,
        objects: &mut Objects,
        in_git: &mut Histories<'_>,
        now: &States,
    ) -> io::Result<States> {
        let mut targets = States::new();
        for folder in made_folders(in_git) {
            if !in_git.contains_key(folder) {
                // It was part of an outer one.
                continue;
            }
            let is_worktree = folder.parent().is_some_and(|it| it.ends_with(WORKTREES))
                && git_folder(folder) != Some(folder);
            let has_commits = self.has_commits(folder);
            let is_own = git_folder(folder) == Some(Path::new(".git")) && !is_worktree;
            if is_own && has_commits {
                self.left.insert(".git".into(), Leftover::Repository);
                continue;
            }
            let inside: Histories<'_> =
                in_git.extract_if(.., |path, _| path.starts_with(folder)).collect();
            if self.is_incomplete || !self.is_as_left(&inside, now) {
                let why =
                    if self.is_incomplete { Leftover::MayBeLastCopy } else { Leftover::InUse };
                self.left.insert(folder.to_owned(), why);
                continue;
            }
            let head = text_of(&self.absolute(folder).join("HEAD"));
            if is_worktree && has_commits && is_object_id(head.trim()) {
                // No branch holds these commits.
                let common = folder.ancestors().nth(2).unwrap_or(folder);
                let path = common.join("refs/flyball/undone").join(head.trim());
                let (size, content) = (head.len() as u64, objects.put(head.into_bytes(), &[])?);
                targets.insert(path, PathState::File { mode: 0o644, size, content });
            }
            targets.extend(inside.into_keys().map(|path| (path.to_owned(), PathState::Absent)));
            for above in folder.ancestors().skip(1) {
                let is_made = in_git.get(above).is_some_and(|it| *it.ends().0 == PathState::Absent);
                if !is_made || !self.empties(above, &targets)? {
                    break;
                }
                in_git.remove(above);
                targets.insert(above.to_owned(), PathState::Absent);
            }
        }
        targets.retain(|path, target| now.get(path) != Some(target));
        Ok(targets)
    }

    /// Whether `HEAD` has done more there than to be cloned and checked out.
    fn has_commits(&self, folder: &Path) -> bool {
        let folder = self.absolute(folder);
        let log = text_of(&folder.join("logs/HEAD"));
        let is_checkout = |line: &str| {
            let action = line.split_once('\t').map_or("", |(_, action)| action);
            action.is_empty()
                || ["clone", "checkout", "reset"].iter().any(|it| action.starts_with(it))
        };
        match log.is_empty() {
            // Without a log, any object may be a commit of the job's.
            true => {
                let objects = folder.join("objects").read_dir().into_iter().flatten().flatten();
                let mut inner = objects.flat_map(|it| it.path().read_dir()).flatten();
                folder.join("commondir").exists() || inner.next().is_some()
            }
            false => !log.lines().all(is_checkout),
        }
    }

    /// Whether nobody else has changed or added anything among these paths, apart from looking with git.
    fn is_as_left(&self, inside: &Histories<'_>, now: &States) -> bool {
        let holds_no_other = |folder: &Path| {
            let opened = Dir::at(&self.absolute(folder));
            let names = opened.and_then(|it| it.names(inside.len() + 2));
            let is_job_s = |name: &std::ffi::OsString| {
                name == apply::DRAFT || inside.contains_key(&*folder.join(name))
            };
            names.is_ok_and(|names| names.iter().all(is_job_s))
        };
        inside.iter().all(|(path, history)| match &now[*path] {
            PathState::Absent => true,
            PathState::Folder { .. } => holds_no_other(path),
            // An object never changes, though git sets its time.
            _ if path.ancestors().nth(2).is_some_and(|it| it.ends_with("objects")) => true,
            state if path.ends_with("index") => {
                is_known(history, state) || was_only_refreshed(&self.log, path, history)
            }
            state => is_known(history, state) && history.doubt != Some(Doubt::Interleaved),
        })
    }
}

/// The folders that hold a repository and were not there before, each before those in it.
fn made_folders<'n>(in_git: &Histories<'n>) -> Vec<&'n Path> {
    let is_made =
        |path: &Path| in_git.get(path).is_some_and(|it| *it.ends().0 == PathState::Absent);
    let is_repository = |path: &Path| {
        let Some(top) = git_folder(path) else { return false };
        let first = path.strip_prefix(top).ok().and_then(|it| it.iter().next());
        let holds = |name: &str| in_git.contains_key(&*path.join(name));
        let is_laid_out = || holds("HEAD") && (holds("commondir") || holds("objects"));
        first.is_none_or(|it| (it == WORKTREES || it == MODULES) && is_laid_out())
    };
    in_git.keys().copied().filter(|it| is_made(it) && is_repository(it)).collect()
}
