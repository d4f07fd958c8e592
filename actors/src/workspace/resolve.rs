//! Finds the place that a path names. Unlike `canonicalize`, it serves paths that do not exist yet.

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Spelling, Violation};
use serde::{Deserialize, Serialize};

use super::error::{PathError, PathProblem};
use crate::os::{self, Stat};

/// As many links as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// Which links in a path are followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Follow {
    /// Every link is followed.
    All,
    /// A link in the last part of the path is not followed, so that the link itself can be acted on.
    ParentOnly,
}

/// Resolves a path that a boundary is to be built from, whether or not it exists.
pub fn real_path(path: &Path) -> Result<PathBuf, PathError> {
    let absolute = std::path::absolute(path).map_err(|error| PathProblem::from(error).at(path))?;
    walk(&absolute, Follow::All, |_| Ok(()))
}

/// The links that [`real_path`] follows. Whoever can change one can change where the path leads.
pub fn links_in(path: &Path) -> Vec<PathBuf> {
    let links = RefCell::new(Vec::new());
    // The error is not needed here, since `real_path` reports it for the same path.
    _ = walk(path, Follow::All, |link| {
        links.borrow_mut().push(link.to_owned());
        Ok(())
    });
    links.into_inner()
}

/// How the file system of `folder` compares names. On Linux too, one may ignore letter case.
pub fn spelling_of(folder: &Path) -> Spelling {
    let identity = |path: &Path| Stat::of_entry(path).ok().map(|it| (it.device, it.inode));
    // Each folder can have its own setting, so an entry tells more than the folder's own name does.
    let entries = folder.read_dir().into_iter().flatten().flatten().take(16).map(|it| it.path());
    let ignores_case = entries.chain([folder.to_owned()]).find_map(|path| {
        let name = path.file_name()?;
        let other = [name.to_ascii_uppercase(), name.to_ascii_lowercase()]
            .into_iter()
            .find(|it| it != name)?;
        identity(&path).map(|own| identity(&path.with_file_name(other)) == Some(own))
    });
    match Spelling::HOST {
        Spelling::Exact if ignores_case == Some(true) => Spelling::Caseless,
        own => own,
    }
}

pub(super) fn walk(
    absolute: &Path,
    follow: Follow,
    may_follow: impl Fn(&Path) -> Result<(), Violation>,
) -> Result<PathBuf, PathError> {
    let mut ahead: Vec<OsString> = absolute.iter().rev().map(Into::into).collect();
    let mut reached = PathBuf::new();
    let mut links = 0;
    while let Some(part) = ahead.pop() {
        if part == ".." {
            reached.pop();
            continue;
        } else if part == "." {
            continue;
        }
        reached.push(part);
        let is_followed = !ahead.is_empty() || follow == Follow::All;
        let target = os::respell(&mut reached)
            .and_then(|()| if is_followed { os::link_target(&reached) } else { Ok(None) });
        match target {
            Ok(Some(target)) => {
                may_follow(&reached)?;
                links += 1;
                if links > MAX_LINKS {
                    return Err(PathProblem::LinkLoop.at(reached));
                }
                reached.pop();
                ahead.extend(target.iter().rev().map(Into::into));
            }
            Ok(None) => {}
            Err(error) => return Err(PathProblem::from(error).at(reached)),
        }
    }
    Ok(reached)
}
