//! Finds the repository that a workspace belongs to.

use std::fs;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{PathRules, git};

use super::git_index::{Index, ObjectFormat};
use super::handle::Dir;
use crate::os::{Resolve, Stat, path_of};

/// The nearest repository at or above a folder. Paths are resolved.
pub(crate) struct Repository {
    /// The top of the working tree.
    pub top: PathBuf,
    /// Holds this working tree's `HEAD` and index.
    pub git_dir: PathBuf,
    /// Holds the objects and settings. It differs from `git_dir` in a linked worktree.
    pub common: PathBuf,
}

impl Repository {
    pub(crate) fn find(folder: &Path) -> Option<Self> {
        let top = folder.ancestors().find(|it| it.join(".git").exists())?.to_owned();
        let git_dir =
            pointer(&top.join(".git"), "gitdir: ").or(top.join(".git").resolved().ok())?;
        let common = pointer(&git_dir.join("commondir"), "").unwrap_or_else(|| git_dir.clone());
        Some(Self { top, git_dir, common })
    }

    pub(crate) fn object_format(&self) -> ObjectFormat {
        object_format(&self.common)
    }

    /// For each linked worktree that exists, the repository's file that names it, and its `.git` file.
    pub(crate) fn worktrees(&self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let folders = fs::read_dir(self.common.join("worktrees")).into_iter().flatten().flatten();
        folders.map(|it| it.path().join("gitdir")).filter_map(|file| {
            let link = pointer(&file, "").filter(|it| it.ends_with(".git"))?;
            Some((file, link))
        })
    }

    /// Whether the repository names this working tree too. A `.git` file alone could point anywhere.
    fn owns_its_tree(&self) -> bool {
        let Self { top, git_dir, common } = self;
        if git_dir != common {
            return git_dir.parent() == Some(&common.join("worktrees"))
                && pointer(&git_dir.join("gitdir"), "") == Some(top.join(".git"));
        }
        let is_this_tree = |it: &&str| git_dir.join(it).resolved().is_ok_and(|it| it == *top);
        *git_dir == top.join(".git")
            || git::values(&text_of(&git_dir.join("config")), "core", "worktree")
                .iter()
                .any(is_this_tree)
    }

    /// The absolute paths of the files in the index whose paths from the top are `wanted`. There are none
    /// if that cannot be read.
    pub(super) fn tracked_files(&self, wanted: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        self.files_in(&self.git_dir.join("index"), wanted)
    }

    /// Like [`tracked_files`](Self::tracked_files), for the version of the index that is kept at `index`.
    pub(crate) fn files_in(&self, index: &Path, wanted: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        let index = IndexFile::at(index, &self.common).and_then(|it| it.parse(wanted));
        let entries = index.map(|it| it.entries).unwrap_or_default();
        entries.iter().map(|it| self.top.join(path_of(&it.name))).collect()
    }
}

fn object_format(common: &Path) -> ObjectFormat {
    let settings = text_of(&common.join("config"));
    let is_sha256 = git::values(&settings, "extensions", "objectformat").contains(&"sha256");
    if is_sha256 { ObjectFormat::Sha256 } else { ObjectFormat::Sha1 }
}

/// The bytes of a working tree's index.
pub struct IndexFile(Vec<u8>, ObjectFormat);

impl IndexFile {
    /// Reads the index in `git_dir`, whose repository has its settings in `common`.
    pub fn read(git_dir: &Path, common: &Path) -> Option<Self> {
        Self::at(&git_dir.join("index"), common)
    }

    fn at(index: &Path, common: &Path) -> Option<Self> {
        let folder = Dir::at(index.parent()?).ok()?;
        let bytes = folder.read(index.file_name()?, Index::MAX_BYTES).ok()??;
        Some(Self(bytes, object_format(common)))
    }

    /// The mode, blob and path of each entry whose path is `wanted`, as `git ls-files -s` gives them.
    /// `None` if the index is damaged, split or sparse.
    pub fn entries(
        &self,
        wanted: impl Fn(&Path) -> bool,
    ) -> Option<Vec<(String, String, PathBuf)>> {
        let is_folder = |name: &[u8]| name.ends_with(b"/");
        let index = self.parse(|it| is_folder(it.as_os_str().as_encoded_bytes()) || wanted(it))?;
        let described = index.entries.iter().map(|entry| {
            let (mode, blob) = entry.mode_and_object();
            (!is_folder(&entry.name)).then(|| (mode, blob, path_of(&entry.name).into()))
        });
        described.collect()
    }

    fn parse(&self, wanted: impl Fn(&Path) -> bool) -> Option<Index> {
        Index::parse_some(&self.0, self.1, |name| wanted(path_of(name))).ok()
    }
}

/// Git's folder for the workspace, if that lies outside the job's folders: the workspace is then a
/// linked worktree, a submodule, or a folder of a larger repository.
///
/// A repository that only happens to lie above, such as one for the home folder's settings, tracks
/// nothing in the workspace and stays closed.
pub fn outer_repository(rules: &PathRules) -> Option<PathBuf> {
    let found = Repository::find(&rules.workspace)?;
    let owner = |path: &Path| Stat::at(path).ok().map(|it| it.owner.0);
    // What the job can write must not decide what a later run is given.
    let mut writable = rules.write.iter().chain([&rules.workspace]);
    let is_outer = !writable
        .any(|root| found.git_dir.starts_with(root) || root.starts_with(&found.common))
        && found.common.join("objects").is_dir()
        && owner(&found.common) == owner(&rules.workspace)
        && found.owns_its_tree()
        && rules.workspace.strip_prefix(&found.top).is_ok_and(|below| {
            below.as_os_str().is_empty()
                || !found.tracked_files(|it| it.starts_with(below)).is_empty()
        });
    is_outer.then_some(found.common)
}

/// The place that a file of one line names after `prefix`, from the file's own folder.
fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = text_of(file);
    let named = Some(text.strip_prefix(prefix)?.trim_end()).filter(|it| !it.is_empty())?;
    file.parent()?.join(named).resolved().ok()
}

/// The text of a small file. Anything else counts as empty.
pub(super) fn text_of(file: &Path) -> String {
    let is_small = file.metadata().is_ok_and(|it| it.is_file() && it.len() < 1 << 20);
    let bytes = is_small.then(|| fs::read(file).ok()).flatten().unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}
