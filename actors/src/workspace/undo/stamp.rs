//! Detects that an entry has changed without reading it.

use serde::{Deserialize, Serialize};

use crate::os::Stat;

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
    pub(super) fn of(&Stat { inode, size, modified, changed, .. }: &Stat) -> Self {
        Self { inode, size: size.cast_signed(), modified, changed }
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
