//! Captured content, which is raw data: it is kept apart from the entries, and goes with its jobs.
//!
//! A job pins the captures that its entries name. What no pin leads to is removed by a sweep, which
//! removes only while no capture is under way, since a capture's objects arrive before its pin.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD as BASE64;

use super::folder::Lock;
use super::protocol::{Get, Keep, Present, Request, Scan};
use super::storage::RowChanges;
use super::{Store, keys, suspend};
use crate::record::hash::Hash;
use crate::workspace::undo::{ObjectStore, Objects, reachable};

/// A smaller object is not compressed, since setting up the compressor costs more than it saves.
const DEFLATE_FROM_BYTES: usize = 512;
/// A smaller batch is sent whole, since asking which objects are missing would cost more.
const ASK_FROM_BYTES: usize = 64 << 10;

/// How many objects a sweep removes before it lets captures go on, and for how long.
const SWEPT_AT_ONCE: usize = 1000;
const SWEEP_PAUSE: Duration = Duration::from_millis(20);

/// These methods block, and must not be called from an async task.
impl Store {
    /// Opens the captured content, for reading and for `job` to add to. Nothing is removed while it is open.
    pub fn objects(&self, job: &str) -> io::Result<Objects> {
        let _lock = Some(self.folder.lock_objects(false)?);
        Ok(Objects::new(StoredObjects { store: self.clone(), job: job.to_owned(), _lock }))
    }

    /// Removes the captured content that no job needs any more.
    pub fn sweep(&self) -> io::Result<()> {
        let objects =
            Objects::new(StoredObjects { store: self.clone(), job: String::new(), _lock: None });
        let (mut marked, mut needed, mut unneeded) = (HashSet::new(), HashSet::new(), Vec::new());
        let mut mark_new_pins = |needed: &mut HashSet<Hash>| {
            let mut roots = self.pinned()?;
            roots.retain(|root| marked.insert(*root));
            reachable(&objects, &roots).map(|found| needed.extend(found))
        };
        let is_needed = |key: &str, needed: &HashSet<Hash>| {
            key[keys::OBJECTS.len()..].parse().is_ok_and(|it| needed.contains(&it))
        };
        mark_new_pins(&mut needed)?;
        self.each_page(keys::OBJECTS, |page| {
            unneeded.extend(page.into_iter().filter(|key| !is_needed(key, &needed)));
            Ok(())
        })?;
        for batch in unneeded.chunks(SWEPT_AT_ONCE) {
            std::thread::sleep(SWEEP_PAUSE);
            // Every capture waits for this lock, so the process is not suspended with it.
            let (_not_suspended, _lock) = (suspend::postpone(), self.folder.lock_objects(true)?);
            mark_new_pins(&mut needed)?;
            let gone = batch.iter().filter(|key| !is_needed(key, &needed));
            self.keep(gone.map(|key| (key.clone(), None)).collect())?;
        }
        Ok(())
    }

    fn pinned(&self) -> io::Result<Vec<Hash>> {
        let mut roots = Vec::new();
        self.each_page(keys::PINS, |page| {
            for key in page {
                roots.push(
                    key.rsplit('/').next().unwrap_or_default().parse().map_err(io::Error::other)?,
                );
            }
            Ok(())
        })?;
        Ok(roots)
    }

    /// The last whole capture of this folder that was noted, if its job is still kept.
    pub(crate) fn last_capture(&self, workspace: &Path) -> io::Result<Option<Hash>> {
        let Some(pin) = self.value(keys::last_capture(workspace))? else { return Ok(None) };
        Ok(self.value(pin.clone())?.and_then(|_| pin.rsplit('/').next()?.parse().ok()))
    }

    pub(crate) fn note_capture(
        &self,
        workspace: &Path,
        job: &str,
        capture: Hash,
    ) -> io::Result<()> {
        self.keep([(keys::last_capture(workspace), Some(keys::pin(job, capture)))].into())
    }

    fn each_page(
        &self,
        prefix: &str,
        mut visit: impl FnMut(Vec<String>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut after = String::new();
        loop {
            let rows = self.request(Scan { prefix: prefix.to_owned(), after })?;
            let Some((last, _)) = rows.last() else { return Ok(()) };
            after = last.clone();
            visit(rows.into_iter().map(|(key, _)| key).collect())?;
        }
    }

    fn value(&self, key: String) -> io::Result<Option<String>> {
        self.request(Get { key })
    }

    fn keep(&self, rows: RowChanges) -> io::Result<()> {
        if !rows.is_empty() {
            self.request(Keep { rows })?;
        }
        Ok(())
    }

    fn request<R: Request>(&self, request: R) -> io::Result<R::Response> {
        self.ask_blocking(request).map_err(io::Error::other)
    }
}

struct StoredObjects {
    store: Store,
    job: String,
    _lock: Option<Lock>,
}

impl ObjectStore for StoredObjects {
    fn keep(&self, objects: BTreeMap<Hash, Vec<u8>>, roots: &[Hash]) -> io::Result<()> {
        let mut objects: BTreeMap<_, _> =
            objects.into_iter().map(|(hash, bytes)| (keys::object(hash), bytes)).collect();
        if objects.values().map(Vec::len).sum::<usize>() >= ASK_FROM_BYTES {
            for key in self.store.request(Present { keys: objects.keys().cloned().collect() })? {
                objects.remove(&key);
            }
        }
        let rows = objects.into_iter().map(|(key, bytes)| (key, Some(encode(&bytes))));
        let pins = roots.iter().map(|root| (keys::pin(&self.job, *root), Some("null".to_owned())));
        self.store.keep(rows.chain(pins).collect())
    }

    fn get(&self, hash: Hash) -> io::Result<Option<Vec<u8>>> {
        Ok(self.store.value(keys::object(hash))?.as_deref().and_then(decode))
    }
}

/// Encodes bytes as text for the storage: a letter for plain or deflated, then base 64.
fn encode(bytes: &[u8]) -> String {
    if bytes.len() < DEFLATE_FROM_BYTES {
        format!("p{}", BASE64.encode(bytes))
    } else {
        format!("d{}", BASE64.encode(miniz_oxide::deflate::compress_to_vec(bytes, 1)))
    }
}

fn decode(text: &str) -> Option<Vec<u8>> {
    let (form, rest) = text.split_at_checked(1)?;
    let bytes = BASE64.decode(rest).ok()?;
    if form == "p" { Some(bytes) } else { miniz_oxide::inflate::decompress_to_vec(&bytes).ok() }
}
