//! The rules of ignore files, for searches and for undo's captures.
//!
//! The `ignore` crate's own walker opens files by path, and so could be led through a link. Only its
//! matcher is used, and the caller reads the files.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

/// A folder's ignore files, in rising order of precedence.
const IGNORE_FILES: &[&str] = &[".git/info/exclude", ".gitignore", ".ignore"];

/// The rules of one folder's ignore files.
#[derive(Debug)]
pub struct IgnoreRules(Gitignore);

impl IgnoreRules {
    /// The caller skips a larger ignore file, since compiling one cannot be cancelled.
    pub const MAX_FILE_BYTES: usize = 1 << 20;

    /// Compiles the rules of `folder`. `read` gives the text of a file by its path from there.
    /// As in git, a file or line that cannot be read ignores nothing.
    pub fn load(folder: &Path, read: impl Fn(&str) -> Option<String>) -> Self {
        let mut rules = GitignoreBuilder::new(folder);
        for text in IGNORE_FILES.iter().copied().filter_map(read) {
            for line in text.trim_start_matches('\u{feff}').lines() {
                if let Err(error) = rules.add_line(None, line) {
                    tracing::debug!(%error, "skipped a line of an ignore file");
                }
            }
        }
        Self(rules.build().unwrap_or_else(|_| Gitignore::empty()))
    }

    /// Whether the file at `path` holds rules.
    pub fn are_in(path: &Path) -> bool {
        IGNORE_FILES.iter().any(|name| path.ends_with(name))
    }

    /// Whether `path` is ignored. `levels` are the rules of the folders above it, innermost first.
    pub fn is_ignored<'a>(
        levels: impl Iterator<Item = &'a Self>,
        path: &Path,
        is_folder: bool,
    ) -> bool {
        let mut verdicts = levels.map(|rules| rules.0.matched(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}
