//! Works out, without writing, what sled would recover from its files, and whether that is whole.
//!
//! sled starts from a snapshot of its page table, which it writes as it opens, and replays the log
//! after it. If that stretch of the log provably has no hole, the check reads no more than sled does.
//! Otherwise it reads every row, and compares their checksums with those of the last commit.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::commit::{Acknowledged, Commit, Sums};
use super::log::{
    self, Kind, LAST_START, Log, Message, Pointer, Reader, SEGMENT_BYTES, SEGMENT_HEADER_BYTES,
    SegmentHeader,
};
use super::pages::{PageTable, Pages};
use super::values::{COMMIT_KEY, damaged, is_damage};

/// Files that hold every acknowledged commit.
pub(super) struct Checked {
    pub(super) pages: Pages,
    /// The last commit. For format 1, which has none, it is worked out from the rows.
    pub(super) commit: Commit,
    /// The snapshots that sled must not start from.
    pub(super) unusable: Vec<PathBuf>,
}

/// Checks sled's `folder`. A store of format 1 has no `acknowledged` commit.
pub(super) fn check(folder: &Path, acknowledged: Option<Acknowledged>) -> io::Result<Checked> {
    // A kill or a full disk leaves half a snapshot, which sled would take for the newest.
    let (mut unusable, mut finished): (Vec<_>, Vec<_>) = snapshots(folder)?
        .into_iter()
        .partition(|it| it.extension().is_some_and(|it| it == "generating"));
    finished.sort();
    let newest = finished.last().map(fs::read).transpose()?;
    let mut first_error = None;
    if let Some(snapshot) = newest.as_deref().and_then(Snapshot::parse) {
        match check_from(folder, snapshot, acknowledged) {
            Ok((pages, commit)) => return Ok(Checked { pages, commit, unusable }),
            // Without an acknowledged commit, only the snapshot can show that the log is short.
            Err(error) if is_damage(&error) && acknowledged.is_some() => first_error = Some(error),
            Err(error) => return Err(error),
        }
    }
    let (pages, commit) = check_from(folder, Snapshot::default(), acknowledged)
        .map_err(|error| first_error.unwrap_or(error))?;
    unusable.extend(finished);
    Ok(Checked { pages, commit, unusable })
}

pub(super) fn snapshots(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let files = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(found),
        files => files?,
    };
    for file in files {
        let file = file?;
        if file.file_name().as_encoded_bytes().starts_with(b"snap.") {
            found.push(file.path());
        }
    }
    Ok(found)
}

fn check_from(
    folder: &Path,
    snapshot: Snapshot,
    acknowledged: Option<Acknowledged>,
) -> io::Result<(Pages, Commit)> {
    let log = Log::open(folder)?;
    let headers = log.headers()?;
    let Recovery { table, has_holes, has_tears, end } = recover(&log, &headers, snapshot)?;
    let pages = Pages { log, table };
    let mut stored = None;
    pages.chunks(COMMIT_KEY, &mut |key, value| {
        stored = (key == COMMIT_KEY).then(|| Commit::parse(value)).transpose()?;
        Ok(false)
    })?;
    let known = acknowledged.filter(|it| it.commit.number > 0 || stored.is_some());
    let Some(Acknowledged { commit: last, layout, is_suspect }) = known else {
        if has_tears || batches_after(&pages.log, &headers, end)? > 1 {
            return Err(damaged("`db` has commits after a part that is not intact"));
        }
        let commit = Commit { sums: sums(&pages)?, ..Commit::default() };
        return Ok((pages, commit));
    };
    let commit = stored.unwrap_or_default();
    if commit.number < last.number {
        let (found, last) = (commit.number, last.number);
        return Err(damaged(format!("it holds {found} commits, and {last} were acknowledged")));
    }
    let is_in_doubt =
        is_suspect || has_tears || (has_holes && layout != Some(log::layout(&headers)));
    if (commit.number == last.number && commit != last)
        || (is_in_doubt && sums(&pages)? != commit.sums)
    {
        return Err(damaged("its rows are not those that were committed"));
    }
    Ok((pages, commit))
}

fn sums(pages: &Pages) -> io::Result<Sums> {
    let mut sums = Sums::default();
    pages.chunks(&[], &mut |key, chunk| {
        sums.add(key, chunk);
        Ok(true)
    })?;
    Ok(sums)
}

/// How many batches begin after `end` in the log. A crash can leave only one there.
fn batches_after(log: &Log, headers: &[Option<SegmentHeader>], end: u64) -> io::Result<usize> {
    let mut count = 0;
    for (slot, header) in (0..).zip(headers) {
        if header.is_none_or(|it| it.position + SEGMENT_BYTES > end) {
            let bytes = log.bytes(slot * SEGMENT_BYTES, SEGMENT_BYTES)?;
            let is_later_batch = |at: &usize| {
                Message::unchecked(&bytes[*at..]).is_some_and(|it| {
                    it.kind == Kind::Batch
                        && it.segment.saturating_mul(SEGMENT_BYTES).saturating_add(*at as u64) > end
                        && it.checksum_difference() == 0
                })
            };
            count += (0..bytes.len()).filter(is_later_batch).count();
        }
    }
    Ok(count)
}

#[derive(Default)]
struct Snapshot {
    /// The position up to which the log is in the table.
    end: u64,
    table: PageTable,
}

impl Snapshot {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (body, trailer) = bytes.split_at(bytes.len().checked_sub(12)?);
        if crc32fast::hash(body).to_le_bytes() != trailer[8..] {
            return None;
        }
        let mut rest = Reader(body);
        let (end, _active_segment) = (rest.fixed(8)?.saturating_sub(1), rest.number()?);
        let mut pages = Vec::new();
        // A free page has a count of 0, one pointer and no size.
        while let Some(count) = rest.byte() {
            let mut pointer = || {
                let (position, is_blob, offset) = (rest.fixed(8)?, rest.byte()?, rest.number()?);
                rest.take(if is_blob == 0 { 0 } else { 8 })?;
                (count == 0 || rest.number().is_some()).then_some(Pointer { position, offset })
            };
            pages.push((0..count.max(1)).map(|_| pointer()).collect::<Option<_>>()?);
        }
        Some(Self { end, table: (0..).zip(pages).collect() })
    }
}

struct Recovery {
    table: PageTable,
    /// Whether a segment is missing, which it also is after its slot was used again.
    has_holes: bool,
    /// Whether the rest of a segment was skipped, since a message in it is not intact.
    has_tears: bool,
    /// The position at which the log ends.
    end: u64,
}

/// Does what sled's `read_snapshot_or_default` does, and fails where sled would fail or panic.
fn recover(
    log: &Log,
    headers: &[Option<SegmentHeader>],
    Snapshot { end: start, mut table }: Snapshot,
) -> io::Result<Recovery> {
    let first = start - start % SEGMENT_BYTES;
    let (mut segments, mut stable) = (BTreeMap::new(), first);
    for (slot, header) in (0..).zip(headers) {
        if let Some(header) = header.filter(|it| it.position >= first) {
            stable = stable.max(header.stable);
            if segments.insert(header.position, slot * SEGMENT_BYTES).is_some() {
                return Err(damaged("`db` has a part of its log twice"));
            }
        }
    }
    // The log ends at the first tear after the last position that a header calls stable.
    let (mut end, mut next) = (0, stable - stable % SEGMENT_BYTES);
    while let Some(offset) = segments.get(&next) {
        let is_full;
        (end, is_full) = read_segment(log, next, *offset, |_, _| true)?;
        next += SEGMENT_BYTES;
        if !is_full {
            break;
        }
    }
    if end < start && (start != first || !segments.is_empty()) {
        return Err(damaged("`db` ends before the point that it had reached"));
    }
    let (mut has_holes, mut has_tears, mut expected) = (false, false, first);
    let (mut is_over, limit) = (false, end);
    for (&position, &offset) in segments.range(..limit) {
        has_holes |= std::mem::replace(&mut expected, position + SEGMENT_BYTES) != position;
        let (reached, is_full) = read_segment(log, position, offset, |pointer, message| {
            match message.kind {
                Kind::Batch => is_over = message.batch_end() >= limit,
                Kind::Cancelled | Kind::Padding => {}
                _ if pointer.position < start => {}
                Kind::Link => {
                    table.get_mut(&message.page).into_iter().for_each(|it| it.push(pointer))
                }
                _ => _ = table.insert(message.page, vec![pointer]),
            }
            !is_over
        })?;
        if is_over {
            end = reached;
            break;
        }
        has_tears |= !is_full && reached < limit;
    }
    let is_there = |pointer: &Pointer| {
        let header = headers.get((pointer.offset / SEGMENT_BYTES) as usize).copied().flatten();
        pointer.offset < log.len
            && header
                .is_some_and(|it| it.position / SEGMENT_BYTES == pointer.position / SEGMENT_BYTES)
    };
    let is_sound = |(number, (page, pointers)): (u64, (&u64, &Vec<Pointer>))| {
        number == *page && pointers.len() < usize::from(u8::MAX) && pointers.iter().all(is_there)
    };
    if !(0..).zip(&table).all(is_sound) {
        return Err(damaged("a part of `db` is missing"));
    }
    Ok(Recovery { table, has_holes, has_tears, end })
}

/// Shows `visit` the messages of a segment until it returns false. Gives the position that was
/// reached, and whether the segment ended there in order.
fn read_segment(
    log: &Log,
    position: u64,
    offset: u64,
    mut visit: impl FnMut(Pointer, &Message<'_>) -> bool,
) -> io::Result<(u64, bool)> {
    let (bytes, mut at) = (log.bytes(offset, SEGMENT_BYTES)?, SEGMENT_HEADER_BYTES);
    while at <= LAST_START {
        let pointer = Pointer { position: position + at as u64, offset: offset + at as u64 };
        match Message::read(&bytes[at..]).filter(|it| it.segment == position / SEGMENT_BYTES) {
            Some(message) if message.kind == Kind::Padding => break,
            Some(message) if visit(pointer, &message) => at += message.len(),
            _ => return Ok((pointer.position, false)),
        }
    }
    Ok((position + at as u64, true))
}
