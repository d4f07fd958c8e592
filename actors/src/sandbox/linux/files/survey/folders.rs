//! The folders that a survey knows, each either watched or polled.
//!
//! A folder is watched only if its parent is. So whenever a watched folder's path comes to mean another
//! folder, some watch above it reports that.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::needs::FolderRules;
use super::watcher::{Watch, Watcher};

/// A folder's device, inode and change time.
pub(super) type Stamp = (u64, u64, i64, i64);

#[derive(Default)]
pub(super) struct Folder {
    pub(super) rules: FolderRules,
    /// What the folder was when it was last read whole. Without a stamp, the next look reads it.
    pub(super) stamp: Option<Stamp>,
    pub(super) device: u64,
    watch: Option<Watch>,
    /// Whether it is one of the job's roots, and so needs no watch above it.
    pub(super) is_top: bool,
    /// Whether its file system can change without this kernel's knowledge.
    pub(super) is_remote: bool,
    /// The names of the folders in it that the survey enters.
    pub(super) inside: HashSet<OsString>,
}

#[derive(Default)]
pub(super) struct Folders {
    /// The keys are strings, which are quicker to hash than paths.
    pub(super) by_path: HashMap<OsString, Folder>,
    /// The folders without a watch.
    pub(super) polled: BTreeSet<PathBuf>,
    pub(super) watcher: Watcher,
}

impl Folders {
    /// Watches a folder if that can be done, and tells whether it has the same watch as before.
    /// With `writes`, a write to a file in it is reported too.
    pub(super) fn renew_watch(&mut self, path: &Path, writes: bool) -> bool {
        let is_watched =
            |it: &Path| self.by_path.get(it.as_os_str()).is_some_and(|it| it.watch.is_some());
        let is_covered = path.parent().is_some_and(is_watched);
        let Some(folder) = self.by_path.get_mut(path.as_os_str()) else { return false };
        let old = folder.watch.take();
        if (is_covered || folder.is_top) && !folder.is_remote {
            folder.watch = self.watcher.watch(path, old, writes);
        } else {
            self.watcher.release(old);
        }
        let new = folder.watch;
        if new.is_some() {
            self.polled.remove(path);
        } else if !self.polled.contains(path) {
            self.polled.insert(path.to_owned());
        }
        if old.is_some() && new != old {
            // This is another folder, so the watches below it may be on other folders too.
            self.clear_stamps(path);
        }
        old.is_some() && new == old
    }

    pub(super) fn stop_watching(&mut self, path: &Path) {
        if let Some(folder) = self.by_path.get_mut(path.as_os_str()) {
            self.watcher.release(folder.watch.take());
            self.polled.insert(path.to_owned());
        }
    }

    /// Adds a folder to the survey. If it was there under other rules, it will be read again.
    pub(super) fn enter(&mut self, path: &Path, rules: FolderRules) -> &mut Folder {
        let folder = self.by_path.entry(path.into()).or_default();
        if std::mem::replace(&mut folder.rules, rules) != rules {
            folder.stamp = None;
        }
        folder
    }

    /// Has a folder and all below it read again when it is next looked at.
    pub(super) fn clear_stamps(&mut self, path: &Path) {
        let mut below = vec![path.to_owned()];
        while let Some(path) = below.pop() {
            if let Some(folder) = self.by_path.get_mut(path.as_os_str()) {
                folder.stamp = None;
                below.extend(folder.inside.iter().map(|name| path.join(name)));
            }
        }
    }

    /// Takes a folder and all below it out of the survey.
    pub(super) fn forget(&mut self, path: &Path) {
        let mut below = vec![path.to_owned()];
        while let Some(path) = below.pop() {
            if let Some(folder) = self.by_path.remove(path.as_os_str()) {
                self.watcher.release(folder.watch);
                self.polled.remove(&path);
                below.extend(folder.inside.iter().map(|name| path.join(name)));
            }
        }
    }
}
