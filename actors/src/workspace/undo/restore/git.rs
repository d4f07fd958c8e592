//! Decides what an undo restores inside a git folder.
//!
//! What the job destroyed comes back, and what it added stays. A branch that only gained commits is
//! left where it is. Nothing here is a conflict: git rewrites its own files whenever a person uses it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::{Histories, Leftover, RestoreScope, States};
use crate::workspace::git_command;
use crate::workspace::git_index::{Index, ObjectFormat};
use crate::workspace::undo::changes::PathHistory;
use crate::workspace::undo::log::ChangeLog;
use crate::workspace::undo::objects::Objects;
use crate::workspace::undo::state::{PathState, git_folder};

/// The names in a git folder that begin the paths of one repository, and not of a submodule in it.
const OWN_NAMES: &[&str] = &[
    "refs",
    "logs",
    "objects",
    "info",
    "lfs",
    "reftable",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
];

/// The state that each path is to get. The git folders in which something stays are added to `left`.
pub(super) fn targets(
    objects: &mut Objects,
    scope: &RestoreScope<'_>,
    histories: &Histories<'_>,
    now: &States,
    left: &mut BTreeMap<PathBuf, Leftover>,
) -> io::Result<States> {
    let mut plan = GitRestore { objects, scope, histories, now, targets: States::new() };
    if scope.is_redo {
        let untouched = histories
            .iter()
            .filter(|(path, it)| now[**path].resembles(it.ends().1) && !now[**path].is_folder());
        return Ok(untouched.map(|(path, it)| (path.to_path_buf(), it.ends().0.clone())).collect());
    }
    let repositories: BTreeSet<_> = histories.keys().map(|path| split(path).0).collect();
    let mut moved_on = HashSet::new();
    for repository in &repositories {
        let why = plan.restore_refs(repository)?.then_some(Leftover::Repository);
        let why = (!plan.restore_reftable(repository)).then_some(Leftover::Reftable).or(why);
        left.extend(git_folder(repository).map(Path::to_owned).zip(why));
    }
    for repository in repositories {
        if plan.keeps_index(repository)? {
            moved_on.insert(repository);
        }
    }
    for path in histories.keys() {
        plan.restore_file(path, moved_on.contains(split(path).0))?;
    }
    plan.targets.retain(|path, target| now.get(path) != Some(target));
    Ok(plan.targets)
}

/// The folder of the repository, submodule or worktree that `path` belongs to, and the path from there.
fn split(path: &Path) -> (&Path, &Path) {
    let top = git_folder(path).unwrap_or(path);
    let inside = path.ancestors().take_while(|it| *it != top);
    let first = inside.filter(|it| OWN_NAMES.iter().any(|name| it.ends_with(name))).last();
    let repository = first.unwrap_or(path).parent().filter(|_| path != top).unwrap_or(top);
    (repository, path.strip_prefix(repository).unwrap_or(path))
}

struct GitRestore<'a> {
    objects: &'a mut Objects,
    scope: &'a RestoreScope<'a>,
    histories: &'a Histories<'a>,
    now: &'a States,
    targets: States,
}

impl GitRestore<'_> {
    /// Restores the refs that the job deleted or moved back. Says whether it has added commits or switched branch.
    fn restore_refs(&mut self, repository: &Path) -> io::Result<bool> {
        let packed_file = repository.join("packed-refs");
        let mut packed = self.versions(&packed_file)?;
        if packed[2].is_none() {
            // The file itself is restored.
            packed[2] = packed[0].clone();
        }
        let packed = packed.map(|text| packed_refs(&text.unwrap_or_default()));
        let own = self.histories.keys().map(|path| split(path)).filter(|(of, _)| *of == repository);
        let loose = own
            .map(|(_, name)| name)
            .filter(|it| it.starts_with("refs") && it.extension().is_none_or(|it| it != "lock"));
        let mut names: BTreeSet<PathBuf> = loose.map(Path::to_owned).collect();
        names.extend(
            packed[0]
                .iter()
                .filter(|(name, id)| packed[1].get(*name) != Some(id))
                .map(|it| it.0.clone()),
        );

        let head = self.versions(&repository.join("HEAD"))?;
        let mut moved_on =
            head[1].is_some() && head[0] != head[1] && !self.began_or_ended_rebase(repository);
        for name in names {
            let path = repository.join(&name);
            let loose = self.versions(&path)?;
            let [old, left, now] = [0, 1, 2].map(|at| {
                loose[at].as_deref().map(str::trim).or(packed[at].get(&name).map(String::as_str))
            });
            let is_branch = name.starts_with("refs/heads") && loose.iter().any(Option::is_some);
            let Some(old) = old.filter(|old| Some(*old) != left) else {
                moved_on |= is_branch && old != left;
                continue;
            };
            let only_gained = |new: &str| match name.to_str() {
                Some("refs/stash") => self
                    .lost_lines(&repository.join("logs/refs/stash"))
                    .is_ok_and(|it| it.is_none()),
                _ => {
                    name.starts_with("refs/remotes")
                        || old.starts_with("ref:")
                        || self.is_ancestor(repository, old, new)
                }
            };
            if left.is_some_and(only_gained) {
                moved_on |= is_branch;
            } else if now.is_none() || now == left {
                if let Some(new) =
                    now.filter(|new| is_object_id(new) && !self.is_ancestor(repository, new, old))
                {
                    self.write(
                        repository.join("refs/flyball/undone").join(new),
                        format!("{new}\n"),
                    )?;
                }
                self.write(path, format!("{old}\n"))?;
            } else if now != Some(old) && is_object_id(old) {
                // A person has moved the ref since.
                self.write(repository.join("refs/flyball/before").join(old), format!("{old}\n"))?;
            }
        }
        Ok(moved_on)
    }

    /// Puts a reftable back whole, unless that could lose a commit. Says whether its refs are as they were.
    fn restore_reftable(&mut self, repository: &Path) -> bool {
        let (tables, objects) = (repository.join("reftable"), repository.join("objects"));
        let list = tables.join("tables.list");
        let Some((first, last)) = self.histories.get(&*list).map(|it| it.ends()) else {
            return true;
        };
        let mut all = self.histories.iter();
        let has_added =
            all.any(|(path, it)| path.starts_with(&objects) && *it.ends().0 == PathState::Absent);
        if *first == PathState::Absent || self.now[&list] == *first {
            return true;
        } else if self.now[&list] != *last || has_added && *last != PathState::Absent {
            return false;
        }
        let inside = self.histories.iter().filter(|(path, _)| path.starts_with(&tables));
        self.targets.extend(inside.map(|(path, it)| (path.to_path_buf(), it.ends().0.clone())));
        true
    }

    /// Whether the job has left `HEAD` at another commit, and the undo does not move it back. The old
    /// index would then stage the reversal of all that lies between, so it comes back only if it held work.
    fn keeps_index(&self, repository: &Path) -> io::Result<bool> {
        let is_worktree = repository.parent().is_some_and(|it| it.ends_with("worktrees"));
        let common = repository.ancestors().nth(2).filter(|_| is_worktree).unwrap_or(repository);
        let head = self.versions(&repository.join("HEAD"))?;
        let packed = self.versions(&common.join("packed-refs"))?;
        let commit = |at: usize| {
            let Some(head) = head[at].as_deref().map(str::trim) else { return Ok(None) };
            let is_plain = |name: &&str| name.starts_with("refs/") && !name.contains("..");
            let Some(branch) = head.strip_prefix("ref: ").filter(is_plain) else {
                return Ok(Some(head.to_owned()));
            };
            let file = common.join(branch);
            let version = if self.targets.contains_key(&file) { 0 } else { at };
            let packed = packed[version].as_deref().unwrap_or_default();
            let loose = self.versions(&file)?[version].as_deref().map(|it| it.trim().to_owned());
            Ok::<_, io::Error>(loose.or_else(|| packed_refs(packed).remove(Path::new(branch))))
        };
        let is_put_back = self.histories.contains_key(&*repository.join("HEAD"))
            && (head[1].is_none() || self.began_or_ended_rebase(repository));
        let old = commit(0)?;
        Ok(!is_put_back && commit(1)? != old && !self.had_staged_work(repository, old.as_deref()))
    }

    /// Whether the index from before the job differs from the commit of that time.
    fn had_staged_work(&self, repository: &Path, commit: Option<&str>) -> bool {
        let first = self.histories.get(&*repository.join("index")).map(|it| it.ends().0);
        let Some(PathState::Unread(index)) = first else { return false };
        !commit.is_some_and(|commit| {
            let compare = ["diff-index", "--cached", "--quiet", "--end-of-options", commit, "--"];
            self.git_agrees(repository, &compare, Some(self.scope.log.kept(index)))
        })
    }

    fn restore_file(&mut self, path: &Path, moved_on: bool) -> io::Result<()> {
        let ((first, last), now) = (self.histories[path].ends(), &self.now[path]);
        let name = split(path).1;
        let start = name.iter().next().unwrap_or_default().to_string_lossy();
        let is_progress = ["MERGE_", "AUTO_MERGE", "BISECT_", "rebase-", "sequencer"]
            .iter()
            .any(|it| start.starts_with(it))
            || start.ends_with("_HEAD");
        let is_deleted = *now == PathState::Absent && *last == PathState::Absent;
        let is_untouched = now.resembles(last);
        let restores = match &*start {
            _ if path.extension().is_some_and(|it| it == "lock") => false,
            // These go with the working files, unless the job's commits have made them obsolete.
            _ if is_progress => !moved_on && is_untouched,
            "index" => {
                is_deleted
                    || !moved_on
                        && *first != PathState::Absent
                        && (is_untouched
                            || was_only_refreshed(self.scope.log, path, self.histories[path]))
            }
            "HEAD" if !moved_on && is_untouched && self.began_or_ended_rebase(split(path).0) => {
                true
            }
            "refs" => is_deleted && first.is_folder(),
            _ if *first == PathState::Absent => false,
            _ if is_deleted => true,
            "logs" | "config" | "config.worktree" => {
                if let Some(whole) = self.lost_lines(path)? {
                    let is_log = start == "logs";
                    if is_log {
                        return self.write(path.into(), whole);
                    }
                    self.put_back(path, is_untouched);
                }
                false
            }
            "HEAD" => self.versions(path)?[2]
                .as_ref()
                .is_none_or(|it| !it.starts_with("ref: ") && !is_object_id(it.trim())),
            "packed-refs" => self.versions(path)?[2].as_ref().is_none_or(|it| !it.starts_with('#')),
            "reftable" => false,
            "objects" => {
                is_untouched
                    && !name.starts_with("objects/info")
                    && !name.ends_with("multi-pack-index")
            }
            _ => is_untouched,
        };
        self.put_back(path, restores);
        Ok(())
    }

    /// A rebase detaches `HEAD` while it lasts, which is no switch of branch.
    fn began_or_ended_rebase(&self, repository: &Path) -> bool {
        ["rebase-merge", "rebase-apply"]
            .iter()
            .any(|it| self.histories.contains_key(&*repository.join(it)))
    }

    fn put_back(&mut self, path: &Path, restores: bool) {
        if restores {
            self.targets.insert(path.into(), self.histories[path].ends().0.clone());
        }
    }

    /// If the job removed lines from a file, its old lines followed by those that have been added.
    fn lost_lines(&self, path: &Path) -> io::Result<Option<String>> {
        let [old, left, now] = self.versions(path)?.map(Option::unwrap_or_default);
        let (old_lines, kept): (HashSet<_>, HashSet<_>) =
            (old.lines().collect(), left.lines().collect());
        let added = now.lines().filter(|line| !old_lines.contains(line));
        let whole = old.lines().chain(added).flat_map(|line| [line, "\n"]).collect();
        Ok((!old_lines.is_subset(&kept)).then_some(whole))
    }

    /// The text of a file before the job, as the job left it, and now.
    fn versions(&self, path: &Path) -> io::Result<[Option<String>; 3]> {
        let lossy = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        let on_disk = || std::fs::read(self.scope.log.workspace().join(path)).ok().map(lossy);
        let Some(history) = self.histories.get(path) else {
            return Ok([on_disk(), on_disk(), on_disk()]);
        };
        let text = |state: &PathState| match state {
            PathState::File { content, .. } => self.objects.get(*content).map(lossy).map(Some),
            PathState::Unread(file) => {
                Ok(std::fs::read(self.scope.log.kept(file)).ok().map(lossy).or_else(on_disk))
            }
            _ => Ok(None),
        };
        Ok([text(history.ends().0)?, text(history.ends().1)?, on_disk()])
    }

    fn write(&mut self, path: PathBuf, text: String) -> io::Result<()> {
        let (size, content) = (text.len() as u64, self.objects.put(text.into_bytes(), &[])?);
        self.targets.insert(path, PathState::File { mode: 0o644, size, content });
        Ok(())
    }

    /// Where git cannot tell, as when the old commit has been pruned, the answer is no.
    fn is_ancestor(&self, repository: &Path, older: &str, newer: &str) -> bool {
        let arguments = ["merge-base", "--is-ancestor", "--end-of-options", older, newer];
        self.git_agrees(repository, &arguments, None)
    }

    /// Whether git exits with 0. It may be given another `index` than the repository's.
    fn git_agrees(&self, repository: &Path, arguments: &[&str], index: Option<PathBuf>) -> bool {
        let folder = self.scope.log.workspace().join(repository);
        let asked = git_command(self.scope.boundary, &folder).and_then(|mut git| {
            git.arg("--git-dir=.").args(arguments).envs(index.map(|it| ("GIT_INDEX_FILE", it)));
            git.stdout(Stdio::null()).stderr(Stdio::null()).status()
        });
        asked.is_ok_and(|status| status.success())
    }
}

/// Whether an index has the entries that the job left. `git status` rewrites it without changing them.
pub(super) fn was_only_refreshed(log: &ChangeLog, path: &Path, history: &PathHistory) -> bool {
    let PathState::Unread(left) = history.ends().1 else { return false };
    let files = [log.kept(left), log.workspace().join(path)];
    let [Ok(left), Ok(now)] = files.map(std::fs::read) else { return false };
    [ObjectFormat::Sha1, ObjectFormat::Sha256].into_iter().any(|format| {
        let [Ok(left), Ok(now)] = [&left, &now].map(|it| Index::parse(it, format)) else {
            return false;
        };
        left.entries.len() == now.entries.len()
            && left.entries.iter().zip(&now.entries).all(|(left, now)| left.has_content_of(now))
    })
}

fn packed_refs(text: &str) -> BTreeMap<PathBuf, String> {
    let pairs = text.lines().filter_map(|line| line.split_once(' '));
    let is_ref = |name: &str| name.starts_with("refs/") && !name.contains("..");
    pairs
        .filter(|(id, name)| is_object_id(id) && is_ref(name))
        .map(|(id, name)| (name.into(), id.into()))
        .collect()
}

pub(super) fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|it| it.is_ascii_hexdigit())
}
