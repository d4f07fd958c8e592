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

use super::{Leftover, Restore};
use crate::undo::disk::{self, NO_LINK};
use crate::undo::objects::Objects;
use crate::undo::state::{Change, State};

/// Always the same name, so that finishing a restore clears what its first try left.
pub(super) const DRAFT: &str = ".flyball-undo.tmp";

impl Restore {
    /// Makes its changes, whatever the conflicts. It asks `go_on` before each.
    pub fn apply(&mut self, objects: &Objects, go_on: &mut dyn FnMut() -> bool) -> io::Result<()> {
        let mut site = Site { root: disk::workspace(&self.workspace)?, modes: BTreeMap::new() };
        let mut checked = |path: &Path, done: io::Result<()>| match done {
            Ok(()) if go_on() => Ok(()),
            Ok(()) => Err(io::Error::new(io::ErrorKind::Interrupted, "the restore was cut short")),
            Err(error) => {
                Err(io::Error::other(format!("cannot restore `{}`: {error}", path.display())))
            }
        };
        for change in self.changes.iter().rev() {
            let aside = site.clear(change).map(|aside| {
                self.left.extend(
                    aside.map(|name| (change.path.with_file_name(name), Leftover::SetAside)),
                );
            });
            checked(&change.path, aside)?;
        }
        for change in self.changes.iter().filter(|change| change.after != State::Absent) {
            checked(&change.path, site.place(objects, change))?;
        }
        for (path, mode) in site.modes.iter().rev() {
            checked(path, site.close(path, *mode))?;
        }
        Ok(())
    }
}

struct Site<'a> {
    root: OwnedFd,
    /// The folders that were written in, each with the mode that it is to end with.
    modes: BTreeMap<&'a Path, u32>,
}

impl<'a> Site<'a> {
    /// Opens the folder that holds `path`, and makes it writable for the time being.
    fn open(&mut self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (above, name) = split(path);
        let folder = disk::descend(&self.root, above)?;
        if !self.modes.contains_key(above) {
            let mode = disk::mode(&fstat(&folder)?);
            self.modes.insert(above, mode);
            if mode & 0o700 != 0o700 {
                self.set_mode(above, mode | 0o700)?;
            }
        }
        Ok((folder, name))
    }

    /// Takes away what a rename cannot or must not replace. Gives the new name of what it set aside.
    fn clear(&mut self, change: &'a Change) -> io::Result<Option<String>> {
        let Change { path, before, after } = change;
        let (precious, same_kind) =
            (before.omission().is_some(), before.is_folder() == after.is_folder());
        let replaceable = same_kind && *after != State::Absent && (after.is_folder() || !precious);
        if *before == State::Absent || replaceable {
            return Ok(None);
        }
        let (folder, name) = self.open(path)?;
        let removed = if before.is_folder() {
            self.modes.remove(path.as_path());
            remove_draft(&disk::enter(&folder, name)?)?;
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
            State::Folder { mode } => {
                if !change.before.is_folder() {
                    mkdirat(&folder, name, Mode::S_IRWXU)?;
                    hand_over(&folder, name, ".".as_ref())?;
                }
                self.set_mode(&change.path, mode | 0o700)?;
                self.modes.insert(&change.path, *mode);
                return Ok(());
            }
            State::File { mode, content, .. } => {
                let flags = NO_LINK | OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
                let mut draft = File::from(openat(&folder, DRAFT, flags, Mode::S_IRUSR)?);
                draft.write_all(&objects.get(*content)?)?;
                hand_over(&folder, DRAFT.as_ref(), name)?;
                fchmod(&draft, Mode::from_bits_truncate(*mode))?;
                draft.sync_all()?;
            }
            State::Link { target } => {
                symlinkat(target.as_os_str(), &folder, DRAFT)?;
                hand_over(&folder, DRAFT.as_ref(), name)?;
            }
            State::Absent | State::Omitted { .. } => return Ok(()),
        }
        Ok(renameat(&folder, DRAFT, &folder, name)?)
    }

    fn close(&self, path: &Path, mode: u32) -> io::Result<()> {
        let passed = disk::descend(&self.root, path)?;
        let folder = openat(&passed, ".", NO_LINK | OFlag::O_DIRECTORY, Mode::empty())?;
        if disk::mode(&fstat(&folder)?) != mode {
            fchmod(&folder, Mode::from_bits_truncate(mode))?;
        }
        Ok(fsync(&folder)?)
    }

    fn set_mode(&self, path: &Path, mode: u32) -> io::Result<()> {
        let (above, name) = split(path);
        let (folder, mode) = (disk::descend(&self.root, above)?, Mode::from_bits_truncate(mode));
        Ok(fchmodat(&folder, name, mode, FchmodatFlags::NoFollowSymlink)?)
    }
}

fn split(path: &Path) -> (&Path, &OsStr) {
    path.parent().zip(path.file_name()).unwrap_or((path, OsStr::new(".")))
}

fn remove_draft(folder: &OwnedFd) -> nix::Result<()> {
    match disk::stat(folder, DRAFT.as_ref()) {
        Ok(_) => unlinkat(folder, DRAFT, UnlinkatFlags::NoRemoveDir),
        Err(Errno::ENOENT) => Ok(()),
        Err(errno) => Err(errno),
    }
}

/// Lets what root restores belong to the owner of the entry `like`, or failing that of the folder.
fn hand_over(folder: &OwnedFd, name: &OsStr, like: &OsStr) -> nix::Result<()> {
    if !geteuid().is_root() {
        return Ok(());
    }
    let owner = disk::stat(folder, like).or_else(|_| fstat(folder))?;
    let (user, group) = (Some(owner.st_uid.into()), Some(owner.st_gid.into()));
    match fchownat(folder, name, user, group, AtFlags::AT_SYMLINK_NOFOLLOW) {
        // In a user namespace, root can give files only to the ids that are mapped.
        Err(Errno::EPERM | Errno::EINVAL) => Ok(()),
        other => other,
    }
}
