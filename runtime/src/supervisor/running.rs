//! The handles on one run of a job.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use flyball_actors::bus::event::{Event, Events};
use flyball_actors::gate::RunGate;
use flyball_actors::record::ending::{Ending, Halt, Status};
use flyball_policies::budget::Spent;
use flyball_policies::document::Fault;
use flyball_policies::policy::Policy;
use flyball_policies::rate::Standing;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use crate::error::Error;

/// How a run of a job ended. It is on disk by the time that anyone sees it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The job's id.
    pub job: String,
    /// Where the job stands now.
    pub status: Status,
    /// Why the job has that status. It is empty for a completed job.
    pub reason: String,
    /// What happened and what to do, in sentences. It is empty for a completed job.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub explanation: String,
    /// The model's last text. For a completed job, this is the answer.
    pub output: String,
    /// What the job has spent, in this run and those before.
    pub spent: Spent,
    /// What went wrong after the ending, such as a notice that was not delivered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Why the fresh copy of a completed job could not be removed. The job needs no second run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// When the job can resume, if it is parked until a time.
    pub resume_at: Option<Timestamp>,
    /// The job's fresh copy of its workspace, if that is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy: Option<std::path::PathBuf>,
}

impl Outcome {
    pub(crate) fn new(job: &str, Ending { halt, output, spent, copy }: Ending) -> Self {
        let explanation = halt.explanation();
        let Halt { status, reason, resume_at, .. } = halt;
        Self {
            job: job.into(),
            status,
            reason,
            explanation,
            output,
            spent,
            resume_at,
            copy,
            warnings: Vec::new(),
            error: None,
        }
    }

    /// The answer of a completed job that was given [`Job::output`](crate::Job::output), or a
    /// schema.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        if self.status != Status::Completed {
            return Err(Error::Ended { status: self.status, reason: self.reason.clone() });
        }
        Ok(serde_json::from_str(&self.output).map_err(|error| Fault::new("output", error))?)
    }
}

/// A job that has been started. It goes on if this is dropped.
#[derive(Debug)]
pub struct Running {
    pub(super) job: Arc<str>,
    pub(super) events: Events,
    pub(super) control: Option<Control>,
    pub(super) ending: oneshot::Receiver<Outcome>,
}

impl Running {
    /// The job's id.
    pub fn id(&self) -> &str {
        &self.job
    }

    /// The run's next event. Events start at the run's first, and the last is always `JobEnded`.
    pub async fn next_event(&mut self) -> Option<Event> {
        self.events.next().await
    }

    /// The job's controls; `None` if it had completed before, and only repeats its ending.
    pub fn control(&self) -> Option<&Control> {
        self.control.as_ref()
    }

    /// Waits for the run's end.
    pub async fn wait(self) -> Outcome {
        drop((self.events, self.control));
        let lost = Ending {
            halt: Halt::interrupted(),
            output: String::new(),
            spent: Spent::default(),
            copy: None,
        };
        self.ending.await.unwrap_or_else(|_| Outcome::new(&self.job, lost))
    }
}

/// Reads and steers a job while it runs. Cheap to clone.
#[derive(Clone)]
pub struct Control(pub(crate) Arc<RunGate>);

impl Control {
    /// Ends the job as `stopped`. What is in flight is cut, and every open call gets a result.
    pub fn cancel(&self) {
        self.0.run().halt(Halt::cancelled());
    }

    /// Ends the run as `interrupted`, as Ctrl-C does. An open approval request stays open.
    pub fn interrupt(&self) {
        self.0.run().halt(Halt::interrupted());
    }

    /// The run's events, from now on.
    pub fn events(&self) -> Events {
        self.0.run().log.subscribe()
    }

    /// What the job has spent so far.
    pub async fn spent(&self) -> Result<Spent, Error> {
        Ok(self.0.budgets().spent().await?)
    }

    /// Sets what the job has spent to zero. This is audited.
    pub async fn reset_budget(&self) -> Result<(), Error> {
        Ok(self.0.budgets().reset_budget().await?)
    }

    /// The policy in force.
    pub async fn policy(&self) -> Result<Policy, Error> {
        Ok(self.0.rules().await?.policy().clone())
    }

    /// Replaces the policy. It binds every call that has not started, also after a resume.
    pub async fn set_policy(&self, policy: Policy) -> Result<(), Error> {
        Ok(self.0.set_policy(policy).await??)
    }

    /// The state of each of the job's rate windows, by its key under `[rate_limit]`.
    pub async fn rate_limits(&self) -> Result<BTreeMap<String, Standing>, Error> {
        Ok(self.0.budgets().standings().await?)
    }

    /// Empties the window under `key`, and tells whether the job has one. This is audited.
    pub async fn reset_rate_limit(&self, key: &str) -> Result<bool, Error> {
        Ok(self.0.budgets().reset_window(key).await?)
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Control").field(self.0.run().log.job()).finish()
    }
}
