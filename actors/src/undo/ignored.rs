//! The folders that a walk is in, and what their ignore files say.

use std::cell::OnceCell;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use nix::sys::stat::SFlag;

use super::disk;

/// Each after its folder, in rising order of precedence.
const IGNORE_FILES: &[(&str, &str)] =
    &[(".git/info", "exclude"), ("", ".gitignore"), ("", ".ignore")];
const MAX_IGNORE_BYTES: u64 = 1 << 20;

/// An open folder on the way down.
pub(super) struct Level<'a> {
    pub(super) fd: OwnedFd,
    pub(super) path: PathBuf,
    pub(super) depth: usize,
    above: Option<&'a Level<'a>>,
    /// Read only when a new name has to be judged.
    rules: OnceCell<Gitignore>,
}

impl<'a> Level<'a> {
    pub(super) fn new(fd: OwnedFd, path: PathBuf, above: Option<&'a Level<'a>>) -> Self {
        let depth = above.map_or(0, |above| above.depth + 1);
        Self { fd, path, depth, above, rules: OnceCell::new() }
    }

    pub(super) fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let levels = std::iter::successors(Some(self), |level| level.above);
        let mut verdicts =
            levels.map(|it| it.rules.get_or_init(|| it.read_rules()).matched(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    /// As in git, a file or a line that cannot be read ignores nothing.
    fn read_rules(&self) -> Gitignore {
        let texts = IGNORE_FILES.iter().filter_map(|(folder, name)| {
            let folder = disk::descend(&self.fd, folder.as_ref()).ok()?;
            disk::stat(&folder, name.as_ref())
                .ok()
                .filter(|it| disk::kind(it) == SFlag::S_IFREG)?;
            disk::read(&folder, name.as_ref(), MAX_IGNORE_BYTES).ok()?
        });
        let mut rules = GitignoreBuilder::new(&self.path);
        for text in texts {
            for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
                if let Err(error) = rules.add_line(None, line) {
                    tracing::debug!(%error, "skipped a line of an ignore file");
                }
            }
        }
        rules.build().unwrap_or_else(|_| Gitignore::empty())
    }
}
