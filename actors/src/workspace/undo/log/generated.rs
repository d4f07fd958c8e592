//! Finds the generated folder, if any, that a path lies in. Its content needs no keeping.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::workspace::Repository;
use crate::workspace::generated::{has_generated_name, is_generated};

#[derive(Default)]
pub(super) struct GeneratedFolders {
    /// For each folder with such a name, whether git tracks a file in it.
    tracked: HashMap<PathBuf, bool>,
    tracked_files: OnceCell<Vec<PathBuf>>,
}

impl GeneratedFolders {
    /// The outermost generated folder below `root` that is or holds `path`.
    pub(super) fn find<'a>(
        &mut self,
        workspace: &Path,
        root: &Path,
        path: &'a Path,
    ) -> Option<&'a Path> {
        let named: Vec<_> = path
            .ancestors()
            .take_while(|it| *it != root)
            .filter(|it| has_generated_name(it))
            .collect();
        named.into_iter().rev().find(|folder| {
            is_generated(folder)
                && (*folder != path || !path.is_symlink() && !path.is_file())
                && !self.is_tracked(workspace, folder)
        })
    }

    fn is_tracked(&mut self, workspace: &Path, folder: &Path) -> bool {
        if let Some(known) = self.tracked.get(folder) {
            return *known;
        }
        let is_tracked = self.read_index(workspace).iter().any(|it| it.starts_with(folder));
        *self.tracked.entry(folder.into()).or_insert(is_tracked)
    }

    /// The tracked files in folders with such names. Only the first call reads the index.
    pub(super) fn read_index(&self, workspace: &Path) -> &[PathBuf] {
        self.tracked_files.get_or_init(|| {
            let is_in_one = |file: &Path| file.ancestors().skip(1).any(has_generated_name);
            Repository::find(workspace).map(|it| it.tracked_files(is_in_one)).unwrap_or_default()
        })
    }
}
