//! A durable map from keys to bytes, on sled.
//!
//! sled's `flush` only calls `sync_file_range`, which does not outlast a power cut, so its `db` file
//! is synced after it. Large pages go to blob files that nothing syncs, so values are kept in chunks
//! small enough that no page becomes a blob.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub(super) const CHUNK_BYTES: usize = 4096;
/// A journal is seldom read back, so a larger cache only fills with what a long job has written.
const CACHE_BYTES: u64 = 4 << 20;
/// sled's own lock can outlast its closing: in its background threads, or in a child that has yet to exec.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Disk {
    path: PathBuf,
    /// The open database. It is dropped after a failure, since sled then refuses writes until it is reopened.
    open: Option<(sled::Db, File)>,
}

impl Disk {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, open: None }
    }

    fn with<T>(&mut self, work: impl FnOnce(&sled::Db, &File) -> io::Result<T>) -> io::Result<T> {
        let (db, file) = self.open.take().map_or_else(|| open(&self.path), Ok)?;
        let done = work(&db, &file)?;
        self.open = Some((db, file));
        Ok(done)
    }
}

fn open(path: &Path) -> io::Result<(sled::Db, File)> {
    // A kill or a full disk leaves half a snapshot, which sled would take for the newest and give up on.
    for snapshot in snapshots(path)? {
        if snapshot.extension().is_some_and(|it| it == "generating") {
            fs::remove_file(snapshot)?;
        }
    }
    let deadline = Instant::now() + LOCK_TIMEOUT;
    let db = loop {
        match sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()
        {
            Err(error)
                if error.to_string().contains("could not acquire lock")
                    && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            opened => break opened.map_err(plain)?,
        }
    };
    for snapshot in snapshots(path)? {
        fs::set_permissions(snapshot, Permissions::from_mode(0o600))?;
    }
    // The last server may have died between a write and its sync, and that write now counts as made.
    let file = File::open(path.join("db"))?;
    file.sync_data()?;
    File::open(path)?.sync_all()?;
    Ok((db, file))
}

fn snapshots(path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for file in fs::read_dir(path)? {
        let file = file?;
        if file.file_name().as_encoded_bytes().starts_with(b"snap.") {
            found.push(file.path());
        }
    }
    Ok(found)
}

fn plain(error: sled::Error) -> io::Error {
    match error {
        sled::Error::Corruption { .. } => {
            io::Error::other("its files are damaged; import an export into a new state folder")
        }
        other => other.into(),
    }
}

/// The key of one chunk of a value. All chunks are full but the last, which may be empty.
fn chunk_key(key: &str, index: u32) -> Vec<u8> {
    [key.as_bytes(), &[0], &index.to_be_bytes()].concat()
}

fn read(db: &sled::Db, key: &str) -> io::Result<Option<Vec<u8>>> {
    let mut value = Vec::new();
    for index in 0.. {
        let Some(chunk) = db.get(chunk_key(key, index))? else { break };
        value.extend_from_slice(&chunk);
        if chunk.len() < CHUNK_BYTES {
            return Ok(Some(value));
        }
    }
    if value.is_empty() {
        Ok(None)
    } else {
        Err(io::Error::other(format!("the value of {key} lacks its end")))
    }
}

impl Disk {
    pub(super) fn get(&mut self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.with(|db, _| read(db, key))
    }

    /// Shows `visit` the pairs whose keys start with `prefix`, from the key `from` on, until it returns false.
    pub(super) fn scan(
        &mut self,
        prefix: &str,
        from: &str,
        visit: &mut dyn FnMut(String, Vec<u8>) -> io::Result<bool>,
    ) -> io::Result<()> {
        self.with(|db, _| {
            let mut value = Vec::new();
            for pair in db.range(from.max(prefix)..) {
                let (key, chunk) = pair?;
                if !key.starts_with(prefix.as_bytes()) {
                    break;
                }
                value.extend_from_slice(&chunk);
                let name = str::from_utf8(&key[..key.len().saturating_sub(5)]);
                if chunk.len() < CHUNK_BYTES
                    && !visit(name.map_err(io::Error::other)?.into(), std::mem::take(&mut value))?
                {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Makes all of `changes` or none, durably. `None` removes.
    pub(super) fn apply(&mut self, changes: &BTreeMap<String, Option<Vec<u8>>>) -> io::Result<()> {
        self.with(|db, file| {
            let mut batch = sled::Batch::default();
            for (key, value) in changes {
                let mut index = 0;
                if let Some(value) = value {
                    let end = (value.len() % CHUNK_BYTES == 0).then_some(&[][..]);
                    for chunk in value.chunks(CHUNK_BYTES).chain(end) {
                        batch.insert(chunk_key(key, index), chunk);
                        index += 1;
                    }
                }
                while db.contains_key(chunk_key(key, index))? {
                    batch.remove(chunk_key(key, index));
                    index += 1;
                }
            }
            db.apply_batch(batch)?;
            db.flush()?;
            file.sync_data()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_snapshot_does_not_lose_the_store() {
        let folder = tempfile::tempdir().unwrap();
        Disk::new(folder.path().into()).apply(&[("k".into(), Some("v".into()))].into()).unwrap();
        fs::write(folder.path().join("snap.00000000000FFFFF.generating"), "").unwrap();
        assert_eq!(Disk::new(folder.path().into()).get("k").unwrap(), Some("v".into()));
    }
}
