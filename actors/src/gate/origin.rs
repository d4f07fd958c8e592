//! What the calls of one step share.

use std::sync::atomic::AtomicBool;

use crate::ending::Halt;

/// Where the calls of a step come from.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub(super) caller: &'a str,
    /// Whether a tool made them. It gets their results as they are, since no model sees them.
    pub(super) nested: bool,
    /// A tool cannot be put aside half-way, so the calls that it makes never park.
    pub(super) may_park: bool,
    /// Whether other conversations of the job may be making calls meanwhile.
    pub(super) is_delegated: bool,
    /// Whether a request of this step has timed out. The others opened with it, so their time is up too.
    pub(super) unanswered: &'a AtomicBool,
}

/// Why a step goes no further.
pub(super) enum Stop {
    /// The run is over, and the open calls are given up.
    Halted(Halt),
    /// The run ends while a request is open. The request and its call stay open for the next run.
    Waiting(Halt),
}

impl<T: Into<Halt>> From<T> for Stop {
    fn from(cause: T) -> Self {
        Self::Halted(cause.into())
    }
}
