//! What a search passes over: ignored entries and generated folders.
//!
//! The `ignore` crate's own walker opens by path, and so could be led through a link. Only its
//! matcher is used here.

use std::ffi::OsStr;
use std::path::Path;

use flyball_actors::workspace::{Entry, Workspace};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::text::Text;

/// In rising order of precedence.
const IGNORE_FILES: &[&str] = &[".git/info/exclude", ".gitignore", ".ignore"];

/// A larger ignore file is left unread, since compiling it cannot be cancelled.
const MAX_IGNORE_BYTES: usize = 1 << 20;

#[rustfmt::skip]
const GENERATED: &[&str] = &[
    ".git", ".hg", ".svn", ".jj", "node_modules", "__pycache__", ".venv", "venv", ".tox", ".mypy_cache",
    ".pytest_cache", ".ruff_cache", ".gradle", ".next", ".nuxt", ".terraform",
];

/// Generated too, unless they lie under a `src` folder, where they are modules.
const BUILD_OUTPUT: &[&str] = &["target", "build", "dist"];

/// Files by which a cache or a Python environment of any name makes itself known.
const MARKERS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg"];

/// The ignore rules of the folders that a walk is in, outermost first.
#[derive(Default)]
pub(super) struct Ignores(Vec<Gitignore>);

impl Ignores {
    /// Takes up a folder's rules. As in git, a file or line that cannot be read ignores nothing.
    pub(super) fn enter(&mut self, workspace: &Workspace, folder: &Path) {
        let mut rules = GitignoreBuilder::new(folder);
        let texts = IGNORE_FILES
            .iter()
            .filter_map(|name| Text::load(workspace, &folder.join(name), name).ok());
        for text in texts.filter(|text| text.bytes.len() <= MAX_IGNORE_BYTES) {
            for line in text.into_string().lines() {
                if let Err(error) = rules.add_line(None, line) {
                    tracing::debug!(%error, "skipped a line of an ignore file");
                }
            }
        }
        self.0.push(rules.build().unwrap_or_else(|_| Gitignore::empty()));
    }

    pub(super) fn leave(&mut self) {
        self.0.pop();
    }

    pub(super) fn cover(&self, path: &Path, is_dir: bool) -> bool {
        let mut verdicts = self.0.iter().rev().map(|rules| rules.matched(path, is_dir));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

/// Whether a folder, given by its path from the workspace, is generated, going by its name.
pub(super) fn has_generated_name(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default();
    is_one_of(name, GENERATED)
        || (is_one_of(name, BUILD_OUTPUT) && !folder.iter().any(|part| part == "src"))
}

/// Whether a folder with these entries is generated.
pub(super) fn has_generated_marker(entries: &[Entry]) -> bool {
    entries.iter().any(|entry| is_one_of(&entry.name, MARKERS))
}

fn is_one_of(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|it| name == *it)
}
