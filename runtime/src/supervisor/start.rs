//! Begins a run: takes the job's lease, records its start, and gives it a task.

use std::path::PathBuf;
use std::sync::Arc;

use flyball_actors::bus::event::EventKind;
use flyball_actors::gate::RunGate;
use flyball_actors::journal::{JobLog, TimedRecord};
use flyball_actors::record::Record;
use flyball_actors::record::conversation::{Message, Part, Role};
use flyball_actors::record::ending::{Ending, Halt, ParkReason, Status};
use flyball_actors::record::image::Image;
use flyball_actors::record::service::JobOrigin;
use flyball_actors::run::ledger::Ledger;
use flyball_actors::store::StoreError;
use flyball_actors::telemetry::observer::RunObserver;
use flyball_policies::document::Fault;
use flyball_policies::taint::TaintDelta;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::lease::JobLease;
use super::running::{Control, Outcome, Running};
use super::{Supervisor, stored};
use crate::driver::{self, JobState};
use crate::error::Error;
use crate::gateway;
use crate::job::Job;
use crate::net::random::random_hex;
use crate::plan::workspace_copy::{self, CopyInUse, WorkspaceCopy};
use crate::plan::{Loop, Planned, made_files};
use crate::settings::{PastMessage, Settings};

impl Supervisor {
    /// Runs a new job to its end.
    pub async fn run(&self, job: Job) -> Result<Outcome, Error> {
        Ok(self.start(job).await?.wait().await)
    }

    /// Starts a new job. The job is on disk when this returns. After an error, nothing is stored,
    /// and the job's `[[notify]]` targets are told.
    pub async fn start(&self, job: Job) -> Result<Running, Error> {
        let begun = async {
            job.require_task()?;
            self.begin(self.new_lease(&job).await?, &job, None).await
        };
        // The futures are boxed, so that a caller who then waits for the job does not keep their
        // memory.
        let started = Box::pin(begun).await;
        if let Err(error) = &started
            // A client of the service gets the error itself, and a cluster offers the job to other workers.
            && !matches!(job.hosting.origin, Some(JobOrigin::Api { .. }))
            && !job.hosting.in_cluster
        {
            Box::pin(self.planner().notify_unstarted(&job, error)).await;
        }
        started
    }

    /// Records a new job, with `message` after its task, and drives it.
    ///
    /// An `async fn` is compiled again in each crate that awaits it, with all that it calls. This and the
    /// other ways into the loop give a boxed future, so that an embedder's crate does not compile the loop.
    pub(super) fn begin<'a>(
        &'a self,
        mut lease: JobLease,
        job: &'a Job,
        message: Option<Message>,
    ) -> BoxFuture<'a, Result<Running, Error>> {
        Box::pin(async move {
            let (prompt, history) = (job.first_message()?, inherited(job)?);
            let mut copy = WorkspaceCopy::default();
            let prepared = async {
                let mut planned = self.planner().plan_new(job, &mut copy).await?;
                let (model, privacy) = self.planner().prepare(job, &mut planned, &[]).await?;
                Ok((planned.start_record()?, planned, model, privacy))
            };
            let (first, planned, model, privacy) =
                prepared.await.map_err(|error| copy.abandon(error))?;
            lease.open(&planned, privacy, first);
            planned
                .briefing_records()
                .into_iter()
                .chain(history)
                .for_each(|record| lease.append(record));
            if job.settings.input.values().any(|input| input.untrusted) {
                lease.append(Record::TakenIn(TaintDelta {
                    untrusted: true,
                    ..TaintDelta::default()
                }));
            }
            if !job.settings.input.is_empty() && !prompt.is_empty() {
                lease.append(Record::MessageReceived { message: Arc::new(prompt.into()) });
            }
            copy.keep(self.journal()).await?;
            self.drive(lease, planned, model, message).await
        })
    }

    /// Starts a new job that continues the conversation of another, whose records are `past`.
    /// `records` follow the new job's first record, and `message` follows those.
    pub(crate) fn start_after<'a>(
        &'a self,
        job: &'a Job,
        past: &'a [TimedRecord],
        records: Vec<Record>,
        message: Message,
    ) -> BoxFuture<'a, Result<Running, Error>> {
        Box::pin(async move {
            takes_messages(&job.settings)?;
            let mut lease = self.new_lease(job).await?;
            let mut planned = self.planner().plan(job, random_hex(16)?)?;
            let (model, privacy) = self.planner().prepare(job, &mut planned, past).await?;
            lease.open_after(&planned, privacy, planned.start_record()?, past);
            planned
                .briefing_records()
                .into_iter()
                .chain(records)
                .for_each(|record| lease.append(record));
            self.drive(lease, planned, model, Some(message)).await
        })
    }

    /// Gives a recorded job to its driver, or parks it if the service has queued it.
    pub(super) async fn drive(
        &self,
        mut lease: JobLease,
        planned: Planned,
        model: Loop,
        message: Option<Message>,
    ) -> Result<Running, Error> {
        if let Some(message) = message {
            lease.append(Record::MessageReceived { message: Arc::new(message) });
        }
        if planned.hosting.queued {
            let halt = Halt::parked(ParkReason::Queued, None);
            let ending = self.end_without_run(&lease.log, &lease.past, halt).await?;
            return Ok(lease.ended(ending));
        }
        let settings = planned.settings.clone();
        match model {
            Loop::Own(own) => {
                let state = lease.past.fold(JobState::apply);
                self.launch(lease, planned, |gate| driver::drive(gate, *own, settings, state)).await
            }
            Loop::Other(mut config) => {
                config.continue_from(&lease.log, &lease.past);
                self.launch(lease, planned, |gate| gateway::drive(gate, *config, settings)).await
            }
        }
    }

    /// Ends a run that has no driver.
    pub(super) async fn end_without_run(
        &self,
        log: &JobLog,
        past: &[TimedRecord],
        halt: Halt,
    ) -> Result<Ending, Error> {
        // The log may lack the job's own redactor, so the output is read from the redacted records.
        let output = JobState::of(&stored::records(self.journal(), log.job()).await?).into_output();
        let spent = Ledger::of(past).spent_at_most();
        match log.end(Ending { halt: halt.clone(), output, spent, copy: None }).await {
            failure if failure.halt.status != halt.status => {
                Err(StoreError::Down(failure.halt.reason).into())
            }
            ending => Ok(ending),
        }
    }

    /// Opens the gate, and closes it when `work` ends. A halt of the run must make `work` end.
    pub(super) async fn launch<F>(
        &self,
        JobLease { log, past, events, permit, place }: JobLease,
        Planned { plan, warnings, extensions, notifier, settings, hosting, .. }: Planned,
        work: impl FnOnce(Arc<RunGate>) -> F,
    ) -> Result<Running, Error>
    where
        F: Future<Output = (Halt, String)> + Send + 'static,
    {
        let copy = CopyInUse::of(&settings);
        if let Some(copy) = &copy {
            // A crash may have come between the job's first record and this step of its start.
            workspace_copy::mark_owned(&copy.path).map_err(Error::Workspace)?;
        }
        log.observer()
            .and_then(RunObserver::traced)
            .into_iter()
            .for_each(|record| log.append(record));
        self.journal().sync().await?;
        warnings.into_iter().for_each(|text| log.publish(EventKind::warning(text)));
        let (job, span) = (Arc::clone(log.job()), log.span());
        let made_name = made_files::name_of(&settings);
        let gate = RunGate::open(&self.0.actors, log, plan, &past);
        extensions.attach(gate.run());
        let notices = notifier.map(|it| {
            tokio::spawn(it.follow(gate.run().log.subscribe_redacted(), Arc::clone(gate.run())))
        });
        let (control, work) = (Control(Arc::clone(&gate)), Box::pin(work(Arc::clone(&gate))));
        let (shared, (ended, ending)) = (Arc::clone(&self.0), oneshot::channel());
        shared.running.insert(Arc::clone(&job), control.clone());
        let run = async move {
            let mut work = work;
            let (halt, output) = match shared.closing.run_until_cancelled(&mut work).await {
                Some(done) => done,
                None => {
                    gate.run().halt(Halt::interrupted());
                    work.await
                }
            };
            gate.run().halt(halt.clone());
            extensions.stop().await;
            shared.running.remove(gate.run().log.job());
            drop(permit);
            let is_disposable = match &copy {
                Some(copy) if halt.status == Status::Completed => is_disposable(&gate, copy).await,
                _ => false,
            };
            let copy = copy.map(|it| it.path);
            let (journal, made) = (gate.run().log.journal(), &gate.run().config.confinement.made);
            if let Err(error) = made_files::save(journal, &made_name, made).await {
                tracing::warn!(%error, "the credential files that the job made stay hidden from the next job");
            }
            // The service carries an interrupted job on, which it can once the disk has room again.
            let halt = match hosting.origin.is_some() && halt.is_of_disk {
                true => Halt::new(Status::Interrupted, Halt::DISK)
                    .with_detail(format!("The cause is that {}.", halt.reason)),
                false => halt,
            };
            let ending = gate.close(halt, output, copy.clone().filter(|_| !is_disposable)).await;
            let mut outcome = Outcome::new(gate.run().log.job(), ending);
            drop(place);
            if let Some(notices) = notices {
                outcome.warnings = notices.await.unwrap_or_else(|error| vec![error.to_string()]);
            }
            if let Some(copy) =
                copy.filter(|_| is_disposable && outcome.status == Status::Completed)
            {
                outcome.error = remove_copy(&gate.run().log, copy).await.err();
            }
            // The receiver may be gone. That loses nothing, since the ending is in the journal.
            _ = ended.send(outcome);
        };
        self.0.runs.spawn(run.instrument(span));
        Ok(Running { job, events, control: Some(control), ending })
    }
}

/// The records of the conversation that `job` takes up.
fn inherited(job: &Job) -> Result<Vec<Record>, Error> {
    let record = |(at, past): (usize, &PastMessage)| {
        let (role, text) = match past {
            PastMessage::User { text } => (Role::User, text),
            PastMessage::Assistant { text } => (Role::Assistant, text),
        };
        let why = match role {
            _ if text.trim().is_empty() => "has no text",
            Role::Assistant if at == 0 => {
                "must be the user's, since providers refuse any other start"
            }
            _ => {
                return Ok(Record::MessageInherited {
                    message: Message::new(role, vec![Part::Text(text.clone())]).into(),
                });
            }
        };
        Err(job.invalid(Fault::new(format!("history[{at}]"), why)))
    };
    job.settings
        .history
        .iter()
        .filter(|_| job.settings.exec.is_none())
        .enumerate()
        .map(record)
        .collect()
}

/// Whether the copy of a completed job can go. If that cannot be told, it stays.
async fn is_disposable(gate: &RunGate, copy: &CopyInUse) -> bool {
    // A background process could otherwise write to the copy after it was looked at.
    let judged = match gate.stop_worker().await {
        Ok(()) => copy.is_disposable(&gate.run().config.confinement.boundary).await,
        Err(halt) => Err(halt.to_string()),
    };
    judged.unwrap_or_else(|why| {
        let text = format!("the fresh copy is kept, since it could not be checked for work: {why}");
        gate.run().log.publish(EventKind::warning(text));
        false
    })
}

/// Removes the copy of a job whose ending is on disk. Any earlier, a crash would leave the job with
/// nowhere to resume. A failure goes on the job's record.
async fn remove_copy(log: &JobLog, copy: PathBuf) -> Result<(), String> {
    let removed = tokio::task::spawn_blocking(move || workspace_copy::remove(&copy)).await;
    let Err(cause) = removed.unwrap_or_else(|error| Err(error.to_string())) else { return Ok(()) };
    let record = Record::CopyNotRemoved { cause: cause.clone() };
    match log.journal().record(Some(log.job()), &record).await {
        Ok(()) => Err(cause),
        Err(error) => Err(format!("{cause}; and that is not on record: {error}")),
    }
}

pub(super) fn takes_messages(settings: &Settings) -> Result<(), Fault> {
    let why = "the job's conversation is another agent's, so Flyball cannot add to it";
    settings.exec.as_ref().map_or(Ok(()), |_| Err(Fault::new("message", why)))
}

pub(crate) fn check_message(message: &Message) -> Result<(), Fault> {
    if message.role != Role::User || message.calls().count() + message.results().count() > 0 {
        return Err(Fault::new("message", "must be from the user, with no calls or results"));
    }
    match message.text().trim() {
        _ if message.images().map(Image::size).sum::<usize>() > Image::MAX_BYTES => Err(
            Fault::new("message", "its pictures are larger than 2 MiB together; scale them down"),
        ),
        "" if message.images().next().is_none() => Err(Fault::new("message", "is empty")),
        _ => Ok(()),
    }
}
