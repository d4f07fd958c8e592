//! Metadata, locks, links and syncs on Windows.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::Path;

use windows_sys::Win32::Foundation::ERROR_LOCK_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_BASIC_INFO, FILE_FLAG_BACKUP_SEMANTICS,
    FILE_FLAG_OPEN_REPARSE_POINT, FILE_READ_ATTRIBUTES, FileBasicInfo, GetFileInformationByHandle,
    GetFileInformationByHandleEx, LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx,
    UnlockFile,
};
use windows_sys::Win32::System::IO::OVERLAPPED;

use super::checked;
use crate::os::{Kind, Stat};

/// The flags that open a file, a folder or a link itself.
pub(crate) const ENTRY: u32 = FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT;

/// Windows counts time in tenths of a microsecond from 1601. This is the count at 1970.
const EPOCH: i64 = 116_444_736_000_000_000;

/// A lock on Windows keeps everyone else from the bytes that it covers. So it covers one byte that no file
/// reaches, and this is the upper half of that byte's offset.
const LOCKED_AT: u32 = 0x7fff_ffff;

impl Stat {
    pub fn of(file: &File) -> io::Result<Self> {
        let (mut about, mut times) =
            (BY_HANDLE_FILE_INFORMATION::default(), FILE_BASIC_INFO::default());
        let (handle, size) = (file.as_raw_handle(), size_of_val(&times) as u32);
        // SAFETY: the handle is open, and `about` is live for the system to write.
        checked(unsafe { GetFileInformationByHandle(handle, &raw mut about) })?;
        // SAFETY: the handle is open, and `times` has the type and the size that are asked for.
        checked(unsafe {
            GetFileInformationByHandleEx(handle, FileBasicInfo, (&raw mut times).cast(), size)
        })?;
        let entry = file.metadata()?;
        let (kind, mode) = match entry.file_type() {
            kind if kind.is_symlink() => (Kind::Link, 0o777),
            // A folder's read-only attribute does not keep anything from changing.
            kind if kind.is_dir() => (Kind::Folder, 0o755),
            _ => (Kind::File, if entry.permissions().readonly() { 0o444 } else { 0o644 }),
        };
        let nanoseconds = |ticks: i64| ticks.saturating_sub(EPOCH).saturating_mul(100);
        Ok(Self {
            kind,
            mode,
            size: entry.len(),
            device: about.dwVolumeSerialNumber.into(),
            inode: u64::from(about.nFileIndexHigh) << 32 | u64::from(about.nFileIndexLow),
            links: about.nNumberOfLinks.into(),
            modified: nanoseconds(times.LastWriteTime),
            // FAT keeps no time of change.
            changed: nanoseconds(times.ChangeTime.max(times.LastWriteTime)),
            owner: (0, 0),
        })
    }

    /// What `path` leads to.
    pub fn at(path: &Path) -> io::Result<Self> {
        Self::opened_with(path, FILE_FLAG_BACKUP_SEMANTICS)
    }

    /// The entry at `path` itself, even if it is a link.
    pub fn of_entry(path: &Path) -> io::Result<Self> {
        Self::opened_with(path, ENTRY)
    }

    /// The entry at `path`, whose metadata has been read. That lacks the inode and the time of change.
    pub fn of_listed(path: &Path, _: &fs::Metadata) -> io::Result<Self> {
        Self::of_entry(path)
    }

    fn opened_with(path: &Path, flags: u32) -> io::Result<Self> {
        Self::of(&File::options().access_mode(FILE_READ_ATTRIBUTES).custom_flags(flags).open(path)?)
    }
}

/// The inode of a listed entry.
pub fn inode_of(entry: &fs::DirEntry) -> Option<u64> {
    Stat::of_entry(&entry.path()).ok().map(|it| it.inode)
}

/// Reads and writes at an offset, as Unix does.
pub trait FileExt {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize>;
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
}

impl FileExt for File {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        std::os::windows::fs::FileExt::seek_read(self, bytes, offset)
    }

    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match self.read_at(&mut bytes[done..], offset + done as u64)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => done += count,
            }
        }
        Ok(())
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            let at = offset + done as u64;
            match std::os::windows::fs::FileExt::seek_write(self, &bytes[done..], at)? {
                0 => return Err(ErrorKind::WriteZero.into()),
                count => done += count,
            }
        }
        Ok(())
    }
}

/// Opens a file without following a link at its end.
pub fn open_entry(path: &Path) -> io::Result<File> {
    let entry = File::options().read(true).custom_flags(ENTRY).open(path)?;
    if entry.metadata()?.is_symlink() {
        return Err(io::Error::other("it is a link"));
    }
    // Under `ENTRY`, a file that OneDrive or deduplication keeps elsewhere would read as its stub.
    let file = File::options().read(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?;
    let identity = |it: &File| Stat::of(it).map(|it| (it.device, it.inode));
    match identity(&file)? == identity(&entry)? {
        true => Ok(file),
        false => Err(io::Error::other("it was replaced as it was opened")),
    }
}

/// Makes a file durable.
pub fn sync_file(file: &File) -> io::Result<()> {
    file.sync_all()
}

/// Makes the changes to a folder's entries durable.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?.sync_all()
}

/// Takes a lock that binds only those who ask for it, and that ends with its process.
pub fn try_lock(file: &File, alone: bool) -> Result<(), TryLockError> {
    let mut place = OVERLAPPED::default();
    place.Anonymous.Anonymous.OffsetHigh = LOCKED_AT;
    let flags = LOCKFILE_FAIL_IMMEDIATELY | if alone { LOCKFILE_EXCLUSIVE_LOCK } else { 0 };
    // SAFETY: the handle is open and not overlapped, so the call ends while `place` is live.
    match checked(unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &raw mut place) }) {
        Err(error) if error.raw_os_error() == Some(ERROR_LOCK_VIOLATION.cast_signed()) => {
            Err(TryLockError::WouldBlock)
        }
        locked => locked.map_err(TryLockError::Error),
    }
}

pub fn unlock(file: &File) -> io::Result<()> {
    // SAFETY: the handle is open.
    checked(unsafe { UnlockFile(file.as_raw_handle(), 0, LOCKED_AT, 1, 0) })
}

/// Makes a symbolic link, which needs Developer Mode or an administrator.
pub fn symlink(target: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    match link.as_ref().with_file_name(target.as_ref()).is_dir() {
        true => std::os::windows::fs::symlink_dir(target, link),
        false => std::os::windows::fs::symlink_file(target, link),
    }
}

/// Gives `name` in `folder` the present content of `file`, since an ordinary user can make no link.
pub fn mirror_file(file: &Path, folder: &Path, name: &str) -> io::Result<()> {
    match fs::copy(file, folder.join(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        copied => copied.map(drop),
    }
}

pub(crate) fn clone_folder(_: &Path, _: &Path) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

/// No path here outlasts the rename of its folder.
pub(crate) fn lasting_path(_: &Path) -> io::Result<Option<(std::path::PathBuf, File)>> {
    Ok(None)
}
