//! An open folder. Everything is done by name relative to its descriptor, and no link is followed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary, Rule};

use super::error::{PathError, PathProblem};
use super::handle::{self, Dir, Existing};
use super::lock::FileLock;
use crate::os::{self, Kind, Stat};

/// The kind of an entry in a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// A regular file of this many bytes.
    File(u64),
    /// A folder.
    Folder,
    /// A symbolic link.
    Link,
    /// A pipe, socket or device.
    Special,
}

impl EntryKind {
    fn of(stat: &Stat) -> Self {
        match stat.kind {
            Kind::File => Self::File(stat.size),
            Kind::Folder => Self::Folder,
            Kind::Link => Self::Link,
            Kind::Special => Self::Special,
        }
    }

    fn require_file(self) -> Result<(), PathProblem> {
        match self {
            Self::File(_) => Ok(()),
            Self::Folder => Err(PathProblem::IsFolder),
            Self::Link => Err(PathProblem::Changed),
            Self::Special => Err(PathProblem::Special),
        }
    }
}

/// One name in a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FolderEntry {
    /// The entry's name.
    pub name: OsString,
    /// The entry's kind.
    pub kind: EntryKind,
}

/// What to do when a parent folder does not exist.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Missing {
    Fail,
    Create,
}

/// An open folder, which shows only what the boundary allows.
#[derive(Debug)]
pub struct Folder<'a> {
    boundary: &'a Boundary,
    path: PathBuf,
    dir: Dir,
}

impl<'a> Folder<'a> {
    /// Opens the folder at `path`.
    pub(super) fn reach(
        boundary: &'a Boundary,
        path: &Path,
        missing: Missing,
    ) -> Result<Self, PathProblem> {
        // The nearest folder that opens. From there, a step at a time tells what is wrong with the rest.
        let mut opened = path.ancestors().filter_map(|it| Some((it, Dir::at(it).ok()?)));
        let (start, dir) = opened.next().ok_or(PathProblem::Missing)?;
        let mut rest = path.iter().skip(start.iter().count());
        rest.try_fold(Self { boundary, path: start.into(), dir }, |folder, name| {
            match folder.enter(name) {
                Err(PathProblem::Missing) if missing == Missing::Create => {
                    match folder.dir.make_folder(name, 0o777) {
                        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                            return Err(error.into());
                        }
                        _ => folder.sync()?,
                    }
                    folder.enter(name)
                }
                entered => entered,
            }
        })
    }

    /// The folder's resolved path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The entries that the boundary shows, sorted by name. Fails if there are more than `most`.
    pub fn entries(&self, most: usize) -> Result<Vec<FolderEntry>, PathError> {
        self.list(most).map_err(|problem| problem.at(&self.path))
    }

    /// Opens the subfolder called `name`.
    pub fn folder(&self, name: &OsStr) -> Result<Self, PathError> {
        let path = self.admit(name, Access::List)?;
        self.enter(name).map_err(|problem| problem.at(path))
    }

    /// Opens the regular file called `name` for reading.
    pub fn file(&self, name: &OsStr) -> Result<File, PathError> {
        let path = self.admit(name, Access::Read)?;
        self.open_file(name).map_err(|problem| problem.at(path))
    }

    pub(super) fn kind(&self, name: &OsStr) -> Result<EntryKind, PathProblem> {
        Ok(EntryKind::of(&self.stat(name)?))
    }

    pub(super) fn lock(&self, name: &OsStr) -> Result<FileLock, PathProblem> {
        FileLock::take(&self.dir, name)
    }

    pub(super) fn replace(
        &self,
        name: &OsStr,
        content: &[u8],
        lock: Option<&FileLock>,
    ) -> Result<(), PathProblem> {
        let before = match self.stat(name) {
            Err(PathProblem::Missing) => None,
            stat => Some(stat?),
        };
        if let Some(stat) = &before {
            EntryKind::of(stat).require_file()?;
            // A rename would go through even where the file itself is read-only.
            self.dir.require_writable(name)?;
        }
        let unchanged = || match lock {
            Some(lock) if !lock.is_current(&self.dir, name)? => Err(PathProblem::Modified),
            _ => Ok(()),
        };
        let draft = OsString::from(format!(".flyball-{:016x}.tmp", fastrand::u64(..)));
        let mode = if before.is_some() { 0o600 } else { 0o666 };
        let file = match self.dir.create(&draft, mode, Existing::Fail) {
            Err(error) if error.kind() == ErrorKind::ReadOnlyFilesystem && before.is_some() => {
                return unchanged().and_then(|()| self.overwrite(name, content));
            }
            file => file?,
        };
        let renamed = self
            .fill((&draft, file), content, before.map(|it| (name, it)))
            .and_then(|()| unchanged())
            .map(|()| self.dir.rename(&draft, name));
        if !matches!(renamed, Ok(Ok(())))
            && let Err(error) = self.dir.remove(&draft)
        {
            tracing::warn!(%error, ?draft, "could not remove the draft of a failed write");
        }
        match renamed? {
            Ok(()) => self.sync(),
            Err(error) if error.kind() == ErrorKind::ResourceBusy => self.overwrite(name, content),
            Err(error) => Err(error.into()),
        }
    }

    /// Writes a draft to disk, with the owner, mode and attributes of the file that it replaces.
    fn fill(
        &self,
        (name, mut draft): (&OsStr, File),
        content: &[u8],
        before: Option<(&OsStr, Stat)>,
    ) -> Result<(), PathProblem> {
        before.map(|(like, _)| self.dir.copy_attributes((name, &draft), like)).transpose()?;
        draft.write_all(content)?;
        before.map(|(_, it)| handle::pass_on(&draft, it.mode, Some(it.owner))).transpose()?;
        Ok(os::sync_file(&draft)?)
    }

    /// Writes a file in place. A file that a sandbox or container mounts by itself cannot be renamed over.
    fn overwrite(&self, name: &OsStr, content: &[u8]) -> Result<(), PathProblem> {
        let mut file = self.dir.open_to_write(name)?;
        EntryKind::of(&Stat::of(&file)?).require_file()?;
        file.write_all(content)?;
        file.set_len(content.len() as u64)?;
        Ok(os::sync_file(&file)?)
    }

    pub(super) fn remove(&self, name: &OsStr) -> Result<(), PathProblem> {
        let kind = self.kind(name)?;
        if kind != EntryKind::Link {
            kind.require_file()?;
        }
        self.dir.remove(name)?;
        self.sync()
    }

    fn admit(&self, name: &OsStr, access: Access) -> Result<PathBuf, PathError> {
        let path = self.path.join(name);
        // The kernel would follow links in all but the last part of a longer path.
        if os::has_separator(&name.to_string_lossy()) {
            return Err(PathProblem::Malformed("it is not a single name").at(path));
        }
        self.boundary.check(&path, access)?;
        Ok(path)
    }

    fn enter(&self, name: &OsStr) -> Result<Self, PathProblem> {
        match self.dir.enter(name) {
            Ok(dir) => Ok(Self { boundary: self.boundary, path: self.path.join(name), dir }),
            Err(error) if error.kind() == ErrorKind::NotADirectory => match self.kind(name)? {
                EntryKind::Link | EntryKind::Folder => Err(PathProblem::Changed),
                EntryKind::File(_) | EntryKind::Special => Err(PathProblem::NotFolder),
            },
            Err(error) => Err(error.into()),
        }
    }

    fn open_file(&self, name: &OsStr) -> Result<File, PathProblem> {
        // Merely opening a device can have effects, so the kind is checked before as well as after.
        self.kind(name)?.require_file()?;
        let file = self.dir.open_to_read(name)?;
        EntryKind::of(&Stat::of(&file)?).require_file()?;
        Ok(file)
    }

    fn list(&self, most: usize) -> Result<Vec<FolderEntry>, PathProblem> {
        let names = self.dir.names(most.saturating_add(1))?;
        if names.len() > most {
            return Err(PathProblem::TooManyEntries(most));
        }
        let mut entries = Vec::new();
        for name in names {
            match self.kind(&name) {
                Ok(kind) if self.shows(&name, kind) => entries.push(FolderEntry { name, kind }),
                Ok(_) | Err(PathProblem::Missing) => {}
                Err(problem) => return Err(problem),
            }
        }
        Ok(entries)
    }

    fn shows(&self, name: &OsStr, kind: EntryKind) -> bool {
        let path = self.path.join(name);
        let refusal =
            |access| self.boundary.check(&path, access).err().map(|violation| violation.rule);
        // A manifest lets folders be listed for what they may hold, which a file cannot claim.
        refusal(Access::List).is_none()
            && (kind == EntryKind::Folder || refusal(Access::Read) != Some(Rule::Manifest))
    }

    fn stat(&self, name: &OsStr) -> Result<Stat, PathProblem> {
        Ok(self.dir.stat(name)?)
    }

    fn sync(&self) -> Result<(), PathProblem> {
        Ok(self.dir.sync(None)?)
    }
}
