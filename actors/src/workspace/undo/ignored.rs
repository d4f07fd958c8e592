//! Tells which changed paths git would ignore. Their changes can be undone, but belong in no patch.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::state::{Change, PathState};
use crate::workspace::ignore_rules::IgnoreRules;
use crate::workspace::{Repository, handle};

pub(super) struct IgnoredPaths<'a> {
    workspace: &'a Path,
    rules: Rules,
    /// The rules from before the changes, and the changed paths that existed then. Both are empty
    /// unless an ignore file is among the changes.
    earlier: (Rules, HashSet<PathBuf>),
    /// The changed paths that git does not track. The index is read only once a rule has matched.
    untracked: HashSet<PathBuf>,
    has_read_index: bool,
    /// Where the index of each git folder is kept as it was before the changes.
    earlier_indexes: HashMap<PathBuf, PathBuf>,
}

impl<'a> IgnoredPaths<'a> {
    /// Any absolute path but those of `changed` counts as tracked.
    pub(super) fn new(
        workspace: &'a Path,
        changed: impl Iterator<Item = PathBuf>,
        earlier_indexes: HashMap<PathBuf, PathBuf>,
    ) -> Self {
        let ((rules, earlier), untracked) = (Default::default(), changed.collect());
        Self { workspace, rules, earlier, untracked, has_read_index: false, earlier_indexes }
    }

    /// Has a path also count as ignored if it was so before `changes`. `texts` are the earlier contents
    /// of the ignore files among them.
    pub(super) fn add_earlier_rules(&mut self, changes: &[Change], texts: Vec<(&Path, Vec<u8>)>) {
        if !texts.is_empty() {
            let texts = texts.into_iter().map(|(path, text)| (self.workspace.join(path), text));
            let existed = changes.iter().filter(|it| it.before != PathState::Absent);
            self.earlier = (
                Rules { replaced: texts.collect(), ..Rules::default() },
                existed.map(|it| self.workspace.join(&it.path)).collect(),
            );
        }
    }

    /// As in git, a rule does not apply to a file that is tracked.
    pub(super) fn contains(&mut self, path: &Path) -> bool {
        let (earlier, existed) = &mut self.earlier;
        let is_listed = self.rules.matches(self.workspace, path)
            || existed.contains(path) && earlier.matches(self.workspace, path);
        is_listed && self.is_untracked(path)
    }

    /// Whether git's index has a changed path neither now nor, as after `git rm`, before the changes.
    pub(super) fn is_untracked(&mut self, path: &Path) -> bool {
        if !std::mem::replace(&mut self.has_read_index, true)
            && let Some(repository) = Repository::find(self.workspace)
        {
            let changed = self.untracked.iter().flat_map(|it| it.strip_prefix(&repository.top));
            let changed: HashSet<_> = changed.collect();
            let indexes = [repository.git_dir.join("index")].into_iter();
            let indexes = indexes.chain(self.earlier_indexes.remove(&repository.git_dir));
            let tracked =
                indexes.flat_map(|it| repository.files_in(&it, |it| changed.contains(it)));
            Vec::from_iter(tracked).iter().for_each(|it| _ = self.untracked.remove(it));
        }
        self.untracked.contains(path)
    }
}

/// The rules of a workspace's ignore files, each folder's read once.
#[derive(Default)]
struct Rules {
    /// The content that counts instead of what is on disk, by the ignore file's path.
    replaced: HashMap<PathBuf, Vec<u8>>,
    loaded: HashMap<PathBuf, IgnoreRules>,
}

impl Rules {
    fn matches(&mut self, workspace: &Path, path: &Path) -> bool {
        let folders: Vec<_> =
            path.ancestors().skip(1).take_while(|it| it.starts_with(workspace)).collect();
        for folder in &folders {
            let read = |name: &str| {
                let (path, mut text) = (folder.join(name), Vec::new());
                let source: Box<dyn Read> = match self.replaced.get(&path) {
                    Some(bytes) => Box::new(bytes.as_slice()),
                    None => Box::new(handle::file_at(&path).ok()?),
                };
                source.take(IgnoreRules::MAX_FILE_BYTES as u64).read_to_end(&mut text).ok()?;
                Some(String::from_utf8_lossy(&text).into_owned())
            };
            if !self.loaded.contains_key(*folder) {
                self.loaded.insert(folder.into(), IgnoreRules::load(folder, read));
            }
        }
        path.ancestors().take(folders.len()).enumerate().any(|(level, entry)| {
            let rules = folders[level..].iter().filter_map(|it| self.loaded.get(*it));
            IgnoreRules::is_ignored(rules, entry, level > 0)
        })
    }
}
