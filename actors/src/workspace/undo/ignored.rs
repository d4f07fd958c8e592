//! Tells which changed paths git would ignore. Their changes can be undone, but belong in no patch.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::workspace::ignore_rules::IgnoreRules;
use crate::workspace::{Repository, handle};

pub(super) struct IgnoredPaths<'a> {
    workspace: &'a Path,
    rules: HashMap<PathBuf, IgnoreRules>,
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
        let (rules, untracked) = (HashMap::new(), changed.collect());
        Self { workspace, rules, untracked, has_read_index: false, earlier_indexes }
    }

    /// As in git, a rule does not apply to a file that is tracked.
    pub(super) fn contains(&mut self, path: &Path) -> bool {
        self.matches_a_rule(path) && self.is_untracked(path)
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

    fn matches_a_rule(&mut self, path: &Path) -> bool {
        let folders: Vec<_> =
            path.ancestors().skip(1).take_while(|it| it.starts_with(self.workspace)).collect();
        for folder in &folders {
            let read = |name: &str| {
                let (file, mut text) = (handle::file_at(&folder.join(name)).ok()?, Vec::new());
                file.take(IgnoreRules::MAX_FILE_BYTES as u64).read_to_end(&mut text).ok()?;
                Some(String::from_utf8_lossy(&text).into_owned())
            };
            if !self.rules.contains_key(*folder) {
                self.rules.insert(folder.into(), IgnoreRules::load(folder, read));
            }
        }
        path.ancestors().take(folders.len()).enumerate().any(|(level, entry)| {
            let rules = folders[level..].iter().filter_map(|it| self.rules.get(*it));
            IgnoreRules::is_ignored(rules, entry, level > 0)
        })
    }
}
