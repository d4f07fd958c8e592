//! Refuses an entry of `restricted`, `sensitive` or `deny` that misses the path which it was meant for.

use std::path::{Component, Path, PathBuf};

use flyball_actors::workspace::real_path;
use flyball_policies::boundary::{Access, Boundary};
use flyball_policies::document::Fault;

use crate::settings::{Settings, paths};

/// Fails for an entry that names nothing, where a slightly different one would name something that is
/// still unprotected. Any other missing path is accepted, since it may appear later.
pub(crate) fn check(settings: &Settings, boundary: &Boundary) -> Result<(), Fault> {
    let (workspace, privacy) = (boundary.workspace(), &settings.privacy);
    let denied: Vec<_> = settings.sandbox.deny.iter().map(|it| before_wildcard(it)).collect();
    let lists = [
        ("privacy.restricted", &privacy.restricted),
        ("privacy.sensitive", &privacy.sensitive),
        ("sandbox.deny", &denied),
    ];
    // A job file protects itself, so its folder is among these, also after a resume.
    let job_folders = settings.sandbox.protect.iter().filter(|it| it.is_absolute());
    let starts: Vec<_> =
        job_folders.filter_map(|it| it.parent()).chain(workspace.parent()).collect();
    for (key, entries) in lists {
        let listed = entries.iter().map(|it| paths::real(workspace, it, key));
        let listed = listed.collect::<Result<Vec<_>, _>>()?;
        let is_unprotected = |place: &PathBuf| {
            boundary.roots(Access::Read).any(|it| place.starts_with(it) || it.starts_with(place))
                && !listed.iter().any(|it| it != workspace && place.starts_with(it))
                && !boundary.denies(place)
        };
        for entry in entries.iter().filter(|it| !exists(&paths::from(workspace, it))) {
            let Some(meant) = lookalikes(entry, workspace, &starts).find(is_unprotected) else {
                continue;
            };
            let meant = meant.strip_prefix(workspace).unwrap_or(&meant);
            let meant = if meant.as_os_str().is_empty() { Path::new(".") } else { meant };
            let (entry, meant) = (entry.display(), meant.display());
            let why = format!(
                "`{entry}` does not exist, so it protects nothing; did you mean `{meant}`? \
                 A path here starts at the workspace, and its letter case counts"
            );
            return Err(Fault::new(key, why));
        }
    }
    Ok(())
}

/// The part of an entry of `deny` that is a plain path.
fn before_wildcard(entry: &str) -> PathBuf {
    let is_plain =
        |it: &Component<'_>| !it.as_os_str().to_string_lossy().contains(['*', '?', '[', '{']);
    Path::new(entry).components().take_while(is_plain).collect()
}

/// What exists under `entry` with other letter case, from one of `starts`, without stray spaces or
/// backslashes, or without the leading `/` that `.gitignore` allows.
fn lookalikes(entry: &Path, workspace: &Path, starts: &[&Path]) -> impl Iterator<Item = PathBuf> {
    let tidy = PathBuf::from(entry.to_string_lossy().trim().replace('\\', "/"));
    let mut tried = vec![paths::from(workspace, &tidy)];
    tried.extend(starts.iter().map(|start| paths::from(start, &tidy)));
    tried.extend(tidy.strip_prefix("/").map(|rest| workspace.join(rest)));
    tried.into_iter().filter_map(|it| real_path(&in_any_case(&it)?).ok())
}

fn in_any_case(path: &Path) -> Option<PathBuf> {
    path.components().try_fold(PathBuf::new(), |folder, part| {
        let exact = folder.join(part);
        if exists(&exact) {
            return Some(exact);
        }
        let wanted = part.as_os_str().to_string_lossy().to_lowercase();
        let mut entries = folder.read_dir().ok()?.flatten();
        entries
            .find(|it| it.file_name().to_string_lossy().to_lowercase() == wanted)
            .map(|it| it.path())
    })
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
