//! Who makes the calls of a step, and why a step can stop early.

use std::sync::atomic::AtomicBool;

use tokio_util::sync::CancellationToken;

use crate::record::ending::Halt;

/// Where the calls of a step come from.
#[derive(Clone, Copy)]
pub(super) struct Caller<'a> {
    /// `model`, `program`, `author`, or a tool's name.
    pub(super) name: &'a str,
    /// Whether a tool made the calls. A tool gets their results unredacted, since no model sees
    /// them.
    pub(super) nested: bool,
    /// Whether a call may park the job. A tool cannot be suspended, so the calls that it makes may
    /// not.
    pub(super) may_park: bool,
    /// Whether other conversations of the job may be making calls meanwhile.
    pub(super) is_delegated: bool,
    /// Whether an approval request of this step has timed out. The step's other requests opened at
    /// the same time, so their time is up too.
    pub(super) unanswered: &'a AtomicBool,
    /// Once this is cancelled, a call that has not started does not start.
    pub(super) cancel: Option<&'a CancellationToken>,
}

/// Why a step goes no further.
pub(super) enum StepStop {
    /// The run is over, and the open calls are given up.
    Halted(Halt),
    /// The run ends while a request is open. The request and its call stay open for the next run.
    Waiting(Halt),
}

impl<T: Into<Halt>> From<T> for StepStop {
    fn from(cause: T) -> Self {
        Self::Halted(cause.into())
    }
}
