//! Whether a repository that a job can read holds copies of a classed place.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use flyball_actors::workspace::real_path;
use flyball_policies::boundary::{Access, Boundary};
use flyball_policies::privacy::Classed;
use tokio::process::Command;
use tokio::time::timeout;

/// Keeps a command line well under the system's limit.
const PATHS_AT_ONCE: usize = 200;
/// For one repository.
const PATIENCE: Duration = Duration::from_secs(60);

/// How far to look.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    /// At what is tracked now.
    Index,
    /// At every commit too, which can take seconds.
    History,
}

/// Says which of `places` a command could read out of git, if any. Where git cannot tell, any could.
pub(super) async fn first_copy(
    boundary: &Boundary,
    places: &[Classed],
    depth: Depth,
) -> Option<String> {
    let mut by_repository = BTreeMap::<&Path, Vec<&Path>>::new();
    for place in places {
        for top in place.path.ancestors().filter(|top| is_readable_repository(boundary, top)) {
            by_repository.entry(top).or_default().push(&place.path);
        }
    }
    for (top, paths) in by_repository {
        let found = timeout(PATIENCE, tracked(top, &paths, depth)).await;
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

fn is_readable_repository(boundary: &Boundary, top: &Path) -> bool {
    let entry = top.join(".git");
    // In a submodule or a linked worktree, a file says where the repository is.
    let named = entry.is_file().then(|| std::fs::read_to_string(&entry).ok()).flatten();
    let named = named.and_then(|text| Some(top.join(text.strip_prefix("gitdir:")?.trim())));
    let folder = named.unwrap_or(entry);
    ["objects", "commondir"].iter().any(|name| folder.join(name).exists())
        && real_path(&folder).is_ok_and(|it| boundary.check(&it, Access::Read).is_ok())
}

async fn tracked(top: &Path, paths: &[&Path], depth: Depth) -> io::Result<Option<PathBuf>> {
    for paths in paths.chunks(PATHS_AT_ONCE) {
        let listed = git(top, &["ls-files", "-z"], paths).await?;
        if let Some(file) = listed.split(|byte| *byte == 0).next().filter(|it| !it.is_empty()) {
            let file = top.join(OsStr::from_bytes(file));
            return Ok(Some(
                paths.iter().find(|it| file.starts_with(it)).map_or(file.clone(), PathBuf::from),
            ));
        }
    }
    for path in paths.iter().filter(|_| depth == Depth::History) {
        if !git(top, &["rev-list", "--all", "--reflog", "--full-history", "-1"], &[path])
            .await?
            .is_empty()
        {
            return Ok(Some(path.into()));
        }
    }
    Ok(None)
}

/// This runs outside the sandbox, so the repository's settings may start no program and fetch nothing.
async fn git(top: &Path, arguments: &[&str], paths: &[&Path]) -> io::Result<Vec<u8>> {
    let mut git = Command::new("git");
    git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    git.envs([
        ("GIT_NO_LAZY_FETCH", "1"),
        ("GIT_ALLOW_PROTOCOL", ""),
        ("GIT_LITERAL_PATHSPECS", "1"),
    ]);
    git.args(["-c", "core.fsmonitor=false", "--git-dir=.git", "--work-tree=."])
        .args(arguments)
        .arg("--");
    git.args(paths.iter().map(|path| Path::new(".").join(path.strip_prefix(top).unwrap_or(path))));
    let output = git.current_dir(top).stdin(Stdio::null()).kill_on_drop(true).output().await?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned())),
    }
}
