//! An open folder on Windows. It is used by its path, while it and each folder above it are held open in
//! a way that keeps them from being renamed or replaced by a link.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::windows::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use windows_sys::Win32::Foundation::ERROR_STOPPED_ON_SYMLINK;
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_DELETE_ON_CLOSE, FILE_FLAG_OPEN_REPARSE_POINT, FILE_READ_ATTRIBUTES, FILE_SHARE_READ,
    FILE_SHARE_WRITE, FILE_TRAVERSE,
};

use super::Existing;
use crate::os::{self, Kind, Stat};

pub(crate) fn is_link_error(error: &io::Error) -> bool {
    error.raw_os_error() == Some(ERROR_STOPPED_ON_SYMLINK.cast_signed())
}

fn link_error() -> io::Error {
    io::Error::from_raw_os_error(ERROR_STOPPED_ON_SYMLINK.cast_signed())
}

#[derive(Clone, Debug)]
pub(crate) struct Dir(Arc<Opened>);

#[derive(Debug)]
struct Opened {
    path: PathBuf,
    handle: File,
    _above: Option<Dir>,
}

/// A lock on a file, which ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Held {
    _marker: File,
}

impl Dir {
    /// Opens the folder at an absolute path that holds no link.
    pub(crate) fn at(path: &Path) -> io::Result<Self> {
        let root = path.ancestors().last().filter(|it| it.is_absolute());
        let root = root.ok_or(ErrorKind::InvalidInput)?;
        Self::hold(root.into(), None)?.below(path.strip_prefix(root).map_err(io::Error::other)?)
    }

    /// Opens the folder at a path from this one that holds no link.
    pub(crate) fn below(&self, path: &Path) -> io::Result<Self> {
        path.iter().try_fold(self.clone(), |folder, name| folder.enter(name))
    }

    pub(crate) fn enter(&self, name: &OsStr) -> io::Result<Self> {
        if name == "." {
            Ok(self.clone())
        } else {
            Self::hold(self.path(name)?, Some(self.clone()))
        }
    }

    fn hold(path: PathBuf, _above: Option<Self>) -> io::Result<Self> {
        let handle = File::options()
            .access_mode(FILE_TRAVERSE | FILE_READ_ATTRIBUTES)
            .share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE)
            .custom_flags(os::ENTRY)
            .open(&path)?;
        match handle.metadata()?.file_type() {
            kind if kind.is_symlink() => Err(link_error()),
            kind if kind.is_dir() => Ok(Self(Arc::new(Opened { path, handle, _above }))),
            _ => Err(ErrorKind::NotADirectory.into()),
        }
    }

    /// The path of an entry, whose name must not lead anywhere else.
    fn path(&self, name: &OsStr) -> io::Result<PathBuf> {
        match Vec::from_iter(Path::new(name).components())[..] {
            [Component::CurDir] => Ok(self.0.path.clone()),
            [Component::Normal(name)] => Ok(self.0.path.join(name)),
            _ => Err(ErrorKind::InvalidFilename.into()),
        }
    }

    pub(crate) fn stat(&self, name: &OsStr) -> io::Result<Stat> {
        Stat::of_entry(&self.path(name)?)
    }

    pub(crate) fn own_stat(&self) -> io::Result<Stat> {
        Stat::of(&self.0.handle)
    }

    /// Lists up to `most` of the folder's names, sorted.
    pub(crate) fn names(&self, most: usize) -> io::Result<Vec<OsString>> {
        let all = fs::read_dir(&self.0.path)?.map(|entry| Ok(entry?.file_name()));
        let mut names = all.take(most).collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable();
        Ok(names)
    }

    /// Makes the changes to the folder's entries durable. A folder has no mode here.
    pub(crate) fn sync(&self, _: Option<u32>) -> io::Result<()> {
        os::sync_folder(&self.0.path)
    }

    /// Opens an entry. The caller must check that the result is a regular file.
    pub(crate) fn open_to_read(&self, name: &OsStr) -> io::Result<File> {
        os::open_entry(&self.path(name)?)
    }

    pub(crate) fn open_to_write(&self, name: &OsStr) -> io::Result<File> {
        self.open(name, File::options().write(true))
    }

    pub(crate) fn create(&self, name: &OsStr, _: u32, existing: Existing) -> io::Result<File> {
        let mut options = File::options();
        match existing {
            Existing::Fail => options.write(true).create_new(true),
            Existing::Truncate => options.write(true).create(true).truncate(true),
            Existing::Append => options.append(true).create(true),
        };
        self.open(name, &mut options)
    }

    fn open(&self, name: &OsStr, options: &mut fs::OpenOptions) -> io::Result<File> {
        let file = options.custom_flags(FILE_FLAG_OPEN_REPARSE_POINT).open(self.path(name)?)?;
        if file.metadata()?.is_symlink() { Err(link_error()) } else { Ok(file) }
    }

    /// Fails unless this process may write to the file.
    pub(crate) fn require_writable(&self, name: &OsStr) -> io::Result<()> {
        let is_closed = self.stat(name)?.mode & 0o200 == 0 || os::is_read_only(&self.path(name)?);
        if is_closed { Err(ErrorKind::PermissionDenied.into()) } else { Ok(()) }
    }

    pub(crate) fn make_folder(&self, name: &OsStr, _: u32) -> io::Result<()> {
        fs::create_dir(self.path(name)?)
    }

    pub(crate) fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        self.lift_read_only(to)?;
        fs::rename(self.path(from)?, self.path(to)?)
    }

    /// Removes a file or a link.
    pub(crate) fn remove(&self, name: &OsStr) -> io::Result<()> {
        let path = self.path(name)?;
        self.lift_read_only(name)?;
        match path.symlink_metadata()?.file_type().is_symlink_dir() {
            true => fs::remove_dir(path),
            false => fs::remove_file(path),
        }
    }

    /// A read-only file can be neither removed nor replaced.
    fn lift_read_only(&self, name: &OsStr) -> io::Result<()> {
        match self.look(name)? {
            Some(stat) if stat.mode & 0o200 == 0 => self.set_mode(name, 0o644),
            _ => Ok(()),
        }
    }

    pub(crate) fn remove_folder(&self, name: &OsStr) -> io::Result<()> {
        fs::remove_dir(self.path(name)?)
    }

    pub(crate) fn read_link(&self, name: &OsStr) -> io::Result<OsString> {
        self.path(name)?.read_link().map(Into::into)
    }

    pub(crate) fn symlink(&self, target: &OsStr, name: &OsStr) -> io::Result<()> {
        os::symlink(target, self.path(name)?)
    }

    /// Gives the file `name` a second name in `folder`.
    pub(crate) fn hard_link(&self, name: &OsStr, folder: &Self, second: &OsStr) -> io::Result<()> {
        fs::hard_link(self.path(name)?, folder.path(second)?)
    }

    pub(crate) fn set_mode(&self, name: &OsStr, mode: u32) -> io::Result<()> {
        let path = self.path(name)?;
        if self.stat(name)?.kind != Kind::File {
            return Ok(());
        }
        let mut permissions = path.metadata()?.permissions();
        permissions.set_readonly(mode & 0o200 == 0);
        fs::set_permissions(path, permissions)
    }

    /// Gives the new file `draft` the access list of the file `like`.
    pub(crate) fn copy_attributes(&self, draft: (&OsStr, &File), like: &OsStr) -> io::Result<()> {
        match os::copy_access(&self.path(like)?, &self.path(draft.0)?) {
            // FAT has no access lists, and a share may not let them be set.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
            copied => copied,
        }
    }

    /// Does nothing, since a new entry takes its access list from its folder.
    pub(crate) fn copy_owner(&self, _: &OsStr, _: &OsStr) -> io::Result<()> {
        Ok(())
    }

    /// Locks the regular file `name` against other jobs, and gives its state under the lock. An open file
    /// cannot always be replaced, so the lock is a marker in the temporary folder, which one process at a
    /// time can open and which goes with that process. It fails with `WouldBlock` if it is taken.
    pub(crate) fn try_lock(&self, name: &OsStr) -> io::Result<Option<(Held, Stat)>> {
        let Stat { device, inode, .. } = self.stat(name)?;
        let marker = std::env::temp_dir().join(format!("flyball-{device:x}-{inode:x}.lock"));
        let mut options = File::options();
        options.write(true).create(true).share_mode(0).custom_flags(FILE_FLAG_DELETE_ON_CLOSE);
        match options.open(marker) {
            Ok(_marker) => {
                let stat = self.stat(name)?;
                (stat.inode == inode).then_some(()).ok_or(ErrorKind::WouldBlock)?;
                Ok(Some((Held { _marker }, stat)))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(_) => Err(ErrorKind::WouldBlock.into()),
        }
    }
}

/// Makes an open draft read-only if `mode` says so.
pub(crate) fn pass_on(draft: &File, mode: u32, _: Option<(u32, u32)>) -> io::Result<()> {
    let mut permissions = draft.metadata()?.permissions();
    permissions.set_readonly(mode & 0o200 == 0);
    draft.set_permissions(permissions)
}
