//! Captured content, which is raw data: it is kept apart from the entries, and goes with its jobs.
//!
//! A job pins the captures that its entries name. What no pin leads to is removed by a sweep, which
//! waits until no capture is under way, since a capture's objects arrive before its pin.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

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

/// These methods block, and must not be called from an async task.
impl Store {
    /// Opens the captured content, for reading and for `job` to add to. No sweep runs while it is open.
    pub fn objects(&self, job: &str) -> io::Result<Objects> {
        let _lock = self.folder.lock_objects(false)?;
        Ok(Objects::new(StoredObjects { store: self.clone(), job: job.to_owned(), _lock }))
    }

    /// Removes the captured content that no job needs any more.
    pub fn sweep(&self) -> io::Result<()> {
        let _lock = self.folder.lock_objects(true)?;
        // Every capture waits for that lock.
        let _not_suspended = suspend::postpone();
        let objects =
            Objects::new(StoredObjects { store: self.clone(), job: String::new(), _lock });
        let mut roots = Vec::new();
        self.each_page(keys::PINS, |page| {
            for key in page {
                roots.push(
                    key.rsplit('/').next().unwrap_or_default().parse().map_err(io::Error::other)?,
                );
            }
            Ok(())
        })?;
        let needed = reachable(&objects, &roots)?;
        self.each_page(keys::OBJECTS, |page| {
            let is_needed = |key: &String| {
                key[keys::OBJECTS.len()..].parse().is_ok_and(|it| needed.contains(&it))
            };
            self.keep(
                page.into_iter().filter(|key| !is_needed(key)).map(|key| (key, None)).collect(),
            )
        })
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
    _lock: Lock,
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
