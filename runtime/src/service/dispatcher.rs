//! Which of the service's jobs run, which wait for a slot, and when a parked one goes on.
//!
//! A job that waits is parked in the journal, and only its id is kept here. So a restart builds the
//! queue anew from the table of jobs.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use flyball_actors::record::Record;
use flyball_actors::record::conversation::Message;
use flyball_actors::record::ending::{Halt, ParkReason, Status};
use flyball_actors::record::service::JobOrigin;
use flyball_actors::store::rows::JobSummary;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::job_rules::JobRules;
use super::settings::ServiceSettings;
use super::{Extender, WarningHandler};
use crate::error::Error;
use crate::job::Job;
use crate::supervisor::{Running, Supervisor};
use crate::tools::external::ASK_USER;

/// The delay before a job is checked again, if another process runs it or the store gave an error.
const RECHECK_DELAY: SignedDuration = SignedDuration::from_secs(5);
/// The longest delay before a job is resumed that a failing disk has interrupted.
const MAX_DISK_DELAY: SignedDuration = SignedDuration::from_mins(5);

/// A clock that goes back by more than this was wrong before.
pub(super) const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(5);

/// How a job is started.
pub(super) enum StartMode {
    Start,
    Resume,
    Send(Message),
    Branch { from: String, before_step: u64, message: Message },
}

/// Why a job was neither started nor queued.
#[derive(Debug, thiserror::Error)]
pub(super) enum DispatchError {
    #[error("the service is stopping")]
    Draining,
    #[error("{0} jobs wait for a place, which is the limit; try again later")]
    QueueFull(usize),
    #[error(transparent)]
    Job(#[from] Error),
}

pub(super) struct Dispatcher {
    pub(super) supervisor: Supervisor,
    pub(super) job_rules: Arc<JobRules>,
    pub(super) warn_operator: WarningHandler,
    extender: Option<Extender>,
    slots: Arc<Semaphore>,
    max_running: usize,
    max_queued: usize,
    lists: Mutex<JobLists>,
    queued: Notify,
    draining: CancellationToken,
}

#[derive(Default)]
struct JobLists {
    /// The jobs that run or are queued. What becomes of one is considered when its run ends.
    held: HashSet<String>,
    queue: VecDeque<String>,
    /// The jobs that are on their way to the disk, and from there into the queue.
    arriving: usize,
    timers: BTreeSet<(Timestamp, String)>,
    /// The unfinished jobs that hold a raw key, which the journal does not keep.
    with_raw_keys: HashMap<String, Job>,
}

impl Dispatcher {
    pub(super) fn new(
        supervisor: &Supervisor,
        settings: &ServiceSettings,
        job_rules: Arc<JobRules>,
        warn_operator: WarningHandler,
        extender: Option<Extender>,
    ) -> Arc<Self> {
        Arc::new(Self {
            supervisor: supervisor.clone(),
            job_rules,
            warn_operator,
            extender,
            slots: Arc::new(Semaphore::new(settings.max_running)),
            max_running: settings.max_running,
            max_queued: settings.max_queued,
            lists: Mutex::default(),
            queued: Notify::new(),
            draining: CancellationToken::new(),
        })
    }

    /// How many jobs run, and how many wait for a slot.
    pub(super) fn load(&self) -> (usize, usize) {
        (self.max_running - self.slots.available_permits(), self.lists.lock().queue.len())
    }

    pub(super) fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// Runs `job`, or queues it, and gives its id. The job is on disk when this returns, and goes
    /// on if the future is dropped.
    pub(super) async fn launch(
        self: &Arc<Self>,
        job: Job,
        origin: JobOrigin,
        how: StartMode,
    ) -> Result<String, DispatchError> {
        let (dispatcher, job) =
            (Arc::clone(self), self.job_rules.adopt(self.extended(job), origin));
        let launched = tokio::spawn(async move { dispatcher.launch_adopted(job, how).await }).await;
        launched.map_err(|error| Error::from(Halt::failed(error)))?
    }

    fn extended(&self, job: Job) -> Job {
        self.extender.iter().fold(job, |job, extend| extend(job))
    }

    /// How `job` comes to be the service's, if it is.
    pub(super) async fn origin_of(&self, job: &JobSummary) -> Result<Option<JobOrigin>, Error> {
        if job.origin.is_some() || job.status != Status::Parked || self.extender.is_none() {
            return Ok(job.origin.clone());
        }
        let job = self.extended(self.supervisor.load(&job.id).await?);
        let is_the_programs = match job.settings.needs.is_empty() {
            true => job.settings.model.is_none() && job.model.is_some(),
            false => job.missing_part().is_none(),
        };
        Ok(is_the_programs.then_some(JobOrigin::Program))
    }

    async fn launch_adopted(
        self: Arc<Self>,
        mut job: Job,
        how: StartMode,
    ) -> Result<String, DispatchError> {
        let slot = self.reserve_slot()?;
        let with_raw_keys = job.settings.has_raw_key().then(|| job.clone());
        job.hosting.queued = slot.is_none();
        let running = self.begin(job, how).await;
        let id = {
            let mut lists = self.lists.lock();
            lists.arriving -= usize::from(slot.is_none());
            let id = running.as_ref().map_err(Error::clone)?.id().to_owned();
            lists.with_raw_keys.extend(with_raw_keys.map(|job| (id.clone(), job.id(&id))));
            lists.held.extend(slot.is_some().then(|| id.clone()));
            id
        };
        match slot {
            Some(slot) => drop(tokio::spawn(self.await_end(id.clone(), Some(running?), slot))),
            None => self.enqueue(&id),
        }
        Ok(id)
    }

    /// Takes a slot, or else counts the job as arriving in the queue.
    fn reserve_slot(&self) -> Result<Option<OwnedSemaphorePermit>, DispatchError> {
        let mut lists = self.lists.lock();
        let waiting = lists.queue.len() + lists.arriving;
        if self.is_draining() {
            Err(DispatchError::Draining)
        } else if let Some(Ok(slot)) =
            (waiting == 0).then(|| Arc::clone(&self.slots).try_acquire_owned())
        {
            Ok(Some(slot))
        } else if waiting >= self.max_queued {
            Err(DispatchError::QueueFull(waiting))
        } else {
            lists.arriving += 1;
            Ok(None)
        }
    }

    async fn begin(&self, job: Job, how: StartMode) -> Result<Running, Error> {
        let origin = job.hosting.origin.clone();
        let running = match how {
            StartMode::Start => return self.supervisor.start(job).await,
            StartMode::Branch { from, before_step, message } => {
                return self.supervisor.branch(job, &from, before_step, message).await;
            }
            StartMode::Resume => self.supervisor.resume(job).await?,
            StartMode::Send(message) => self.supervisor.send(job, message).await?,
        };
        let journal = self.supervisor.journal();
        let known = journal.job(running.id()).await?.and_then(|job| job.origin);
        if let (None, Some(origin)) = (known, origin) {
            journal.record(Some(running.id()), &Record::JobAdopted { origin }).await?;
        }
        Ok(running)
    }

    /// A stored job, with its raw keys if it was given to this process.
    pub(super) async fn stored(&self, id: &str) -> Result<Job, Error> {
        let mut job = self.supervisor.load(id).await?;
        if let Some(with_raw_keys) = self.lists.lock().with_raw_keys.get(id) {
            job.settings.keep_raw_keys(&with_raw_keys.settings);
        }
        Ok(job)
    }

    fn enqueue(&self, id: &str) {
        let mut lists = self.lists.lock();
        if lists.held.insert(id.into()) {
            lists.queue.push_back(id.into());
            self.queued.notify_one();
        }
    }

    /// Gives each slot that comes free to the job that has waited longest.
    pub(super) async fn dispatch(self: Arc<Self>) {
        let dispatching = async {
            loop {
                while self.lists.lock().queue.is_empty() {
                    self.queued.notified().await;
                }
                let Ok(slot) = Arc::clone(&self.slots).acquire_owned().await else { return };
                let Some(id) = self.lists.lock().queue.pop_front() else { continue };
                tokio::spawn(Arc::clone(&self).wake(id, slot));
            }
        };
        self.draining.run_until_cancelled(dispatching).await;
    }

    async fn wake(self: Arc<Self>, id: String, slot: OwnedSemaphorePermit) {
        // The future is boxed, so that the task of a running job does not keep its memory.
        match Box::pin(self.resume_or_fail(&id)).await {
            Ok(running) => self.await_end(id, running, slot).await,
            Err(error) => {
                self.lists.lock().held.remove(&id);
                self.recheck_later(&id, &error);
            }
        }
    }

    /// Resumes a job, or ends it as failed if it cannot go on. Errors here are transient, so retry
    /// later.
    async fn resume_or_fail(&self, id: &str) -> Result<Option<Running>, Error> {
        let Some(job) = self.supervisor.journal().job(id).await? else { return Ok(None) };
        let Some(origin) = self.origin_of(&job).await? else { return Ok(None) };
        let resumed = async {
            let mut job = self.job_rules.adopt(self.extended(self.stored(id).await?), origin);
            job.hosting.unless_finished = true;
            self.supervisor.resume(job).await
        };
        match resumed.await {
            Ok(running) => Ok(Some(running)),
            Err(error @ (Error::Store(_) | Error::Running(_) | Error::TooManyJobs(_))) => {
                Err(error)
            }
            Err(error) => {
                (self.warn_operator)(&format!("the job {id} cannot go on: {error}"));
                let log = self.supervisor.journal().log(id).await?;
                let log = log.ok_or_else(|| Error::Running(id.into()))?;
                self.supervisor.end_idle(log, Halt::failed(error)).await.map(|()| None)
            }
        }
    }

    async fn await_end(
        self: Arc<Self>,
        id: String,
        running: Option<Running>,
        slot: OwnedSemaphorePermit,
    ) {
        let completed = match running.filter(|running| running.control().is_some()) {
            Some(running) => {
                let outcome = running.wait().await;
                outcome
                    .warnings
                    .iter()
                    .chain(&outcome.error)
                    .for_each(|it| (self.warn_operator)(&format!("the job {id}: {it}")));
                outcome.status == Status::Completed
            }
            None => false,
        };
        drop(slot);
        self.lists.lock().held.remove(&id);
        // A message can come just after the job has last looked for one.
        match completed && self.supervisor.journal().has_posted_message(&id).await == Ok(true) {
            true => self.enqueue(&id),
            false => self.consider(&id, None).await,
        }
    }

    /// Reads a job's state, and queues the job if it can go on. `answered` is when one of its
    /// approval requests was answered, if one was.
    pub(super) async fn consider(&self, id: &str, answered: Option<Timestamp>) {
        let journal = self.supervisor.journal();
        let looked = async {
            let Some(job) = journal.job(id).await? else { return Ok(()) };
            if self.origin_of(&job).await?.is_none() {
                return Ok(());
            }
            let waits = match ParkReason::of(job.status, &job.reason) {
                _ if job.status != Status::Parked => false,
                Some(ParkReason::Approval) => {
                    answered.is_none_or(|time| time < job.updated)
                        && !journal.open_index(Some(id)).await?.is_empty()
                }
                Some(ParkReason::Reply) => {
                    let calls = self.supervisor.waiting_calls(Some(id)).await?;
                    let has_question = calls.iter().any(|it| it.tool == ASK_USER)
                        && self.supervisor.load(id).await?.settings.ask_user;
                    !(calls.is_empty() || has_question && journal.has_posted_message(id).await?)
                }
                Some(ParkReason::Waiting) => !journal.has_posted_message(id).await?,
                _ => true,
            };
            self.queue_when_due(&job, waits);
            Ok::<_, Error>(())
        };
        if let Err(error) = looked.await {
            self.recheck_later(id, &error);
        }
    }

    /// Queues a job now, sets a timer for it, or forgets it if it has finished. A parked job is
    /// queued at once unless it still `waits`.
    pub(super) fn queue_when_due(&self, job: &JobSummary, waits: bool) {
        let (id, now) = (&job.id, Timestamp::now());
        let time = match job.status {
            // A completed job is in the queue only because it has a new message.
            Status::Completed if self.lists.lock().held.contains(id) => return,
            _ if job.status.is_finished() => {
                let mut lists = self.lists.lock();
                lists.with_raw_keys.remove(id);
                if let Some(at) = lists
                    .held
                    .contains(id)
                    .then(|| lists.queue.iter().position(|it| it == id))
                    .flatten()
                {
                    lists.queue.remove(at);
                    lists.held.remove(id);
                }
                return;
            }
            Status::Running if self.lists.lock().held.contains(id) => return,
            Status::Running => now + RECHECK_DELAY,
            Status::Parked
                if waits && ParkReason::of(job.status, &job.reason) != Some(ParkReason::Queued) =>
            {
                match job.resume_at {
                    // The clock has been set back since, so the job must work its time out again.
                    Some(_) if job.updated > now + CLOCK_TOLERANCE => now,
                    Some(time) => time,
                    None => return,
                }
            }
            // The disk may still be full. The pause grows with the job's age, so that the tries stay few.
            Status::Interrupted if job.reason == Halt::DISK => {
                let pause = job.updated.duration_since(job.started) / 20;
                job.updated.min(now) + pause.clamp(RECHECK_DELAY, MAX_DISK_DELAY)
            }
            _ => now,
        };
        if time <= now {
            self.enqueue(id);
        } else {
            self.lists.lock().timers.insert((time, id.clone()));
        }
    }

    fn recheck_later(&self, id: &str, error: &Error) {
        tracing::warn!(job = id, %error, "the job is looked at again in a moment");
        self.lists.lock().timers.insert((Timestamp::now() + RECHECK_DELAY, id.into()));
    }

    /// The next job whose time has come. This goes by the wall clock, which a suspend does not
    /// stop.
    pub(super) fn next_due(&self) -> Option<String> {
        let mut lists = self.lists.lock();
        lists.timers.first().filter(|(time, _)| *time <= Timestamp::now())?;
        lists.timers.pop_first().map(|(_, id)| id)
    }

    /// Makes every timer due, since their times came from a clock that was wrong.
    pub(super) fn expire_timers(&self) {
        let timers = &mut self.lists.lock().timers;
        *timers = std::mem::take(timers).into_iter().map(|(_, id)| (Timestamp::MIN, id)).collect();
    }

    /// Starts no further job, and waits until none runs, for at most `timeout`.
    pub(super) async fn drain(&self, timeout: Duration) {
        self.draining.cancel();
        let all = self.slots.acquire_many(u32::try_from(self.max_running).unwrap_or(u32::MAX));
        if tokio::time::timeout(timeout, all).await.is_err() {
            let (running, _) = self.load();
            (self.warn_operator)(&format!(
                "jobs that still run ({running}) are interrupted, and go on at the next start"
            ));
        }
    }
}
