//! Checks whether a repository that a job can read holds copies of a place that the user classed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flyball_actors::os::path_of;
use flyball_policies::boundary::Boundary;
use flyball_policies::privacy::Classed;
use tokio::time::timeout;

use super::repository::RepositoryReader;

/// Keeps a command line well under the system's limit.
const PATHS_AT_ONCE: usize = 200;
/// How long the search of one repository may take.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(60);

/// Describes the first of `places` that a command could read out of git, if any. If git cannot answer, that
/// counts as a risk too.
pub(super) async fn first_copy(boundary: &Boundary, places: &[Classed]) -> Option<String> {
    let mut by_repository = BTreeMap::<PathBuf, (RepositoryReader, Vec<&Path>)>::new();
    for place in places {
        let above = place.path.ancestors().filter_map(RepositoryReader::checked_out_at);
        for repository in above.filter(|it| it.is_readable(boundary)) {
            let entry = by_repository.entry(repository.top.clone());
            entry.or_insert((repository, Vec::new())).1.push(&place.path);
        }
    }
    for (top, (repository, paths)) in by_repository {
        let found = timeout(SEARCH_TIMEOUT, tracked(boundary, &repository, &paths)).await;
        return Some(match found.map_err(io::Error::from).flatten() {
            Ok(None) => continue,
            Ok(Some(path)) => {
                let path = path.display();
                format!(
                    "git's history holds copies of {path}, which is private, and a cloud model could read them"
                )
            }
            Err(error) => {
                let top = top.display();
                format!("git cannot tell whether {top} holds copies of private files: {error}")
            }
        });
    }
    None
}

async fn tracked(
    boundary: &Boundary,
    repository: &RepositoryReader,
    paths: &[&Path],
) -> io::Result<Option<PathBuf>> {
    let top = &repository.top;
    for paths in paths.chunks(PATHS_AT_ONCE) {
        let listed = repository.git(boundary, &with_paths("ls-files -z", top, paths), "").await?;
        if let Some(file) = listed.split(|byte| *byte == 0).next().filter(|it| !it.is_empty()) {
            let file = top.join(path_of(file));
            return Ok(Some(
                paths.iter().find(|it| file.starts_with(it)).map_or(file.clone(), PathBuf::from),
            ));
        }
    }
    for path in paths {
        let commits = with_paths("rev-list --all --reflog --full-history -1", top, &[path]);
        if !repository.git(boundary, &commits, "").await?.is_empty() {
            return Ok(Some(path.into()));
        }
    }
    Ok(None)
}

fn with_paths(command: &str, top: &Path, paths: &[&Path]) -> Vec<OsString> {
    let paths = paths.iter().map(|it| Path::new(".").join(it.strip_prefix(top).unwrap_or(it)));
    command.split(' ').chain(["--"]).map(OsString::from).chain(paths.map(OsString::from)).collect()
}
