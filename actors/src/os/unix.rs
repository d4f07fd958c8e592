//! Files and programs on Linux and macOS.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, DirEntryExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use std::os::fd::OwnedFd as OwnedStream;
pub use std::os::unix::fs::{FileExt, symlink};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access, geteuid};
pub use tokio::net::unix::pipe::{Receiver as PipeReader, Sender as PipeWriter};

use super::{Kind, SWITCH, Stat};

pub const NULL_DEVICE: &str = "/dev/null";

/// Whether to use what only Linux has. Only a build for tests can be told not to.
pub(crate) fn is_linux() -> bool {
    cfg!(target_os = "linux")
        && !(cfg!(feature = "unix-switch") && std::env::var_os(SWITCH).is_some())
}

impl Stat {
    pub fn of(file: &File) -> io::Result<Self> {
        file.metadata().map(Self::from)
    }

    /// What `path` leads to.
    pub fn at(path: &Path) -> io::Result<Self> {
        path.metadata().map(Self::from)
    }

    /// The entry at `path` itself, even if it is a link.
    pub fn of_entry(path: &Path) -> io::Result<Self> {
        path.symlink_metadata().map(Self::from)
    }

    /// The entry at `path`, whose metadata has been read.
    pub fn of_listed(_: &Path, entry: &Metadata) -> io::Result<Self> {
        Ok(entry.clone().into())
    }
}

impl From<Metadata> for Stat {
    fn from(entry: Metadata) -> Self {
        Self {
            kind: kind_of(entry.mode()),
            mode: entry.mode() & 0o7777,
            size: entry.len(),
            device: entry.dev(),
            inode: entry.ino(),
            links: entry.nlink(),
            modified: nanoseconds(entry.mtime(), entry.mtime_nsec()),
            changed: nanoseconds(entry.ctime(), entry.ctime_nsec()),
            owner: (entry.uid(), entry.gid()),
        }
    }
}

pub(crate) fn kind_of(mode: u32) -> Kind {
    match mode & 0o170_000 {
        0o100_000 => Kind::File,
        0o040_000 => Kind::Folder,
        0o120_000 => Kind::Link,
        _ => Kind::Special,
    }
}

pub(crate) fn nanoseconds(seconds: i64, nanoseconds: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(nanoseconds)
}

/// The inode of a listed entry.
pub fn inode_of(entry: &fs::DirEntry) -> Option<u64> {
    Some(entry.ino())
}

pub(super) fn plain(canonical: PathBuf) -> PathBuf {
    canonical
}

/// A path as git prints it.
pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Where the link at `path` leads, or `None` if no link is there.
pub fn link_target(path: &Path) -> io::Result<Option<PathBuf>> {
    use ErrorKind::{InvalidInput, NotADirectory, NotFound};
    match fs::read_link(path) {
        Err(error) if matches!(error.kind(), InvalidInput | NotFound | NotADirectory) => Ok(None),
        target => target.map(Some),
    }
}

/// Gives the last part of `path`, whose folder is resolved, the spelling that it has on disk.
pub fn respell(path: &mut PathBuf) -> io::Result<()> {
    if !is_linux() && path.symlink_metadata().is_ok_and(|it| !it.is_symlink()) {
        *path = path.canonicalize()?;
    }
    Ok(())
}

/// Makes a folder, with any that are missing above it, for this user alone. One that exists stays as it is.
pub fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Options under which a new file is for this user alone. On Windows, its folder must be so too.
pub fn private_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

/// Closes a file or folder to other users, and opens it to this one.
pub fn make_private(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(if path.is_dir() { 0o700 } else { 0o600 }))
}

pub fn is_private(path: &Path) -> io::Result<bool> {
    Ok(path.metadata()?.mode() & 0o077 == 0)
}

/// Lets this user read and run a file, and no one change it.
pub fn make_runnable(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o500))
}

/// Whether `path` exists, and this process may not write to it.
pub fn is_read_only(path: &Path) -> bool {
    matches!(access(path, AccessFlags::W_OK), Err(Errno::EROFS | Errno::EACCES))
}

/// Whether this user can neither write to `path` nor grant itself that right.
pub fn is_out_of_reach(path: &Path) -> bool {
    match access(path, AccessFlags::W_OK) {
        Err(Errno::EROFS) => true,
        Err(Errno::EACCES) => path.metadata().is_ok_and(|it| it.uid() != geteuid().as_raw()),
        _ => false,
    }
}

/// Opens a file without following a link at its end or waiting on a pipe.
pub fn open_entry(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

/// Makes a file or folder durable, as far as its file system can. A network share on macOS has only `fsync`.
pub fn sync_file(file: &File) -> io::Result<()> {
    let is_unknown = |error: &io::Error| {
        matches!(error.raw_os_error(), Some(libc::ENOTSUP | libc::ENOTTY | libc::EINVAL))
    };
    match file.sync_all() {
        Err(error) if !is_linux() && is_unknown(&error) => Ok(nix::unistd::fsync(file)?),
        synced => synced,
    }
}

/// Makes the changes to a folder's entries durable.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    sync_file(&File::open(path)?)
}

/// Takes a lock that binds only those who ask for it, and that ends with its process.
pub fn try_lock(file: &File, alone: bool) -> Result<(), TryLockError> {
    if alone { file.try_lock() } else { file.try_lock_shared() }
}

pub fn unlock(file: &File) -> io::Result<()> {
    file.unlock()
}

/// Gives `name` in `folder` the content of `file`, now and later.
pub fn mirror_file(file: &Path, folder: &Path, name: &str) -> io::Result<()> {
    let draft = folder.join(format!(".config-{}", fastrand::u64(..)));
    symlink(file, &draft)?;
    fs::rename(draft, folder.join(name))
}

pub fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0)
}

pub(super) fn program_names(name: &str) -> Vec<String> {
    vec![name.to_owned()]
}

/// The user's own command `line`, run by the system's shell in a folder that no job can write.
pub fn system_shell(line: &str) -> io::Result<Command> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", line]).current_dir("/");
    Ok(shell)
}

/// Keeps the terminal's Ctrl-C from a command.
pub fn detach(command: &mut Command) {
    command.process_group(0);
}

/// A command that copies all that `from` holds into `to`, with links as links.
pub fn tree_copier(from: &Path, to: &Path) -> Command {
    let mut cp = Command::new("cp");
    cp.arg("-a").arg(from.join(".")).arg(to);
    cp
}

/// Whether that command has copied everything.
pub fn has_copied(status: std::process::ExitStatus) -> bool {
    status.success()
}

pub fn pipe_reader(pipe: io::PipeReader) -> io::Result<PipeReader> {
    PipeReader::from_owned_fd(pipe.into())
}

pub fn pipe_writer(pipe: io::PipeWriter) -> io::Result<PipeWriter> {
    PipeWriter::from_owned_fd(pipe.into())
}

/// Listens on a Unix socket, for as long as the result is kept.
pub(crate) fn serve_socket(path: &Path) -> io::Result<impl Sized + use<>> {
    std::os::unix::net::UnixListener::bind(path)
}

pub(crate) fn dial_socket(path: &Path) -> io::Result<()> {
    std::os::unix::net::UnixStream::connect(path).map(drop)
}

/// Clones a folder with all that it holds, in one call.
#[cfg(target_os = "macos")]
pub(crate) fn clone_folder(from: &Path, to: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, CloneFlags, fclonefileat};
    Ok(fclonefileat(File::open(from)?, CWD, to, CloneFlags::empty())?)
}

#[cfg(not(target_os = "macos"))]
pub(crate) fn clone_folder(_: &Path, _: &Path) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

/// A path to the folder at `path` that outlasts a rename, for as long as the file is open. Only Linux has one.
pub(crate) fn lasting_path(path: &Path) -> io::Result<Option<(PathBuf, File)>> {
    let folder = is_linux().then(|| File::open(path)).transpose()?;
    Ok(folder
        .map(|it| (format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&it)).into(), it)))
}
