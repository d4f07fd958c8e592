//! What the store holds after a commit, and the file that keeps this outside sled.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::values::{COMMIT_KEY, damaged};
use crate::os::{self, FileExt};
use crate::store::keys;

const FILE: &str = "acknowledged";
/// The file holds its record twice, so that damage to one copy loses nothing.
const COPY_BYTES: usize = 128;

/// The parts of the store that have a checksum of their own, so that a repair can say which is short.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Entries,
    Raw,
    Local,
    Windows,
    /// All that follows from the entries, and the cache.
    Derived,
}

/// For each [`Part`], the sum of its chunks' checksums. A change updates it without reading the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Sums(pub(super) [u64; 5]);

impl Sums {
    pub(super) fn add(&mut self, key: &[u8], chunk: &[u8]) {
        if key != COMMIT_KEY {
            self.change(key, chunk, u64::wrapping_add);
        }
    }

    pub(super) fn remove(&mut self, key: &[u8], chunk: &[u8]) {
        self.change(key, chunk, u64::wrapping_sub);
    }

    fn change(&mut self, key: &[u8], chunk: &[u8], by: fn(u64, u64) -> u64) {
        let is_in = |table: &str| key.starts_with(table.as_bytes());
        let part = match () {
            () if is_in(keys::ENTRIES) => Part::Entries,
            () if is_in(keys::RAW) => Part::Raw,
            () if is_in(keys::LOCAL) => Part::Local,
            () if is_in(keys::WINDOWS) => Part::Windows,
            () => Part::Derived,
        };
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(key);
        hasher.update(chunk);
        let sum = &mut self.0[part as usize];
        *sum = by(*sum, (1 << 32) + u64::from(hasher.finalize()));
    }
}

/// The state of the store after one commit. Each commit writes it to sled with its changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Commit {
    pub(super) number: u64,
    /// The id of the last entry.
    pub(super) last_id: u64,
    pub(super) sums: Sums,
}

impl Commit {
    pub(super) fn parse(bytes: &[u8]) -> io::Result<Self> {
        postcard::from_bytes(bytes).map_err(|_| damaged("its last commit cannot be read"))
    }
}

/// The last commit that was acknowledged.
///
/// It is written after the commit's sync and is not synced itself. So a power cut can leave an
/// earlier one, but never one that sled may lack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::store) struct Acknowledged {
    pub(super) commit: Commit,
    /// The [layout](super::log::layout) of sled's file, if it was closed in order after that commit.
    pub(super) layout: Option<u32>,
    /// Whether a read has met damage, so that the next opening must read everything.
    pub(super) is_suspect: bool,
}

impl Acknowledged {
    /// Reads the record in the state folder, or gives `None` if it is missing or damaged.
    pub(in crate::store) fn read(state: &Path) -> io::Result<Option<Self>> {
        let bytes = match fs::read(state.join(FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        let copies = bytes.chunks_exact(COPY_BYTES).filter_map(|copy| {
            let (sum, rest) = copy.split_first_chunk()?;
            let holds = crc32fast::hash(rest).to_le_bytes() == *sum;
            postcard::from_bytes::<Self>(rest).ok().filter(|_| holds)
        });
        Ok(copies.max_by_key(|it| it.commit.number))
    }

    /// Gives a new state folder the record of an empty store, unless another process has done so.
    pub(in crate::store) fn create(state: &Path) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(state)?;
        file.write_all(&Self::default().encode()?)?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(state.join(FILE)) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
            _ => Ok(()),
        }
    }

    pub(super) fn open(state: &Path) -> io::Result<File> {
        os::private_options().write(true).create(true).truncate(false).open(state.join(FILE))
    }

    pub(super) fn write(&self, file: &File) -> io::Result<()> {
        file.write_all_at(&self.encode()?, 0)
    }

    fn encode(&self) -> io::Result<[u8; 2 * COPY_BYTES]> {
        let mut bytes = [0; 2 * COPY_BYTES];
        let (sum, rest) = bytes[..COPY_BYTES].split_at_mut(4);
        postcard::to_slice(self, rest).map_err(io::Error::other)?;
        sum.copy_from_slice(&crc32fast::hash(rest).to_le_bytes());
        bytes.copy_within(..COPY_BYTES, COPY_BYTES);
        Ok(bytes)
    }
}
