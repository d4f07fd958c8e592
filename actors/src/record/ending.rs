//! How a run of a job ends.

use std::fmt;
use std::path::PathBuf;

use flyball_policies::budget::{Limit, Spent};
use flyball_policies::named_enum;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::explanation;

named_enum! {
    /// Where a job stands.
    #[non_exhaustive]
    pub enum Status {
        /// A process is running the job.
        Running = "running",
        /// The model gave its answer.
        Completed = "completed",
        /// Something broke; the reason is the cause.
        Failed = "failed",
        /// A limit or a person stopped the job; the reason is the budget's key, `stuck`, `approval`,
        /// `hook` or `cancelled`.
        Stopped = "stopped",
        /// The job waits, with no process, for what the reason names.
        Parked = "parked",
        /// The job's process was told to end, or crashed.
        Interrupted = "interrupted",
    }
}

impl Status {
    /// Whether the job has come to an end of its own, rather than waiting to go on.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Stopped)
    }
}

named_enum! {
    /// What a parked job waits for. Its text is the `reason` that is stored and shown.
    pub enum ParkReason {
        /// An approval request of the job has no answer yet.
        Approval = "approval",
        /// The job has called `wait`. A posted message ends the wait early.
        Waiting = "waiting",
        /// A rate window or a provider has no room for the job's next request.
        RateLimited = "rate_limited",
        /// The job has yet to get its turn to run.
        Queued = "queued",
        /// A call of the job waits for its result from outside.
        Reply = "reply",
    }
}

impl ParkReason {
    /// Reads a stored status and reason. `None` if the job is not parked, or the reason is unknown.
    pub fn of(status: Status, reason: &str) -> Option<Self> {
        reason.parse().ok().filter(|_| status == Status::Parked)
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
    /// Sentences with the figures or facts behind the reason.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// Whether the job failed for want of a working disk, so that it can go on once there is one.
    #[serde(skip)]
    pub is_of_disk: bool,
}

impl Halt {
    pub const CANCELLED: &str = "cancelled";
    pub const MOVING: &str = "moving";
    pub const DISK: &str = "disk";

    pub fn new(status: Status, reason: impl fmt::Display) -> Self {
        Self {
            status,
            reason: reason.to_string(),
            resume_at: None,
            detail: String::new(),
            is_of_disk: false,
        }
    }

    #[must_use]
    pub fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    /// Says in plain sentences what happened and what to do. It is empty for a completed job.
    pub fn explanation(&self) -> String {
        let (what, advice) = explanation::of(self.status.as_str(), &self.reason);
        Vec::from_iter(
            [&what, &self.detail, &advice]
                .map(String::as_str)
                .into_iter()
                .filter(|it| !it.is_empty()),
        )
        .join(" ")
    }

    pub fn parked(reason: ParkReason, resume_at: Option<Timestamp>) -> Self {
        Self { resume_at, ..Self::new(Status::Parked, reason) }
    }

    /// The job stops because an approval request got no answer in time.
    pub fn unanswered() -> Self {
        Self::new(Status::Stopped, "approval")
    }

    pub fn by_hook(reason: &str) -> Self {
        Self::new(Status::Stopped, "hook")
            .with_detail(format!("Its reason: {}.", reason.trim_end_matches('.')))
    }

    pub fn stuck() -> Self {
        Self::new(Status::Stopped, "stuck")
    }

    /// A repair or an import has stopped the job, since it may have done more than its entries say.
    pub fn entries_lost() -> Self {
        Self::new(Status::Stopped, "entries_lost")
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
    /// The job's fresh copy of its workspace, if that is kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<PathBuf>,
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
