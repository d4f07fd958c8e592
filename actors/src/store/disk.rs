//! Storage on sled, made durable.
//!
//! sled's `flush` only calls `sync_file_range`, which does not outlast a power cut, so its `db` file
//! is synced after it. Large pages go to blob files that nothing syncs, so values are kept in chunks
//! small enough that no page becomes a blob.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::storage::{Changes, Storage};

const CHUNK_BYTES: usize = 4096;
const CACHE_BYTES: u64 = 32 << 20;
/// sled's own lock can outlast its closing: in its background threads, or in a child that has yet to exec.
const LOCK_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Disk {
    path: PathBuf,
    /// `None` after a failure: sled refuses all writes from then on, until it is opened again.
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
    let is_new = !std::fs::metadata(path.join("db")).is_ok_and(|db| db.len() > 0);
    let deadline = Instant::now() + LOCK_WAIT;
    let db = loop {
        match sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()
        {
            Err(error)
                if error.to_string().contains("could not acquire lock")
                    && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            opened => break opened?,
        }
    };
    if is_new {
        for folder in path.ancestors().take(2) {
            File::open(folder)?.sync_all()?;
        }
    }
    Ok((db, File::open(path.join("db"))?))
}

/// A value's chunks are full but for the last, which may be empty.
fn chunk_key(key: &str, index: u32) -> Vec<u8> {
    [key.as_bytes(), &[0], &index.to_be_bytes()].concat()
}

fn text(bytes: Vec<u8>) -> io::Result<String> {
    String::from_utf8(bytes).map_err(io::Error::other)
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

impl Storage for Disk {
    fn get(&mut self, key: &str) -> io::Result<Option<String>> {
        self.with(|db, _| read(db, key)?.map(text).transpose())
    }

    fn scan(
        &mut self,
        prefix: &str,
        after: &str,
        visit: &mut dyn FnMut(String, String) -> bool,
    ) -> io::Result<()> {
        self.with(|db, _| {
            let mut value = Vec::new();
            for pair in db.range(chunk_key(after, u32::MAX).max(prefix.into())..) {
                let (key, chunk) = pair?;
                if !key.starts_with(prefix.as_bytes()) {
                    break;
                }
                value.extend_from_slice(&chunk);
                let name = key[..key.len().saturating_sub(5)].to_vec();
                if chunk.len() < CHUNK_BYTES
                    && !visit(text(name)?, text(std::mem::take(&mut value))?)
                {
                    break;
                }
            }
            Ok(())
        })
    }

    fn apply(&mut self, changes: Changes) -> io::Result<()> {
        self.with(|db, file| {
            let mut batch = sled::Batch::default();
            for (key, value) in &changes {
                let mut index = 0;
                if let Some(value) = value {
                    let end = (value.len() % CHUNK_BYTES == 0).then_some(&[][..]);
                    for chunk in value.as_bytes().chunks(CHUNK_BYTES).chain(end) {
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
    use crate::store::Memory;

    fn all(storage: &mut dyn Storage, prefix: &str, after: &str) -> Vec<(String, String)> {
        let mut pairs = Vec::new();
        let mut keep = |key, value| {
            pairs.push((key, value));
            true
        };
        storage.scan(prefix, after, &mut keep).unwrap();
        pairs
    }

    #[test]
    fn values_of_any_size_behave_as_in_a_map_and_make_no_blob() {
        let folder = tempfile::tempdir().unwrap();
        let (mut disk, mut memory) = (Disk::new(folder.path().join("sled")), Memory::default());
        let mut dice = fastrand::Rng::with_seed(1);
        let sizes = [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 2 * CHUNK_BYTES, 300_000];
        for round in 0..60 {
            let mut key = || format!("{}/{}", dice.char('a'..='b'), "k".repeat(dice.usize(1..6)));
            let (changed, after) = (key(), key());
            let value =
                sizes.get(dice.usize(..8)).map(|&size| (round % 10).to_string().repeat(size));
            disk.apply([(changed.clone(), value.clone())].into()).unwrap();
            memory.apply([(changed.clone(), value.clone())].into()).unwrap();
            assert_eq!(disk.get(&changed).unwrap(), value);
            assert_eq!(all(&mut disk, "a/", &after), all(&mut memory, "a/", &after));
        }
        assert_eq!(std::fs::read_dir(folder.path().join("sled/blobs")).unwrap().count(), 0);
        drop(disk);
        assert_eq!(
            all(&mut Disk::new(folder.path().join("sled")), "", ""),
            all(&mut memory, "", "")
        );
    }
}
