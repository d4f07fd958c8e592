//! Carries out a restore. Each path moves from one whole state to the next, so it can be cut short.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmod, fchmodat, fstat, mkdirat};
use nix::unistd::{UnlinkatFlags, fchownat, fsync, geteuid, symlinkat, unlinkat};

use super::{Leftover, Restore, unread};
use crate::workspace::handle;
use crate::workspace::handle::NO_LINK;
use crate::workspace::undo::log::ChangeLog;
use crate::workspace::undo::objects::Objects;
use crate::workspace::undo::state::{Change, PathState};

/// The temporary file's name is fixed, so that a retry clears what an interrupted restore left.
pub(super) const DRAFT: &str = ".flyball-undo.tmp";

impl Restore {
    /// Makes the planned changes, whatever the conflicts. It stops if `go_on` says so before a change.
    pub fn apply(&mut self, objects: &Objects, go_on: &mut dyn FnMut() -> bool) -> io::Result<()> {
        handle::workspace(self.log.workspace())?;
        unread::hold(&self.log, &self.moved, &self.changes)?;
        let mut target_tree = RestoreTarget { log: &self.log, modes: BTreeMap::new() };
        let mut checked = |path: &Path, done: io::Result<()>| match done {
            Ok(()) if go_on() => Ok(()),
            Ok(()) => Err(io::Error::new(io::ErrorKind::Interrupted, "the restore was cut short")),
            Err(error) => {
                Err(io::Error::other(format!("cannot restore `{}`: {error}", path.display())))
            }
        };
        for change in self.changes.iter().rev() {
            let aside = target_tree.clear(change).map(|aside| {
                self.left.extend(
                    aside.map(|name| (change.path.with_file_name(name), Leftover::SetAside)),
                );
            });
            checked(&change.path, aside)?;
        }
        for change in self.changes.iter().filter(|change| change.after != PathState::Absent) {
            checked(&change.path, target_tree.place(objects, change))?;
        }
        unread::release(&self.log, &self.changes)?;
        for (path, mode) in target_tree.modes.iter().rev() {
            checked(path, target_tree.close(path, *mode))?;
        }
        Ok(())
    }
}

struct RestoreTarget<'a> {
    log: &'a ChangeLog,
    /// The folders that were written in, each with the mode that it is to end with.
    modes: BTreeMap<&'a Path, u32>,
}

impl<'a> RestoreTarget<'a> {
    /// Opens the folder that holds `path`, and makes it writable for the time being.
    fn open(&mut self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (above, name) = split(path);
        let folder = handle::folder_at(&self.log.workspace().join(above))?;
        if !self.modes.contains_key(above) {
            let mode = handle::mode(&fstat(&folder)?);
            self.modes.insert(above, mode);
            if mode & 0o700 != 0o700 {
                self.set_mode(above, mode | 0o700)?;
            }
        }
        Ok((folder, name))
    }

    /// Removes or moves aside what a rename cannot or must not replace. Gives the new name if it moved.
    fn clear(&mut self, change: &'a Change) -> io::Result<Option<String>> {
        let Change { path, before, after } = change;
        let (precious, same_kind) =
            (before.omission().is_some(), before.is_folder() == after.is_folder());
        let replaceable =
            same_kind && *after != PathState::Absent && (after.is_folder() || !precious);
        if *before == PathState::Absent || replaceable {
            return Ok(None);
        }
        let (folder, name) = self.open(path)?;
        let removed = if before.is_folder() {
            self.modes.remove(path.as_path());
            remove_draft(&handle::enter(&folder, name)?)?;
            unlinkat(&folder, name, UnlinkatFlags::RemoveDir)
        } else if precious {
            Err(Errno::ENOTEMPTY)
        } else {
            unlinkat(&folder, name, UnlinkatFlags::NoRemoveDir)
        };
        if removed != Err(Errno::ENOTEMPTY) {
            return Ok(removed.map(|()| None)?);
        }
        let shown = name.to_string_lossy();
        let aside =
            format!("{}.kept-{:08x}", &shown[..shown.floor_char_boundary(200)], fastrand::u32(..));
        renameat(&folder, name, &folder, &*aside)?;
        Ok(Some(aside))
    }

    fn place(&mut self, objects: &Objects, change: &'a Change) -> io::Result<()> {
        let (folder, name) = self.open(&change.path)?;
        remove_draft(&folder)?;
        match &change.after {
            PathState::Folder { mode } => {
                if !change.before.is_folder() {
                    mkdirat(&folder, name, Mode::S_IRWXU)?;
                    copy_owner(&folder, name, ".".as_ref())?;
                }
                self.set_mode(&change.path, mode | 0o700)?;
                self.modes.insert(&change.path, *mode);
                return Ok(());
            }
            PathState::File { mode, content, .. } => {
                let flags = NO_LINK | OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
                let mut draft = File::from(openat(&folder, DRAFT, flags, Mode::S_IRUSR)?);
                draft.write_all(&objects.get(*content)?)?;
                copy_owner(&folder, DRAFT.as_ref(), name)?;
                fchmod(&draft, Mode::from_bits_truncate(*mode))?;
                draft.sync_all()?;
            }
            PathState::Unread(file) => {
                let source = unread::source(self.log, &unread::OnDisk::new(), file)
                    .ok_or(io::ErrorKind::NotFound)?;
                unread::duplicate(&source, file, &folder, DRAFT.as_ref())?;
                if handle::stat(&folder, DRAFT.as_ref())?.st_ino != file.inode {
                    copy_owner(&folder, DRAFT.as_ref(), name)?;
                }
                let mode = Mode::from_bits_truncate(file.mode);
                fchmodat(&folder, DRAFT, mode, FchmodatFlags::NoFollowSymlink)?;
            }
            PathState::Link { target } => {
                symlinkat(target.as_os_str(), &folder, DRAFT)?;
                copy_owner(&folder, DRAFT.as_ref(), name)?;
            }
            PathState::Absent | PathState::Omitted { .. } => return Ok(()),
        }
        renameat(&folder, DRAFT, &folder, name)?;
        // A rename does nothing if both names are links to one file, as after a change of mode.
        Ok(remove_draft(&folder)?)
    }

    fn close(&self, path: &Path, mode: u32) -> io::Result<()> {
        let passed = handle::folder_at(&self.log.workspace().join(path))?;
        let folder = openat(&passed, ".", NO_LINK | OFlag::O_DIRECTORY, Mode::empty())?;
        if handle::mode(&fstat(&folder)?) != mode {
            fchmod(&folder, Mode::from_bits_truncate(mode))?;
        }
        Ok(fsync(&folder)?)
    }

    fn set_mode(&self, path: &Path, mode: u32) -> io::Result<()> {
        let (above, name) = split(path);
        let (folder, mode) =
            (handle::folder_at(&self.log.workspace().join(above))?, Mode::from_bits_truncate(mode));
        Ok(fchmodat(&folder, name, mode, FchmodatFlags::NoFollowSymlink)?)
    }
}

fn split(path: &Path) -> (&Path, &OsStr) {
    path.parent().zip(path.file_name()).unwrap_or((path, OsStr::new(".")))
}

fn remove_draft(folder: &OwnedFd) -> nix::Result<()> {
    match handle::stat(folder, DRAFT.as_ref()) {
        Ok(_) => unlinkat(folder, DRAFT, UnlinkatFlags::NoRemoveDir),
        Err(Errno::ENOENT) => Ok(()),
        Err(errno) => Err(errno),
    }
}

/// When run as root, gives a restored entry the owner of the entry `like`, or else of the folder.
fn copy_owner(folder: &OwnedFd, name: &OsStr, like: &OsStr) -> nix::Result<()> {
    if !geteuid().is_root() {
        return Ok(());
    }
    let owner = handle::stat(folder, like).or_else(|_| fstat(folder))?;
    let (user, group) = (Some(owner.st_uid.into()), Some(owner.st_gid.into()));
    match fchownat(folder, name, user, group, AtFlags::AT_SYMLINK_NOFOLLOW) {
        // In a user namespace, root can give files only to the ids that are mapped.
        Err(Errno::EPERM | Errno::EINVAL) => Ok(()),
        other => other,
    }
}
