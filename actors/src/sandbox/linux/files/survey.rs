//! Finds the entries in a job's folders that need a cover.
//!
//! A folder's change time moves whenever a name in it does, so a walk after the first looks at each
//! folder and reads only those that have changed.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::os::unix::fs::{DirEntryExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use flyball_policies::boundary::{Access, Boundary, Exposure, git};

use super::layout::{Layout, Showing};
use super::mounts::{at, unless_gone};
use crate::workspace::is_bare_repository;

/// A folder with a longer path is hidden whole, since its entries could not be named.
const MAX_FOLDER_BYTES: usize = 4096 - 257;

/// File times are coarse, so a folder that changed this recently could change again unnoticed.
const SETTLE_SECONDS: u64 = 2;

/// What an entry needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    Hide,
    Keep,
    /// It holds the hooks or settings of a repository that is not called `.git`.
    Steers,
    /// It is to be hidden unless the job made it.
    Socket,
}

pub(super) struct Survey {
    walker: Walker,
    tops: Vec<(PathBuf, bool, Folder)>,
}

struct Walker {
    boundary: Boundary,
    /// Places that are walked by themselves, or not at all.
    stops: Vec<PathBuf>,
    /// The covered files by device and inode, to know their other names.
    covered: HashMap<(u64, u64), Need>,
    found_link: bool,
    other_owners: bool,
    user: u32,
    now: u64,
    findings: Vec<(PathBuf, Need)>,
    fault: Option<io::Error>,
}

#[derive(Default)]
struct Folder {
    stamp: Option<(u64, i64, i64)>,
    /// Whether what it holds is exposed as its root is, unless a rule singles that out.
    plain: bool,
    /// Whether it is, or lies in, the hooks of such a repository.
    steers: bool,
    inside: HashMap<OsString, Folder>,
}

impl Survey {
    pub(super) fn new(boundary: Boundary, layout: &Layout) -> Self {
        let tops =
            layout.places.iter().filter(|(_, way)| matches!(way, Showing::Read | Showing::Write));
        let tops = tops.map(|(top, way)| (top.clone(), *way == Showing::Write, Folder::default()));
        let walker = Walker {
            boundary,
            stops: layout.places.iter().map(|(place, _)| place.clone()).collect(),
            covered: HashMap::new(),
            found_link: false,
            other_owners: false,
            user: nix::unistd::geteuid().as_raw(),
            now: 0,
            findings: Vec::new(),
            fault: None,
        };
        Self { walker, tops: tops.collect() }
    }

    /// The entries that need something, in the folders that have changed. Parents come first.
    /// A folder that cannot be read does not stop the walk, and its error is given as well.
    pub(super) fn walk(&mut self) -> (Vec<(PathBuf, Need)>, io::Result<()>) {
        let walker = &mut self.walker;
        walker.now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |it| it.as_secs());
        for again in [false, true] {
            if again && !std::mem::take(&mut walker.found_link) {
                break;
            }
            for (top, writable, folder) in &mut self.tops {
                let is_dir = top.is_dir();
                if again {
                    // The other name of a covered file may be in a folder that was already read.
                    *folder = Folder::default();
                }
                if let Some(plain) = walker.judge(top, is_dir, *writable).1 {
                    folder.plain = plain;
                    walker.visit(&mut top.clone(), folder, *writable);
                }
            }
        }
        (std::mem::take(&mut walker.findings), walker.fault.take().map_or(Ok(()), Err))
    }

    /// Whether a writable folder belongs to another user.
    pub(super) fn has_other_owners(&self) -> bool {
        self.walker.other_owners
    }
}

impl Walker {
    fn visit(&mut self, path: &mut PathBuf, folder: &mut Folder, writable: bool) {
        let changed = path.symlink_metadata().and_then(|found| {
            let stamp = (found.ino(), found.ctime(), found.ctime_nsec());
            if folder.stamp != Some(stamp) && found.is_dir() {
                self.other_owners |= writable && found.uid() != self.user;
                self.read(path, &found, folder, writable)?;
                let settled = self.now.abs_diff(found.ctime().cast_unsigned()) > SETTLE_SECONDS;
                folder.stamp = settled.then_some(stamp);
            }
            Ok(found.is_dir())
        });
        match unless_gone(changed) {
            Ok(Some(true)) => {}
            Ok(_) => return,
            // A folder that cannot be listed may still give a file to one who knows its name.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.findings.push((path.clone(), Need::Hide));
                return;
            }
            Err(error) => self.fault = Some(at(path)(error)),
        }
        for (name, inner) in &mut folder.inside {
            path.push(name);
            self.visit(path, inner, writable);
            path.pop();
        }
    }

    fn read(
        &mut self,
        path: &Path,
        itself: &Metadata,
        folder: &mut Folder,
        writable: bool,
    ) -> io::Result<()> {
        let mut before = std::mem::take(&mut folder.inside);
        let is_bare = writable && is_bare_repository(path);
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let Some(kind) = unless_gone(entry.file_type())? else { continue };
            let path = entry.path();
            if self.stops.iter().any(|stop| stop.as_os_str() == path.as_os_str()) {
                continue;
            }
            let steers =
                folder.steers || is_bare && git::CONTROLS.iter().any(|it| entry.file_name() == *it);
            if steers {
                self.findings.push((path.clone(), Need::Steers));
            }
            let (need, enter) = if kind.is_dir() && path.as_os_str().len() > MAX_FOLDER_BYTES {
                self.findings.push((path, Need::Hide));
                continue;
            } else if folder.plain && !self.boundary.singles_out(&path) {
                (None, kind.is_dir().then_some(true))
            } else if kind.is_symlink() && self.boundary.exposure(&path, false) > Exposure::ReadOnly
            {
                // As for file tools, a link is judged by where it leads.
                continue;
            } else {
                self.judge(&path, kind.is_dir(), writable)
            };
            if let Some(plain) = enter {
                let inner = before.remove(&entry.file_name()).filter(|it| it.steers == steers);
                folder.inside.insert(
                    entry.file_name(),
                    Folder { plain, steers, ..inner.unwrap_or_default() },
                );
            } else if kind.is_file() {
                self.follow_links(&entry, itself.dev(), need);
            } else if kind.is_socket() && !self.boundary.roots(Access::Read).any(|it| it == path) {
                self.findings.push((path, Need::Socket));
            }
        }
        Ok(())
    }

    /// Notes what an entry needs. For a folder to be entered, also gives whether it is plain.
    fn judge(&mut self, path: &Path, is_dir: bool, writable: bool) -> (Option<Need>, Option<bool>) {
        let holds =
            |access| self.boundary.roots(access).any(|it| it != path && it.starts_with(path));
        let (need, plain) = match self.boundary.exposure(path, is_dir) {
            Exposure::Open => (None, Some(true)),
            Exposure::ReadOnly if !writable => (None, Some(true)),
            // The job has named something in here, so the rest is covered entry by entry.
            _ if is_dir && holds(Access::Write) => (None, Some(false)),
            Exposure::ReadOnly => (Some(Need::Keep), Some(false)),
            Exposure::NamesOnly if is_dir => (Some(Need::Keep), Some(false)),
            Exposure::Hidden if is_dir && holds(Access::Read) => (Some(Need::Keep), Some(false)),
            Exposure::NamesOnly | Exposure::Hidden => (Some(Need::Hide), None),
        };
        self.findings.extend(need.map(|need| (path.to_owned(), need)));
        (need, plain.filter(|_| is_dir))
    }

    /// Gives a hard link the cover that the file has under its other name.
    fn follow_links(&mut self, entry: &DirEntry, device: u64, need: Option<Need>) {
        let identity = (device, entry.ino());
        let is_linked = || entry.metadata().is_ok_and(|it| it.nlink() > 1);
        match (need, self.covered.get(&identity).copied()) {
            (Some(need), None) | (Some(need @ Need::Hide), Some(Need::Keep)) => {
                self.covered.insert(identity, need);
                self.found_link |= is_linked();
            }
            // With one name it is a new file that has been given an old number.
            (None, Some(need)) if is_linked() => self.findings.push((entry.path(), need)),
            _ => {}
        }
    }
}
