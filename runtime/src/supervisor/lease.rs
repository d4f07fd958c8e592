//! Takes the right to run a job, and writes the first records of its run.

use std::sync::Arc;

use flyball_actors::bus::event::Events;
use flyball_actors::journal::{JobLog, Past, TimedRecord};
use flyball_actors::record::Record;
use flyball_actors::record::ending::Ending;
use flyball_actors::store::StoreError;
use flyball_actors::telemetry::CUSTOM;
use flyball_policies::document::Fault;
use flyball_policies::privacy::Mode;
use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::Supervisor;
use super::queues::{MAX_WAITING, QueuePlace};
use super::running::{Outcome, Running};
use crate::error::Error;
use crate::job::Job;
use crate::job::id::check_id;
use crate::net::random::random_hex;
use crate::plan::{LogPrivacy, Planned};
use crate::telemetry::{self, RunStart};

/// The exclusive right to run a job, with the job's records so far.
pub(super) struct JobLease {
    pub(super) log: JobLog,
    pub(super) past: Past,
    pub(super) events: Events,
    pub(super) permit: OwnedSemaphorePermit,
    pub(super) place: QueuePlace,
}

impl JobLease {
    /// Begins the run's trace. This comes before the first record, so that each record has the
    /// trace's id.
    fn observe(&self, Planned { settings, hosting, .. }: &Planned) {
        let model = settings.model.as_ref();
        let start = RunStart {
            name: &settings.name,
            scope: settings.scope.as_deref(),
            provider: model.map_or(CUSTOM, |model| model.provider.as_str()),
            model: model.map(|model| model.name.as_str()).filter(|name| !name.is_empty()),
            redacts: settings.privacy.mode != Mode::Warn,
            past: &self.past,
            one_trace: hosting.in_cluster,
            submitted: hosting.trace.as_ref(),
        };
        telemetry::observe(&self.log, &start);
    }

    /// Begins the run's trace, and appends its first record.
    pub(super) fn open(
        &mut self,
        planned: &Planned,
        LogPrivacy { redactor, classes }: LogPrivacy,
        record: Record,
    ) {
        self.log.protect(redactor, &self.past);
        self.observe(planned);
        std::iter::once(record).chain(classes).for_each(|record| self.append(record));
    }

    /// Like [`open`](Self::open), for a job that continues the conversation in `other`. The job
    /// inherits that conversation's taint, classes and redacted values.
    pub(super) fn open_after(
        &mut self,
        planned: &Planned,
        privacy: LogPrivacy,
        record: Record,
        other: &[TimedRecord],
    ) {
        self.observe(planned);
        self.log.protect(privacy.redactor, other);
        let last_call =
            other.iter().rposition(|it| matches!(it.record, Record::CallStarted { .. }));
        let binding = other.iter().enumerate().filter(|(at, entry)| match entry.record {
            Record::ValuesHeld { .. } | Record::TakenIn(_) | Record::ClassedRead { .. } => true,
            Record::ClassesFound { .. } => true,
            // No later call has turned these notices into taint yet.
            Record::SandboxNoticed(_) => Some(*at) > last_call,
            _ => false,
        });
        let binding = binding.map(|(_, entry)| entry.record.clone());
        std::iter::once(record)
            .chain(binding)
            .chain(privacy.classes)
            .for_each(|it| self.append(it));
    }

    pub(super) fn append(&mut self, record: Record) {
        self.log.append(record.clone());
        self.past.push(TimedRecord { time: Timestamp::now(), record });
    }

    /// Returns the handle on a run that has already ended.
    pub(super) fn ended(self, ending: Ending) -> Running {
        let (ended, receiver) = oneshot::channel();
        _ = ended.send(Outcome::new(self.log.job(), ending));
        let job = Arc::clone(self.log.job());
        Running { job, events: self.events, control: None, ending: receiver }
    }
}

impl Supervisor {
    /// Takes the lease of a job that the store does not know yet.
    pub(super) async fn new_lease(&self, job: &Job) -> Result<JobLease, Error> {
        let id = job.id.clone().map_or_else(|| random_hex(6), Ok)?;
        let in_use = || Error::IdInUse(id.clone());
        if job.id.is_some() && self.journal().job(&id).await?.is_some() {
            return Err(in_use());
        }
        match self.lease(&id).await {
            Ok(lease) if lease.past.is_empty() => Ok(lease),
            Ok(_) | Err(Error::Running(_)) => Err(in_use()),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn lease(&self, id: &str) -> Result<JobLease, Error> {
        self.lease_from(self.0.queues.try_join(id), id).await
    }

    /// Takes the lease of a conversation, once its earlier runs have ended.
    pub(super) async fn next_lease(&self, id: &str) -> Result<JobLease, Error> {
        let full = || Fault::new("message", format!("{MAX_WAITING} wait for the job already"));
        self.lease_from(self.0.queues.join(id).await.ok_or_else(full)?, id).await
    }

    async fn lease_from(&self, place: QueuePlace, id: &str) -> Result<JobLease, Error> {
        check_id(id)?;
        let failure = self.0.closing.is_cancelled().then(|| "the Supervisor was shut down".into());
        if let Some(cause) = failure.or_else(|| self.0.actors.failure()) {
            return Err(StoreError::Down(cause).into());
        }
        let permit = Arc::clone(&self.0.job_slots).try_acquire_owned();
        let permit = permit.map_err(|_| Error::TooManyJobs(self.0.max_jobs))?;
        let log = self.journal().log(id).await?.ok_or_else(|| Error::Running(id.into()))?;
        Ok(JobLease {
            past: self.journal().recall(id).await?,
            events: log.subscribe(),
            log,
            permit,
            place,
        })
    }
}
