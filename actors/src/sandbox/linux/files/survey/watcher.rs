//! Learns from inotify which names have changed in a job's folders.
//!
//! A folder that gets no watch is no error: the survey then compares its change time at each sweep.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// The file systems that only this kernel changes: ext4, XFS, Btrfs, tmpfs, overlayfs, F2FS, ZFS and
/// bcachefs. Others, such as NFS and FUSE, accept a watch and report nothing of what another machine does.
#[rustfmt::skip]
const LOCAL_FILE_SYSTEMS: &[u32] = &[
    0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0xf2f5_2010, 0x2fc1_2fc1, 0xca45_1a4e,
];

/// A busy writer could keep the queue from ever emptying, so more events than this count as an overflow.
const MAX_EVENTS: usize = 1 << 16;

/// The limit on a user's watches where the kernel does not tell it.
const DEFAULT_WATCH_LIMIT: usize = 8192;

/// The kernel's number for one watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Watch(i32);

/// What has happened in the watched folders.
#[derive(Default)]
pub(super) struct Changes {
    /// The folders in which anything happened. Parents come first.
    pub(super) folders: BTreeMap<PathBuf, FolderChanges>,
    /// Whether events were lost, so that any folder may have changed.
    pub(super) overflowed: bool,
}

#[derive(Default)]
pub(super) struct FolderChanges {
    /// The names that were added, removed or replaced.
    pub(super) names: BTreeSet<OsString>,
    /// Whether the folder's own mode or owner changed, or its watch ended.
    pub(super) itself: bool,
}

/// The default watcher watches nothing.
#[derive(Default)]
pub(super) struct Watcher {
    queue: Option<OwnedFd>,
    paths: HashMap<Watch, PathBuf>,
    max_watches: usize,
    local_devices: HashMap<u64, bool>,
}

impl Watcher {
    /// Takes at most half of the user's watches, since editors and the job's own programs need some too.
    pub(super) fn start() -> Self {
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok();
        let limit = limit.and_then(|it| it.trim().parse().ok()).unwrap_or(DEFAULT_WATCH_LIMIT);
        Self::with_room_for(limit / 2)
    }

    pub(super) fn with_room_for(max_watches: usize) -> Self {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self { queue, max_watches, ..Self::default() }
    }

    /// Watches the folder that is now at `path`, in place of `old`, which it gives back if that is the
    /// same folder's watch. With `writes`, a write to a file in the folder is reported too.
    pub(super) fn watch(&mut self, path: &Path, old: Option<Watch>, writes: bool) -> Option<Watch> {
        let has_room = old.is_some() || self.paths.len() < self.max_watches;
        let queue = self.queue.as_ref().filter(|_| has_room)?;
        let mut flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        flags |= WatchFlags::ATTRIB | WatchFlags::MASK_ADD;
        flags |= WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
        flags.set(WatchFlags::MODIFY, writes);
        let added = inotify::add_watch(queue, path, flags).map(Watch);
        if added.ok() == old && old.is_some() {
            return old;
        }
        self.release(old);
        if added == Err(Errno::NOSPC) {
            self.max_watches = self.paths.len();
        }
        // A folder has one watch however many paths lead to it, and the first path keeps that.
        let new = added.ok().filter(|it| !self.paths.contains_key(it))?;
        self.paths.insert(new, path.to_owned());
        Some(new)
    }

    pub(super) fn release(&mut self, watch: Option<Watch>) {
        if let Some((queue, watch)) = self.queue.as_ref().zip(watch) {
            self.paths.remove(&watch);
            // This fails only if the kernel has ended the watch already, along with its folder.
            _ = inotify::remove_watch(queue, watch.0);
        }
    }

    /// Whether a watch reports every change to this folder, which lies on `device`.
    pub(super) fn sees_all_changes(&mut self, folder: &File, device: u64) -> bool {
        *self.local_devices.entry(device).or_insert_with(|| {
            rustix::fs::fstatfs(folder)
                .is_ok_and(|it| LOCAL_FILE_SYSTEMS.contains(&(it.f_type as u32)))
        })
    }

    /// Takes the events that are waiting. The kernel queues each before the call that causes it returns.
    pub(super) fn changes(&self) -> Changes {
        let Some(queue) = &self.queue else { return Changes::default() };
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(queue, &mut buffer);
        let (mut by_watch, mut overflowed) = (HashMap::<_, FolderChanges>::new(), false);
        let renaming =
            ReadFlags::CREATE | ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO;
        for count in 0.. {
            let event = match reader.next() {
                Ok(event) if count < MAX_EVENTS => event,
                Err(Errno::AGAIN) => break,
                _ => {
                    overflowed = true;
                    break;
                }
            };
            overflowed |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            let folder = by_watch.entry(Watch(event.wd())).or_default();
            match event.file_name() {
                Some(name) if event.events().intersects(renaming) => {
                    folder.names.insert(OsStr::from_bytes(name.to_bytes()).to_owned());
                }
                Some(_) => {}
                None => folder.itself = true,
            }
        }
        let named = |(watch, changes)| Some((self.paths.get(&watch)?.clone(), changes));
        Changes { folders: by_watch.into_iter().filter_map(named).collect(), overflowed }
    }

    /// Closes this process's descriptor. The watches stay for any other process that has it.
    pub(super) fn close(&mut self) {
        self.queue = None;
    }
}
