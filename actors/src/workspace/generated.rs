//! Recognizes the folders that a build or a package manager makes. Undo does not keep them, a search
//! skips them, and in a fresh copy they are no work.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::repository::Repository;

/// What shows that a folder with a generated one's name is generated. People call their own folders
/// `target` or `build` too.
enum Proof {
    Name,
    /// One of these files exists. Each path starts at the folder itself.
    Files(&'static [&'static str]),
}
use Proof::{Files, Name};

#[rustfmt::skip]
const GENERATED: &[(&str, Proof)] = &[
    ("node_modules", Name), ("__pycache__", Name), (".pytest_cache", Name), (".mypy_cache", Name),
    (".ruff_cache", Name), (".tox", Name), (".nox", Name), (".next", Name), (".nuxt", Name), (".turbo", Name),
    (".parcel-cache", Name), (".terraform", Files(&[])), ("dist", Files(&[])),
    ("target", Files(&["../Cargo.toml", "../pom.xml", "CACHEDIR.TAG"])),
    (".gradle", GRADLE), ("build", GRADLE), (".venv", PYTHON), ("venv", PYTHON),
];

const GRADLE: Proof = Files(&["../build.gradle", "../build.gradle.kts"]);
const PYTHON: Proof = Files(&["pyvenv.cfg"]);

/// The files that mark a folder of any name as a cache or a Python environment.
pub const MARKERS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg"];

fn proof(name: &OsStr) -> Option<&'static Proof> {
    GENERATED.iter().find(|(known, _)| name == *known).map(|(_, proof)| proof)
}

/// Whether generated folders have this folder's name.
pub fn has_generated_name(folder: &Path) -> bool {
    folder.file_name().and_then(proof).is_some()
}

/// The folders with such a name in which the repository around `workspace` tracks a file. `None` if there is
/// no repository.
pub fn tracked_folders(workspace: &Path) -> Option<HashSet<PathBuf>> {
    let files = Repository::find(workspace)?
        .tracked_files(|it| it.ancestors().skip(1).any(has_generated_name));
    let folders = files.iter().flat_map(|it| it.ancestors().skip(1));
    Some(folders.filter(|it| has_generated_name(it)).map(Path::to_owned).collect())
}

/// Whether the folder at an absolute path is generated, beyond doubt. It need not exist yet.
pub fn is_generated(folder: &Path) -> bool {
    let exists = |file: &&str| match file.strip_prefix("../") {
        Some(beside) => folder.with_file_name(beside).exists(),
        None => folder.join(file).exists(),
    };
    folder.file_name().and_then(proof).is_some_and(|proof| match proof {
        Name => true,
        Files(files) => files.iter().any(exists),
    })
}
