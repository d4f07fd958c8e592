//! What the journal says of the service: where its jobs came from, its schedules and its webhooks.

use std::collections::BTreeMap;
use std::path::PathBuf;

use flyball_policies::named_enum;
use flyball_policies::schedule::Schedule;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How a job came to be the service's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobOrigin {
    /// The job was submitted, or resumed, over HTTP.
    Api {
        /// The hash of the submission, if that had an `Idempotency-Key`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        digest: Option<String>,
    },
    /// A schedule fired.
    Schedule {
        /// The schedule's name.
        name: String,
    },
    /// The program that the service is part of has started the job.
    Program,
}

/// A scheduled job's file, as the service last read it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScheduleFile {
    /// The file's stem.
    pub name: String,
    /// The path of the job file.
    pub file: PathBuf,
    /// The last schedule that the file held while it was valid.
    pub schedule: Option<Schedule>,
    /// What is wrong with the file. Nothing fires until it is repaired.
    pub fault: Option<String>,
}

impl ScheduleFile {
    #[doc(hidden)]
    pub fn new(
        name: String,
        file: PathBuf,
        schedule: Option<Schedule>,
        fault: Option<String>,
    ) -> Self {
        Self { name, file, schedule, fault }
    }
}

named_enum! {
    /// What has become of a firing.
    #[non_exhaustive]
    pub enum Fired {
        /// The firing's job has yet to start.
        Pending = "pending",
        /// The firing's job has started.
        Started = "started",
        /// The schedule says that no job runs for this firing.
        Skipped = "skipped",
        /// The firing's job could not start.
        Failed = "failed",
    }
}

/// One time that a schedule came due.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Firing {
    /// When the firing was due.
    pub due: Timestamp,
    /// How many earlier firings were passed over, counted up to 1,000.
    pub missed: u64,
    /// What has become of the firing.
    pub outcome: Fired,
    /// Why the firing was skipped, or has failed.
    pub reason: Option<String>,
    /// The id that the firing's job has, or will have.
    pub job: Option<String>,
    /// Whether a person has asked for the firing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub manual: bool,
}

impl Firing {
    #[doc(hidden)]
    pub fn pending(due: Timestamp, missed: u64, job: String) -> Self {
        Self { due, missed, outcome: Fired::Pending, reason: None, job: Some(job), manual: false }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn without_job(self, outcome: Fired, reason: String) -> Self {
        Self { outcome, reason: Some(reason), job: None, ..self }
    }
}

/// A row of the table of schedules.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScheduleRow {
    pub read: ScheduleFile,
    /// The firings up to here are accounted for.
    pub through: Timestamp,
    pub last: Option<Firing>,
    /// The firing whose job has yet to start.
    pub pending: Option<Firing>,
    /// The last job that a firing started.
    pub last_job: Option<String>,
}

/// What all jobs spent on models in some stretch of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScopeSpend {
    pub requests: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: f64,
}

impl ScopeSpend {
    pub fn add(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        // JSON cannot hold an infinity.
        self.cost_usd = f64::MAX.min(self.cost_usd + other.cost_usd);
    }
}

/// What one job spent in some stretch of time.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct JobSpend {
    /// The id of the last entry that is counted.
    pub(crate) through: u64,
    pub by_model: BTreeMap<String, ScopeSpend>,
}

/// The seconds that one [`ScopeSpend`] covers. In every time zone, a day starts on a quarter of an
/// hour.
pub const SPEND_BUCKET_SECONDS: u64 = 900;
