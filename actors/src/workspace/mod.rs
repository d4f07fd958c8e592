//! Access to files within a job's boundary, with git's metadata, diffs and undo. This folder knows
//! nothing of the store, the journal or the gate.
//!
//! A path is used in two steps. [`Workspace::resolve`] follows its links, so that the gate and an
//! approver judge the place that it really names. Every later use takes that resolved path, checks it
//! again and follows no link at all: if the tree has changed in between, the use fails.

pub mod diff;
mod error;
mod folder;
pub mod generated;
mod git;
mod git_command;
pub(crate) mod git_index;
pub(crate) mod handle;
mod ignore_rules;
mod lock;
mod made;
mod repository;
mod resolve;
#[cfg(test)]
mod tests;
pub mod undo;

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

pub use error::{PathError, PathProblem};
use flyball_policies::boundary::{Access, Boundary, PathRules, Rule, Scope, Violation};
use folder::Missing;
pub use folder::{EntryKind, Folder, FolderEntry};
pub use git::git_controls;
pub(crate) use git::is_bare_repository;
pub use git_command::git_command;
pub use ignore_rules::IgnoreRules;
pub use lock::FileLock;
pub use made::{MadeFiles, is_copy};
pub(crate) use repository::Repository;
pub use repository::{IndexFile, outer_repository};
pub use resolve::{Follow, links_in, real_path, spelling_of};
use serde::{Deserialize, Serialize};

/// The longest path that Linux takes.
const MAX_PATH_BYTES: usize = 4096;

/// A job's access to its files. It is cheap to clone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workspace {
    boundary: Boundary,
}

impl Workspace {
    /// Gives access to the files within `boundary`.
    pub fn new(boundary: Boundary) -> Self {
        Self { boundary }
    }

    /// The rules that every use is checked against.
    pub fn boundary(&self) -> &Boundary {
        &self.boundary
    }

    /// Makes a copy for a worker process, which does not know which files the job has made. `path` is
    /// accessible in the copy if it is accessible here.
    pub fn for_worker(&self, path: &Path) -> Self {
        let is_own = self.boundary.has_credential_name(path)
            && self.boundary.check(path, Access::Read).is_ok();
        let rules =
            || PathRules { tracked: vec![path.to_owned()], ..self.boundary.rules().clone() };
        // These rules have been compiled once, so they compile again.
        let opened = is_own.then(|| Boundary::new(rules()).ok()).flatten();
        opened.map_or_else(|| self.clone(), Self::new)
    }

    /// The absolute path that `path` names from the workspace, with `..` and links resolved.
    ///
    /// It need not exist, and it may lie outside the boundary: see [`Boundary::check`].
    pub fn resolve(&self, path: &str, follow: Follow) -> Result<PathBuf, PathError> {
        if path.len() > MAX_PATH_BYTES {
            let start = format!("{}…", &path[..path.floor_char_boundary(80)]);
            return Err(PathProblem::Malformed("it is longer than 4,096 bytes").at(start));
        }
        let malformed = |why| Err(PathProblem::Malformed(why).at(path));
        if path.is_empty() {
            return malformed("the path is empty; the workspace itself is `.`");
        } else if path.contains('\0') {
            return malformed("a path cannot hold a NUL character");
        } else if path == "~" || path.starts_with("~/") {
            return malformed(
                "`~` is not expanded; give a path from the workspace, or an absolute one",
            );
        } else if self.boundary.rules().spelling.fault(path).is_some() {
            let (scope, rule) = (Scope::Read, Rule::Unresolved);
            return Err(Violation { scope, rule, path: path.into() }.into());
        }
        let whole = self.boundary.workspace().join(path);
        // Merely looking at another machine's share would send it the user's login.
        let is_on_volume = |root: &Path| root.components().next() == whole.components().next();
        if !self.boundary.roots(Access::Read).any(is_on_volume) {
            return Ok(whole);
        }
        resolve::walk(&whole, follow, |link| self.boundary.check_link(link)).map_err(|error| {
            // What went wrong in a hidden place would tell something about that place.
            let hidden = self.boundary.check(Path::new(error.path()), Access::List).err();
            hidden.map_or(error, PathError::Violation).named(path)
        })
    }

    /// Resolves a path and checks it against the boundary.
    pub fn admit(&self, path: &str, follow: Follow, access: Access) -> Result<PathBuf, PathError> {
        let resolved = self.resolve(path, follow)?;
        self.boundary.check(&resolved, access).map_err(|violation| violation.named(path))?;
        Ok(resolved)
    }

    /// Gives the kind of entry at a resolved path.
    pub fn kind(&self, path: &Path) -> Result<EntryKind, PathError> {
        let (parent, name) = self.parent(path, Access::List, Missing::Fail)?;
        parent.kind(name).map_err(|problem| problem.at(path))
    }

    /// Opens the regular file at a resolved path for reading.
    pub fn file(&self, path: &Path) -> Result<File, PathError> {
        let (parent, name) = self.parent(path, Access::Read, Missing::Fail)?;
        parent.file(name)
    }

    /// Opens the folder at a resolved path.
    pub fn folder(&self, path: &Path) -> Result<Folder<'_>, PathError> {
        self.boundary.check(path, Access::List)?;
        Folder::reach(&self.boundary, path, Missing::Fail).map_err(|problem| problem.at(path))
    }

    /// Makes `content` the file at a resolved path, all at once and durably, with any missing folders.
    ///
    /// A file that was there passes on its mode, and its owner where the system allows that.
    pub fn write(&self, path: &Path, content: &[u8]) -> Result<(), PathError> {
        self.replace(path, content, None)
    }

    /// Waits until no other job is changing the file at a resolved path, which need not exist.
    pub fn lock(&self, path: &Path) -> Result<FileLock, PathError> {
        match self.parent(path, Access::Write, Missing::Fail) {
            Ok((parent, name)) => parent.lock(name).map_err(|problem| problem.at(path)),
            Err(error) if error.is_missing() => Ok(FileLock::default()),
            Err(error) => Err(error),
        }
    }

    /// Does what [`write`](Self::write) does, unless the file has changed since `lock` was taken.
    pub fn write_locked(
        &self,
        path: &Path,
        content: &[u8],
        lock: FileLock,
    ) -> Result<(), PathError> {
        self.replace(path, content, Some(&lock))
    }

    fn replace(
        &self,
        path: &Path,
        content: &[u8],
        lock: Option<&FileLock>,
    ) -> Result<(), PathError> {
        self.boundary.check(path, Access::Write)?;
        git::check_write(&self.boundary, path)?;
        let (parent, name) = self.parent(path, Access::Write, Missing::Create)?;
        parent.replace(name, content, lock).map_err(|problem| problem.at(path))
    }

    /// Removes the file or link at a resolved path.
    pub fn remove(&self, path: &Path) -> Result<(), PathError> {
        let (parent, name) = self.parent(path, Access::Write, Missing::Fail)?;
        parent.remove(name).map_err(|problem| problem.at(path))
    }

    fn parent<'p>(
        &self,
        path: &'p Path,
        access: Access,
        missing: Missing,
    ) -> Result<(Folder<'_>, &'p OsStr), PathError> {
        self.boundary.check(path, access)?;
        let (parent, name) = path.parent().zip(path.file_name()).unwrap_or((path, OsStr::new(".")));
        Ok((
            Folder::reach(&self.boundary, parent, missing).map_err(|problem| problem.at(path))?,
            name,
        ))
    }
}
