//! Mounts that hide an entry, keep it unchanged, or keep a folder in its place.
//!
//! A mount point cannot be renamed or removed, and no hard link can be made across a mount.

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::path::Path;
use std::thread;

use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, mkdirat};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use nix::unistd::fchdir;

use super::mounts::{NO_DEVICES, READ_ONLY, bind, bind_at, fresh, locate, locate_in};
use crate::sandbox::linux::sys;
use crate::sandbox::posix::ignore_patterns;

/// Names the hidden entries, so that `git add -A` passes over them.
pub(in crate::sandbox::linux) const IGNORE_FILE: &str = "/dev/.gitignore";

pub(in crate::sandbox::linux) struct Masks {
    /// A private folder for the mounts that pin. No path leads to it.
    staging: File,
    closed_folder: File,
    null: File,
    ignore_file: File,
    ignored: HashSet<Vec<u8>>,
    /// The name in the staging folder of each pinned folder, by its device and inode.
    pinned: HashMap<(u64, u64), String>,
}

impl Masks {
    pub(super) fn new(staging: &Path) -> io::Result<Self> {
        fresh("tmpfs", staging, "mode=700")?;
        DirBuilder::new().mode(0o000).create(staging.join("closed"))?;
        fs::create_dir(staging.join("aside"))?;
        let ignore_file = File::create(staging.join("ignore"))?;
        bind_at(&ignore_file, Path::new(IGNORE_FILE), READ_ONLY)?;
        Ok(Self {
            staging: locate(staging)?,
            closed_folder: locate(staging.join("closed"))?,
            null: locate("/dev/null")?,
            ignore_file,
            ignored: HashSet::new(),
            pinned: HashMap::new(),
        })
    }

    /// Makes every use of an entry fail with "permission denied". An empty file in its place would
    /// be taken for the real one, and committed.
    pub(super) fn hide(&self, path: &Path) -> io::Result<()> {
        let entry = locate(path)?;
        let found = entry.metadata()?;
        if found.file_type().is_char_device() || found.dev() == self.staging.metadata()?.dev() {
            return Ok(());
        }
        let mask = if found.is_dir() { &self.closed_folder } else { &self.null };
        bind(mask, &entry, READ_ONLY | NO_DEVICES)
    }

    /// Makes an entry read-only, with all that it holds.
    pub(super) fn keep(&self, path: &Path) -> io::Result<()> {
        let entry = locate(path)?;
        if is_read_only(&entry)? { Ok(()) } else { bind(&entry, &entry, READ_ONLY) }
    }

    /// Keeps a folder from being renamed or removed.
    ///
    /// A mount on the folder itself would make renames into it fail as "cross-device". But the kernel
    /// refuses to move a folder that is a mount point by any path, so a copy in the staging folder gets the mount.
    pub(super) fn pin(&mut self, path: &Path) -> io::Result<()> {
        let folder = locate(path)?;
        let identity = folder.metadata().map(|it| (it.dev(), it.ino()))?;
        if self.pinned.contains_key(&identity) {
            return Ok(());
        }
        let name = fastrand::u64(..).to_string();
        mkdirat(&self.staging, name.as_str(), Mode::S_IRWXU)?;
        // The machine's own mounts cannot be left out of a copy.
        let copy = sys::copy_mount(folder.as_fd(), false)
            .or_else(|_| sys::copy_mount(folder.as_fd(), true))?;
        sys::attach_mount(copy.as_fd(), locate_in(&self.staging, &name)?.as_fd())?;
        bind(&self.closed_folder, &copy.into(), READ_ONLY)?;
        self.pinned.insert(identity, name);
        Ok(())
    }

    /// Runs `rename` where the pin of the folder at `path` is lifted. It stays in place for the job.
    ///
    /// The kernel looks only for mounts in the namespace of the thread that renames.
    pub(super) fn with_pin_lifted(
        &self,
        path: &Path,
        rename: impl FnOnce() -> io::Result<()> + Send,
    ) -> io::Result<()> {
        let identity = locate(path)?.metadata().map(|it| (it.dev(), it.ino()))?;
        let Some(name) = self.pinned.get(&identity) else { return rename() };
        let lifted = || {
            // The working folder is the one handle that follows a thread into its new namespace.
            unshare(CloneFlags::CLONE_FS)?;
            fchdir(&self.staging)?;
            unshare(CloneFlags::CLONE_NEWNS)?;
            sys::attach_mount(locate(name)?.as_fd(), locate("aside")?.as_fd())?;
            rename()
        };
        thread::scope(|scope| {
            let ended = thread::Builder::new().spawn_scoped(scope, lifted)?.join();
            ended.map_err(|_| io::Error::other("the rename panicked"))?
        })
    }

    /// Has git ignore a hidden entry, in any repository that holds it or is made at `root`.
    pub(super) fn ignore(&mut self, path: &Path, root: &Path) -> io::Result<()> {
        ignore_patterns(path, root).try_for_each(|pattern| self.add_ignored(pattern))
    }

    pub(in crate::sandbox::linux) fn add_ignored(
        &mut self,
        mut patterns: Vec<u8>,
    ) -> io::Result<()> {
        patterns.push(b'\n');
        if !self.ignored.contains(&patterns) {
            self.ignore_file.write_all(&patterns)?;
            self.ignored.insert(patterns);
        }
        Ok(())
    }
}

pub(super) fn is_read_only(entry: &File) -> io::Result<bool> {
    Ok(fstatvfs(entry)?.flags().contains(FsFlags::ST_RDONLY))
}
