//! Reads whatever is intact in a damaged store, and changes nothing.
//!
//! It trusts only each message's own checksum, so it needs no snapshot, no segment header and no
//! page above a leaf. A message with one flipped bit is corrected.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::blocks;
use super::commit::{Acknowledged, Commit, Part, Sums};
use super::disk::data_folder;
use super::log::{
    Kind, Log, MAX_MESSAGE_HEADER_BYTES, Message, Pointer, SEGMENT_BYTES, SEGMENT_HEADER_BYTES,
};
use super::pages::{Node, PageTable, Pages};
use super::values::{COMMIT_KEY, VisitChunk, is_damage, join_chunks};
use crate::store::keys;

/// The smallest unit that a disk fails to read.
const SECTOR_BYTES: u64 = 4096;
/// The polynomial of CRC-32, with its bits reversed.
const POLYNOMIAL: u32 = 0xEDB8_8320;

struct Leaf {
    low: Vec<u8>,
    high: Vec<u8>,
    page: u64,
    /// The position of the page's last change.
    changed: u64,
}

pub(crate) struct Salvage {
    pages: Pages,
    /// By their lowest keys. They overlap where an older version stands in for one that is lost.
    leaves: Vec<Leaf>,
    found: Sums,
    /// The last commit that is known of, unless later ones may be unknown.
    last: Option<Commit>,
}

impl Salvage {
    pub(crate) fn open(state: &Path, is_format_1: bool) -> io::Result<Self> {
        let mut log = Log::open(&data_folder(state))?;
        let (mut table, torn_from) = find_pages(&mut log, u64::MAX);
        if let Some(end) = torn_from {
            table = find_pages(&mut log, end).0;
        }
        let (pages, mut leaves) = (Pages { log, table }, Vec::new());
        for (&page, pointers) in &pages.table {
            match read_leaf(&pages, page) {
                Ok(node) if !node.rows.is_empty() => {
                    let changed = pointers.last().map_or(0, |it| it.position);
                    leaves.push(Leaf { low: node.low, high: node.high, page, changed });
                }
                Err(error) if !is_damage(&error) => return Err(error),
                _ => {}
            }
        }
        leaves.sort_by(|a, b| a.low.cmp(&b.low));
        let salvage = Self { pages, leaves, found: Sums::default(), last: None };
        let (mut found, mut stored) = (Sums::default(), Commit::default());
        salvage.chunks(&[], &mut |key, chunk| {
            found.add(key, chunk);
            if key == COMMIT_KEY {
                stored = Commit::parse(chunk).unwrap_or_default();
            }
            Ok(true)
        })?;
        let acknowledged = Acknowledged::read(state)?.filter(|_| !is_format_1);
        let last = acknowledged
            .map(|it| if it.commit.number < stored.number { stored } else { it.commit });
        Ok(Self { found, last, ..salvage })
    }

    /// Whether all of `part` is known to have been found, as of the last acknowledged commit.
    pub(crate) fn has_all(&self, part: Part) -> bool {
        self.last.is_some_and(|last| last.sums.0[part as usize] == self.found.0[part as usize])
    }

    /// The id of the last entry that was acknowledged, if that is known.
    pub(crate) fn last_id(&self) -> Option<u64> {
        self.last.map(|it| it.last_id)
    }

    /// Shows `visit` each whole row whose key starts with `prefix`. Where an old version of a page
    /// stands in for a lost one, a row can be out of date, come twice, or have been removed.
    pub(crate) fn rows(
        &self,
        prefix: &str,
        mut visit: impl FnMut(String, String) -> io::Result<()>,
    ) -> io::Result<()> {
        let read = |each: VisitChunk<'_>| self.chunks(prefix.as_bytes(), each);
        join_chunks(read, prefix, false, &mut |key, value| {
            let rows = blocks::rows_of(&key, value).unwrap_or_default();
            // A change to a lost version of a page can leave a block under a wrong key, and out of order.
            if rows.last().is_some_and(|(last, _)| *last == key) {
                rows.into_iter().try_for_each(|(key, value)| visit(key, value))?;
            }
            Ok(true)
        })
    }

    pub(super) fn chunks(&self, from: &[u8], visit: VisitChunk<'_>) -> io::Result<()> {
        let mut leaves = self.leaves.iter().filter(|it| it.high.is_empty() || *it.high > *from);
        let mut waiting = BTreeMap::<Vec<u8>, (u64, Vec<u8>)>::new();
        loop {
            let leaf = leaves.next();
            let later = leaf.map(|leaf| waiting.split_off(&leaf.low)).unwrap_or_default();
            for (key, (_, chunk)) in std::mem::replace(&mut waiting, later) {
                if *key >= *from && !visit(&key, &chunk)? {
                    return Ok(());
                }
            }
            let Some(leaf) = leaf else { return Ok(()) };
            for (key, chunk) in read_leaf(&self.pages, leaf.page)?.rows {
                let is_its = key >= leaf.low && (leaf.high.is_empty() || key < leaf.high);
                if is_its && waiting.get(&key).is_none_or(|(changed, _)| *changed < leaf.changed) {
                    waiting.insert(key, (leaf.changed, chunk));
                }
            }
        }
    }
}

/// Reads a page. One that is no leaf has no rows.
fn read_leaf(pages: &Pages, page: u64) -> io::Result<Node> {
    let mut node = pages.node(page)?.unwrap_or_default();
    if node.is_partial {
        // Only a key that was stored whole can be trusted. Those of new entries are, in the last page.
        let tables = [keys::ENTRIES, keys::RAW_ENTRIES];
        node.rows.retain(|key, _| tables.iter().any(|it| key.starts_with(it.as_bytes())));
        node.low = node.rows.keys().next().cloned().unwrap_or_default();
    }
    Ok(node)
}

/// Finds the newest intact version of each page before the position `end`. It also gives the start
/// of the last batch, if the log ends within it.
fn find_pages(log: &mut Log, end: u64) -> (PageTable, Option<u64>) {
    let mut versions = BTreeMap::<u64, (Option<Pointer>, Vec<Pointer>)>::new();
    let (mut last_batch, mut reached) = ((0, 0), 0);
    for slot in 0..log.slots() {
        each_message(log, slot * SEGMENT_BYTES, |pointer, message| {
            reached = reached.max(pointer.position + message.len() as u64);
            match message.kind {
                _ if pointer.position >= end => {}
                Kind::Cancelled | Kind::Padding => {}
                Kind::Batch => last_batch = last_batch.max((pointer.position, message.batch_end())),
                kind => match versions.entry(message.page).or_default() {
                    (base, _) if *base > Some(pointer) => {}
                    (_, links) if kind == Kind::Link => links.push(pointer),
                    (base, links) => {
                        *base = Some(pointer);
                        links.retain(|link| *link > pointer);
                    }
                },
            }
        });
    }
    let table = versions.into_iter().map(|(page, (base, mut links))| {
        links.extend(base);
        links.sort();
        (page, links)
    });
    (table.collect(), (last_batch.1 >= reached).then_some(last_batch.0))
}

/// Shows `visit` each message in the slot at `offset` that is intact or can be corrected.
fn each_message(log: &mut Log, offset: u64, mut visit: impl FnMut(Pointer, &Message<'_>)) {
    // A sector that the disk cannot read is lost like any other damage.
    let mut bytes = log.bytes(offset, SEGMENT_BYTES).unwrap_or_else(|_| {
        let sector = |at| log.bytes(at, SECTOR_BYTES).unwrap_or(vec![0; SECTOR_BYTES as usize]);
        (offset..offset + SEGMENT_BYTES).step_by(SECTOR_BYTES as usize).flat_map(sector).collect()
    });
    let (mut at, mut is_expected) = (SEGMENT_HEADER_BYTES, true);
    while at < bytes.len() {
        let found = Message::read(&bytes[at..]).and_then(|message| {
            let position = message.segment.checked_mul(2 * SEGMENT_BYTES)? / 2 + at as u64;
            visit(Pointer { position, offset: offset + at as u64 }, &message);
            Some(message.len())
        });
        if let Some(length) = found {
            (at, is_expected) = (at + length, true);
        } else if std::mem::take(&mut is_expected)
            && let Some(bit) = correct(&mut bytes[at..])
        {
            log.corrections.insert((offset + (at + bit / 8) as u64, (bit % 8) as u8));
        } else {
            at += 1;
        }
    }
}

/// Flips the one bit that makes the message at the start of `bytes` intact, and gives its number.
fn correct(bytes: &mut [u8]) -> Option<usize> {
    let in_header = 0..8 * MAX_MESSAGE_HEADER_BYTES.min(bytes.len());
    let in_body = Message::unchecked(bytes).and_then(|it| flipped_in_body(&it));
    in_body.into_iter().chain(in_header).find(|bit| {
        bytes[bit / 8] ^= 1 << (bit % 8);
        let is_intact = Message::read(bytes).is_some();
        bytes[bit / 8] ^= u8::from(!is_intact) << (bit % 8);
        is_intact
    })
}

/// A CRC is linear, so the difference that one flipped bit makes depends only on its distance from the end.
fn flipped_in_body(message: &Message<'_>) -> Option<usize> {
    let (difference, mut of_one_bit) = (message.checksum_difference(), 1_u32);
    let bit = (0..8 * (message.body.len() + message.header.len())).rev().find(|_| {
        of_one_bit = (of_one_bit >> 1) ^ (POLYNOMIAL * (of_one_bit & 1));
        of_one_bit == difference
    })?;
    (bit < 8 * message.body.len()).then_some(8 * (4 + message.header.len()) + bit)
}
