//! The inputs and results of a job's workflow. These types are stored in Temporal's history, so their formats
//! must not change.

use flyball::Status;
use flyball::cluster::Trace;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::envelope::Envelope;

/// The workflow types, and the signals that they take.
pub(crate) const JOB: &str = "flyball.job";
pub(crate) const WAKE: &str = "wake";
pub(crate) const RECORD: &str = "flyball.record";
pub(crate) const FRAME: &str = "frame";

/// The key in a job's memo for its summary: first as it was submitted, and finally as it ended.
pub(crate) const SUMMARY: &str = "summary";
/// The key in a job's memo for the reason why it ended before it started.
pub(crate) const UNSTARTED: &str = "unstarted";
/// The key for the job's id in the memo of an approval request's record.
pub(crate) const REQUESTING_JOB: &str = "job";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WorkflowInput {
    /// The job's settings, which are dropped once the journal has them.
    pub(crate) settings: Option<Envelope>,
    pub(crate) trace: Option<Trace>,
}

/// What a worker is asked to do for a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Activity {
    pub(crate) job: JobName,
    pub(crate) order: WorkflowInput,
    pub(crate) is_cancelled: bool,
}

/// Identifies a job. An id can be used again once Temporal has forgotten its job, but never with the same first
/// run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct JobName {
    pub(crate) id: String,
    pub(crate) first_run: String,
}

impl JobName {
    pub(crate) fn log(&self) -> String {
        format!("flyball/journal/{}/{}", self.id, self.first_run)
    }
}

/// How the activity that drove a job ended.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ActivityOutcome {
    /// The job was handed over, and the next worker resumes it at once.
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

/// The prefix of the workflow ids of the records of a queue's approval requests.
pub(crate) fn requests(queue: &str) -> String {
    format!("flyball/request/{queue}/")
}
