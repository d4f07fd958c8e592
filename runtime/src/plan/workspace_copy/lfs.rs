//! Gives a fresh clone the content of its Git LFS files, from the original's store.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::git::Checkout;
use super::remotes::without_login;

/// Does nothing unless the clone uses LFS and the user has set it up. A file whose content the
/// user has not fetched stays a pointer.
pub(super) async fn carry(original: Checkout<'_>, copy: Checkout<'_>) -> Result<(), String> {
    let filter = original.settings(None, r"^filter\.lfs\.").await?;
    let uses = ["grep", "--cached", "-zlF", "filter=lfs", "--", ":(glob)**/.gitattributes"];
    if filter.is_empty() || copy.search(&uses).await?.is_empty() {
        return Ok(());
    }
    // The original may have the filter in its own settings alone, as after
    // `git lfs install --local`.
    if copy.settings(None, r"^filter\.lfs\.").await? != filter {
        for (key, value) in &filter {
            copy.set(key, &[value]).await?;
        }
    }
    let servers = r"^(lfs\.(push)?url|remote\.origin\.lfs(push)?url)$";
    for (key, address) in original.settings(None, servers).await? {
        copy.set(&key, &[without_login(&address)]).await?;
    }

    // A store that the user's own settings name lies outside the sandbox, and serves other
    // repositories.
    let storage = original.settings(None, r"^lfs\.storage$").await?.pop().map(|(_, path)| path);
    if storage.is_some() {
        copy.set("lfs.storage", &["lfs"]).await?;
    }
    let from = original.common_folder().await?.join(storage.as_deref().unwrap_or("lfs"));
    let to = copy.folder.join(".git/lfs");
    let listed = copy.git(&["lfs", "ls-files", "--all", "--long"]).await?;
    let objects = BTreeSet::from_iter(String::from_utf8_lossy(&listed).lines().filter_map(object));
    let copied = tokio::task::spawn_blocking(move || copy_objects(&objects, &from, &to)).await;
    let copied = copied.unwrap_or_else(|error| Err(io::Error::other(error)));
    copied.map_err(|error| format!("cannot copy the LFS files: {error}"))?;
    if !listed.is_empty() {
        copy.git(&["lfs", "checkout"]).await?;
    }
    install_hooks(copy).await
}

/// The place in a store of the object that a line of `git lfs ls-files --long` names.
fn object(line: &str) -> Option<PathBuf> {
    let id = line.get(..64).filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    Some(["objects", &id[..2], &id[2..4], id].iter().collect())
}

fn copy_objects(objects: &BTreeSet<PathBuf>, from: &Path, to: &Path) -> io::Result<()> {
    for object in objects {
        match from.join(object).symlink_metadata() {
            Ok(found) if found.is_file() => {
                let target = to.join(object);
                std::fs::create_dir_all(target.parent().unwrap_or(to))?;
                // A hard link would let the job write to the original's objects.
                std::fs::copy(from.join(object), target)?;
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Without its `pre-push` hook, a push would send pointers and none of their content.
async fn install_hooks(copy: Checkout<'_>) -> Result<(), String> {
    let hooks = copy.folder.join(".git/hooks");
    // The user's template for new repositories may have brought hooks, which LFS would refuse to
    // replace.
    let names = ["pre-push", "post-checkout", "post-commit", "post-merge"];
    if names.iter().any(|name| hooks.join(name).exists()) {
        return Ok(());
    }
    let mut setting = OsString::from("core.hooksPath=");
    setting.push(hooks);
    copy.git(&["-c".into(), setting, "lfs".into(), "update".into()]).await.map(drop)
}
