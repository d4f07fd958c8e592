//! Finds the entries in a job's folders that need a mask.
//!
//! The first walk reads every folder. A later one looks only at the names that the `watcher` reports.
//! A folder without a watch is polled, and so is every folder after events were lost: its change time
//! moves whenever a name in it does, and it is then read again.

mod folders;
mod needs;
#[cfg(test)]
mod tests;
mod watcher;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use flyball_policies::boundary::{Boundary, git};
use rustix::fs::{FileType, RawDir};

use self::folders::{Folders, Stamp};
pub(super) use self::needs::MaskNeed;
use self::needs::{Entry, Needs};
use self::watcher::{FolderChanges, Watcher};
use super::mounts::{at, unless_gone};
use crate::sandbox::posix::Visibility;

/// File times are coarse, so a folder that changed this recently could change again unnoticed.
const SETTLE_SECONDS: u64 = 2;

/// Watching starts once this many entries and folders have been looked at. A user has few inotify
/// instances, and a short job in a small tree does as well without one.
const LOOKS_BEFORE_WATCHING: usize = 2000;

/// A walk reads everything again to start watching, and once more if that finds a file with other names.
const MAX_PASSES: usize = 2;

/// The names that make a bare repository of a folder.
const REPOSITORY_MARKS: &[&str] = &["HEAD", "commondir", "objects", "refs"];

pub(super) struct Survey {
    needs: Needs,
    /// The job's roots, each with whether it is writable.
    tops: Vec<(PathBuf, bool)>,
    folders: Folders,
    /// The folders to look at next in this walk.
    pending: Vec<PathBuf>,
    /// How many looks are left until watching starts. `None` if it has started, or never will.
    looks_left: Option<usize>,
    /// The tracked files by their folders, and those folders in which a file may have changed.
    tracked: HashMap<PathBuf, Vec<PathBuf>>,
    touched: HashSet<PathBuf>,
    other_owners: bool,
    user: u32,
    now: u64,
    fault: Option<io::Error>,
}

impl Survey {
    /// `may_watch` must be false where others can mount in the job's folders, which no watch reports.
    pub(super) fn new(
        boundary: Boundary,
        places: &[(PathBuf, Visibility)],
        may_watch: bool,
    ) -> Self {
        let tops =
            places.iter().filter(|(_, way)| matches!(way, Visibility::Read | Visibility::Write));
        let mut tracked = HashMap::<_, Vec<_>>::new();
        for file in &boundary.rules().tracked {
            tracked.entry(file.parent().unwrap_or(file).to_owned()).or_default().push(file.clone());
        }
        Self {
            needs: Needs::new(boundary, places.iter().map(|(place, _)| place.clone()).collect()),
            tops: tops.map(|(top, way)| (top.clone(), *way == Visibility::Write)).collect(),
            folders: Folders::default(),
            pending: Vec::new(),
            looks_left: may_watch.then_some(LOOKS_BEFORE_WATCHING),
            touched: tracked.keys().cloned().collect(),
            tracked,
            other_owners: false,
            user: nix::unistd::geteuid().as_raw(),
            now: 0,
            fault: None,
        }
    }

    /// The entries that need something, among those that have changed. Parents come first.
    /// A folder that cannot be read does not stop the walk, and its error is given as well.
    pub(super) fn walk(&mut self) -> (Vec<(PathBuf, MaskNeed)>, io::Result<()>) {
        self.now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |it| it.as_secs());
        let (changes, mut polled) = (self.folders.watcher.changes(), self.folders.polled.clone());
        if changes.overflowed {
            polled.extend(self.folders.by_path.keys().map(PathBuf::from));
        }
        let own_credentials = std::mem::take(&mut self.needs.own_credentials);
        self.check_tops(&mut polled);
        changes.folders.into_iter().for_each(|(folder, changes)| self.follow(&folder, changes));
        for path in own_credentials {
            self.check_entry(&path);
            self.look_at_pending();
        }
        self.pending.extend(polled.into_iter().rev());
        self.look_at_pending();

        // A pass that is cut short has not seen everything, and one that finds a link has seen it too late.
        for _ in 0..MAX_PASSES {
            if !std::mem::take(&mut self.needs.found_link) && self.looks_left != Some(0) {
                break;
            }
            if self.looks_left.take().is_some() {
                self.folders.watcher = Watcher::start();
            }
            self.read_all();
        }
        let mut findings = std::mem::take(&mut self.needs.findings);
        findings.sort_by_key(|(path, _)| path.as_os_str().len());
        (findings, self.fault.take().map_or(Ok(()), Err))
    }

    /// The tracked files that may have changed since this was last asked.
    pub(super) fn touched_tracked(&mut self) -> impl Iterator<Item = &PathBuf> {
        self.touched.drain().filter_map(|folder| self.tracked.get(&folder)).flatten()
    }

    /// Whether a writable folder belongs to another user.
    pub(super) fn has_other_owners(&self) -> bool {
        self.other_owners
    }

    /// Closes the descriptor in a forked process. Freeing the survey there would copy every page of it.
    pub(super) fn close(mut self) {
        self.folders.watcher.close();
        std::mem::forget(self);
    }

    /// No watch is above a root, so each is checked for still being the folder that is watched.
    fn check_tops(&mut self, polled: &mut BTreeSet<PathBuf>) {
        for (top, writable) in self.tops.clone() {
            let Some(rules) = self.needs.of_top(&top, writable) else {
                self.folders.forget(&top);
                continue;
            };
            self.folders.enter(&top, rules).is_top = true;
            if !self.folders.renew_watch(&top, self.tracked.contains_key(&top)) {
                polled.insert(top);
            }
        }
    }

    /// Looks at what was reported of one folder.
    fn follow(&mut self, folder: &Path, mut changes: FolderChanges) {
        self.touch(folder);
        if REPOSITORY_MARKS.iter().any(|it| changes.names.contains(OsStr::new(it))) {
            changes.names.extend(git::CONTROLS.iter().map(OsString::from));
        }
        self.pending.extend(changes.itself.then(|| folder.to_owned()));
        for name in changes.names {
            let path = folder.join(name);
            // Even a folder that has moved away and back was not there when the last walk looked for it.
            self.folders.clear_stamps(&path);
            self.check_entry(&path);
        }
        self.look_at_pending();
    }

    /// Judges one entry without reading the rest of its folder.
    fn check_entry(&mut self, path: &Path) {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return };
        let Some(folder) = self.folders.by_path.get_mut(parent.as_os_str()) else { return };
        let inner = match unless_gone(path.symlink_metadata()) {
            Ok(found) => found.and_then(|found| {
                let (kind, identity) = (kind_of(&found), (folder.device, found.ino()));
                let entry = Entry { path, name: name.as_bytes(), kind, identity };
                self.needs.of_entry(&entry, folder.rules)
            }),
            Err(_) => {
                // Reading the folder either gets past the error or reports it.
                folder.stamp = None;
                return self.pending.push(parent.to_owned());
            }
        };
        if let Some(rules) = inner {
            folder.inside.insert(name.to_owned());
            self.folders.enter(path, rules);
            self.pending.push(path.to_owned());
        } else if folder.inside.remove(name) {
            self.folders.forget(path);
        }
    }

    fn read_all(&mut self) {
        self.folders.by_path.values_mut().for_each(|folder| folder.stamp = None);
        self.pending.extend(self.tops.iter().map(|(top, _)| top.clone()));
        self.look_at_pending();
    }

    fn look_at_pending(&mut self) {
        while let Some(path) = self.pending.pop() {
            let is_known = self.folders.by_path.contains_key(path.as_os_str());
            if !is_known || !may_look(&mut self.looks_left) {
                continue;
            }
            // The watch comes first, so that it reports whatever the look is too early for.
            self.folders.renew_watch(&path, self.tracked.contains_key(&path));
            self.touch(&path);
            match unless_gone(self.read_if_changed(&path)) {
                Ok(Some(())) => continue,
                Ok(None) => {}
                // A folder that cannot be listed may still give a file to one who knows its name.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    self.needs.findings.push((path.clone(), MaskNeed::Hide));
                }
                Err(error) => self.fault = Some(at(&path)(error)),
            }
            self.folders.clear_stamps(&path);
            self.folders.stop_watching(&path);
        }
    }

    fn read_if_changed(&mut self, path: &Path) -> io::Result<()> {
        let Some(folder) = self.folders.by_path.get_mut(path.as_os_str()) else { return Ok(()) };
        if folder.stamp.is_some() && folder.stamp == Some(stamp_of(&path.symlink_metadata()?)) {
            return Ok(());
        }
        let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
        let opened = File::options().read(true).custom_flags(flags).open(path)?;
        let found = opened.metadata()?;
        self.other_owners |= folder.rules.writable && found.uid() != self.user;
        folder.device = found.dev();
        folder.is_remote = !self.folders.watcher.sees_all_changes(&opened, found.dev());

        let (mut inside, mut listed) = (Vec::new(), Vec::with_capacity(32 << 10));
        let mut entries = RawDir::new(&opened, listed.spare_capacity_mut());
        let mut inner = path.join("").into_os_string().into_encoded_bytes();
        let start = inner.len();
        while let Some(entry) = entries.next().transpose()? {
            let name = entry.file_name().to_bytes();
            if matches!(name, b"." | b"..") {
                continue;
            } else if !may_look(&mut self.looks_left) {
                return Ok(());
            }
            inner.truncate(start);
            inner.extend(name);
            let path = Path::new(OsStr::from_bytes(&inner));
            let kind = match entry.file_type() {
                FileType::Unknown => unless_gone(path.symlink_metadata())?.as_ref().map(kind_of),
                kind => Some(kind),
            };
            let Some(kind) = kind else { continue };
            let entry = Entry { path, name, kind, identity: (found.dev(), entry.ino()) };
            let rules = self.needs.of_entry(&entry, folder.rules);
            inside.extend(rules.map(|rules| (OsStr::from_bytes(name).to_owned(), rules)));
        }

        let settled = self.now.abs_diff(found.ctime().cast_unsigned()) > SETTLE_SECONDS;
        folder.stamp = settled.then(|| stamp_of(&found));
        let names = inside.iter().map(|(name, _)| name.clone()).collect();
        let mut gone = std::mem::replace(&mut folder.inside, names);
        gone.retain(|name| !folder.inside.contains(name));
        if folder.is_remote {
            self.folders.stop_watching(path);
        }
        gone.iter().for_each(|name| self.folders.forget(&path.join(name)));
        for (name, rules) in inside {
            let inner = path.join(name);
            self.folders.enter(&inner, rules);
            self.pending.push(inner);
        }
        Ok(())
    }

    fn touch(&mut self, folder: &Path) {
        self.touched.extend(self.tracked.contains_key(folder).then(|| folder.to_owned()));
    }
}

/// Counts one look. If none is left, the walk is cut short, and begins again with a watcher.
fn may_look(looks_left: &mut Option<usize>) -> bool {
    *looks_left = looks_left.map(|it| it.saturating_sub(1));
    *looks_left != Some(0)
}

fn stamp_of(folder: &Metadata) -> Stamp {
    (folder.dev(), folder.ino(), folder.ctime(), folder.ctime_nsec())
}

fn kind_of(entry: &Metadata) -> FileType {
    FileType::from_raw_mode(entry.mode())
}
