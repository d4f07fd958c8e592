//! Recognizes the folders that a build or a package manager makes, whose content needs no keeping.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::workspace::Repository;

/// Each name with the files, from the folder itself, of which one must exist. People call their own
/// folders `target` or `build` too.
#[rustfmt::skip]
const GENERATED: &[(&str, &[&str])] = &[
    ("node_modules", &[]), ("__pycache__", &[]), (".pytest_cache", &[]), (".mypy_cache", &[]), (".ruff_cache", &[]),
    (".tox", &[]), (".nox", &[]), (".next", &[]), (".turbo", &[]), (".parcel-cache", &[]),
    ("target", &["../Cargo.toml", "../pom.xml", "CACHEDIR.TAG"]),
    (".gradle", GRADLE), ("build", GRADLE), (".venv", &["pyvenv.cfg"]), ("venv", &["pyvenv.cfg"]),
];

const GRADLE: &[&str] = &["../build.gradle", "../build.gradle.kts"];

fn markers(folder: &Path) -> Option<&'static [&'static str]> {
    let name = folder.file_name()?;
    GENERATED.iter().find(|(known, _)| name == *known).map(|(_, markers)| *markers)
}

/// Whether generated folders have this folder's name.
pub(in crate::workspace::undo) fn has_generated_name(folder: &Path) -> bool {
    markers(folder).is_some()
}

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
            let exists = |marker: &&str| match marker.strip_prefix("../") {
                Some(beside) => folder.with_file_name(beside).exists(),
                None => folder.join(marker).exists(),
            };
            markers(folder).is_some_and(|it| it.is_empty() || it.iter().any(exists))
                && (*folder != path || !path.is_symlink() && !path.is_file())
                && !self.is_tracked(workspace, folder)
        })
    }

    fn is_tracked(&mut self, workspace: &Path, folder: &Path) -> bool {
        if let Some(known) = self.tracked.get(folder) {
            return *known;
        }
        let files = self.tracked_files.get_or_init(|| {
            let mut files =
                Repository::find(workspace).map(|it| it.tracked_files()).unwrap_or_default();
            files.retain(|file| file.ancestors().skip(1).any(has_generated_name));
            files
        });
        *self.tracked.entry(folder.into()).or_insert(files.iter().any(|it| it.starts_with(folder)))
    }
}
