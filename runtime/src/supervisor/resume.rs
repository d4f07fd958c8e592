//! Resumes a stored job, sends it messages, or cancels it.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use flyball_actors::gate::settle_open_calls;
use flyball_actors::journal::workspace_history::WorkspaceHistory;
use flyball_actors::journal::{JobLog, TimedRecord};
use flyball_actors::record::Record;
use flyball_actors::record::conversation::Message;
use flyball_actors::record::ending::{Ending, Halt, Status};
use flyball_actors::run::RunConfig;
use flyball_actors::store::rows::JobSummary;
use flyball_policies::document::Fault;
use futures_util::future::BoxFuture;
use jiff::Timestamp;

use super::Supervisor;
use super::lease::JobLease;
use super::running::Running;
use super::start::{check_message, takes_messages};
use super::stored::{key_and_settings, replaced_policy};
use crate::driver::JobState;
use crate::error::Error;
use crate::job::Job;
use crate::plan::{Notifier, Planned};
use crate::tools::builtin;

/// How long `cancel` waits for a job's driver to stop.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(30);
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The most messages that wait for one job.
const MAX_POSTED: usize = 64;

const LOSS_NOTICE: &str = "[The end of this conversation's record may have been lost. You may have done \
    more than it shows, so check the present state before you do anything that must not happen twice.]\n";

/// The keys that a job's record and its remembered answers are tied to.
const FIXED_KEYS: [&str; 2] = ["workspace", "scope"];

impl Supervisor {
    /// A stored job, with the settings of its last run. A program adds its tools again.
    pub async fn load(&self, id: &str) -> Result<Job, Error> {
        let (_, settings) = key_and_settings(id, &self.journal().recall(id).await?)?;
        let mut job = Job::from(settings).id(id);
        job.loaded_policy = Some(job.settings.policy.clone());
        Ok(job)
    }

    /// Resumes the stored job that has `job`'s id. A job that has completed or was cancelled
    /// repeats its ending, unless a message was posted to it.
    ///
    /// The job runs under `job`'s settings, and any change from the stored ones is audited. A policy from
    /// [`Control::set_policy`](crate::Control::set_policy) is changed only through a job from [`load`](Self::load).
    pub async fn resume(&self, job: Job) -> Result<Running, Error> {
        let id = job.id.as_deref().ok_or_else(|| Fault::new("id", "a resume needs one"))?;
        let lease = self.lease(id).await?;
        match last_ending(&lease.past) {
            Some(ending)
                if (ending.halt.status == Status::Completed
                    || ending.halt == Halt::cancelled())
                    && !has_posted_message(&lease.past) =>
            {
                Ok(repeat(lease, ending))
            }
            Some(ending)
                if matches!(ending.halt.status, Status::Stopped | Status::Failed)
                    && job.hosting.unless_finished =>
            {
                Ok(repeat(lease, ending))
            }
            _ if job.hosting.origin.is_some() || job.hosting.in_cluster => {
                self.continue_job(lease, job, None).await
            }
            _ => {
                let resumed = self.continue_job(lease, job.clone(), None).await;
                if let Err(error) = &resumed {
                    Box::pin(self.planner().notify_unstarted(&job, error)).await;
                }
                resumed
            }
        }
    }

    /// Starts a turn with `message` in the conversation that has `job`'s id.
    ///
    /// If no such job exists, `message` starts it instead of the task. Calls that an earlier run
    /// left open are not run: the model is told so. While this Supervisor runs the conversation,
    /// the call waits for that run's end, and messages that wait are taken in order.
    pub async fn send(&self, mut job: Job, message: impl Into<Message>) -> Result<Running, Error> {
        let message = message.into();
        check_message(&message)?;
        takes_messages(&job.settings)?;
        job.settings.task.clear();
        let lease = match &job.id {
            Some(id) => self.next_lease(id).await?,
            None => self.new_lease(&job).await?,
        };
        match lease.past.is_empty() {
            true => self.begin(lease, &job, Some(message)).await,
            false => self.continue_job(lease, job, Some(message)).await,
        }
    }

    /// Puts `message` into a stored job, whichever process runs it. The message is on disk on
    /// return.
    ///
    /// The model gets the message with the job's next request, and a `wait` ends early. If the run
    /// ends before that, or the job is not running, the message is kept for the next resume.
    pub async fn post(&self, id: &str, message: impl Into<Message>) -> Result<JobSummary, Error> {
        let message = message.into();
        check_message(&message)?;
        takes_messages(&self.load(id).await?.settings)?;
        let is_taken = self.journal().post(id, message, MAX_POSTED).await?;
        let job = self.journal().job(id).await?.ok_or_else(|| Error::NoSuchJob(id.into()))?;
        let full = || Fault::new("message", format!("{MAX_POSTED} wait for the job already"));
        Ok(is_taken.then_some(job).ok_or_else(full)?)
    }

    pub(super) fn continue_job<'a>(
        &'a self,
        mut lease: JobLease,
        mut job: Job,
        message: Option<Message>,
    ) -> BoxFuture<'a, Result<Running, Error>> {
        Box::pin(async move {
            let (key, earlier) = key_and_settings(lease.log.job(), &lease.past)?;
            let message = after_loss(lease.log.job(), &lease.past, message)?;
            if WorkspaceHistory::of(&lease.past).is_undone() {
                return Err(Error::Unfit(format!(
                    "the job `{}` was undone, so its conversation no longer matches its files; take \
                 that back with `undo --redo`, or go on as a new job with `undo --step --message`",
                    lease.log.job()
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
            let is_edited = job.loaded_policy.as_ref().is_some_and(|it| *it != job.settings.policy);
            if let Some((set, given)) = replaced_policy(&lease.past)?.filter(|_| !is_edited) {
                let own = &mut job.settings.policy;
                *own = if *own == given || *own == set { set } else { set.within(own) };
            }
            let may_move = !earlier.uses_workspace()
                && !job.settings.uses_workspace()
                && !has_changed_files(&lease.past);
            if may_move && !job.settings.workspace.is_dir() {
                job.settings.workspace = ".".into();
            }
            let mut planned = self.planner().plan(&job, key)?;
            planned.plan.config.first_workspace =
                lease.past.iter().find_map(|it| match &it.record {
                    Record::JobStarted { workspace, .. } => Some(workspace.clone()),
                    _ => None,
                });
            if planned.settings.exec.is_some() != earlier.exec.is_some() {
                return Err(Fault::new(
                    "exec",
                    "cannot be added or removed once the job has started",
                )
                .into());
            } else if message.is_none()
                && earlier.exec.is_none()
                && planned.settings.plugins == earlier.plugins
            {
                check_open_calls(&planned, &lease.past)?;
            }
            let changes = planned.settings.changes_from(&earlier)?;
            let mut fixed = FIXED_KEYS.into_iter().filter(|key| !(may_move && *key == "workspace"));
            if let Some(key) = fixed.find(|key| changes.iter().any(|it| it == key)) {
                return Err(Fault::new(key, "cannot change once the job has started").into());
            }
            let (model, privacy) = self.planner().prepare(&job, &mut planned, &lease.past).await?;
            let settings =
                (!changes.is_empty()).then(|| planned.settings.to_value()).transpose()?;
            lease.open(&planned, privacy, Record::JobResumed { changes, settings });
            if message.is_some() {
                let settled =
                    settle_open_calls(&lease.log, &lease.past, "a new message came first", true);
                let time = Timestamp::now();
                lease.past.extend(settled.into_iter().map(|record| TimedRecord { time, record }));
            }
            self.drive(lease, planned, model, message).await
        })
    }

    /// Ends a job as `stopped`, whether or not any process runs it, and returns its new state.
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
                    None => tokio::time::sleep(CANCEL_POLL_INTERVAL).await,
                }
            }
        };
        let freed = tokio::time::timeout(CANCEL_TIMEOUT, freed).await;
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
        settle_open_calls(&log, &past, &halt.to_string(), false);
        let events = log.subscribe_redacted();
        self.end_without_run(&log, &past, halt).await?;
        match self.notifier_of(log.job(), &past) {
            Ok(Some((notifier, config))) => notifier.send_ending(events, &log, &config).await,
            Ok(None) => {}
            Err(error) => tracing::warn!(%error, "nobody could be told of the job's ending"),
        }
        Ok(())
    }

    fn notifier_of(
        &self,
        id: &str,
        past: &[TimedRecord],
    ) -> Result<Option<(Notifier, RunConfig)>, Error> {
        let (key, settings) = key_and_settings(id, past)?;
        let Some(notifier) = Notifier::of(&settings, &mut Vec::new())? else { return Ok(None) };
        let planned = self.planner().plan_resolved(&Job::from(settings.clone()), settings, key)?;
        Ok(Some((notifier, planned.plan.config)))
    }
}

/// A job whose entries may be lost would do again what they told of. So it goes on only with a new
/// message, in front of which the model is told of the loss, and none of its open calls is run.
fn after_loss(
    id: &str,
    past: &[TimedRecord],
    message: Option<Message>,
) -> Result<Option<Message>, Error> {
    let mut is_asked = message.is_some();
    for entry in past.iter().rev() {
        match entry.record {
            Record::MessagePosted { .. } => is_asked = true,
            Record::MessageReceived { .. } | Record::JobStarted { .. } => break,
            Record::EntriesLost {} if is_asked => {
                let mut told = Message::from(LOSS_NOTICE);
                told.parts.extend(message.into_iter().flat_map(|it| it.parts));
                return Ok(Some(told));
            }
            Record::EntriesLost {} => {
                return Err(Error::Unfit(format!(
                    "the job `{id}` may have done more than is on record, since it comes from a repair \
                     or a backup; check what it did, and post it a message to let it go on"
                )));
            }
            _ => {}
        }
    }
    Ok(message)
}

/// A call that waits for a program's own tool would be lost to a resume that lacks the tool.
fn check_open_calls(planned: &Planned, past: &[TimedRecord]) -> Result<(), Error> {
    let (mut declared, mut open) = (HashSet::new(), HashMap::new());
    for entry in past {
        match &entry.record {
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

fn has_changed_files(past: &[TimedRecord]) -> bool {
    past.iter().any(|it| matches!(it.record, Record::WorkspaceChanged { paths: 1.., .. }))
}

fn has_posted_message(past: &[TimedRecord]) -> bool {
    !JobState::of(past.iter().map(|entry| &entry.record)).posted.is_empty()
}

/// How the job's last run ended, unless it crashed.
fn last_ending(past: &[TimedRecord]) -> Option<Ending> {
    let last = past.iter().rev().find_map(|entry| match &entry.record {
        Record::JobEnded(ending) => Some(Some(ending.clone())),
        Record::JobResumed { .. } => Some(None),
        _ => None,
    });
    last.flatten()
}

fn repeat(lease: JobLease, ending: Ending) -> Running {
    let output = lease.log.redacting(|redactor| {
        let mut output = ending.output.clone();
        for entry in lease.past.iter() {
            if let Record::ValuesHeld { values } = &entry.record {
                let held =
                    values.iter().filter_map(|it| Some((it.value.as_ref()?, &it.placeholder)));
                held.for_each(|(value, name)| output = output.replace(value, name));
            }
        }
        redactor.for_record(&output).into_owned()
    });
    lease.log.release(Ending { output, ..ending.clone() }, ending.clone());
    lease.ended(ending)
}
