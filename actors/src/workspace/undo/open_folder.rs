//! The folders that a walk is in, and what their ignore files say.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use super::selection::Selection;
use crate::os::Kind;
use crate::workspace::handle::Dir;
use crate::workspace::ignore_rules::IgnoreRules;

/// A folder that the walk has open, linked to the one above it.
pub(super) struct OpenFolder<'a> {
    pub(super) dir: Dir,
    pub(super) path: PathBuf,
    pub(super) depth: usize,
    pub(super) selection: Selection,
    above: Option<&'a OpenFolder<'a>>,
    /// The ignore rules are read only when a new name has to be checked against them.
    rules: OnceCell<IgnoreRules>,
}

impl<'a> OpenFolder<'a> {
    pub(super) fn new(
        dir: Dir,
        path: PathBuf,
        selection: Selection,
        above: Option<&'a OpenFolder<'a>>,
    ) -> Self {
        let depth = above.map_or(0, |above| above.depth + 1);
        Self { dir, path, depth, selection, above, rules: OnceCell::new() }
    }

    pub(super) fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let levels = std::iter::successors(Some(self), |level| level.above);
        let rules = levels.map(|level| {
            level.rules.get_or_init(|| IgnoreRules::load(&level.path, |it| level.read(it.as_ref())))
        });
        self.selection != Selection::Ordinary || IgnoreRules::is_ignored(rules, path, is_folder)
    }

    fn read(&self, ignore_file: &Path) -> Option<String> {
        let folder = self.dir.below(ignore_file.parent()?).ok()?;
        let name = ignore_file.file_name()?;
        folder.stat(name).ok().filter(|it| it.kind == Kind::File)?;
        let bytes = folder.read(name, IgnoreRules::MAX_FILE_BYTES as u64).ok()??;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}
