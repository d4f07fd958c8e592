//! What a job's workflow is given, and leaves behind. These shapes are in Temporal's history.

use flyball::Status;
use flyball::fleet::Trace;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::envelope::Envelope;

/// The workflow types, and the signals that they take.
pub(crate) const JOB: &str = "flyball.job";
pub(crate) const WAKE: &str = "wake";
pub(crate) const RECORD: &str = "flyball.record";
pub(crate) const FRAME: &str = "frame";

/// In a job's memo: its summary as it was submitted, and at last as it ended.
pub(crate) const SUMMARY: &str = "summary";
/// In a job's memo: the halt of one that ended before it started.
pub(crate) const UNSTARTED: &str = "unstarted";
/// In the memo of an approval request's record: the id of its job.
pub(crate) const ASKER: &str = "job";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Order {
    /// They are dropped once the journal has them.
    pub(crate) settings: Option<Envelope>,
    pub(crate) trace: Option<Trace>,
}

/// What a worker is asked to do for a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Shift {
    pub(crate) job: Name,
    pub(crate) order: Order,
    pub(crate) is_cancelled: bool,
}

/// An id can be used again once Temporal has forgotten its job, but not with the same first run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Name {
    pub(crate) id: String,
    pub(crate) first_run: String,
}

impl Name {
    pub(crate) fn log(&self) -> String {
        format!("flyball/journal/{}/{}", self.id, self.first_run)
    }
}

/// How a shift ended.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Rest {
    /// The next worker goes on at once.
    Moved,
    Parked {
        until: Option<Timestamp>,
        for_answer: bool,
    },
    Ended {
        status: Status,
        summary: Envelope,
    },
    Unstarted {
        status: Status,
        halt: Envelope,
    },
}

/// What the ids of the records of a queue's approval requests start with.
pub(crate) fn requests(queue: &str) -> String {
    format!("flyball/request/{queue}/")
}
