//! The change log: what was at each path just before one of the job's processes changed it.
//!
//! The sandbox's servers append to it through a [`Recorder`], and the runtime `collect`s it into the
//! journal around each call. It lies in the state folder and not in sled, because a server cannot
//! reach the store, and because a hard link keeps a large file without copying it.
//!
//! ```text
//! kept/KEY/lock      the present part's number, and how many bytes have been copied
//! kept/KEY/workers   an empty file, which each server locks for as long as it may write
//! kept/KEY/named     the files in generated folders that are kept all the same
//! kept/KEY/7/log     the entries of one part, which ends when it is collected
//! kept/KEY/7/NAME    old content, by a copy or a hard link
//! kept/KEY/files/    the old content that the store does not hold
//! ```

mod collect;
mod content_reader;
mod generated;
mod kept;
mod named;
mod recorder;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use collect::{Collected, Moment};
pub(super) use kept::duplicate;
pub(crate) use recorder::{Effect, Probes, Recorder};
use serde::{Deserialize, Serialize};

use super::state::{FileRef, PathState};
use super::tree::CaptureLimits;
use crate::os::{self, FileExt};

const LOCK: &str = "lock";
const WORKERS: &str = "workers";
const LOG: &str = "log";
const FILES: &str = "files";

/// A server holds the lock while it copies a file, which may be large.
const LOCK_TIMEOUT: Duration = Duration::from_secs(600);

/// One job's change log and kept files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeLog {
    folder: PathBuf,
    workspace: PathBuf,
    limits: CaptureLimits,
}

/// One line of the log.
#[derive(Serialize, Deserialize)]
struct LogEntry {
    /// The absolute path.
    path: OsString,
    state: PathState,
    kind: EntryKind,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum EntryKind {
    /// The state before an operation. One that `writes` may leave the file open.
    Before { writes: bool, in_background: bool },
    /// The state in which an ending worker left the path.
    After,
    /// The state in which the job's operations so far have left the path.
    Settled,
    /// An earlier part has shown that someone else changed the path too.
    Mixed,
    /// The operations of background processes on the path have returned. The state is not known.
    Returned,
}

/// The content of the lock file.
#[derive(Clone, Copy, Default)]
struct Counters {
    part: u64,
    /// The bytes that were copied for the present part, and those of the copies in `files`.
    pending_bytes: u64,
    retained_bytes: u64,
    /// How often the list of named files has been written.
    named_edition: u64,
}

impl ChangeLog {
    /// The log of the job with this `key`. It makes nothing on disk.
    pub fn new(state: &Path, key: &str, workspace: &Path, limits: CaptureLimits) -> Self {
        Self { folder: Self::folder_of(state, key), workspace: workspace.into(), limits }
    }

    /// Removes all that is kept for the job with this `key`.
    pub(crate) fn remove(state: &Path, key: &str) -> io::Result<()> {
        unless_absent(fs::remove_dir_all(Self::folder_of(state, key))).map(drop)
    }

    /// Whether one of the job's workers has used this log.
    pub fn exists(&self) -> bool {
        self.folder.join(LOCK).exists()
    }

    /// Starts a missing log after the part `recorded`, which the journal has. An imported job has no log,
    /// and parts with numbers that are on record would be discarded unread.
    pub fn continue_after(&self, recorded: u64) -> io::Result<()> {
        if recorded == 0 || self.exists() {
            return Ok(());
        }
        with_lock(&self.open()?, |counters| {
            counters.part = counters.part.max(recorded + 1);
            Ok(())
        })
    }

    /// Waits until the workers of a killed runtime have ended, and so have logged their last entries.
    pub fn wait_for_workers(&self) -> io::Result<()> {
        unless_absent(File::open(self.folder.join(WORKERS)))?.map_or(Ok(()), |it| lock_alone(&it))
    }

    /// The folder that holds the logs of all jobs.
    pub(crate) fn root(state: &Path) -> PathBuf {
        state.join("kept")
    }

    /// The folder with the old content that the store does not hold, of the job with this `key`.
    pub(crate) fn files_of(state: &Path, key: &str) -> PathBuf {
        Self::folder_of(state, key).join(FILES)
    }

    /// An imported job's key could be any text.
    pub(crate) fn folder_of(state: &Path, key: &str) -> PathBuf {
        Self::root(state)
            .join(format!("job-{}", key.replace(|it: char| !it.is_ascii_alphanumeric(), "_")))
    }

    pub(super) fn workspace(&self) -> &Path {
        &self.workspace
    }

    pub(super) fn limits(&self) -> CaptureLimits {
        self.limits
    }

    /// Where this content is, if it is kept.
    pub(super) fn kept(&self, file: &FileRef) -> PathBuf {
        self.folder.join(FILES).join(file.name())
    }

    /// Makes the log's folders, and opens its lock file.
    pub(super) fn open(&self) -> io::Result<File> {
        os::make_private_folder(&self.folder.join(FILES))?;
        os::private_options().read(true).write(true).create(true).open(self.folder.join(LOCK))
    }
}

fn lock_alone(file: &File) -> io::Result<()> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while let Err(error) = os::try_lock(file, true) {
        if matches!(error, fs::TryLockError::Error(_)) || Instant::now() > deadline {
            return Err(error.into());
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

/// Runs `work` under the lock, and saves the counters if it changes them.
fn with_lock<T>(lock: &File, work: impl FnOnce(&mut Counters) -> io::Result<T>) -> io::Result<T> {
    lock_alone(lock)?;
    let mut bytes = [[0; 8]; 4];
    let done = lock.read_at(bytes.as_flattened_mut(), 0).and_then(|_| {
        let [part, pending_bytes, retained_bytes, named_edition] = bytes.map(u64::from_le_bytes);
        let mut counters =
            Counters { part: part.max(1), pending_bytes, retained_bytes, named_edition };
        let done = work(&mut counters);
        let now = [
            counters.part,
            counters.pending_bytes,
            counters.retained_bytes,
            counters.named_edition,
        ]
        .map(u64::to_le_bytes);
        if now != bytes {
            lock.write_all_at(now.as_flattened(), 0)?;
        }
        done
    });
    os::unlock(lock).and(done)
}

/// Appends entries in one write, each after its length.
fn append(mut log: &File, entries: &[LogEntry]) -> io::Result<()> {
    let mut bytes = Vec::new();
    for entry in entries {
        let encoded = postcard::to_stdvec(entry).map_err(io::Error::other)?;
        bytes.extend((encoded.len() as u32).to_le_bytes());
        bytes.extend(encoded);
    }
    let length = log.metadata()?.len();
    // After a torn entry, as on a full disk, no later one could be read.
    log.write_all(&bytes).or_else(|error| log.set_len(length).and(Err(error)))
}

/// The entries of a log. One that a crash has torn belongs to an operation that never ran.
fn read_entries(log: &Path) -> io::Result<Vec<LogEntry>> {
    let bytes = unless_absent(fs::read(log))?.unwrap_or_default();
    let mut rest = &bytes[..];
    let mut next = || {
        let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
        postcard::from_bytes(rest.split_off(..length as usize)?).ok()
    };
    Ok(std::iter::from_fn(&mut next).collect())
}

fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
