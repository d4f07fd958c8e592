//! Begins a run: takes the job's lease, records its start, and gives it a task.

use std::sync::Arc;

use flyball_actors::conventions::CUSTOM;
use flyball_actors::conversation::{Message, Role};
use flyball_actors::ending::{Ending, Halt, Status};
use flyball_actors::event::{EventKind, Events};
use flyball_actors::gate::Gate;
use flyball_actors::image::Image;
use flyball_actors::journal::{Fact, JobLog};
use flyball_actors::ledger::Ledger;
use flyball_actors::record::Record;
use flyball_actors::store::StoreError;
use flyball_actors::witness::Witness;
use flyball_policies::document::Fault;
use flyball_policies::guard::{Inspection, Origin};
use flyball_policies::privacy::Mode;
use flyball_policies::taint::Intake;
use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tracing::Instrument;

use super::Supervisor;
use super::fresh::{self, Duplicate};
use super::plan::{Planned, require_task};
use super::privacy::Protection;
use super::queues::{MAX_WAITING, Place};
use super::running::{Control, Outcome, Running};
use crate::driver::{self, Brief, JobState, Models};
use crate::error::Error;
use crate::job::Job;
use crate::telemetry::{self, Opening};

const MAX_ID_BYTES: usize = 128;

/// The right to run a job, and what its journal says.
pub(super) struct Seat {
    pub(super) log: JobLog,
    pub(super) past: Vec<Fact>,
    pub(super) events: Events,
    permit: OwnedSemaphorePermit,
    place: Place,
}

impl Seat {
    /// Begins the run's trace. This comes before its first record, so that each has the trace's id.
    pub(super) fn observe(&self, Planned { settings, hosting, .. }: &Planned) {
        let model = settings.model.as_ref();
        let opening = Opening {
            name: &settings.name,
            provider: model.map_or(CUSTOM, |model| model.provider.as_str()),
            model: model.map(|model| model.name.as_str()).filter(|name| !name.is_empty()),
            redacts: settings.privacy.mode != Mode::Warn,
            past: &self.past,
            one_trace: hosting.in_fleet,
            submitted: hosting.trace.as_ref(),
        };
        telemetry::observe(&self.log, &opening);
    }

    /// Appends the run's first record.
    pub(super) fn open(&mut self, Protection { redactor, classes }: Protection, record: Record) {
        self.log.protect(redactor, &self.past);
        std::iter::once(record).chain(classes).for_each(|record| self.append(record));
    }

    /// The same, for a job that takes up the conversation of another, and so all that it has taken in.
    pub(super) fn open_after(&mut self, protection: Protection, record: Record, other: &[Fact]) {
        self.log.protect(protection.redactor, other);
        let last_call =
            other.iter().rposition(|it| matches!(it.record, Record::CallStarted { .. }));
        let binding = other.iter().enumerate().filter(|(at, fact)| match fact.record {
            Record::ValuesHeld { .. } | Record::TakenIn(_) | Record::ClassedRead { .. } => true,
            Record::ClassesFound { .. } => true,
            // No later call has turned these into taint.
            Record::SandboxNoticed(_) => Some(*at) > last_call,
            _ => false,
        });
        let binding = binding.map(|(_, fact)| fact.record.clone());
        std::iter::once(record)
            .chain(binding)
            .chain(protection.classes)
            .for_each(|it| self.append(it));
    }

    pub(super) fn append(&mut self, record: Record) {
        self.log.append(record.clone());
        self.past.push(Fact { time: Timestamp::now(), record });
    }

    /// The handle on a run that is over.
    pub(super) fn ended(self, ending: Ending) -> Running {
        let (ended, receiver) = oneshot::channel();
        _ = ended.send(Outcome::new(self.log.job(), ending));
        let job = Arc::clone(self.log.job());
        Running { job, events: self.events, control: None, ending: receiver }
    }
}

impl Supervisor {
    /// Runs a new job to its end.
    pub async fn run(&self, job: Job) -> Result<Outcome, Error> {
        Ok(self.start(job).await?.wait().await)
    }

    /// Starts a new job. It is on disk when this returns; after an error, nothing of it is.
    pub async fn start(&self, job: Job) -> Result<Running, Error> {
        require_task(&job)?;
        // Boxed, so that a caller who then waits for the job does not keep the room that this took.
        Box::pin(self.begin(self.new_seat(&job).await?, &job, None)).await
    }

    /// Records a new job, with `message` after its task, and drives it.
    pub(super) async fn begin(
        &self,
        mut seat: Seat,
        job: &Job,
        message: Option<Message>,
    ) -> Result<Running, Error> {
        let mark = |name: &str, text: &str| {
            Inspection::of(text, Origin::Input, name).wrap(text).into_owned()
        };
        let prompt = job.settings.prompt(mark).map_err(|fault| job.invalid(fault))?;
        let (mut planned, duplicate) = self.plan_anew(job).await?;
        let model = self.connect(job, &mut planned)?;
        let protection = self.protect(job, &mut planned, &[]).await?;
        self.try_sandbox(&mut planned).await?;
        self.start_extensions(job, &planned).await?;
        seat.observe(&planned);
        seat.open(protection, started(&planned)?);
        duplicate.keep();
        if job.settings.input.values().any(|input| input.untrusted) {
            seat.append(Record::TakenIn(Intake { untrusted: true, ..Intake::default() }));
        }
        if !job.settings.input.is_empty() && !prompt.is_empty() {
            seat.append(Record::MessageReceived { message: Arc::new(prompt.into()) });
        }
        self.drive(seat, planned, model, message).await
    }

    /// The plan of a new job, in a fresh copy of its workspace if it asks for one.
    pub(super) async fn plan_anew(&self, job: &Job) -> Result<(Planned, Duplicate), Error> {
        let planned = self.plan(job, random_hex(16)?)?;
        let Some(how) = planned.settings.fresh else { return Ok((planned, Duplicate::default())) };
        let copied = fresh::copy(&planned, how, &self.journal().classes().await?).await;
        let (settings, duplicate) = copied.map_err(|fault| job.invalid(fault))?;
        let planned = self.plan_resolved(job, settings, planned.plan.terms.key);
        Ok((planned.map_err(|fault| job.invalid(fault))?, duplicate))
    }

    pub(super) async fn drive(
        &self,
        mut seat: Seat,
        planned: Planned,
        model: (Models, Brief),
        message: Option<Message>,
    ) -> Result<Running, Error> {
        if let Some(message) = message {
            seat.append(Record::MessageReceived { message: Arc::new(message) });
        }
        if planned.hosting.queued {
            let halt = Halt::new(Status::Parked, Halt::QUEUED);
            let ending = self.end_without_run(&seat.log, &seat.past, halt).await?;
            return Ok(seat.ended(ending));
        }
        let state = JobState::of(seat.past.iter().map(|fact| &fact.record));
        let settings = planned.settings.clone();
        self.launch(seat, planned, |gate| driver::drive(gate, model, settings, state)).await
    }

    /// Ends a run that has no driver.
    pub(super) async fn end_without_run(
        &self,
        log: &JobLog,
        past: &[Fact],
        halt: Halt,
    ) -> Result<Ending, Error> {
        // The log may lack the job's own redactor, so the words are taken as that has left them.
        let output = JobState::of(&self.records(log.job()).await?).output;
        let spent = Ledger::of(past).spent_at_most();
        match log.end(Ending { halt: halt.clone(), output, spent }).await {
            failure if failure.halt.status != halt.status => {
                Err(StoreError::Down(failure.halt.reason).into())
            }
            ending => Ok(ending),
        }
    }

    /// Opens the gate, and closes it when `work` ends. A halt of the run must make `work` end.
    pub(super) async fn launch<F>(
        &self,
        Seat { log, past, events, permit, place }: Seat,
        Planned { plan, warnings, extensions, notifier, settings, .. }: Planned,
        work: impl FnOnce(Arc<Gate>) -> F,
    ) -> Result<Running, Error>
    where
        F: Future<Output = (Halt, String)> + Send + 'static,
    {
        log.witness().and_then(Witness::traced).into_iter().for_each(|record| log.append(record));
        self.journal().sync().await?;
        warnings.into_iter().for_each(|text| log.publish(EventKind::warning(text)));
        let (job, span) = (Arc::clone(log.job()), log.span());
        let gate = Gate::open(&self.0.bus, log, plan, &past);
        extensions.attach(gate.run());
        let notices = notifier
            .map(|it| tokio::spawn(it.attend(gate.run().log.subscribe(), Arc::clone(gate.run()))));
        let spent_copy = Duplicate::spent_by_finish(&settings);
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
            let mut outcome = Outcome::new(gate.run().log.job(), gate.close(halt, output).await);
            drop(place);
            if let Some(notices) = notices {
                outcome.warnings = notices.await.unwrap_or_else(|error| vec![error.to_string()]);
            }
            if let Some(copy) = spent_copy.filter(|_| outcome.status == Status::Completed) {
                let removed = tokio::task::spawn_blocking(move || fresh::remove(&copy)).await;
                outcome.warnings.extend(removed.err().map(|error| error.to_string()));
            }
            // Nobody need be waiting: the ending is in the journal.
            _ = ended.send(outcome);
        };
        self.0.runs.spawn(run.instrument(span));
        Ok(Running { job, events, control: Some(control), ending })
    }

    /// The seat of a job that the store does not know.
    pub(super) async fn new_seat(&self, job: &Job) -> Result<Seat, Error> {
        let id = job.id.clone().map_or_else(|| random_hex(6), Ok)?;
        let in_use = || Error::IdInUse(id.clone());
        if job.id.is_some() && self.journal().job(&id).await?.is_some() {
            return Err(in_use());
        }
        match self.seat(&id).await {
            Ok(seat) if seat.past.is_empty() => Ok(seat),
            Ok(_) | Err(Error::Running(_)) => Err(in_use()),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn seat(&self, id: &str) -> Result<Seat, Error> {
        self.seat_from(self.0.queues.try_join(id), id).await
    }

    /// The seat of a conversation, once the runs that came before this one have ended.
    pub(super) async fn next_seat(&self, id: &str) -> Result<Seat, Error> {
        let full = || Fault::new("message", format!("{MAX_WAITING} wait for the job already"));
        self.seat_from(self.0.queues.join(id).await.ok_or_else(full)?, id).await
    }

    async fn seat_from(&self, place: Place, id: &str) -> Result<Seat, Error> {
        check_id(id)?;
        let failure = self.0.closing.is_cancelled().then(|| "the Supervisor was shut down".into());
        if let Some(cause) = failure.or_else(|| self.0.bus.failure()) {
            return Err(StoreError::Down(cause).into());
        }
        let permit = Arc::clone(&self.0.seats).try_acquire_owned();
        let permit = permit.map_err(|_| Error::TooManyJobs(self.0.max_jobs))?;
        let log = self.journal().log(id).await?.ok_or_else(|| Error::Running(id.into()))?;
        Ok(Seat {
            past: self.journal().past(id).await?,
            events: log.subscribe(),
            log,
            permit,
            place,
        })
    }
}

pub(super) fn started(Planned { settings, plan, hosting, .. }: &Planned) -> Result<Record, Fault> {
    Ok(Record::JobStarted {
        name: settings.name.clone(),
        scope: settings.scope.clone(),
        workspace: settings.workspace.clone(),
        key: plan.terms.key.clone(),
        settings: settings.to_value()?,
        origin: hosting.origin.clone(),
    })
}

pub(super) fn check_message(message: &Message) -> Result<(), Fault> {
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

pub(crate) fn check_id(id: &str) -> Result<(), Fault> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:@".contains(c);
    let starts_well = id.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && id.len() <= MAX_ID_BYTES && id.chars().all(is_plain) {
        return Ok(());
    }
    let rule = "must start with a letter or digit, and be at most 128 of those and `-_.:@`";
    Err(Fault::new("id", rule))
}

pub(crate) fn random_hex(bytes: usize) -> Result<String, StoreError> {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).map_err(|error| StoreError::Io(error.to_string()))?;
    Ok(hex::encode(random))
}
