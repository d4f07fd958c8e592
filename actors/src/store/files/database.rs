//! An open sled database.
//!
//! sled's `flush` only calls `sync_file_range`, which does not outlast a power cut, so its `db` file
//! is synced after it.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::check::snapshots;
use super::commit::Commit;
use super::values::{
    CHUNK_BYTES, COMMIT_KEY, ValueChanges, Values, VisitChunk, VisitValue, chunk_key, damaged,
    join_chunks,
};
use crate::os;
use crate::store::keys;

/// A journal is seldom read back, so a larger cache only fills with what a long job has written.
const CACHE_BYTES: u64 = 4 << 20;
/// sled's own lock can outlast its closing: in its background threads, or in a child that has yet to exec.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
/// sled replays all that was written since it last opened. A database that is being filled is opened
/// again after this much, so that no later opening has to replay all of it.
const REOPEN_AFTER_BYTES: usize = 64 << 20;

/// How many values are remembered, and the largest size of one.
const REMEMBERED: (usize, usize) = (1024, 256);

pub(in crate::store) struct Database {
    db: sled::Db,
    file: File,
    folder: PathBuf,
    /// The handle that `folder` leads through, where the folder can be renamed while sled has it open.
    handle: Option<File>,
    pub(super) commit: Commit,
    written_bytes: usize,
    /// Small values that were read lately. Each commit reads and replaces the same few, such as the
    /// heads of the chains, and this saves looking for each of them twice.
    remembered: HashMap<String, Option<Vec<u8>>>,
}

impl Database {
    /// Lets sled open `path`, which must be new or have passed the check.
    pub(in crate::store) fn open(path: &Path) -> io::Result<Self> {
        // sled would create these with the umask.
        os::make_private_folder(&path.join("blobs"))?;
        let mut private = os::private_options();
        private.write(true).create(true);
        let file = private.open(path.join("db"))?;
        // The settings never change, and sled writes them anew into an empty file.
        let settings = private.read(true).open(path.join("conf"))?;
        let stored = fs::read(path.join("conf"))?;
        if stored
            .split_last_chunk()
            .is_none_or(|(it, sum)| crc32fast::hash(it).to_le_bytes() != *sum)
        {
            settings.set_len(0)?;
        }
        let (folder, handle) = os::lasting_path(path)?.unzip();
        let folder = folder.unwrap_or_else(|| path.into());
        let config = sled::Config::new().path(&folder);
        let config = config.cache_capacity(CACHE_BYTES).flush_every_ms(None);
        wait_until_closed(path)?;
        let db = config.open().map_err(plain)?;
        for snapshot in snapshots(path)? {
            os::make_private(&snapshot)?;
        }
        // The last server may have died between a write and its sync, and that write now counts as made.
        file.sync_data()?;
        os::sync_folder(path)?;
        let stored = db.get(COMMIT_KEY).map_err(plain)?;
        let commit = stored.as_deref().map(Commit::parse).transpose()?.unwrap_or_default();
        Ok(Self { db, file, folder, handle, commit, written_bytes: 0, remembered: HashMap::new() })
    }

    /// Closes the database, and waits until sled has let go of it.
    pub(in crate::store) fn close(self) -> io::Result<()> {
        drop(self.db);
        wait_until_closed(&self.folder)
    }

    /// Gives the database back if its folder can be renamed while it is open, and otherwise closes it.
    pub(super) fn before_rename(self) -> io::Result<Option<Self>> {
        if self.handle.is_some() { Ok(Some(self)) } else { self.close().map(|()| None) }
    }

    /// Opens a database that is being filled again, if that is due.
    pub(in crate::store) fn checkpoint(mut self) -> io::Result<Self> {
        if self.written_bytes < REOPEN_AFTER_BYTES {
            return Ok(self);
        }
        let (folder, _handle) = (self.folder.clone(), self.handle.take());
        self.close()?;
        Self::open(&folder)
    }

    fn read(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let mut value = Vec::new();
        for index in 0.. {
            let Some(chunk) = self.db.get(chunk_key(key, index)).map_err(plain)? else { break };
            value.extend_from_slice(&chunk);
            if chunk.len() < CHUNK_BYTES {
                return Ok(Some(value));
            }
        }
        if value.is_empty() { Ok(None) } else { Err(damaged("a value lacks its end")) }
    }

    fn remember(&mut self, key: &str, value: &Option<Vec<u8>>) {
        if self.remembered.len() >= REMEMBERED.0 {
            self.remembered.clear();
        }
        if value.as_ref().is_none_or(|value| value.len() <= REMEMBERED.1) {
            self.remembered.insert(key.into(), value.clone());
        }
    }

    fn chunks(&self, from: &[u8], visit: VisitChunk<'_>) -> io::Result<()> {
        let mut uncounted = 0;
        for pair in self.db.range(from..) {
            let (key, chunk) = pair.map_err(plain)?;
            // sled trims each of its 256 caches only at every 64th access, and a scan makes one a page.
            // Without further accesses, a long scan would keep hundreds of megabytes.
            uncounted += chunk.len();
            if uncounted >= CHUNK_BYTES {
                uncounted = 0;
                self.db.contains_key(&key).map_err(plain)?;
            }
            if !visit(&key, &chunk)? {
                break;
            }
        }
        Ok(())
    }
}

impl Values for Database {
    fn get(&mut self, key: &str) -> io::Result<Option<Vec<u8>>> {
        if let Some(value) = self.remembered.get(key) {
            return Ok(value.clone());
        }
        let value = self.read(key)?;
        self.remember(key, &value);
        Ok(value)
    }

    fn scan(&mut self, prefix: &str, from: &str, visit: VisitValue<'_>) -> io::Result<()> {
        join_chunks(|each| self.chunks(from.max(prefix).as_bytes(), each), prefix, true, visit)
    }

    /// Once this returns `Ok`, the changes outlast a power cut. After an error it must be opened again.
    fn apply(&mut self, changes: &ValueChanges) -> io::Result<()> {
        let (mut batch, mut commit) = (sled::Batch::default(), self.commit);
        commit.number += 1;
        for (key, value) in changes {
            let chunks = value.iter().flat_map(|value| {
                value.chunks(CHUNK_BYTES).chain((value.len() % CHUNK_BYTES == 0).then_some(&[][..]))
            });
            let (mut chunks, mut has_old) = (chunks.fuse(), true);
            let mut known = self.remembered.remove(key);
            if known.is_some() {
                self.remember(key, value);
            }
            for index in 0.. {
                let key = chunk_key(key, index);
                let old = match known.take() {
                    Some(old) => old.map(sled::IVec::from),
                    None if has_old => self.db.get(&key).map_err(plain)?,
                    None => None,
                };
                has_old = old.as_ref().is_some_and(|old| old.len() == CHUNK_BYTES);
                old.iter().for_each(|old| commit.sums.remove(&key, old));
                match chunks.next() {
                    Some(chunk) => {
                        commit.sums.add(&key, chunk);
                        self.written_bytes += key.len() + chunk.len();
                        batch.insert(key, chunk);
                    }
                    None if old.is_some() => batch.remove(key),
                    None => break,
                }
            }
        }
        if let Some(Some(id)) = changes.get(keys::LAST_ID) {
            commit.last_id = serde_json::from_slice(id)?;
        }
        batch.insert(COMMIT_KEY, postcard::to_stdvec(&commit).map_err(io::Error::other)?);
        self.db.apply_batch(batch).map_err(plain)?;
        self.db.flush().map_err(plain)?;
        self.file.sync_data()?;
        self.commit = commit;
        Ok(())
    }
}

/// Waits until no sled has the database in `folder` open.
pub(super) fn wait_until_closed(folder: &Path) -> io::Result<()> {
    let file = match File::open(folder.join("db")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        file => file?,
    };
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match os::try_lock(&file, true) {
            Ok(()) => return os::unlock(&file),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_micros(200));
            }
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other("another process keeps `db` locked"));
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

fn plain(error: sled::Error) -> io::Error {
    match error {
        sled::Error::Corruption { .. } | sled::Error::ReportableBug(_) => {
            damaged("a part of `db` is not intact")
        }
        sled::Error::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            damaged("`db` is cut short")
        }
        other => other.into(),
    }
}
