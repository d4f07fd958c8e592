//! The tracked files that a built-in rule would close, and the versions of them that git holds.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary};
use flyball_policies::privacy::{
    Credentials, LARGEST_BINARY_KEY, TooLarge, Tracked, is_beyond_keys,
};
use serde::{Deserialize, Serialize};

use super::history::{Reader, Version, changed};
use super::repository::{RepositoryReader, listed};
use super::role::{FileRole, is_named};

/// The files of one commit that have a [`FileRole`] or are a link's target, by their paths from the top.
#[derive(Serialize, Deserialize)]
struct CommitFiles {
    commit: String,
    files: Tracked,
}

/// The files in `HEAD` of `repository` and in the job's folders that have a [`FileRole`] or are a link's target.
/// Only what differs from the commit of the last start is read.
pub(super) async fn in_head(
    reader: &Reader<'_>,
    repository: &RepositoryReader,
) -> io::Result<Vec<PathBuf>> {
    let Reader { journal, boundary, .. } = reader;
    // This prints nothing before the first commit.
    let head = ["rev-list", "--ignore-missing", "-1", "HEAD", "--"];
    let head =
        String::from_utf8_lossy(&repository.git(boundary, &head, "").await?).trim().to_owned();
    if head.is_empty() {
        return Ok(Vec::new());
    }
    let name = [&b"head "[..], &reader.cache_name(repository)?].concat();
    let known = match journal.cached::<CommitFiles>(&name).await.map_err(io::Error::other)? {
        Some(known) if known.commit == head => known,
        earlier => {
            let files = Tracked(files_of(reader, repository, &head, earlier).await?);
            let known = CommitFiles { commit: head, files };
            journal.cache(&name, &known).await.map_err(io::Error::other)?;
            known
        }
    };
    let is_in_reach = |it: &PathBuf| boundary.roots(Access::Read).any(|root| it.starts_with(root));
    Ok(known.files.0.iter().map(|path| repository.top.join(path)).filter(is_in_reach).collect())
}

async fn files_of(
    reader: &Reader<'_>,
    repository: &RepositoryReader,
    commit: &str,
    earlier: Option<CommitFiles>,
) -> io::Result<Vec<PathBuf>> {
    let is_wanted = |mode: &str, path: &Path| {
        ["100", "120"].iter().any(|file_or_link| mode.starts_with(file_or_link))
            && (FileRole::of(reader.boundary, &repository.top, path).is_some()
                || reader.is_link_target(repository, path))
    };
    if let Some(earlier) = earlier {
        let compare = "diff-tree -r --raw -z --no-abbrev --no-renames --ignore-submodules=none";
        let compare = Vec::from_iter(compare.split(' ').chain([&*earlier.commit, commit, "--"]));
        // The earlier commit may have been pruned, or be another clone's.
        if let Ok(changes) = repository.git(reader.boundary, &compare, "").await {
            let mut files = BTreeSet::from_iter(earlier.files.0);
            for (mode, _, path) in changed(&changes) {
                files.remove(path);
                files.extend(is_wanted(mode, path).then(|| path.to_owned()));
            }
            return Ok(files.into_iter().collect());
        }
    }
    let tree = ["ls-tree", "-rz", "--full-tree", commit];
    let tree = repository.git(reader.boundary, &tree, "").await?;
    let files =
        listed(&tree).filter(|(words, path)| words.first().is_some_and(|it| is_wanted(it, path)));
    Ok(files.map(|(_, path)| path.to_owned()).collect())
}

/// The role of a tracked file, judged by the part of its path that lies within the job's folders.
pub(super) fn role_of(boundary: &Boundary, file: &Path) -> Option<FileRole> {
    let mut roots = boundary.roots(Access::Read);
    roots.find_map(|root| FileRole::of(boundary, root, file.strip_prefix(root).ok()?))
}

/// The content of the versions of credential files that a run's repositories hold.
#[derive(Default)]
pub(super) struct StoredVersions {
    /// Each version's path, whether only its secrets are private, and its content.
    files: Vec<(PathBuf, bool, Vec<u8>)>,
    /// The content of the versions of other files that `sandbox.deny` hides.
    pub(super) denied: Vec<Vec<u8>>,
    bytes: u64,
    /// The blobs that were met already, in any repository.
    blobs: HashSet<String>,
}

impl StoredVersions {
    /// Adds all versions that `repository` holds. After an error, some of them are missing.
    pub(super) async fn add(
        &mut self,
        reader: &Reader<'_>,
        repository: &RepositoryReader,
    ) -> io::Result<()> {
        let (boundary, mut versions) = (reader.boundary, BTreeSet::new());
        let mut outcome = reader.read(repository, &mut versions).await;
        let is_given = |it: &Version| {
            let path = repository.top.join(&it.path);
            is_named(boundary, &path) && !boundary.denies(&path)
        };
        let role_of = |it: &Version| FileRole::of(boundary, &repository.top, &it.path);
        let given: HashSet<_> =
            versions.iter().filter(|it| is_given(it)).map(|it| it.blob.clone()).collect();
        let versions: Vec<_> =
            versions.into_iter().filter(|it| !self.blobs.contains(&it.blob)).collect();
        if versions.is_empty() {
            return outcome;
        }

        let sizes = ["cat-file", "--batch-check=%(objectsize)"];
        let sizes = repository.git(boundary, &sizes, &blobs_of(&versions)).await?;
        let (mut wanted, mut lengths) = (Vec::new(), Vec::new());
        for (version, size) in versions.into_iter().zip(String::from_utf8_lossy(&sizes).lines()) {
            // A partial clone, or one that was pruned since, lacks some blobs.
            let Ok(size) = size.parse() else { continue };
            if size > LARGEST_BINARY_KEY
                && role_of(&version) != Some(FileRole::Database)
                && is_beyond_keys(&repository.start_of(boundary, &version.blob).await?, size)
            {
                continue;
            }
            match TooLarge::check(size, self.bytes) {
                Ok(()) => {
                    self.bytes += size;
                    wanted.push(version);
                    lengths.push(size as usize);
                }
                Err(error) => {
                    let why = format!("a version of {}: {error}", version.path.display());
                    outcome = outcome.and(Err(io::Error::other(why)));
                }
            }
        }

        // With an empty format, each blob stands between two line ends.
        let output =
            repository.git(boundary, &["cat-file", "--batch="], &blobs_of(&wanted)).await?;
        if output.len() != lengths.iter().map(|length| length + 2).sum::<usize>() {
            return Err(io::Error::other("its objects changed while they were read"));
        }
        let mut start = 1;
        for (version, length) in wanted.into_iter().zip(lengths) {
            let (role, Version { path, blob }) = (role_of(&version), version);
            let content = &output[start..start + length];
            let is_denied = boundary.denies(&repository.top.join(&path));
            if is_denied && role != Some(FileRole::Credentials) {
                self.denied.push(content.to_vec());
            }
            if !is_denied || role.is_some_and(FileRole::is_known_to_door) {
                let has_only_some_secrets =
                    role == Some(FileRole::Compose) || given.contains(&blob);
                self.files.push((path, has_only_some_secrets, content.to_vec()));
            }
            self.blobs.insert(blob);
            start += length + 2;
        }
        outcome
    }

    /// Parses every version, which may block for a while.
    pub(super) fn into_credentials(self) -> Result<Credentials, TooLarge> {
        let mut credentials = Credentials::default();
        for (path, is_compose, content) in self.files {
            credentials.add(path.file_name().unwrap_or_default(), is_compose, &content)?;
        }
        Ok(credentials)
    }
}

fn blobs_of(versions: &[Version]) -> String {
    versions.iter().map(|version| format!("{}\n", version.blob)).collect()
}
