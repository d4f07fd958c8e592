//! How a run of a job ends.

use std::fmt;

use flyball_policies::budget::{Limit, Spent};
use flyball_policies::named_enum;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

named_enum! {
    /// Where a job stands.
    #[non_exhaustive]
    pub enum Status {
        /// A process is driving it.
        Running = "running",
        /// The model gave its answer.
        Completed = "completed",
        /// Something broke; the reason is the cause.
        Failed = "failed",
        /// A limit or a person stopped it; the reason is the budget's key, `stuck`, `approval` or `cancelled`.
        Stopped = "stopped",
        /// It waits, with no process, for what the reason names.
        Parked = "parked",
        /// Its process was told to end, or crashed.
        Interrupted = "interrupted",
    }
}

impl Status {
    /// Whether the job has come to an end of its own, rather than waiting to go on.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Stopped)
    }
}

/// Why a job goes no further for now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Halt {
    pub status: Status,
    pub reason: String,
    /// When a parked job can go on, if it waits for a time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume_at: Option<Timestamp>,
}

impl Halt {
    pub const CANCELLED: &str = "cancelled";
    pub const QUEUED: &str = "queued";
    pub const MOVING: &str = "moving";

    pub fn new(status: Status, reason: impl fmt::Display) -> Self {
        Self { status, reason: reason.to_string(), resume_at: None }
    }

    pub fn parked(reason: &str, resume_at: Timestamp) -> Self {
        Self { resume_at: Some(resume_at), ..Self::new(Status::Parked, reason) }
    }

    pub fn stuck() -> Self {
        Self::new(Status::Stopped, "stuck")
    }

    pub fn failed(cause: impl fmt::Display) -> Self {
        Self::new(Status::Failed, cause)
    }

    pub fn completed() -> Self {
        Self::new(Status::Completed, "")
    }

    pub fn interrupted() -> Self {
        Self::new(Status::Interrupted, "interrupted")
    }

    pub fn cancelled() -> Self {
        Self::new(Status::Stopped, Self::CANCELLED)
    }
}

/// How a run ended, with the model's last words and what the job had spent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    #[serde(flatten)]
    pub halt: Halt,
    pub output: String,
    pub spent: Spent,
}

impl From<Limit> for Halt {
    fn from(limit: Limit) -> Self {
        Self::new(Status::Stopped, limit)
    }
}

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Status::Failed | Status::Completed => {
                write!(f, "the job {} ({})", self.status, self.reason)
            }
            Status::Interrupted => f.write_str("the job was interrupted"),
            _ => write!(f, "the job was {} ({})", self.status, self.reason),
        }
    }
}
