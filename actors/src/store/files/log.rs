//! Reads the log in sled 0.34.7's `db` file, without writing to it and without trusting it.
//!
//! The file is a row of slots, each with one segment of the log. A slot is used again once no page
//! needs its segment. A segment is a header and then messages, each with a checksum.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::values::damaged;
use crate::os::FileExt;

pub(super) const SEGMENT_BYTES: u64 = 512 << 10;
pub(super) const SEGMENT_HEADER_BYTES: usize = 20;
pub(super) const MAX_MESSAGE_HEADER_BYTES: usize = 32;
/// No message starts later than this in its segment.
pub(super) const LAST_START: usize = SEGMENT_BYTES as usize - MAX_MESSAGE_HEADER_BYTES;

/// Bytes that are taken from the front, in sled's encodings.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub(super) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// A little-endian number of `count` bytes, at most 8.
    pub(super) fn fixed(&mut self, count: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        bytes[..count].copy_from_slice(self.take(count)?);
        Some(u64::from_le_bytes(bytes))
    }

    /// A number of variable length.
    pub(super) fn number(&mut self) -> Option<u64> {
        Some(match u64::from(self.byte()?) {
            small @ ..=240 => small,
            first @ ..=248 => 240 + 256 * (first - 241) + self.fixed(1)?,
            249 => 2288 + 256 * self.fixed(1)? + self.fixed(1)?,
            first => self.fixed(first as usize - 247)?,
        })
    }

    /// Bytes that follow their length.
    pub(super) fn bytes(&mut self) -> Option<&'a [u8]> {
        let count = self.number()?.try_into().ok()?;
        self.take(count)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// A write that was given up.
    Cancelled,
    /// The rest of the segment is empty.
    Padding,
    /// A batch begins. The body is the position of its end.
    Batch,
    /// The page is no longer used.
    Free,
    /// The page of sled's id counter.
    Counter,
    /// The page that names the root of each tree.
    Meta,
    /// A whole page of a tree.
    Node,
    /// A change to a page of a tree.
    Link,
}

pub(super) struct Message<'a> {
    pub(super) kind: Kind,
    /// Whether the body is only the name of the blob file that holds it.
    is_blob: bool,
    pub(super) segment: u64,
    pub(super) page: u64,
    stored_checksum: u32,
    /// The header without the checksum.
    pub(super) header: &'a [u8],
    pub(super) body: &'a [u8],
}

impl<'a> Message<'a> {
    /// The message at the start of `bytes`, if it is whole and matches its checksum.
    pub(super) fn read(bytes: &'a [u8]) -> Option<Self> {
        Self::unchecked(bytes).filter(|it| it.checksum_difference() == 0)
    }

    pub(super) fn unchecked(bytes: &'a [u8]) -> Option<Self> {
        let code = *bytes.get(4)?;
        let kind = match code {
            1 => Kind::Cancelled,
            2 => Kind::Padding,
            3 => Kind::Batch,
            4 => Kind::Free,
            5 => Kind::Counter,
            6 | 7 => Kind::Meta,
            8 | 9 => Kind::Node,
            10 | 11 => Kind::Link,
            _ => return None,
        };
        let mut rest = Reader(&bytes[5..]);
        let (length, segment, page) = (rest.number()?, rest.number()?, rest.number()?);
        Some(Self {
            kind,
            is_blob: matches!(code, 7 | 9 | 11),
            segment,
            page,
            stored_checksum: Reader(bytes).fixed(4)? as u32,
            header: &bytes[4..bytes.len() - rest.0.len()],
            body: rest.take(length.try_into().ok()?)?,
        })
    }

    /// The bits in which the stored checksum differs from that of the body and then the header.
    pub(super) fn checksum_difference(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(self.body);
        hasher.update(self.header);
        !hasher.finalize() ^ self.stored_checksum
    }

    pub(super) fn len(&self) -> usize {
        4 + self.header.len() + self.body.len()
    }

    /// For a [`Kind::Batch`], a position that the log must pass for the batch to be whole.
    pub(super) fn batch_end(&self) -> u64 {
        Reader(self.body).fixed(8).unwrap_or(u64::MAX)
    }
}

/// Where a message is: at `position` in the log, which only grows, and at `offset` in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pointer {
    pub(super) position: u64,
    pub(super) offset: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SegmentHeader {
    /// The position of the segment's start.
    pub(super) position: u64,
    /// The position up to which the log was on disk when the segment began.
    pub(super) stable: u64,
}

pub(super) struct Log {
    folder: PathBuf,
    file: Option<File>,
    pub(super) len: u64,
    /// The bits that are read inverted, each as its byte's offset and its number there.
    pub(super) corrections: BTreeSet<(u64, u8)>,
}

impl Log {
    /// Opens the log in sled's `folder`. A missing file reads as an empty one.
    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        let file = match File::open(folder.join("db")) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            file => Some(file?),
        };
        let len = file.as_ref().map(File::metadata).transpose()?.map_or(0, |it| it.len());
        Ok(Self { folder: folder.into(), file, len, corrections: BTreeSet::new() })
    }

    pub(super) fn slots(&self) -> u64 {
        self.len.div_ceil(SEGMENT_BYTES)
    }

    /// Reads `count` bytes from `offset` on, or as many as the file has.
    pub(super) fn bytes(&self, offset: u64, count: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count.min(self.len.saturating_sub(offset)) as usize];
        self.file.iter().try_for_each(|file| file.read_exact_at(&mut bytes, offset))?;
        for (at, bit) in self.corrections.range((offset, 0)..(offset + bytes.len() as u64, 0)) {
            bytes[(at - offset) as usize] ^= 1 << bit;
        }
        Ok(bytes)
    }

    /// The header in each slot, or `None` where a slot is free or its header is damaged.
    pub(super) fn headers(&self) -> io::Result<Vec<Option<SegmentHeader>>> {
        let parse = |bytes: Vec<u8>| {
            let mut rest = Reader(&bytes);
            let checksum = rest.fixed(4)? as u32;
            let holds = !crc32fast::hash(rest.0) == checksum;
            let mut next = || Some((rest.fixed(8)? as i64 ^ i64::MAX).max(0) as u64);
            Some(SegmentHeader { position: next()?, stable: next()? }).filter(|_| holds)
        };
        let header = |slot| self.bytes(slot * SEGMENT_BYTES, SEGMENT_HEADER_BYTES as u64);
        (0..self.slots()).map(|slot| header(slot).map(parse)).collect()
    }

    /// The kind and the body of the message of `page` that `pointer` leads to.
    pub(super) fn message(&self, page: u64, pointer: Pointer) -> io::Result<(Kind, Vec<u8>)> {
        let Pointer { position, offset } = pointer;
        let unreadable = || damaged(format!("the data at byte {offset} of `db` is not intact"));
        let start = self.bytes(offset, MAX_MESSAGE_HEADER_BYTES as u64)?;
        let length = start.get(5..).and_then(|it| Reader(it).number()).ok_or_else(unreadable)?;
        let bytes =
            self.bytes(offset, length.min(SEGMENT_BYTES) + MAX_MESSAGE_HEADER_BYTES as u64)?;
        let message = Message::read(&bytes)
            .filter(|it| it.page == page && it.segment == position / SEGMENT_BYTES)
            .ok_or_else(unreadable)?;
        if !message.is_blob {
            return Ok((message.kind, message.body.to_vec()));
        }
        let name = Reader(message.body).fixed(8).ok_or_else(unreadable)?.to_string();
        let blob = match fs::read(self.folder.join("blobs").join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            blob => blob?,
        };
        match blob.split_first_chunk() {
            Some((sum, rest @ [_, body @ ..])) if crc32fast::hash(rest).to_le_bytes() == *sum => {
                Ok((message.kind, body.to_vec()))
            }
            _ => Err(unreadable()),
        }
    }
}

/// A checksum of which segment is in which slot.
pub(super) fn layout(headers: &[Option<SegmentHeader>]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for header in headers {
        hasher.update(&header.map_or(u64::MAX, |it| it.position).to_le_bytes());
    }
    hasher.finalize()
}
