//! The state folder: its format, its locks and its socket.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::{NamedTempFile, TempDir};

use super::protocol::StoreError;

/// The version of the store's format, and of an export's.
pub const FORMAT: u32 = 1;

/// How long a capture waits for a sweep, or a sweep for the captures.
const OBJECTS_WAIT: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub(super) struct Folder {
    path: PathBuf,
    handle: File,
    _temporary: Option<TempDir>,
}

impl Folder {
    pub(super) fn open(path: &Path) -> Result<Self, StoreError> {
        let named = |error| {
            StoreError::Io(format!("cannot use {} as the state folder: {error}", path.display()))
        };
        match fs::read_to_string(path.join("format")) {
            Ok(found) if found.trim() == FORMAT.to_string() => {}
            Ok(found) => {
                let what = format!("the store in {}", path.display());
                return Err(StoreError::Format { what, found: found.trim().into(), known: FORMAT });
            }
            Err(error) if error.kind() == ErrorKind::NotFound => create(path).map_err(named)?,
            Err(error) => return Err(named(error)),
        }
        DirBuilder::new().recursive(true).mode(0o700).create(path.join("leases")).map_err(named)?;
        fs::set_permissions(path, Permissions::from_mode(0o700)).map_err(named)?;
        Ok(Self {
            path: path.canonicalize().map_err(named)?,
            handle: File::open(path).map_err(named)?,
            _temporary: None,
        })
    }

    pub(super) fn temporary() -> Result<Self, StoreError> {
        let temporary = tempfile::Builder::new().prefix("flyball-state-").tempdir()?;
        let folder = Self::open(temporary.path())?;
        Ok(Self { _temporary: Some(temporary), ..folder })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// sled's folder. sled makes its files as the umask says, so they are closed to others here.
    pub(super) fn data(&self) -> io::Result<PathBuf> {
        let data = self.path.join("data");
        DirBuilder::new().recursive(true).mode(0o700).create(data.join("blobs"))?;
        for name in ["conf", "db"] {
            private_file(&data.join(name))?;
        }
        Ok(data)
    }

    /// A socket's path may have 107 bytes, so it is named through the open folder.
    pub(super) fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/socket", self.handle.as_raw_fd()).into()
    }

    /// The right to hold the store, unless another has it.
    pub(super) fn try_hold(&self) -> io::Result<Option<Lock>> {
        Lock::try_take(&self.path.join("holder"))
    }

    /// The lock on captured content, which captures share and a sweep takes alone.
    pub(super) fn lock_objects(&self, alone: bool) -> io::Result<Lock> {
        let file = private_file(&self.path.join("objects"))?;
        let deadline = Instant::now() + OBJECTS_WAIT;
        loop {
            match if alone { file.try_lock() } else { file.try_lock_shared() } {
                Ok(()) => return Ok(Lock(file)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(5));
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(io::Error::other(
                        "another process keeps the captured content locked",
                    ));
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    pub(super) fn try_lease(&self, job: &str) -> Result<Option<Lease>, StoreError> {
        let path = self.lease_path(job);
        let Some(lock) = Lock::try_take(&path)? else { return Ok(None) };
        // The last owner removes the file while it has the lock; a lock on a removed file is worth nothing.
        Ok((lock.0.metadata()?.nlink() > 0).then(|| Lease { path, _lock: lock }))
    }

    pub(super) fn is_leased(&self, job: &str) -> Result<bool, StoreError> {
        match File::open(self.lease_path(job)).map(|file| file.try_lock_shared()) {
            Ok(Ok(())) => Ok(false),
            Ok(Err(TryLockError::WouldBlock)) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) | Ok(Err(TryLockError::Error(error))) => Err(error.into()),
        }
    }

    fn lease_path(&self, job: &str) -> PathBuf {
        self.path.join("leases").join(hex::encode(job))
    }
}

fn create(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let format = NamedTempFile::new_in(path)?;
    fs::write(&format, format!("{FORMAT}\n"))?;
    format.as_file().sync_all()?;
    format.persist(path.join("format"))?;
    Ok(())
}

fn private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// A lock that the kernel frees when its process dies.
#[derive(Debug)]
pub(super) struct Lock(File);

impl Lock {
    fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let file = private_file(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Lock {
    /// Closing is not enough while a forked child has the file open too.
    fn drop(&mut self) {
        if let Err(error) = self.0.unlock() {
            tracing::warn!(%error, "could not free a lock in the state folder");
        }
    }
}

/// The right to drive one job. It does not depend on which process holds the store.
#[derive(Debug)]
pub struct Lease {
    path: PathBuf,
    _lock: Lock,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_file(&self.path) {
            tracing::debug!(%error, "could not remove a lease's file");
        }
    }
}
