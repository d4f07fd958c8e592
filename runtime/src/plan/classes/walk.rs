//! Walks a job's folders. A folder that cannot be listed is passed over, since it is hidden from commands too.

use std::ffi::OsStr;
use std::fs::{self, DirEntry, FileType};
use std::path::{Path, PathBuf};
use std::thread;

use flyball_policies::boundary::{SYSTEM_FOLDERS, is_ordinary_name};

/// Starting a thread takes as long as reading a few folders.
const MIN_FOLDERS_PER_THREAD: usize = 64;
const MAX_THREADS: usize = 4;

/// The names of a project's instructions, in order of preference.
pub(crate) const INSTRUCTION_NAMES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const NOTABLE_NAMES: [&str; 3] = ["HEAD", INSTRUCTION_NAMES[0], INSTRUCTION_NAMES[1]];

fn entries(folder: &Path) -> impl Iterator<Item = (DirEntry, FileType)> {
    let listed = fs::read_dir(folder).into_iter().flatten().flatten();
    listed.filter_map(|entry| entry.file_type().ok().map(|kind| (entry, kind)))
}

fn is_system(folder: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|it| folder.as_os_str() == *it)
}

/// Visits each regular file and symbolic link under `folders`.
pub(super) fn walk(mut folders: Vec<PathBuf>, mut visit: impl FnMut(&DirEntry)) {
    while let Some(folder) = folders.pop() {
        for (entry, kind) in entries(&folder) {
            if kind.is_file() || kind.is_symlink() {
                visit(&entry);
            } else if kind.is_dir() {
                folders.extend(Some(entry.path()).filter(|it| !is_system(it)));
            }
        }
    }
}

/// The links under `folders`, and the entries that have one of [`NOTABLE_NAMES`] or that a built-in
/// rule may know by name. `is_entered` gets each inner folder's path and name.
pub(super) fn notable_entries(
    mut folders: Vec<PathBuf>,
    is_entered: impl Fn(&Path, &OsStr) -> bool + Sync,
) -> Vec<(PathBuf, FileType)> {
    let read = &|folders: &[PathBuf]| {
        let (mut notable, mut inner) = (Vec::new(), Vec::new());
        for (entry, kind) in folders.iter().flat_map(|it| entries(it)) {
            let name = entry.file_name();
            if kind.is_symlink()
                || NOTABLE_NAMES.iter().any(|it| name == *it)
                || !is_ordinary_name(&name)
            {
                notable.push((entry.path(), kind));
            }
            let folder = kind.is_dir().then(|| entry.path());
            inner.extend(folder.filter(|it| is_entered(it, &name) && !is_system(it)));
        }
        (notable, inner)
    };
    let threads = thread::available_parallelism().map_or(1, |it| it.get().min(MAX_THREADS));
    let mut found = Vec::new();
    while !folders.is_empty() {
        let level = std::mem::take(&mut folders);
        let size = level.len().div_ceil(threads).max(MIN_FOLDERS_PER_THREAD);
        let (own, others) = level.split_at(size.min(level.len()));
        thread::scope(|scope| {
            let start =
                |part| (part, thread::Builder::new().spawn_scoped(scope, move || read(part)));
            let started: Vec<_> = others.chunks(size).map(start).collect();
            // A part whose thread has failed must not go unread.
            let joined = started.into_iter().map(|(part, thread)| {
                thread.ok().and_then(|it| it.join().ok()).unwrap_or_else(|| read(part))
            });
            for (notable, inner) in [read(own)].into_iter().chain(joined) {
                found.extend(notable);
                folders.extend(inner);
            }
        });
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_folder_of_a_wide_tree_is_read_once() {
        let (top, count) = (tempfile::tempdir().unwrap(), MIN_FOLDERS_PER_THREAD * MAX_THREADS + 1);
        let secret = |number: usize| top.path().join(format!("{number}/deep/.env"));
        for file in (0..count).map(secret) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file.with_file_name("main.c"), "").unwrap();
            fs::write(file, "").unwrap();
        }
        let found = notable_entries(vec![top.path().to_owned()], |_, name| name != "0");
        let mut lists: [Vec<_>; 2] =
            [found.into_iter().map(|it| it.0).collect(), (1..count).map(secret).collect()];
        lists.iter_mut().for_each(|it| it.sort());
        assert_eq!(lists[0], lists[1]);
    }
}
