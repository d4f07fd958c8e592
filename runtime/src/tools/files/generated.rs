//! Recognizes generated folders, which a search skips and which are no work of a job.

use std::ffi::OsStr;
use std::path::Path;

use flyball_actors::workspace::FolderEntry;

#[rustfmt::skip]
const GENERATED: &[&str] = &[
    ".git", ".hg", ".svn", ".jj", "node_modules", "__pycache__", ".venv", "venv", ".tox", ".mypy_cache",
    ".pytest_cache", ".ruff_cache", ".gradle", ".next", ".nuxt", ".terraform",
];

/// The names of build folders, which count as generated unless they are modules under a `src` folder.
const BUILD_OUTPUT: &[&str] = &["target", "build", "dist"];

/// The files that mark a folder of any name as a cache or a Python environment.
const MARKERS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg"];

/// Whether a folder, given by its path from the workspace, is generated, going by its name.
pub(super) fn has_generated_name(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default();
    is_one_of(name, GENERATED)
        || (is_one_of(name, BUILD_OUTPUT) && !folder.iter().any(|part| part == "src"))
}

/// Whether a folder with these entries is generated.
pub(super) fn has_generated_marker(entries: &[FolderEntry]) -> bool {
    entries.iter().any(|entry| is_one_of(&entry.name, MARKERS))
}

/// Whether nothing is lost with the folder at `path` below `top`. People also keep their own files in
/// `build` and `dist`, so those count only if git ignores them.
pub(crate) fn is_disposable(top: &Path, path: &Path, is_ignored: bool) -> bool {
    let name = path.file_name().unwrap_or_default();
    let may_hold_work = is_one_of(name, &[".git", ".hg", ".svn", ".jj"])
        || (!is_ignored && is_one_of(name, &["build", "dist"]));
    (has_generated_name(path) && !may_hold_work)
        || MARKERS.iter().any(|marker| top.join(path).join(marker).is_file())
}

fn is_one_of(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|it| name == *it)
}
