//! The state folder: its format, its locks and its socket.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tempfile::{NamedTempFile, TempDir};

use super::error::StoreError;
use super::files::Acknowledged;
use super::socket::{Address, Stream};
use crate::os::{self, FileExt, Resolve, Stat};

/// The version of the store's format.
pub const FORMAT: u32 = 2;

/// What to do about a damaged store.
pub(super) const REPAIR_ADVICE: &str =
    "`flyball repair NEW_FOLDER` saves what can be read, or you can import a backup";

/// How long a process waits for a lock that can be shared or exclusive.
pub(super) const SHARED_LOCK_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub(super) struct StateFolder {
    path: PathBuf,
    pub(super) socket: Address,
    /// A unique id for this opening of the folder.
    writer: String,
    pub(super) is_read_only: bool,
    /// The connection on which the server has let a request time out, until it answers or dies.
    pub(super) unanswered: Mutex<Option<Stream>>,
    _temporary: Option<TempDir>,
}

impl StateFolder {
    pub(super) fn open(path: &Path) -> Result<Self, StoreError> {
        let named = |error| {
            StoreError::Io(format!("cannot use {} as the state folder: {error}", path.display()))
        };
        match read_format(path) {
            Ok(Some(1..=FORMAT)) => {}
            Ok(found) => return Err(unknown_format(path, found)),
            Err(error) if error.kind() == ErrorKind::NotFound => create(path).map_err(named)?,
            Err(error) => return Err(named(error)),
        }
        let is_read_only = os::is_read_only(path) || os::is_read_only(&path.join("format"));
        if !is_read_only {
            if !os::is_private(path).map_err(named)? {
                os::make_private(path).map_err(named)?;
            }
            os::make_private_folder(&path.join("leases")).map_err(named)?;
        }
        let path = path.resolved().map_err(named)?;
        Ok(Self {
            socket: Address::of(&path).map_err(named)?,
            path,
            writer: unique_name()?,
            is_read_only,
            unanswered: Mutex::default(),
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

    /// Whether the store has yet to be migrated. Another process may do that at any time but while
    /// this one is the server.
    pub(super) fn is_format_1(&self) -> io::Result<bool> {
        Ok(read_format(&self.path)? == Some(1))
    }

    /// Records that the store was migrated.
    pub(super) fn end_migration(&self) -> io::Result<()> {
        write_format(&self.path)?;
        os::sync_folder(&self.path)
    }

    /// The error for a change to a folder that is read-only.
    pub(super) fn read_only(&self) -> io::Error {
        io::Error::new(ErrorKind::ReadOnlyFilesystem, "the state folder is read-only")
    }

    /// Takes the right to be the store's server, unless another process has it.
    pub(super) fn try_lock_server(&self) -> io::Result<Option<Lock>> {
        Lock::try_take(&self.path.join("holder"))
    }

    /// Locks the captured content. Captures share the lock, and a sweep takes it alone.
    pub(super) fn lock_objects(&self, alone: bool) -> io::Result<Lock> {
        self.share("objects", "the captured content locked", alone, SHARED_LOCK_TIMEOUT)
    }

    /// Locks past entries. Readers of the whole journal share the lock, and retention takes it alone.
    pub(super) fn lock_history(&self, alone: bool, wait: Duration) -> io::Result<Lock> {
        let what = "the audit trail locked, to export, verify or erase; if it is suspended, let it go on or end it";
        self.share("history", what, alone, wait)
    }

    /// Takes the lock that serializes changes to local rows which first read them.
    pub(super) fn lock_local_rows(&self) -> io::Result<Lock> {
        self.share("local", "the consents and trusted sources locked", true, SHARED_LOCK_TIMEOUT)
    }

    fn share(&self, name: &str, what: &str, alone: bool, wait: Duration) -> io::Result<Lock> {
        let file = match self.is_read_only {
            false => private_file(&self.path.join(name))?,
            // Where no writer has made the lock's file, any other file can be shared in its place.
            true if !alone => File::open(self.path.join(name))
                .or_else(|_| File::open(self.path.join("format")))?,
            true => return Err(self.read_only()),
        };
        let deadline = Instant::now() + wait;
        loop {
            match os::try_lock(&file, alone) {
                Ok(()) => return Ok(Lock(file)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(5));
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(io::Error::new(
                        ErrorKind::ResourceBusy,
                        format!("another process keeps {what}"),
                    ));
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    pub(super) fn try_lease(&self, job: &str) -> Result<Option<Lease>, StoreError> {
        if self.is_read_only {
            return Err(self.read_only().into());
        }
        let path = self.lease_path(job);
        let Some(lock) = Lock::try_take(&path)? else { return Ok(None) };
        // The last owner removes the file while it has the lock; a lock on a removed file is worth nothing.
        if Stat::of(&lock.0)?.links == 0 {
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
        match File::open(self.lease_path(job))
            .map(|file| os::try_lock(&file, false).map(|()| Lock(file)))
        {
            Ok(Ok(_)) => Ok(false),
            Ok(Err(TryLockError::WouldBlock)) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) | Ok(Err(TryLockError::Error(error))) => Err(error.into()),
        }
    }

    fn lease_path(&self, job: &str) -> PathBuf {
        self.path.join("leases").join(hex::encode(Sha256::digest(job)))
    }
}

/// The number in a state folder's `format`, or `None` if that file holds something else.
pub(super) fn read_format(state: &Path) -> io::Result<Option<u32>> {
    Ok(String::from_utf8_lossy(&fs::read(state.join("format"))?).trim().parse().ok())
}

pub(super) fn unknown_format(state: &Path, found: Option<u32>) -> StoreError {
    let state = state.display();
    match found.filter(|found| *found > FORMAT) {
        Some(found) => {
            let what = format!("the store in {state}");
            StoreError::Format { what, found: found.to_string(), known: FORMAT }
        }
        None => StoreError::Damaged(format!("{state}: `format` names none; {REPAIR_ADVICE}")),
    }
}

fn write_format(state: &Path) -> io::Result<()> {
    let format = NamedTempFile::new_in(state)?;
    fs::write(&format, format!("{FORMAT}\n"))?;
    format.as_file().sync_all()?;
    format.persist(state.join("format"))?;
    Ok(())
}

fn create(path: &Path) -> io::Result<()> {
    os::make_private_folder(path)?;
    // Contents are checked before the mode, since a concurrent flyball restricts the mode before it writes.
    if fs::read_dir(path)?.next().is_some() && !os::is_private(path)? {
        return Err(io::Error::other(
            "it holds other files and is open to other users; name a new or an empty folder",
        ));
    }
    os::make_private(path)?;
    // Files without a format are a store whose `format` was lost, or one that another process is making.
    if path.join("data").exists() && !path.join("format").exists() {
        return Err(io::Error::other(format!("its file `format` is missing; {REPAIR_ADVICE}")));
    }
    Acknowledged::create(path)?;
    write_format(path)?;
    match os::sync_folder(&path.join("..")) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        synced => synced,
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
    os::private_options().write(true).create(true).truncate(false).open(path)
}

/// A lock that the kernel frees when its process dies.
#[derive(Debug)]
pub(crate) struct Lock(File);

impl Lock {
    fn try_take(path: &Path) -> io::Result<Option<Self>> {
        Self::try_on(private_file(path)?)
    }

    pub(super) fn try_on(file: File) -> io::Result<Option<Self>> {
        match os::try_lock(&file, true) {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Lock {
    /// Unlocks explicitly, since closing does not free the lock while a forked child has the file open.
    fn drop(&mut self) {
        if let Err(error) = os::unlock(&self.0) {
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
