//! Sends the notices of a job that could not start.

use flyball_actors::bus::event::{Event, EventKind};
use flyball_actors::record::Record;
use flyball_actors::record::ending::{Ending, Halt};
use flyball_policies::budget::Spent;
use flyball_policies::document::Fault;
use flyball_policies::privacy::Redactor;

use super::notify::Notifier;
use super::planner::Planner;
use crate::error::Error;
use crate::job::Job;
use crate::settings::{SandboxSettings, Settings};

impl Planner {
    /// Tells the job's `[[notify]]` targets that it has failed with `error`. Nothing is stored.
    pub(crate) async fn notify_unstarted(&self, job: &Job, error: &Error) {
        // The service tries again after these, and would tell the owner each time.
        let is_retried = job.hosting.origin.is_some()
            && matches!(error, Error::Store(_) | Error::TooManyJobs(_));
        // The id then names another job, which has not failed.
        let is_taken = matches!(error, Error::IdInUse(_) | Error::Running(_));
        if job.settings.notify.is_empty() || is_retried || is_taken {
            return;
        }
        let faults =
            self.send_failure(job, error).await.unwrap_or_else(|fault| vec![fault.to_string()]);
        for fault in faults {
            tracing::warn!(fault, "nobody was told that the job could not start");
        }
    }

    async fn send_failure(&self, job: &Job, error: &Error) -> Result<Vec<String>, Error> {
        let planned = self
            .plan(job, String::new())
            .or_else(|_| self.plan(&only_notices(job), String::new()))?;
        let mut keys = planned.keys;
        let Some(notifier) = Notifier::of(&planned.settings, &mut keys)? else {
            return Ok(Vec::new());
        };
        let mut redactor = Redactor::new(&job.settings.privacy, &keys)
            .unwrap_or_else(|_: Fault| Redactor::default());
        let halt = Halt::failed(redactor.for_record(&error.to_string()))
            .with_detail("It could not start.");
        let ending = Ending { halt, output: String::new(), spent: Spent::default(), copy: None };
        let id = job.id.as_deref().unwrap_or("not started");
        let event =
            EventKind::of(Record::JobEnded(ending)).map(|kind| Event::new(Some(id.into()), kind));
        Ok(match event {
            Some(event) => notifier.send_unrecorded(&event, &planned.plan.config).await,
            None => Vec::new(),
        })
    }
}

/// The job with no more than its notices need, for when its other settings cannot be planned. Its host's
/// rules still judge it.
fn only_notices(job: &Job) -> Job {
    let Settings { name, workspace, notify, budget, sandbox, .. } = job.settings.clone();
    let workspace = if workspace.is_dir() { workspace } else { std::env::temp_dir() };
    let sandbox =
        SandboxSettings { level: sandbox.level, deny: sandbox.deny, ..SandboxSettings::default() };
    let mut reduced =
        Job::from(Settings { name, workspace, notify, budget, sandbox, ..Settings::default() });
    reduced.hosting = job.hosting.clone();
    reduced
}
