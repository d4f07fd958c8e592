//! An open folder. Everything is done by name relative to its descriptor, and no link is followed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary, Rule};
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{FileStat, Mode, SFlag, fchmod, fstat, mkdirat};
use nix::unistd::{AccessFlags, UnlinkatFlags, faccessat, fchown, unlinkat};

use super::error::{PathError, PathProblem};
use super::handle::{self, NO_LINK};
use super::lock::FileLock;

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
    fn of(stat: &FileStat) -> Self {
        match handle::kind(stat) {
            SFlag::S_IFREG => Self::File(stat.st_size.unsigned_abs()),
            SFlag::S_IFDIR => Self::Folder,
            SFlag::S_IFLNK => Self::Link,
            _ => Self::Special,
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
    fd: OwnedFd,
}

impl<'a> Folder<'a> {
    /// Opens the folder at `path`, walking down from the root one name at a time.
    pub(super) fn reach(
        boundary: &'a Boundary,
        path: &Path,
        missing: Missing,
    ) -> Result<Self, PathProblem> {
        let root = Self { boundary, path: "/".into(), fd: handle::root()? };
        path.iter().skip(1).try_fold(root, |folder, name| match folder.enter(name) {
            Err(PathProblem::Missing) if missing == Missing::Create => {
                match mkdirat(&folder.fd, name, Mode::from_bits_truncate(0o777)) {
                    Ok(()) | Err(Errno::EEXIST) => folder.sync()?,
                    Err(errno) => return Err(errno.into()),
                }
                folder.enter(name)
            }
            entered => entered,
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
        FileLock::take(&self.fd, name)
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
            faccessat(&self.fd, name, AccessFlags::W_OK, AtFlags::empty())?;
        }
        let unchanged = || match lock {
            Some(lock) if !lock.is_current(&self.fd, name)? => Err(PathProblem::Modified),
            _ => Ok(()),
        };
        let draft = format!(".flyball-{:016x}.tmp", fastrand::u64(..));
        let mode = Mode::from_bits_truncate(if before.is_some() { 0o600 } else { 0o666 });
        let flags = NO_LINK | OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
        let file = match openat(&self.fd, &*draft, flags, mode) {
            Err(Errno::EROFS) if before.is_some() => {
                return unchanged().and_then(|()| self.overwrite(name, content));
            }
            file => file?,
        };
        let renamed = fill(file.into(), content, before.as_ref())
            .and_then(|()| unchanged())
            .map(|()| renameat(&self.fd, &*draft, &self.fd, name));
        if !matches!(renamed, Ok(Ok(())))
            && let Err(error) = unlinkat(&self.fd, &*draft, UnlinkatFlags::NoRemoveDir)
        {
            tracing::warn!(%error, draft, "could not remove the draft of a failed write");
        }
        match renamed? {
            Ok(()) => self.sync(),
            Err(Errno::EBUSY) => self.overwrite(name, content),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Writes a file in place. A file that a sandbox or container mounts by itself cannot be renamed over.
    fn overwrite(&self, name: &OsStr, content: &[u8]) -> Result<(), PathProblem> {
        let fd =
            openat(&self.fd, name, NO_LINK | OFlag::O_WRONLY | OFlag::O_NONBLOCK, Mode::empty())?;
        EntryKind::of(&fstat(&fd)?).require_file()?;
        let mut file = File::from(fd);
        file.write_all(content)?;
        file.set_len(content.len() as u64)?;
        Ok(file.sync_all()?)
    }

    pub(super) fn remove(&self, name: &OsStr) -> Result<(), PathProblem> {
        let kind = self.kind(name)?;
        if kind != EntryKind::Link {
            kind.require_file()?;
        }
        unlinkat(&self.fd, name, UnlinkatFlags::NoRemoveDir)?;
        self.sync()
    }

    fn admit(&self, name: &OsStr, access: Access) -> Result<PathBuf, PathError> {
        let path = self.path.join(name);
        // The kernel would follow links in all but the last part of a longer path.
        if name.as_bytes().contains(&b'/') {
            return Err(PathProblem::Malformed("it is not a single name").at(path));
        }
        self.boundary.check(&path, access)?;
        Ok(path)
    }

    fn enter(&self, name: &OsStr) -> Result<Self, PathProblem> {
        match handle::enter(&self.fd, name) {
            Ok(fd) => Ok(Self { boundary: self.boundary, path: self.path.join(name), fd }),
            Err(Errno::ENOTDIR) => match self.kind(name)? {
                EntryKind::Link | EntryKind::Folder => Err(PathProblem::Changed),
                EntryKind::File(_) | EntryKind::Special => Err(PathProblem::NotFolder),
            },
            Err(errno) => Err(errno.into()),
        }
    }

    fn open_file(&self, name: &OsStr) -> Result<File, PathProblem> {
        // Merely opening a device can have effects, so the kind is checked before as well as after.
        self.kind(name)?.require_file()?;
        let file = handle::open_to_read(&self.fd, name)?;
        EntryKind::of(&fstat(&file)?).require_file()?;
        Ok(file)
    }

    fn list(&self, most: usize) -> Result<Vec<FolderEntry>, PathProblem> {
        let names = handle::names(&self.fd, most.saturating_add(1))?;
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

    fn stat(&self, name: &OsStr) -> Result<FileStat, PathProblem> {
        Ok(handle::stat(&self.fd, name)?)
    }

    fn sync(&self) -> Result<(), PathProblem> {
        Ok(handle::sync(&self.fd)?)
    }
}

/// Writes a draft to disk, with the owner and mode of the file that it replaces.
fn fill(mut draft: File, content: &[u8], before: Option<&FileStat>) -> Result<(), PathProblem> {
    draft.write_all(content)?;
    if let Some(before) = before {
        let mut mode = Mode::from_bits_truncate(before.st_mode);
        let group = (None, Some(before.st_gid.into()), Mode::S_ISGID);
        let user = (Some(before.st_uid.into()), None, Mode::S_ISUID);
        for (user, group, runs_as) in [group, user] {
            match fchown(&draft, user, group) {
                Ok(()) => {}
                // Only root gives files away, and only to ids that its user namespace maps.
                Err(Errno::EPERM | Errno::EINVAL | Errno::EOPNOTSUPP) => mode.remove(runs_as),
                Err(errno) => return Err(errno.into()),
            }
        }
        fchmod(&draft, mode)?;
    }
    Ok(draft.sync_all()?)
}
