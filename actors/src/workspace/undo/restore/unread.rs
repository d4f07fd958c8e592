//! Restores files whose content is not in the store, by hard links where the file system allows.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::workspace::undo::log::ChangeLog;
use crate::workspace::undo::state::{Change, FileRef, PathState};

/// The path of each unread file, by the name of its version.
pub(super) type OnDisk<'a> = HashMap<String, &'a Path>;

pub(super) fn by_name<'a>(states: impl Iterator<Item = (&'a Path, &'a PathState)>) -> OnDisk<'a> {
    let named = states.filter_map(|(path, state)| match state {
        PathState::Unread(file) => Some((file.name(), path)),
        _ => None,
    });
    named.collect()
}

/// Where the content of `file` is: kept, held for a restore, or at a path to which the job moved it.
pub(super) fn source(log: &ChangeLog, on_disk: &OnDisk<'_>, file: &FileRef) -> Option<PathBuf> {
    let moved = on_disk.get(&file.name()).map(|path| log.workspace().join(path));
    [held(log, file), log.kept(file)].into_iter().find(|it| file.is_at(it)).or(moved)
}

/// A second name for a moved file while a restore moves it back. It is on the workspace's file system.
fn held(log: &ChangeLog, file: &FileRef) -> PathBuf {
    log.workspace().join(format!(".flyball-undo-{}.tmp", file.name()))
}

fn files(state: &PathState) -> Option<&FileRef> {
    if let PathState::Unread(file) = state { Some(file) } else { None }
}

/// Gives another name to each `moved` file, and to each unread file that `changes` replace, so that
/// none is lost.
pub(super) fn hold(
    log: &ChangeLog,
    moved: &[(PathBuf, FileRef)],
    changes: &[Change],
) -> io::Result<()> {
    let replaced = changes.iter().filter_map(|it| Some((&it.path, files(&it.before)?, false)));
    for (path, file, is_moved) in
        moved.iter().map(|(path, file)| (path, file, true)).chain(replaced)
    {
        let (path, kept) = (log.workspace().join(path), log.kept(file));
        if held(log, file).exists()
            || file.is_at(&kept)
            || is_moved && fs::hard_link(&path, held(log, file)).is_ok()
        {
            continue;
        }
        log.keep(&path, file)?;
    }
    Ok(())
}

/// Removes the second names that [`hold`] has made in the workspace.
pub(super) fn release(log: &ChangeLog, changes: &[Change]) -> io::Result<()> {
    let mut restored = changes.iter().filter_map(|it| files(&it.after));
    restored.try_for_each(|file| super::unless_absent(fs::remove_file(held(log, file))))
}
