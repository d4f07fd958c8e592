//! What flyball-cluster needs of this crate. It is no part of the public API.

use std::path::PathBuf;
use std::sync::Arc;

use flyball_actors::record::ending::{Ending, Halt, ParkReason, Status};
use flyball_actors::record::service::JobOrigin;
use flyball_actors::store::Location;
use flyball_actors::store::replica::Replica;
use flyball_actors::store::rows::JobSummary;
use flyball_policies::document::{self, Fault};
use flyball_policies::privacy::{Mode, Redactor};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Error;
use crate::job::Job;
use crate::job::id::check_id;
pub use crate::net::causes::root_cause;
use crate::net::key::KeySource;
use crate::net::random::random_hex;
use crate::service::ServiceSettings;
use crate::service::job_rules::JobRules;
use crate::settings::{Settings, schedule};
use crate::supervisor::owner::OwnerView;
use crate::supervisor::{Control, Outcome, Supervisor};
use crate::telemetry::context;

/// A new job on its way to a worker.
pub struct Submission {
    /// The id that the job was given, or a random one.
    pub id: String,
    /// The job's settings, which hold no key.
    pub settings: Value,
    /// Whether the settings hold a secret or a personal value.
    pub is_private: bool,
    /// The job's summary until a worker takes it.
    pub summary: JobSummary,
}

impl Submission {
    /// Checks only what does not depend on the machine.
    pub fn of(job: &Job) -> Result<Self, Error> {
        let id = job.id.clone().map_or_else(|| random_hex(6), Ok)?;
        check_id(&id)?;
        if let Some(part) = job.program_parts().first() {
            return Err(Error::Unfit(format!("a cluster's workers lack a program's {part}")));
        }
        Self::pack(id, job.settings.clone()).map_err(|fault| job.invalid(fault))
    }

    fn pack(id: String, mut settings: Settings) -> Result<Self, Fault> {
        if settings.undo.capture == Some(true) {
            return Err(Fault::new("undo.capture", "a job in a cluster cannot be undone"));
        }
        if settings.exec.is_some() {
            let why = "another agent's process cannot move between machines; run the job with `flyball serve`";
            return Err(Fault::new("exec", why));
        }
        if settings.ask_user || !settings.external.is_empty() {
            let key = if settings.ask_user { "ask_user" } else { "external" };
            return Err(Fault::new(
                key,
                "a cluster has no way to take a reply; run the job with `flyball serve`",
            ));
        }
        settings.prompt(|_, text| text.into())?;
        settings.schedule.iter().try_for_each(|it| schedule::timetable(it).map(drop))?;
        settings.anchor(&std::env::current_dir().map_err(|it| Fault::new("workspace", it))?);
        let (value, mut privacy) = (settings.to_value()?, settings.privacy.clone());
        privacy.mode = Mode::Redact;
        let mut redactor = Redactor::new(&privacy, &[])?;
        let is_private = redactor.redact_json(&mut value.clone(), &mut Redactor::for_record);
        let (now, Settings { name, scope, workspace, .. }) = (jiff::Timestamp::now(), settings);
        let summary = document::from_value(serde_json::json!({
            "id": id, "name": name, "scope": scope, "workspace": workspace,
            "status": Status::Parked, "reason": ParkReason::Queued, "started": now, "updated": now,
            "spent": crate::Spent::default(),
        }))?;
        Ok(Self { id, settings: value, is_private, summary })
    }
}

/// The `traceparent` and `tracestate` of whoever submits a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace(String, String);

impl Trace {
    /// The trace context of this process, if it was started under one.
    pub fn current() -> Option<Self> {
        let mut fields = context::TracePosition::current()?.fields().map(|(_, value)| value);
        Some(Self(fields.next()?, fields.next().unwrap_or_default()))
    }
}

/// The rules that a worker applies to its jobs.
pub struct WorkerRules(Arc<JobRules>);

impl WorkerRules {
    /// The rules of a service with these `settings`. No job can see the `secrets`.
    pub fn new(settings: &ServiceSettings, secrets: &[PathBuf]) -> Result<Self, Error> {
        settings.validate()?;
        Ok(Self(Arc::new(JobRules::hiding(settings, secrets)?)))
    }

    /// Judges `job` as the service does one from a client, and marks it as a cluster's job.
    pub fn adopt(&self, job: Job, trace: Option<&Trace>) -> Result<Job, Error> {
        self.0.admit(&job.settings)?;
        let mut job = self.0.adopt(job, JobOrigin::Api { digest: None });
        (job.hosting.origin, job.hosting.in_cluster) = (None, true);
        job.hosting.trace = trace.and_then(|it| context::TracePosition::parse(&it.0, &it.1));
        Ok(job)
    }
}

/// A Supervisor of one job's `replica`. It has the state folder and the connections of `home`, if
/// any.
pub async fn open(replica: Replica, home: Option<&Supervisor>) -> Result<Supervisor, Error> {
    let location = Location::Replica(home.map(|it| it.folder().into()), Box::new(replica));
    match home {
        Some(home) => home.with_store(location).await,
        None => Supervisor::builder().location(location).start().await,
    }
}

/// Ends a job that has no driver as failed.
pub async fn fail(supervisor: &Supervisor, id: &str, cause: &str) -> Result<(), Error> {
    let log = supervisor.journal().log(id).await?.ok_or_else(|| Error::Running(id.into()))?;
    supervisor.end_idle(log, Halt::failed(cause)).await
}

/// The job whose [`Submission::settings`] are `text`.
pub fn submitted(text: &str) -> Result<Job, Error> {
    Ok(document::from_json::<Settings>(text)?.into())
}

/// Tells the `[[notify]]` targets of `job` that no worker could start it.
pub async fn notify_unstarted(supervisor: &Supervisor, job: &Job, error: &Error) {
    supervisor.planner().notify_unstarted(job, error).await;
}

/// Ends a run before its next step, so that another worker can go on with nothing cut short.
pub fn hand_over(control: &Control) {
    control.0.run().hand_over();
}

/// Puts the personal data of the job `id` back into an event for its owner.
pub async fn for_owner(
    supervisor: &Supervisor,
    id: &str,
    event: &mut crate::EventKind,
) -> Result<(), Error> {
    Ok(OwnerView::new(supervisor.journal(), id).restore_event(event).await?)
}

/// The outcome of a run that ended elsewhere.
pub fn outcome(job: &str, ending: Ending) -> Outcome {
    Outcome::new(job, ending)
}

/// Fetches a key. An error never holds any of it.
pub fn fetch(key: &KeySource) -> Result<String, String> {
    key.fetch()
}

/// `text` without the secrets and personal values of the built-in kinds.
pub fn redacted(text: &str) -> String {
    Redactor::default().for_record(text).into_owned()
}
