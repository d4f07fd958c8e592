//! Goes on with a stored job, or ends it.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use flyball_actors::conversation::Message;
use flyball_actors::ending::{Ending, Halt, Status};
use flyball_actors::gate::settle_open_calls;
use flyball_actors::history::History;
use flyball_actors::journal::{Fact, JobLog};
use flyball_actors::record::Record;
use flyball_actors::run::Terms;
use flyball_actors::store::rows::JobSummary;
use flyball_policies::document::{self, Fault};
use jiff::Timestamp;

use super::Supervisor;
use super::notices::Notifier;
use super::plan::Planned;
use super::running::Running;
use super::start::{Seat, check_message};
use crate::driver::JobState;
use crate::error::Error;
use crate::job::Job;
use crate::settings::Settings;
use crate::tools::builtin;

/// How long a job's driver has to heed a `cancel`, and how often that is looked at.
const HEED_WITHIN: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// The most messages that wait for one job.
const MAX_POSTED: usize = 64;

/// The keys that a job's record and its remembered answers are tied to.
const FIXED: [&str; 2] = ["workspace", "scope"];

impl Supervisor {
    /// A stored job, with the settings of its last run. A program adds its tools again.
    pub async fn load(&self, id: &str) -> Result<Job, Error> {
        let (_, settings) = key_and_settings(id, &self.journal().past(id).await?)?;
        Ok(Job::from(settings).id(id))
    }

    /// Carries on the stored job that has `job`'s id. One that has completed or was cancelled repeats
    /// its ending, unless a message was posted to it.
    ///
    /// It runs under `job`'s settings, and any change from the stored ones is audited.
    pub async fn resume(&self, job: Job) -> Result<Running, Error> {
        let id = job.id.as_deref().ok_or_else(|| Fault::new("id", "a resume needs one"))?;
        let seat = self.seat(id).await?;
        match last_ending(&seat.past) {
            Some(ending)
                if (ending.halt.status == Status::Completed
                    || ending.halt == Halt::cancelled())
                    && !has_post(&seat.past) =>
            {
                Ok(repeat(seat, ending))
            }
            Some(ending)
                if matches!(ending.halt.status, Status::Stopped | Status::Failed)
                    && job.hosting.unless_finished =>
            {
                Ok(repeat(seat, ending))
            }
            _ => self.carry_on(seat, job, None).await,
        }
    }

    /// Starts a turn with `message` in the conversation that has `job`'s id.
    ///
    /// If there is none yet, `message` opens it in the place of the task. Calls that an earlier run
    /// left open are not run: the model is told so. While this Supervisor runs the conversation, the
    /// call waits for that run's end, and messages that wait are taken in order.
    pub async fn send(&self, mut job: Job, message: impl Into<Message>) -> Result<Running, Error> {
        let message = message.into();
        check_message(&message)?;
        job.settings.task.clear();
        let seat = match &job.id {
            Some(id) => self.next_seat(id).await?,
            None => self.new_seat(&job).await?,
        };
        match seat.past.is_empty() {
            true => self.begin(seat, &job, Some(message)).await,
            false => self.carry_on(seat, job, Some(message)).await,
        }
    }

    /// Puts `message` into a stored job, whichever process runs it. It is on disk when this returns.
    ///
    /// The model gets it with the job's next request, and a `wait` ends for it. If the run ends
    /// before that, or there is none, it is kept for the next resume.
    pub async fn post(&self, id: &str, message: impl Into<Message>) -> Result<JobSummary, Error> {
        let message = message.into();
        check_message(&message)?;
        let is_taken = self.journal().post(id, message, MAX_POSTED).await?;
        let job = self.journal().job(id).await?.ok_or_else(|| Error::NoSuchJob(id.into()))?;
        let full = || Fault::new("message", format!("{MAX_POSTED} wait for the job already"));
        Ok(is_taken.then_some(job).ok_or_else(full)?)
    }

    async fn carry_on(
        &self,
        mut seat: Seat,
        mut job: Job,
        message: Option<Message>,
    ) -> Result<Running, Error> {
        let (key, earlier) = key_and_settings(seat.log.job(), &seat.past)?;
        if History::of(&seat.past).is_undone() {
            return Err(Error::Unfit(format!(
                "the job `{}` was undone, so its conversation no longer matches its files; take \
                 that back with `undo --redo`, or go on as a new job with `undo --step --message`",
                seat.log.job()
            )));
        }
        if !job.settings.task.is_empty() && job.settings.task != earlier.task {
            return Err(Fault::new("task", "cannot change once the job has started").into());
        }
        job.settings.task.clone_from(&earlier.task);
        if earlier.copied_from.is_some() && job.settings.copied_from.is_none() {
            return Err(Fault::new(
                "fresh",
                "the job works in a copy; go on from `Supervisor::load`",
            )
            .into());
        }
        if earlier.copied_from.is_some() && !earlier.workspace.exists() {
            let why = "the job's copy of its workspace is gone, as it is after `[[finish]]`";
            return Err(Error::Unfit(format!("{why}; start a new job")));
        }
        let mut planned = self.plan(&job, key)?;
        if message.is_none() && planned.settings.plugins == earlier.plugins {
            check_open_calls(&planned, &seat.past)?;
        }
        let changes = planned.settings.changes_from(&earlier)?;
        if let Some(key) = FIXED.into_iter().find(|key| changes.iter().any(|it| it == key)) {
            return Err(Fault::new(key, "cannot change once the job has started").into());
        }
        let model = self.connect(&job, &mut planned)?;
        let protection = self.protect(&job, &mut planned, &seat.past).await?;
        self.try_sandbox(&mut planned).await?;
        self.start_extensions(&job, &planned).await?;
        let settings = (!changes.is_empty()).then(|| planned.settings.to_value()).transpose()?;
        seat.observe(&planned);
        seat.open(protection, Record::JobResumed { changes, settings });
        if message.is_some() {
            let settled = settle_open_calls(&seat.log, &seat.past, "a new message came first");
            let time = Timestamp::now();
            seat.past.extend(settled.into_iter().map(|record| Fact { time, record }));
        }
        self.drive(seat, planned, model, message).await
    }

    /// Ends a job as `stopped`, wherever it runs or if it does not, and gives it as it then stands.
    ///
    /// A job that has finished is left as it is.
    pub async fn cancel(&self, id: &str) -> Result<JobSummary, Error> {
        let job = self.job(id).await?;
        if job.status.is_finished() {
            return Ok(job);
        }
        self.journal().request_cancel(id).await?;
        let freed = async {
            loop {
                match self.journal().try_log(id)? {
                    Some(log) => return Ok::<_, Error>(Some(log)),
                    None if self.job(id).await?.status.is_finished() => return Ok(None),
                    None => tokio::time::sleep(LOOK_EVERY).await,
                }
            }
        };
        let freed = tokio::time::timeout(HEED_WITHIN, freed).await;
        if let Some(log) = freed.map_err(|_| Error::Running(id.into()))?? {
            self.end_idle(log, Halt::cancelled()).await?;
        }
        self.job(id).await
    }

    /// Ends a job that has no driver with `halt`, unless it has finished.
    pub(crate) async fn end_idle(&self, log: JobLog, halt: Halt) -> Result<(), Error> {
        let past = self.journal().past(log.job()).await?;
        if last_ending(&past).is_some_and(|ending| ending.halt.status.is_finished()) {
            return Ok(());
        }
        settle_open_calls(&log, &past, &halt.to_string());
        let events = log.subscribe();
        self.end_without_run(&log, &past, halt).await?;
        match self.notifier_of(log.job(), &past) {
            Ok(Some((notifier, terms))) => notifier.tell_ending(events, &log, &terms).await,
            Ok(None) => {}
            Err(error) => tracing::warn!(%error, "nobody could be told of the job's ending"),
        }
        Ok(())
    }

    fn notifier_of(&self, id: &str, past: &[Fact]) -> Result<Option<(Notifier, Terms)>, Error> {
        let (key, settings) = key_and_settings(id, past)?;
        let Some(notifier) = Notifier::of(&settings, &mut Vec::new())? else { return Ok(None) };
        let planned = self.plan_resolved(&Job::from(settings.clone()), settings, key)?;
        Ok(Some((notifier, planned.plan.terms)))
    }
}

pub(super) fn key_and_settings(id: &str, past: &[Fact]) -> Result<(String, Settings), Error> {
    let (mut key, mut settings, mut policy) = (None, None, None);
    for fact in past {
        match &fact.record {
            Record::JobStarted { key: first, settings: stored, .. } => {
                (key, settings) = (Some(first), Some(stored));
            }
            Record::JobResumed { settings: Some(stored), .. } => {
                (settings, policy) = (Some(stored), None);
            }
            Record::PolicyChanged(changed) => policy = Some(changed),
            _ => {}
        }
    }
    let (key, settings) = key.zip(settings).ok_or_else(|| Error::NoSuchJob(id.into()))?;
    let mut settings: Settings = document::from_value(settings.clone())?;
    policy.into_iter().for_each(|policy| settings.policy = policy.clone());
    Ok((key.clone(), settings))
}

/// A call that waits for a program's own tool would be lost to a resume that lacks the tool.
fn check_open_calls(planned: &Planned, past: &[Fact]) -> Result<(), Error> {
    let (mut declared, mut open) = (HashSet::new(), HashMap::new());
    for fact in past {
        match &fact.record {
            Record::ToolDeclared { manifest, .. } => _ = declared.insert(manifest.name.as_str()),
            Record::CallRequested { subject, .. } => _ = open.insert(&subject.call, &subject.tool),
            Record::CallFinished { subject, .. } => _ = open.remove(&subject.call),
            _ => {}
        }
    }
    let present = planned.plan.verdicts();
    let mut known = HashSet::<&str>::from_iter(builtin::names());
    known.extend(present.iter().map(|(tool, _)| tool.name.as_str()));
    // The tools of MCP servers are listed later.
    let is_missing =
        |tool: &&str| declared.contains(tool) && !known.contains(tool) && !tool.contains("__");
    match open.into_values().map(String::as_str).find(is_missing) {
        Some(tool) => Err(Error::Unfit(format!(
            "the job has an open call of `{tool}`, a tool of the program that started it; \
             resume it from that program, or cancel it"
        ))),
        None => Ok(()),
    }
}

fn has_post(past: &[Fact]) -> bool {
    !JobState::of(past.iter().map(|fact| &fact.record)).posted.is_empty()
}

/// How the job's last run ended, unless it crashed.
fn last_ending(past: &[Fact]) -> Option<Ending> {
    let last = past.iter().rev().find_map(|fact| match &fact.record {
        Record::JobEnded(ending) => Some(Some(ending.clone())),
        Record::JobResumed { .. } => Some(None),
        _ => None,
    });
    last.flatten()
}

fn repeat(seat: Seat, ending: Ending) -> Running {
    seat.log.release(ending.clone());
    seat.ended(ending)
}
