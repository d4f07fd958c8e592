//! The state folder: its format, its locks and its socket.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use tempfile::{NamedTempFile, TempDir};

use super::error::StoreError;
use super::os;

/// The version of the store's format, and of an export's.
pub const FORMAT: u32 = 1;

/// How long a process waits for a lock that can be shared or exclusive.
const SHARED_LOCK_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub(super) struct StateFolder {
    path: PathBuf,
    handle: File,
    /// A unique id for this opening of the folder.
    writer: String,
    _temporary: Option<TempDir>,
}

impl StateFolder {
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
            writer: unique_name()?,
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

    pub(super) fn writer(&self) -> &str {
        &self.writer
    }

    /// Prepares sled's folder. sled would create its files with the umask, so they are made private here.
    pub(super) fn data(&self) -> io::Result<PathBuf> {
        let data = self.path.join("data");
        DirBuilder::new().recursive(true).mode(0o700).create(data.join("blobs"))?;
        for name in ["conf", "db"] {
            private_file(&data.join(name))?;
        }
        self.handle.sync_all()?;
        Ok(data)
    }

    /// The socket's path, which goes through the open folder since it may have only 107 bytes.
    pub(super) fn socket(&self) -> PathBuf {
        os::short_path(&self.handle, "socket")
    }

    /// Takes the right to be the store's server, unless another process has it.
    pub(super) fn try_lock_server(&self) -> io::Result<Option<Lock>> {
        Lock::try_take(&self.path.join("holder"))
    }

    /// Locks the captured content. Captures share the lock, and a sweep takes it alone.
    pub(super) fn lock_objects(&self, alone: bool) -> io::Result<Lock> {
        self.share("objects", "the captured content", alone)
    }

    /// Locks past entries. Readers of the whole journal share the lock, and retention takes it alone.
    pub(super) fn lock_history(&self, alone: bool) -> io::Result<Lock> {
        self.share("history", "the audit trail", alone)
    }

    /// Takes the lock that serializes changes to local rows which first read them.
    pub(super) fn lock_local_rows(&self) -> io::Result<Lock> {
        self.share("local", "the consents and trusted sources", true)
    }

    fn share(&self, name: &str, what: &str, alone: bool) -> io::Result<Lock> {
        let file = private_file(&self.path.join(name))?;
        let deadline = Instant::now() + SHARED_LOCK_TIMEOUT;
        loop {
            match if alone { file.try_lock() } else { file.try_lock_shared() } {
                Ok(()) => return Ok(Lock(file)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(5));
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(io::Error::other(format!("another process keeps {what} locked")));
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    pub(super) fn try_lease(&self, job: &str) -> Result<Option<Lease>, StoreError> {
        let path = self.lease_path(job);
        let Some(lock) = Lock::try_take(&path)? else { return Ok(None) };
        // The last owner removes the file while it has the lock; a lock on a removed file is worth nothing.
        if lock.0.metadata()?.nlink() == 0 {
            return Ok(None);
        }
        let lease = Lease { path, lock };
        lease.lock.0.write_all_at(self.writer.as_bytes(), 0)?;
        Ok(Some(lease))
    }

    /// Whether `writer` was the last to take the lease of `job`, and has not given it back.
    pub(super) fn was_last_leased_by(&self, job: &str, writer: &str) -> io::Result<bool> {
        match fs::read(self.lease_path(job)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            name => Ok(name? == writer.as_bytes()),
        }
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
        self.path.join("leases").join(hex::encode(Sha256::digest(job)))
    }
}

fn create(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    // Contents are checked before the mode, since a concurrent flyball restricts the mode before it writes.
    if fs::read_dir(path)?.next().is_some() && fs::metadata(path)?.mode() & 0o077 != 0 {
        return Err(io::Error::other(
            "it holds other files and is open to other users; name a new or an empty folder",
        ));
    }
    fs::set_permissions(path, Permissions::from_mode(0o700))?;
    let format = NamedTempFile::new_in(path)?;
    fs::write(&format, format!("{FORMAT}\n"))?;
    format.as_file().sync_all()?;
    format.persist(path.join("format"))?;
    match File::open(path.join("..")) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        parent => parent?.sync_all(),
    }
}

/// Returns 32 random hex digits. They come from the kernel, so no program can seed or repeat them.
pub(crate) fn unique_name() -> Result<String, StoreError> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| StoreError::Io(format!("the system gave no random bytes: {error}")))?;
    Ok(hex::encode(bytes))
}

fn private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// A lock that the kernel frees when its process dies.
#[derive(Debug)]
pub(crate) struct Lock(File);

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
    /// Unlocks explicitly, since closing does not free the lock while a forked child has the file open.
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
    lock: Lock,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_file(&self.path) {
            tracing::debug!(%error, "could not remove a lease's file");
        }
    }
}
