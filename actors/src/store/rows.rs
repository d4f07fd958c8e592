//! The rows of the store's tables.

use std::path::PathBuf;

use flyball_policies::budget::Spent;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::record::approval::ApprovalOutcome;
use crate::record::ending::Status;
use crate::record::service::JobOrigin;

/// A summary of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobSummary {
    /// The job's id.
    pub id: String,
    /// The name in the job's settings.
    pub name: String,
    /// The user or tenant that the job belongs to.
    pub scope: Option<String>,
    /// The folder that the job works in.
    pub workspace: PathBuf,
    /// How the job reached the service, if the service runs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<JobOrigin>,
    /// The job's status.
    pub status: Status,
    /// Why the job's last run ended. It is empty if the job is running or has completed.
    pub reason: String,
    /// What happened and what to do, in sentences. It is empty where `reason` is.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub explanation: String,
    /// When the job can resume, if it is parked until a time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume_at: Option<Timestamp>,
    /// When the job first started.
    pub started: Timestamp,
    /// When the job's status last changed.
    pub updated: Timestamp,
    /// What the job had spent when its last run ended.
    pub spent: Spent,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct JobRow {
    pub(crate) summary: JobSummary,
    pub(crate) cancel_requested: bool,
    /// The `seq` of each posted message that the job has yet to take, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) inbox: Vec<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ApprovalRow {
    /// The id of the entry that holds the request.
    pub(crate) entry: u64,
    pub(crate) tool: String,
    pub(crate) ended: Option<(Timestamp, ApprovalOutcome)>,
    /// The redacted reason for a denial. The reason in `ended` is raw, and only the job's door reads it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) denial: String,
    /// The id of the entry that holds the approver's own arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) edit: Option<u64>,
}

/// A call that was handed outside, by the ids of the entries that hold it and its reply.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct WaitingRow {
    pub(crate) entry: u64,
    pub(crate) reply: Option<u64>,
}

/// The end of a chain.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct ChainHead {
    pub(super) seq: u64,
    pub(super) hash: String,
    /// The `seq` up to which the store's own chain vouches for this one.
    pub(super) bound: u64,
}
