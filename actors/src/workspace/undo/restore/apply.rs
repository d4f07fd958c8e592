//! Carries out a restore. Each path moves from one whole state to the next, so it can be cut short.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use super::{Leftover, Restore, unread};
use crate::os::Kind;
use crate::workspace::handle::{self, Dir, Existing};
use crate::workspace::undo::log::{ChangeLog, duplicate};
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
    fn open(&mut self, path: &'a Path) -> io::Result<(Dir, &'a OsStr)> {
        let (above, name) = split(path);
        let folder = Dir::at(&self.log.workspace().join(above))?;
        if !self.modes.contains_key(above) {
            let mode = folder.own_stat()?.mode;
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
            remove_draft(&folder.enter(name)?)?;
            folder.remove_folder(name)
        } else if precious {
            Err(ErrorKind::DirectoryNotEmpty.into())
        } else {
            folder.remove(name)
        };
        if !removed.as_ref().is_err_and(|it| it.kind() == ErrorKind::DirectoryNotEmpty) {
            return removed.map(|()| None);
        }
        let shown = name.to_string_lossy();
        let aside =
            format!("{}.kept-{:08x}", &shown[..shown.floor_char_boundary(200)], fastrand::u32(..));
        folder.rename(name, aside.as_ref())?;
        Ok(Some(aside))
    }

    fn place(&mut self, objects: &Objects, change: &'a Change) -> io::Result<()> {
        let (folder, name) = self.open(&change.path)?;
        remove_draft(&folder)?;
        match &change.after {
            PathState::Folder { mode } => {
                if !change.before.is_folder() {
                    folder.make_folder(name, 0o700)?;
                    folder.copy_owner(name, ".".as_ref())?;
                }
                self.set_mode(&change.path, mode | 0o700)?;
                self.modes.insert(&change.path, *mode);
                return Ok(());
            }
            PathState::File { mode, content, .. } => {
                let mut draft = folder.create(DRAFT.as_ref(), 0o600, Existing::Fail)?;
                if folder.look(name)?.is_some_and(|it| it.kind == Kind::File) {
                    folder.copy_attributes((DRAFT.as_ref(), &draft), name)?;
                }
                draft.write_all(&objects.get(*content)?)?;
                folder.copy_owner(DRAFT.as_ref(), name)?;
                handle::pass_on(&draft, *mode, None)?;
                crate::os::sync_file(&draft)?;
            }
            PathState::Unread(file) => {
                let source = unread::source(self.log, &unread::OnDisk::new(), file)
                    .ok_or(io::ErrorKind::NotFound)?;
                duplicate(&source, file, &folder, DRAFT.as_ref())?;
                if folder.stat(DRAFT.as_ref())?.inode != file.inode {
                    folder.copy_owner(DRAFT.as_ref(), name)?;
                }
                folder.set_mode(DRAFT.as_ref(), file.mode)?;
            }
            PathState::Link { target } => {
                folder.symlink(target, DRAFT.as_ref())?;
                folder.copy_owner(DRAFT.as_ref(), name)?;
            }
            PathState::Absent | PathState::Omitted { .. } => return Ok(()),
        }
        folder.rename(DRAFT.as_ref(), name)?;
        // A rename does nothing if both names are links to one file, as after a change of mode.
        remove_draft(&folder)
    }

    fn close(&self, path: &Path, mode: u32) -> io::Result<()> {
        let folder = Dir::at(&self.log.workspace().join(path))?;
        folder.sync((folder.own_stat()?.mode != mode).then_some(mode))
    }

    fn set_mode(&self, path: &Path, mode: u32) -> io::Result<()> {
        let (above, name) = split(path);
        Dir::at(&self.log.workspace().join(above))?.set_mode(name, mode)
    }
}

fn split(path: &Path) -> (&Path, &OsStr) {
    path.parent().zip(path.file_name()).unwrap_or((path, OsStr::new(".")))
}

fn remove_draft(folder: &Dir) -> io::Result<()> {
    folder.look(DRAFT.as_ref())?.map_or(Ok(()), |_| folder.remove(DRAFT.as_ref()))
}
