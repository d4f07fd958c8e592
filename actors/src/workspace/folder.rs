//! An open folder. Everything is done by name relative to its descriptor, and no link is followed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary, Rule};
use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, renameat};
use nix::sys::stat::{FileStat, Mode, SFlag, fchmod, fstat, fstatat, mkdirat};
use nix::unistd::{AccessFlags, UnlinkatFlags, faccessat, fchown, fsync, unlinkat};

use super::error::{PathError, Problem};

const NO_LINK: OFlag = OFlag::O_NOFOLLOW.union(OFlag::O_CLOEXEC);
/// Opens a folder to pass through it, which takes no right to list it.
const PASS: OFlag = NO_LINK.union(OFlag::O_DIRECTORY).union(OFlag::O_PATH);
const LIST: OFlag = NO_LINK.union(OFlag::O_DIRECTORY);

/// What an entry is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A regular file of this many bytes.
    File(u64),
    /// A folder.
    Folder,
    /// A symbolic link.
    Link,
    /// A pipe, socket or device.
    Special,
}

impl Kind {
    fn of(stat: &FileStat) -> Self {
        match SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT {
            SFlag::S_IFREG => Self::File(stat.st_size.unsigned_abs()),
            SFlag::S_IFDIR => Self::Folder,
            SFlag::S_IFLNK => Self::Link,
            _ => Self::Special,
        }
    }

    fn require_file(self) -> Result<(), Problem> {
        match self {
            Self::File(_) => Ok(()),
            Self::Folder => Err(Problem::IsFolder),
            Self::Link => Err(Problem::Changed),
            Self::Special => Err(Problem::Special),
        }
    }
}

/// One name in a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its name.
    pub name: OsString,
    /// What it is.
    pub kind: Kind,
}

/// What to do about a folder on the way that is not there.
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
    /// Walks down from the root, one name at a time.
    pub(super) fn reach(
        boundary: &'a Boundary,
        path: &Path,
        missing: Missing,
    ) -> Result<Self, Problem> {
        let root = Self { boundary, path: "/".into(), fd: open("/", PASS, Mode::empty())? };
        path.iter().skip(1).try_fold(root, |folder, name| match folder.enter(name) {
            Err(Problem::Missing) if missing == Missing::Create => {
                match mkdirat(&folder.fd, name, Mode::from_bits_truncate(0o777)) {
                    Ok(()) | Err(Errno::EEXIST) => folder.sync()?,
                    Err(errno) => return Err(errno.into()),
                }
                folder.enter(name)
            }
            entered => entered,
        })
    }

    /// Its resolved path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The entries that the boundary shows, sorted by name. Fails if there are more than `most`.
    pub fn entries(&self, most: usize) -> Result<Vec<Entry>, PathError> {
        self.list(most).map_err(|problem| problem.at(&self.path))
    }

    /// Opens one of its entries as a folder.
    pub fn folder(&self, name: &OsStr) -> Result<Self, PathError> {
        let path = self.admit(name, Access::List)?;
        self.enter(name).map_err(|problem| problem.at(path))
    }

    /// Opens one of its entries as a regular file, for reading.
    pub fn file(&self, name: &OsStr) -> Result<File, PathError> {
        let path = self.admit(name, Access::Read)?;
        self.open_file(name).map_err(|problem| problem.at(path))
    }

    pub(super) fn kind(&self, name: &OsStr) -> Result<Kind, Problem> {
        Ok(Kind::of(&self.stat(name)?))
    }

    pub(super) fn replace(&self, name: &OsStr, content: &[u8]) -> Result<(), Problem> {
        let before = match self.stat(name) {
            Err(Problem::Missing) => None,
            stat => Some(stat?),
        };
        if let Some(stat) = &before {
            Kind::of(stat).require_file()?;
            // A rename would go through even where the file itself is read-only.
            faccessat(&self.fd, name, AccessFlags::W_OK, AtFlags::empty())?;
        }
        let draft = format!(".flyball-{:016x}.tmp", fastrand::u64(..));
        let mode = Mode::from_bits_truncate(if before.is_some() { 0o600 } else { 0o666 });
        let flags = NO_LINK | OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
        let file = match openat(&self.fd, &*draft, flags, mode) {
            Err(Errno::EROFS) if before.is_some() => return self.overwrite(name, content),
            file => file?,
        };
        let renamed = fill(file.into(), content, before.as_ref())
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

    /// A file that a sandbox or a container shows by itself is a mount, which nothing can replace.
    fn overwrite(&self, name: &OsStr, content: &[u8]) -> Result<(), Problem> {
        let fd =
            openat(&self.fd, name, NO_LINK | OFlag::O_WRONLY | OFlag::O_NONBLOCK, Mode::empty())?;
        Kind::of(&fstat(&fd)?).require_file()?;
        let mut file = File::from(fd);
        file.write_all(content)?;
        file.set_len(content.len() as u64)?;
        Ok(file.sync_all()?)
    }

    pub(super) fn remove(&self, name: &OsStr) -> Result<(), Problem> {
        let kind = self.kind(name)?;
        if kind != Kind::Link {
            kind.require_file()?;
        }
        unlinkat(&self.fd, name, UnlinkatFlags::NoRemoveDir)?;
        self.sync()
    }

    fn admit(&self, name: &OsStr, access: Access) -> Result<PathBuf, PathError> {
        let path = self.path.join(name);
        // The kernel would follow links in all but the last part of a longer path.
        if name.as_bytes().contains(&b'/') {
            return Err(Problem::Malformed("it is not a single name").at(path));
        }
        self.boundary.check(&path, access)?;
        Ok(path)
    }

    fn enter(&self, name: &OsStr) -> Result<Self, Problem> {
        match openat(&self.fd, name, PASS, Mode::empty()) {
            Ok(fd) => Ok(Self { boundary: self.boundary, path: self.path.join(name), fd }),
            Err(Errno::ENOTDIR) => match self.kind(name)? {
                Kind::Link | Kind::Folder => Err(Problem::Changed),
                Kind::File(_) | Kind::Special => Err(Problem::NotFolder),
            },
            Err(errno) => Err(errno.into()),
        }
    }

    fn open_file(&self, name: &OsStr) -> Result<File, Problem> {
        // Merely opening a device can have effects, so look first. The flags and the second look are
        // for an entry that is swapped in between.
        self.kind(name)?.require_file()?;
        let fd =
            openat(&self.fd, name, NO_LINK | OFlag::O_NONBLOCK | OFlag::O_NOCTTY, Mode::empty())?;
        Kind::of(&fstat(&fd)?).require_file()?;
        Ok(fd.into())
    }

    fn list(&self, most: usize) -> Result<Vec<Entry>, Problem> {
        let mut entries = Vec::new();
        for (seen, entry) in
            Dir::openat(&self.fd, ".", LIST, Mode::empty())?.into_iter().enumerate()
        {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if seen.saturating_sub(2) >= most {
                return Err(Problem::TooManyEntries(most));
            } else if name == "." || name == ".." {
                continue;
            }
            match self.kind(name) {
                Ok(kind) if self.shows(name, kind) => {
                    entries.push(Entry { name: name.into(), kind })
                }
                Ok(_) | Err(Problem::Missing) => {}
                Err(problem) => return Err(problem),
            }
        }
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    fn shows(&self, name: &OsStr, kind: Kind) -> bool {
        let path = self.path.join(name);
        let refusal =
            |access| self.boundary.check(&path, access).err().map(|violation| violation.rule);
        // A manifest lets folders be listed for what they may hold, which a file cannot claim.
        refusal(Access::List).is_none()
            && (kind == Kind::Folder || refusal(Access::Read) != Some(Rule::Manifest))
    }

    fn stat(&self, name: &OsStr) -> Result<FileStat, Problem> {
        Ok(fstatat(&self.fd, name, AtFlags::AT_SYMLINK_NOFOLLOW)?)
    }

    fn sync(&self) -> Result<(), Problem> {
        Ok(fsync(openat(&self.fd, ".", LIST, Mode::empty())?)?)
    }
}

/// Writes a draft to disk, with the owner and mode of the file that it replaces.
fn fill(mut draft: File, content: &[u8], before: Option<&FileStat>) -> Result<(), Problem> {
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
