//! The rows of the store's tables.

use std::path::PathBuf;

use flyball_policies::budget::Spent;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ending::Status;
use crate::question::ApprovalOutcome;
use crate::served::Origin;

/// A job at a glance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobSummary {
    /// Its id.
    pub id: String,
    /// The name in its settings.
    pub name: String,
    /// Its user or tenant.
    pub scope: Option<String>,
    /// The folder that it works in.
    pub workspace: PathBuf,
    /// How it came to be the service's, if it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// Where it stands.
    pub status: Status,
    /// Why its last run ended; empty if it runs or has completed.
    pub reason: String,
    /// When it can go on, if it is parked until a time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume_at: Option<Timestamp>,
    /// When it first started.
    pub started: Timestamp,
    /// When its status last changed.
    pub updated: Timestamp,
    /// What it had spent when its last run ended.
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
    /// The reason of a denial, as anyone may see it. That in `ended` is raw, for the job's door.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) denial: String,
}

/// The end of a chain.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Head {
    pub(super) seq: u64,
    pub(super) hash: String,
    /// The `seq` up to which the store's own chain vouches for this one.
    pub(super) bound: u64,
}
