//! Keeps the rows that one commit adds to a growing table as one compressed value.
//!
//! sled spends a page on every dozen keys, rewrites a page several times as it fills, and reads and
//! writes a line for each page whenever it opens. So entries cost far less in blocks than one by one.
//! A block lies within one table and is kept under its last key, and no two blocks overlap.

use std::collections::BTreeMap;
use std::io;

use miniz_oxide::DataFormat;
use miniz_oxide::deflate::core::{CompressorOxide, TDEFLFlush, TDEFLStatus, compress_to_output};
use miniz_oxide::inflate::decompress_to_vec;

use super::values::{Values, damaged};
use crate::store::keys;
use crate::store::storage::{RowChanges, Storage};

/// A block ends at the first row past this size, since all of it is inflated to read one row.
const BLOCK_BYTES: usize = 16 << 10;
/// A smaller block is not compressed, since setting up the compressor costs more than it gains.
const WORTH_DEFLATING: usize = 1 << 10;
/// The lowest level that uses Huffman codes of its own, which halve the hashes.
const LEVEL: u8 = 2;

/// A block's first byte says whether the rest is compressed.
const PLAIN: u8 = 0;
const DEFLATED: u8 = 1;

/// Values by their names within the table.
type Rows = BTreeMap<String, String>;

pub(in crate::store) struct Blocks<V> {
    pub(in crate::store) values: V,
    /// The block that was read last, with its table. The next row that is asked for is likely in it.
    open: (String, Rows),
    /// A new one for each block would take 300 kB from the system each time.
    compressor: Option<Box<CompressorOxide>>,
}

impl<V: Values> Blocks<V> {
    pub(in crate::store) fn new(values: V) -> Self {
        Self { values, open: Default::default(), compressor: None }
    }

    /// The first block of `table` that ends at or after `key`, with the key that it is kept under.
    fn block_at(&mut self, table: &str, key: &str) -> io::Result<Option<(String, Rows)>> {
        let mut found = None;
        self.values.scan(table, key, &mut |last, block| {
            found = Some((last, decode(&block)?));
            Ok(false)
        })?;
        Ok(found)
    }
}

/// The table and the name of `key`, if it is kept in a block.
fn split_key(key: &str) -> Option<(&str, &str)> {
    let grows = key.starts_with(keys::ENTRIES) || key.starts_with(keys::CHAINS);
    Some(key.split_at(key.rfind('/').filter(|_| grows)? + 1))
}

impl<V: Values> Storage for Blocks<V> {
    fn get(&mut self, key: &str) -> io::Result<Option<String>> {
        let Some((table, name)) = split_key(key) else {
            return self.values.get(key)?.map(text).transpose();
        };
        if self.open.0 != table || !self.open.1.contains_key(name) {
            self.open = (table.into(), self.block_at(table, key)?.unwrap_or_default().1);
        }
        Ok(self.open.1.get(name).cloned())
    }

    fn scan(
        &mut self,
        prefix: &str,
        after: &str,
        visit: &mut dyn FnMut(String, String) -> bool,
    ) -> io::Result<()> {
        self.values.scan(prefix, after, &mut |key, value| {
            let rows = rows_of(&key, value)?.into_iter();
            Ok(rows.filter(|(key, _)| key.as_str() > after).all(|(key, value)| visit(key, value)))
        })
    }

    fn apply(&mut self, changes: RowChanges) -> io::Result<()> {
        self.open = Default::default();
        let (mut changes, mut writes) = (changes.into_iter().peekable(), BTreeMap::new());
        while let Some((key, value)) = changes.next() {
            let Some((table, _)) = split_key(&key) else {
                writes.insert(key, value.map(String::into_bytes));
                continue;
            };
            // A change before the end of its table rewrites a block. The rest begin a new one.
            let (last, mut rows) = match self.block_at(table, &key)? {
                Some((last, rows)) => (Some(last), rows),
                None => (None, Rows::new()),
            };
            let belongs = |(next, _): &(String, _)| {
                split_key(next).is_some_and(|(of, _)| of == table)
                    && last.as_ref().is_none_or(|last| next <= last)
            };
            let rest = std::iter::from_fn(|| changes.next_if(belongs));
            for (key, value) in std::iter::once((key.clone(), value)).chain(rest) {
                match (&key[table.len()..], value) {
                    (name, Some(value)) => rows.insert(name.into(), value),
                    (name, None) => rows.remove(name),
                };
            }
            writes.extend(last.map(|last| (last, None)));
            encode(rows, &mut self.compressor, |name, block| {
                drop(writes.insert(format!("{table}{name}"), Some(block)))
            })?;
        }
        self.values.apply(&writes)
    }

    fn compact(&mut self, token: &str) -> io::Result<bool> {
        self.values.compact(token)
    }

    fn adopt(&mut self) -> io::Result<()> {
        self.open = Default::default();
        self.values.adopt()
    }
}

/// The rows in the value that is kept under `key`, in order.
pub(super) fn rows_of(key: &str, value: Vec<u8>) -> io::Result<Vec<(String, String)>> {
    let Some((table, _)) = split_key(key) else { return Ok(vec![(key.into(), text(value)?)]) };
    Ok(decode(&value)?.into_iter().map(|(name, it)| (format!("{table}{name}"), it)).collect())
}

/// Cuts `rows` into blocks, and gives each with its last name.
fn encode(
    rows: Rows,
    compressor: &mut Option<Box<CompressorOxide>>,
    mut keep: impl FnMut(&str, Vec<u8>),
) -> io::Result<()> {
    let (mut block, mut rows) = (vec![PLAIN], rows.into_iter().peekable());
    while let Some(row) = rows.next() {
        block = postcard::to_extend(&row, block).map_err(io::Error::other)?;
        if block.len() >= BLOCK_BYTES || rows.peek().is_none() {
            if block.len() >= WORTH_DEFLATING {
                block = deflated(compressor.get_or_insert_default(), &block[1..])?;
            }
            keep(&row.0, std::mem::replace(&mut block, vec![PLAIN]));
        }
    }
    Ok(())
}

fn deflated(compressor: &mut CompressorOxide, plain: &[u8]) -> io::Result<Vec<u8>> {
    compressor.reset();
    compressor.set_format_and_level(DataFormat::Raw, LEVEL);
    let mut block = vec![DEFLATED];
    let (status, _) = compress_to_output(compressor, plain, TDEFLFlush::Finish, |bytes| {
        block.extend_from_slice(bytes);
        true
    });
    (status == TDEFLStatus::Done)
        .then_some(block)
        .ok_or_else(|| io::Error::other("a block could not be compressed"))
}

fn decode(block: &[u8]) -> io::Result<Rows> {
    let damaged = || damaged("a block of rows cannot be read");
    let plain = match block.split_first() {
        Some((&PLAIN, rest)) => rest.to_vec(),
        Some((&DEFLATED, rest)) => decompress_to_vec(rest).map_err(|_| damaged())?,
        _ => return Err(damaged()),
    };
    let (mut rows, mut rest) = (Rows::new(), plain.as_slice());
    while !rest.is_empty() {
        let ((name, value), after) = postcard::take_from_bytes(rest).map_err(|_| damaged())?;
        rows.insert(name, value);
        rest = after;
    }
    Ok(rows)
}

fn text(bytes: Vec<u8>) -> io::Result<String> {
    String::from_utf8(bytes).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::super::database::Database;
    use super::super::values::CHUNK_BYTES;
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
    fn rows_of_any_size_and_table_behave_as_in_a_map_and_make_no_blob() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Blocks::new(Database::open(folder.path()).unwrap());
        let (mut blocks, mut memory, mut dice) =
            (open(), Memory::default(), fastrand::Rng::with_seed(1));
        let tables = [keys::ENTRIES.into(), keys::chain("a"), keys::chain("ab"), keys::JOBS.into()];
        let sizes =
            [0, 1, 9, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 2 * CHUNK_BYTES, 150_000];
        let key = |dice: &mut fastrand::Rng, round: u64| {
            keys::numbered(dice.choice(&tables).unwrap(), dice.u64(round / 2..=round + 5))
        };
        for round in 0..60 {
            let changes = (0..dice.usize(1..12)).map(|_| {
                let size = sizes.get(dice.usize(..11));
                (
                    key(&mut dice, round),
                    size.map(|&size| (0..size).map(|_| dice.alphanumeric()).collect()),
                )
            });
            let changes: RowChanges = changes.collect();
            blocks.apply(changes.clone()).unwrap();
            memory.apply(changes.clone()).unwrap();
            for key in changes.into_keys().chain([key(&mut dice, round)]) {
                assert_eq!(blocks.get(&key).unwrap(), memory.get(&key).unwrap(), "{key}");
            }
            let (table, after) = (dice.choice(&tables).unwrap(), key(&mut dice, round));
            assert!(all(&mut blocks, table, &after) == all(&mut memory, table, &after), "{after}");
        }
        assert_eq!(std::fs::read_dir(folder.path().join("blobs")).unwrap().count(), 0);
        drop(blocks);
        assert!(all(&mut open(), "", "") == all(&mut memory, "", ""));
    }

    #[test]
    fn the_entries_of_one_commit_are_one_small_value() {
        let folder = tempfile::tempdir().unwrap();
        let mut blocks = Blocks::new(Database::open(folder.path()).unwrap());
        let row = |id| (keys::numbered(keys::ENTRIES, id), Some("entry ".repeat(10)));
        blocks.apply((1..100).map(row).collect()).unwrap();
        let mut sizes = Vec::new();
        let mut note = |_, block: Vec<u8>| {
            sizes.push(block.len());
            Ok(true)
        };
        blocks.values.scan("", "", &mut note).unwrap();
        assert!(matches!(sizes[..], [..1000]), "{sizes:?}");
    }
}
