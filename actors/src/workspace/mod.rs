//! The file system, as far as a job's boundary lets it be seen.
//!
//! A path is used in two steps. [`Workspace::resolve`] follows its links, so that the gate and an
//! approver judge the place that it really names. Every later use takes that resolved path, checks it
//! again and follows no link at all: if the tree has changed in between, the use fails.

mod error;
mod folder;
mod git;
mod resolve;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary};
use serde::{Deserialize, Serialize};

pub use error::{PathError, Problem};
use folder::Missing;
pub use folder::{Entry, Folder, Kind};
pub use git::git_controls;
pub(crate) use git::is_bare_repository;
pub use resolve::{Follow, links_in, real_path};

/// The longest path that Linux takes.
const MAX_PATH_BYTES: usize = 4096;

/// A job's way to its files. Cheap to clone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workspace {
    boundary: Boundary,
}

impl Workspace {
    /// The files within this boundary.
    pub fn new(boundary: Boundary) -> Self {
        Self { boundary }
    }

    /// The rules that every use is checked against.
    pub fn boundary(&self) -> &Boundary {
        &self.boundary
    }

    /// The absolute path that `path` names from the workspace, with `..` and links resolved.
    ///
    /// It need not exist, and it may lie outside the boundary: see [`Boundary::check`].
    pub fn resolve(&self, path: &str, follow: Follow) -> Result<PathBuf, PathError> {
        if path.len() > MAX_PATH_BYTES {
            let start = format!("{}…", &path[..path.floor_char_boundary(80)]);
            return Err(Problem::Malformed("it is longer than 4,096 bytes").at(start));
        }
        let malformed = |why| Err(Problem::Malformed(why).at(path));
        if path.is_empty() {
            return malformed("the path is empty; the workspace itself is `.`");
        } else if path.contains('\0') {
            return malformed("a path cannot hold a NUL character");
        } else if path == "~" || path.starts_with("~/") {
            return malformed(
                "`~` is not expanded; give a path from the workspace, or an absolute one",
            );
        }
        let whole = self.boundary.workspace().join(path);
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

    /// What is at a resolved path.
    pub fn kind(&self, path: &Path) -> Result<Kind, PathError> {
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
        self.boundary.check(path, Access::Write)?;
        git::check_write(&self.boundary, path)?;
        let (parent, name) = self.parent(path, Access::Write, Missing::Create)?;
        parent.replace(name, content).map_err(|problem| problem.at(path))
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
