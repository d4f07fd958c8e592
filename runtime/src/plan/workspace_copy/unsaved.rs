//! Finds out whether a fresh copy holds a commit or a change that exists nowhere else.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use flyball_actors::os::Resolve;
use flyball_actors::os::Stat;
use flyball_actors::os::path_of;
use flyball_actors::workspace::generated::{MARKERS, has_generated_name, is_generated};

use super::git::Checkout;

/// Whether removing `copy` would lose work. After an error, the caller must keep the copy.
pub(super) async fn has_work(original: Checkout<'_>, copy: Checkout<'_>) -> Result<bool, String> {
    if !copy.folder.join(".git").exists() || !original.folder.join(".git").exists() {
        return any_differs(original, copy, vec![(PathBuf::new(), false)]).await;
    }
    if has_own_commit(original, copy).await? || has_own_change(original, copy).await? {
        return Ok(true);
    }
    for entry in items(&copy.git(&["ls-files", "--stage", "-z"]).await?) {
        // An entry is `MODE OBJECT STAGE`, a tab and the path. The mode of a submodule is 160000.
        let path =
            entry.strip_prefix(b"160000 ").and_then(|it| it.splitn(2, |it| *it == b'\t').nth(1));
        let Some(path) = path.map(path_of) else { continue };
        let (from, to) = (original.folder.join(path), copy.folder.join(path));
        let inner = (Checkout { folder: &from, ..original }, Checkout { folder: &to, ..copy });
        // Through a link, this would leave the copy or never end.
        if to.resolved().is_ok_and(|it| it == to && it != copy.folder)
            && Box::pin(has_work(inner.0, inner.1)).await?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn items(listed: &[u8]) -> impl Iterator<Item = &[u8]> {
    listed.split(|byte| *byte == 0).filter(|it| !it.is_empty())
}

async fn commits(checkout: Checkout<'_>, arguments: &[&str]) -> Result<HashSet<String>, String> {
    let listed = checkout.git(arguments).await?;
    Ok(String::from_utf8_lossy(&listed).lines().map(str::to_owned).collect())
}

/// Whether a branch, tag, stash or `HEAD` has a commit that no remote and not the original has.
async fn has_own_commit(original: Checkout<'_>, copy: Checkout<'_>) -> Result<bool, String> {
    let tips = ["rev-list", "--no-walk", "--all"];
    let unpushed = commits(copy, &["rev-list", "--all", "--not", "--remotes"]).await?;
    let new_tips = &commits(copy, &tips).await? - &commits(original, &tips).await?;
    for commit in new_tips.intersection(&unpushed) {
        let holders = ["for-each-ref", "--count=1", "--contains", commit.as_str()];
        // Git fails on a commit that it does not have.
        if !original.git(&holders).await.is_ok_and(|it| !it.is_empty()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether something that is not committed differs from the original.
async fn has_own_change(original: Checkout<'_>, copy: Checkout<'_>) -> Result<bool, String> {
    // A filter could run a script that the job has written, and this is outside the sandbox.
    let mut arguments = Vec::new();
    for (key, _) in copy.settings(None, r"^filter\..*\.(clean|process|required)$").await? {
        if key.contains(['=', '\u{FFFD}']) {
            return Err(format!("git's setting `{key}` cannot be switched off"));
        }
        arguments.extend(["-c".to_owned(), format!("{key}=")]);
    }
    let status = "status --porcelain -z --no-renames --ignore-submodules=all \
        --untracked-files=normal --ignored=matching";
    arguments.extend(status.split(' ').map(str::to_owned));
    let mut suspects = Vec::new();
    for entry in items(&copy.git(&arguments).await?) {
        let Some((state, path)) = entry.split_at_checked(3) else { continue };
        let (path, is_ignored) = (path_of(path), state == b"!! ");
        let mut folders = path.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty());
        if !(is_ignored && folders.any(|it| is_disposable(copy.folder, it, true))) {
            suspects.push((path.components().collect(), is_ignored));
        }
    }
    any_differs(original, copy, suspects).await
}

/// Compares each path of `suspects`, and all below it, with the original. Each comes with whether git
/// ignores it.
async fn any_differs(
    original: Checkout<'_>,
    copy: Checkout<'_>,
    mut suspects: Vec<(PathBuf, bool)>,
) -> Result<bool, String> {
    let (original, copy) = (original.folder.to_owned(), copy.folder.to_owned());
    let compare = move || {
        while let Some((path, is_ignored)) = suspects.pop() {
            let (from, to) = (original.join(&path), copy.join(&path));
            if !to.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                if !is_same(&from, &to)? {
                    return Ok(true);
                }
            } else if path.as_os_str().is_empty() || !is_disposable(&copy, &path, is_ignored) {
                for entry in fs::read_dir(&to)? {
                    suspects.push((path.join(entry?.file_name()), is_ignored));
                }
            }
        }
        Ok::<_, io::Error>(false)
    };
    let compared = tokio::task::spawn_blocking(compare).await.map_err(|error| error.to_string())?;
    compared.map_err(|error| error.to_string())
}

/// Whether nothing is lost with the folder at `path` below `top`. People also keep their own files in
/// `build` and `dist`, so the name alone counts only if git ignores the folder.
fn is_disposable(top: &Path, path: &Path, is_ignored: bool) -> bool {
    let folder = top.join(path);
    is_generated(&folder)
        || (is_ignored && has_generated_name(path) && !path.iter().any(|it| it == "src"))
        || MARKERS.iter().any(|marker| folder.join(marker).is_file())
}

fn is_same(original: &Path, copy: &Path) -> io::Result<bool> {
    let (from, to) = match (original.symlink_metadata(), copy.symlink_metadata()) {
        (Ok(from), Ok(to)) => (from, to),
        (from, Err(error)) if error.kind() == io::ErrorKind::NotFound => return Ok(from.is_err()),
        // A pipe or a socket holds nothing.
        (Err(_), Ok(to)) => return Ok(!to.is_file() && !to.is_symlink()),
        (_, Err(error)) => return Err(error),
    };
    let form =
        |path, entry| Stat::of_listed(path, entry).map(|it| (it.kind, it.size, it.mode & 0o100));
    if form(original, &from)? != form(copy, &to)? {
        return Ok(false);
    } else if !to.is_file() {
        return Ok(!to.is_symlink() || original.read_link()? == copy.read_link()?);
    }
    let (mut from, mut to) =
        (BufReader::new(File::open(original)?), BufReader::new(File::open(copy)?));
    loop {
        let (a, b) = (from.fill_buf()?, to.fill_buf()?);
        let length = a.len().min(b.len());
        if length == 0 || a[..length] != b[..length] {
            return Ok(a == b);
        }
        from.consume(length);
        to.consume(length);
    }
}
