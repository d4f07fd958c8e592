//! Finds every version of a credential or denied file that a repository holds, reading each commit only once.
//!
//! The cache has the ids of commits and of blobs, and paths. It holds no content, so a secret that is
//! removed from git's history does not stay behind in the state folder.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flyball_actors::journal::Journal;
use flyball_actors::os::path_of;
use flyball_policies::boundary::Boundary;
use serde::{Deserialize, Serialize};

use super::repository::RepositoryReader;
use super::role::FileRole;

/// How long reading the unread commits of one repository may take. What was read by then is kept for the next
/// start.
const HISTORY_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const COMMITS_AT_ONCE: usize = 2000;
const MAX_VERSIONS: usize = 50_000;
/// The most branch tips that the cache keeps. Forgetting one only means that its commits are read again.
const MAX_NEWEST: usize = 20_000;
/// Part of the cache's key. Another release may take other names for credentials, so it reads the history again.
const CACHE_VERSION: &str = concat!("credentials 2 ", env!("CARGO_PKG_VERSION"));

/// One version of a file.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Version {
    /// The path from the top of the repository, with U+FFFD for bytes that are not UTF-8.
    pub(super) path: PathBuf,
    pub(super) blob: String,
}

/// What has been read of a history.
#[derive(Default, Serialize, Deserialize)]
struct HistoryProgress {
    /// These commits have been read, and so have all their ancestors.
    newest: BTreeSet<String>,
    versions: BTreeSet<Version>,
}

/// Reads the histories of one run's repositories.
pub(super) struct Reader<'a> {
    pub(super) journal: &'a Journal,
    pub(super) boundary: &'a Boundary,
    /// The folder of which the workspace is a fresh copy. All copies of one folder share a cache.
    pub(super) original: Option<&'a Path>,
    /// The files that are credentials whatever their names.
    pub(super) link_targets: &'a BTreeSet<PathBuf>,
}

impl Reader<'_> {
    /// Adds the versions in the index, in each commit of a ref, a reflog or a stash, to `versions`.
    ///
    /// After an error, `versions` has those that were found until then.
    pub(super) async fn read(
        &self,
        repository: &RepositoryReader,
        versions: &mut BTreeSet<Version>,
    ) -> io::Result<()> {
        let name = self.cache_name(repository)?;
        let cached = self.journal.cached(&name).await.map_err(io::Error::other)?;
        let mut progress: HistoryProgress = cached.unwrap_or_default();
        let before = progress.newest.clone();
        let outcome = self.read_commits(repository, &mut progress).await;
        if progress.newest != before && progress.versions.len() <= MAX_VERSIONS {
            progress.newest = progress.newest.into_iter().take(MAX_NEWEST).collect();
            self.journal.cache(&name, &progress).await.map_err(io::Error::other)?;
        }
        versions.append(&mut progress.versions);
        let is_wanted = |path: &Path| self.is_private(repository, path);
        for (mode, blob, path) in repository.staged(self.boundary, is_wanted).await? {
            versions.extend(self.version(repository, &mode, &blob, &path));
        }
        outcome
    }

    pub(super) fn cache_name(
        &self,
        RepositoryReader { common, top, .. }: &RepositoryReader,
    ) -> io::Result<Vec<u8>> {
        let copied = self.original.zip(common.strip_prefix(self.boundary.workspace()).ok());
        let folder = copied.map_or(common.clone(), |(original, rest)| original.join(rest));
        // A shallow clone that is deepened gives new ancestors to commits that have been read.
        let shallow = common.join("shallow");
        let shallow = if shallow.is_file() { std::fs::read(shallow)? } else { Vec::new() };
        let mut parts =
            vec![CACHE_VERSION.as_bytes(), folder.as_os_str().as_encoded_bytes(), &shallow];
        // A new link makes a credential of a file in commits that have been read.
        let targets = self.link_targets.iter().filter_map(|it| it.strip_prefix(top).ok());
        parts.extend(targets.map(|it| it.as_os_str().as_encoded_bytes()));
        // So does a new entry of `deny`. A fresh copy's own entries repeat those of its original.
        let rules = self.boundary.rules();
        let own = self.original.and(rules.workspace.to_str());
        let denied = rules.deny.iter().filter(|it| own.is_none_or(|own| !it.starts_with(own)));
        parts.extend(denied.map(String::as_bytes));
        if !rules.deny.is_empty() {
            parts.push(self.original.unwrap_or(&rules.workspace).as_os_str().as_encoded_bytes());
        }
        Ok(parts.join(&0))
    }

    async fn read_commits(
        &self,
        repository: &RepositoryReader,
        progress: &mut HistoryProgress,
    ) -> io::Result<()> {
        let start = Instant::now();
        let known: String = progress.newest.iter().map(|commit| format!("^{commit}\n")).collect();
        let list =
            "rev-list --ignore-missing --all --reflog --topo-order --reverse --parents --stdin";
        let unread =
            repository.git(self.boundary, &Vec::from_iter(list.split(' ')), &known).await?;
        let unread = String::from_utf8_lossy(&unread);
        let unread: Vec<Vec<_>> = unread.lines().map(|line| line.split(' ').collect()).collect();
        // With `-c`, a merge lists only the files that none of its parents has in that version.
        let compare =
            "diff-tree --stdin -r -c --root --raw -z --no-abbrev --no-renames --no-commit-id";
        let compare = Vec::from_iter(compare.split(' '));
        for batch in unread.chunks(COMMITS_AT_ONCE) {
            if start.elapsed() > HISTORY_TIMEOUT {
                let why =
                    "it was not read within five minutes, and the next start goes on from there";
                return Err(io::Error::other(why));
            }
            let commits = batch.iter().filter_map(|family| family.first());
            let commits: String = commits.map(|commit| format!("{commit}\n")).collect();
            let changes = repository.git(self.boundary, &compare, &commits).await?;
            let changes = changed(&changes);
            let found =
                changes.filter_map(|(mode, blob, it)| self.version(repository, mode, blob, it));
            progress.versions.extend(found);
            if progress.versions.len() > MAX_VERSIONS {
                return Err(io::Error::other("it holds more than 50,000 versions of such files"));
            }
            for (commit, parents) in batch.iter().filter_map(|family| family.split_first()) {
                parents.iter().for_each(|parent| _ = progress.newest.remove(*parent));
                progress.newest.insert((*commit).to_owned());
            }
        }
        Ok(())
    }

    fn version(
        &self,
        repository: &RepositoryReader,
        mode: &str,
        blob: &str,
        path: &Path,
    ) -> Option<Version> {
        (mode.starts_with("100") && self.is_private(repository, path)).then(|| Version {
            path: path.to_string_lossy().into_owned().into(),
            blob: blob.into(),
        })
    }

    /// Whether the file at `path` from the repository's top is a credential, or is denied.
    fn is_private(&self, repository: &RepositoryReader, path: &Path) -> bool {
        let has_denials = !self.boundary.rules().deny.is_empty();
        FileRole::of(self.boundary, &repository.top, path).is_some_and(FileRole::is_known_to_door)
            || self.is_link_target(repository, path)
            || has_denials && self.boundary.denies(&repository.top.join(path))
    }

    pub(super) fn is_link_target(&self, repository: &RepositoryReader, path: &Path) -> bool {
        !self.link_targets.is_empty() && self.link_targets.contains(&repository.top.join(path))
    }
}

/// The new mode, the new blob and the path of each change that `diff-tree --raw -z` prints.
///
/// A change has a colon for each parent, a mode for each parent and the commit, their blobs, and a status.
pub(super) fn changed(output: &[u8]) -> impl Iterator<Item = (&str, &str, &Path)> {
    let mut fields = output.split(|byte| *byte == 0);
    std::iter::from_fn(move || Some((fields.find(|it| it.starts_with(b":"))?, fields.next()?)))
        .filter_map(|(change, path)| {
            let change = str::from_utf8(change).ok()?;
            let words = change.trim_start_matches(':');
            let (parents, mut words) = (change.len() - words.len(), words.split(' '));
            Some((words.nth(parents)?, words.nth(parents)?, path_of(path)))
        })
}
