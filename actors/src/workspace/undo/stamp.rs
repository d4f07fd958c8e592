//! Detects that an entry has changed without reading it.

use nix::sys::stat::FileStat;
use serde::{Deserialize, Serialize};

const SECOND: i64 = 1_000_000_000;

/// The metadata that changes whenever an entry does. No program can set `changed` back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct EntryStamp {
    inode: u64,
    size: i64,
    modified: i64,
    pub(super) changed: i64,
}

impl EntryStamp {
    pub(super) fn of(stat: &FileStat) -> Self {
        let nanos = |seconds: i64, nanos| seconds.wrapping_mul(SECOND).wrapping_add(nanos);
        Self {
            inode: stat.st_ino,
            size: stat.st_size,
            modified: nanos(stat.st_mtime, stat.st_mtime_nsec),
            changed: nanos(stat.st_ctime, stat.st_ctime_nsec),
        }
    }

    /// Whether any change after `now`, in nanoseconds, is sure to give another stamp.
    ///
    /// File times move in ticks: the kernel's of up to 10 ms, or a file system's of up to 2 s. An
    /// entry changed twice in one tick keeps its stamp.
    pub(super) fn is_settled(self, now: i64) -> bool {
        let tick = if self.changed % SECOND == 0 { 3 * SECOND } else { SECOND / 20 };
        self.changed.saturating_add(tick) < now
    }
}
