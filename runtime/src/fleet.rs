//! What flyball-cluster needs of this crate. It is no part of the public API.

use std::path::PathBuf;
use std::sync::Arc;

use flyball_actors::ending::{Ending, Halt, Status};
use flyball_actors::served::Origin;
use flyball_actors::store::Place;
use flyball_actors::store::replica::Replica;
use flyball_actors::store::rows::JobSummary;
use flyball_policies::document::{self, Fault};
use flyball_policies::privacy::{Mode, Redactor};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Error;
use crate::job::Job;
use crate::models::KeySource;
use crate::service::ServiceSettings;
use crate::service::house::House;
use crate::settings::{Settings, schedule};
use crate::supervisor::start::{check_id, random_hex};
use crate::supervisor::{Control, Outcome, Supervisor};
use crate::telemetry::context;

/// A new job on its way to a worker.
pub struct Parcel {
    /// The id that it was given, or a random one.
    pub id: String,
    /// Its settings, which hold no key.
    pub settings: Value,
    /// Whether they hold a secret or a personal value.
    pub is_private: bool,
    /// How it stands until a worker takes it.
    pub summary: JobSummary,
}

impl Parcel {
    /// Checks only what does not depend on the machine.
    pub fn of(job: &Job) -> Result<Self, Error> {
        let id = job.id.clone().map_or_else(|| random_hex(6), Ok)?;
        check_id(&id)?;
        Self::pack(id, job.settings.clone()).map_err(|fault| job.invalid(fault))
    }

    fn pack(id: String, mut settings: Settings) -> Result<Self, Fault> {
        if settings.undo.capture == Some(true) {
            return Err(Fault::new("undo.capture", "a job in a cluster cannot be undone"));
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
            "status": Status::Parked, "reason": Halt::QUEUED, "started": now, "updated": now,
            "spent": crate::Spent::default(),
        }))?;
        Ok(Self { id, settings: value, is_private, summary })
    }
}

/// The `traceparent` and `tracestate` of whoever submits a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace(String, String);

impl Trace {
    /// This process's, if it was started under one.
    pub fn current() -> Option<Self> {
        let mut fields = context::Place::current()?.fields().map(|(_, value)| value);
        Some(Self(fields.next()?, fields.next().unwrap_or_default()))
    }
}

/// What a worker holds its jobs to.
pub struct Rules(Arc<House>);

impl Rules {
    /// Those of a service with these `settings`. No job can see the `secrets`.
    pub fn new(settings: &ServiceSettings, secrets: &[PathBuf]) -> Result<Self, Error> {
        settings.validate()?;
        Ok(Self(Arc::new(House::hiding(settings, secrets)?)))
    }

    /// Judges `job` as the service does one from a client, and makes it one of the fleet's.
    pub fn adopt(&self, job: Job, trace: Option<&Trace>) -> Result<Job, Error> {
        self.0.admit(&job.settings)?;
        let mut job = self.0.adopt(job, Origin::Api { digest: None });
        (job.hosting.origin, job.hosting.in_fleet) = (None, true);
        job.hosting.trace = trace.and_then(|it| context::Place::parse(&it.0, &it.1));
        Ok(job)
    }
}

/// A Supervisor of one job's `replica`. It has the state folder and the connections of `home`, if any.
pub async fn open(replica: Replica, home: Option<&Supervisor>) -> Result<Supervisor, Error> {
    let place = Place::Replica(home.map(|it| it.folder().into()), Box::new(replica));
    match home {
        Some(home) => home.beside(place).await,
        None => Supervisor::builder().place(place).start().await,
    }
}

/// Ends a job that has no driver as failed.
pub async fn fail(supervisor: &Supervisor, id: &str, cause: &str) -> Result<(), Error> {
    let log = supervisor.journal().log(id).await?.ok_or_else(|| Error::Running(id.into()))?;
    supervisor.end_idle(log, Halt::failed(cause)).await
}

/// Has a run end before its next step, so that another worker can go on with nothing cut short.
pub fn hand_over(control: &Control) {
    control.0.run().hand_over();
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
