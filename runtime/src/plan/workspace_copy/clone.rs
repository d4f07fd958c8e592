//! Clones the original checkout with its submodules, and reaches no network to do so.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;

use flyball_actors::os::Resolve;
use flyball_actors::os::path_of;

use super::git::Checkout;
use super::{lfs, remotes};

/// How deep submodules may nest.
const MAX_DEPTH: usize = 16;

/// The git settings that a copy takes over: who commits, and how line ends are checked out.
const CARRIED: &str = r"^((user|author|committer)\.(name|email)|core\.(autocrlf|eol))$";

/// A submodule that the original has checked out.
struct Submodule {
    name: String,
    /// The submodule's path from the top of the repository that holds it.
    path: PathBuf,
    commit: String,
}

pub(super) async fn clone(original: Checkout<'_>, copy: Checkout<'_>) -> Result<(), String> {
    clone_at(original, copy, None, 0).await?;
    if copy.folder.join(".gitmodules").is_file() {
        // Moves each submodule's repository into `.git/modules`, where git itself would have made
        // it.
        copy.git(&["submodule", "--quiet", "absorbgitdirs"]).await?;
    }
    Ok(())
}

/// Copies the original's settings that the copy would lack. They may be the repository's own, or
/// come from an `includeIf` that does not match the copy's path.
pub(super) async fn carry_settings(
    original: Checkout<'_>,
    copy: Checkout<'_>,
) -> Result<(), String> {
    let wanted = original.settings(None, CARRIED).await?;
    if copy.settings(None, CARRIED).await? != wanted {
        for (key, value) in wanted {
            copy.set(&key, &[value]).await?;
        }
    }
    Ok(())
}

/// Clones one repository at `commit`, or else at the original's `HEAD`. Gives the address of its
/// origin.
async fn clone_at(
    original: Checkout<'_>,
    copy: Checkout<'_>,
    commit: Option<&str>,
    depth: usize,
) -> Result<Option<String>, String> {
    let shown = original.folder.display();
    if depth > MAX_DEPTH {
        return Err(format!("the submodule {shown} is nested more than {MAX_DEPTH} deep"));
    }
    // A hard link would let the job write to the original's objects, and borrowed ones are out of
    // its reach.
    let mut arguments = Vec::from_iter(
        "-c protocol.file.allow=always clone -q --no-hardlinks --dissociate --origin origin"
            .split(' ')
            .chain(commit.map(|_| "--no-checkout"))
            .map(OsStr::new),
    );
    // The settings for line ends must apply before the first checkout.
    let line_ends = original.settings(None, r"^core\.(autocrlf|eol)$").await?;
    let line_ends =
        Vec::from_iter(line_ends.iter().map(|(key, it)| format!("--config={key}={it}")));
    arguments.extend(line_ends.iter().map(OsStr::new));
    arguments.extend(["--".as_ref(), original.folder.as_os_str(), ".".as_ref()]);
    copy.git(&arguments).await?;
    if let Some(commit) = commit {
        let checkout = ["checkout", "-q", "--no-recurse-submodules", "--detach", commit];
        copy.git(&checkout).await.map_err(|why| {
            format!(
                "the submodule {shown} cannot give the commit that is recorded for it; run \
                 `git submodule update --recursive` in the workspace ({why})"
            )
        })?;
    }
    carry_settings(original, copy).await?;
    carry_excludes(original, copy).await?;
    lfs::carry(original, copy).await?;
    let origin = remotes::carry_origin(original, copy).await?;

    for Submodule { name, path, commit } in submodules(original, copy).await? {
        let (from, to) = (original.folder.join(&path), copy.folder.join(&path));
        let (inner_original, inner_copy) =
            (Checkout { folder: &from, ..original }, Checkout { folder: &to, ..copy });
        let address =
            Box::pin(clone_at(inner_original, inner_copy, Some(&commit), depth + 1)).await?;
        let address = address.unwrap_or_else(|| from.to_string_lossy().into_owned());
        copy.set(&format!("submodule.{name}.url"), &[address]).await?;
        copy.set(&format!("submodule.{name}.active"), &["true"]).await?;
    }
    Ok(origin)
}

/// Copies the ignore rules that are not committed, so that `git add -A` leaves out the same files.
async fn carry_excludes(original: Checkout<'_>, copy: Checkout<'_>) -> Result<(), String> {
    let rules = original.common_folder().await?.join("info/exclude");
    // A link could lead to a file that is hidden from the job.
    if !rules.symlink_metadata().is_ok_and(|it| it.is_file()) {
        return Ok(());
    }
    let folder = copy.folder.join(".git/info");
    let copied =
        fs::create_dir_all(&folder).and_then(|()| fs::copy(&rules, folder.join("exclude")));
    copied.map(drop).map_err(|error| format!("cannot copy {}: {error}", rules.display()))
}

/// The submodules of `copy` that the original has checked out. The others stay empty, as the
/// original's are.
async fn submodules(original: Checkout<'_>, copy: Checkout<'_>) -> Result<Vec<Submodule>, String> {
    if !copy.folder.join(".gitmodules").is_file() {
        return Ok(Vec::new());
    }
    let declared = copy.settings(Some(".gitmodules"), r"^submodule\..*\.path$").await?;
    let submodule = |entry: &[u8]| {
        // An entry is `MODE OBJECT STAGE`, a tab and the path. The mode of a submodule is 160000.
        let mut parts = entry.strip_prefix(b"160000 ")?.splitn(2, |byte| *byte == b'\t');
        let commit = str::from_utf8(parts.next()?).ok()?.split(' ').next()?.to_owned();
        let path = PathBuf::from(path_of(parts.next()?));
        let (key, _) = declared.iter().find(|(_, declared)| path == *declared)?;
        let name = key.strip_prefix("submodule.")?.strip_suffix(".path")?.to_owned();
        // A link in its place could lead to any repository of the user's.
        let source = original.folder.join(&path);
        let is_there = source.join(".git").exists() && source.resolved().ok()? == source;
        is_there.then_some(Submodule { name, path, commit })
    };
    let index = copy.git(&["ls-files", "--stage", "-z"]).await?;
    Ok(index.split(|byte| *byte == 0).filter_map(submodule).collect())
}
