//! A map from keys to bytes, whose values are kept in chunks.
//!
//! sled puts a large page in a blob file that nothing syncs, so a chunk is small enough that no page
//! becomes a blob. All chunks of a value are full but the last, which may be empty.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;

use crate::store::error::StoreError;

pub(super) const CHUNK_BYTES: usize = 4096;
/// The key of sled's own copy of the last commit. It is no chunk, and no scan shows it.
pub(super) const COMMIT_KEY: &[u8] = b"m/commit";

/// New values by key; `None` removes.
pub(in crate::store) type ValueChanges = BTreeMap<String, Option<Vec<u8>>>;
/// Gets a key and its value, and says whether to go on.
pub(in crate::store) type VisitValue<'a> = &'a mut dyn FnMut(String, Vec<u8>) -> io::Result<bool>;
/// Gets a chunk's key and its bytes, and says whether to go on.
pub(super) type VisitChunk<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> io::Result<bool>;

pub(in crate::store) trait Values: Send {
    fn get(&mut self, key: &str) -> io::Result<Option<Vec<u8>>>;

    /// Shows `visit` the pairs whose keys start with `prefix`, from the key `from` on.
    fn scan(&mut self, prefix: &str, from: &str, visit: VisitValue<'_>) -> io::Result<()>;

    /// Makes all of `changes` or none.
    fn apply(&mut self, changes: &ValueChanges) -> io::Result<()>;

    /// See [`Storage::compact`](crate::store::storage::Storage::compact).
    fn compact(&mut self, _token: &str) -> io::Result<bool> {
        Ok(true)
    }

    /// See [`Storage::adopt`](crate::store::storage::Storage::adopt).
    fn adopt(&mut self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// The error for files that do not hold what was written to them.
pub(super) fn damaged(cause: impl Display) -> io::Error {
    io::Error::other(StoreError::Damaged(cause.to_string()))
}

pub(super) fn is_damage(error: &io::Error) -> bool {
    matches!(error.get_ref().and_then(|it| it.downcast_ref()), Some(StoreError::Damaged(_)))
}

pub(super) fn chunk_key(key: &str, index: u32) -> Vec<u8> {
    [key.as_bytes(), &[0], &index.to_be_bytes()].concat()
}

fn split_chunk_key(key: &[u8]) -> Option<(&str, usize)> {
    let (name, index) = key.split_last_chunk()?;
    Some((str::from_utf8(name.strip_suffix(&[0])?).ok()?, u32::from_be_bytes(*index) as usize))
}

/// Joins the chunks that `read` shows into the values whose keys start with `prefix`. A value that
/// lacks a chunk is an error if `is_strict`, and is left out otherwise.
pub(super) fn join_chunks(
    read: impl FnOnce(VisitChunk<'_>) -> io::Result<()>,
    prefix: &str,
    is_strict: bool,
    visit: VisitValue<'_>,
) -> io::Result<()> {
    let lacking = || if is_strict { Err(damaged("a value lacks a part")) } else { Ok(()) };
    let (mut name, mut value) = (String::new(), Vec::new());
    read(&mut |key, chunk| {
        if !key.starts_with(prefix.as_bytes()) {
            return Ok(false);
        } else if key == COMMIT_KEY {
            return Ok(true);
        }
        let Some((of, index)) = split_chunk_key(key) else { return lacking().map(|()| true) };
        if !value.is_empty() && of != name {
            value.clear();
            lacking()?;
        }
        if index * CHUNK_BYTES != value.len() {
            value.clear();
            return lacking().map(|()| true);
        }
        value.extend_from_slice(chunk);
        if chunk.len() < CHUNK_BYTES {
            return visit(of.into(), std::mem::take(&mut value));
        }
        of.clone_into(&mut name);
        Ok(true)
    })?;
    if value.is_empty() { Ok(()) } else { lacking() }
}
