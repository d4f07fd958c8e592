//! Which of the service's jobs run, which wait for a place, and when a parked one goes on.
//!
//! A job that waits is parked in the journal, and only its id is kept here. So a restart builds the
//! roster anew from the table of jobs.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use flyball_actors::conversation::Message;
use flyball_actors::ending::{Halt, Status};
use flyball_actors::record::Record;
use flyball_actors::served::Origin;
use flyball_actors::store::rows::JobSummary;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::Tell;
use super::house::House;
use super::settings::ServiceSettings;
use crate::error::Error;
use crate::job::Job;
use crate::supervisor::{Running, Supervisor};

/// When a job is looked at again that another process runs, or that the store failed.
const LOOK_AGAIN: SignedDuration = SignedDuration::from_secs(5);

/// How a job is set going.
pub(super) enum Launch {
    Start,
    Resume,
    Send(Message),
    Branch { from: String, before_step: u64, message: Message },
}

/// Why it was not.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the service is stopping")]
    Draining,
    #[error("{0} jobs wait for a place, which is the limit; try again later")]
    QueueFull(usize),
    #[error(transparent)]
    Job(#[from] Error),
}

pub(super) struct Roster {
    pub(super) supervisor: Supervisor,
    pub(super) house: Arc<House>,
    pub(super) tell: Tell,
    places: Arc<Semaphore>,
    max_running: usize,
    max_queued: usize,
    lists: Mutex<Lists>,
    queued: Notify,
    draining: CancellationToken,
}

#[derive(Default)]
struct Lists {
    /// The jobs that run or are queued. What becomes of one is considered when its run ends.
    held: HashSet<String>,
    queue: VecDeque<String>,
    /// The jobs that are on their way to the disk, and from there into the queue.
    arriving: usize,
    timers: BTreeSet<(Timestamp, String)>,
    /// The unfinished jobs that hold a raw key, which the journal does not keep.
    keyed: HashMap<String, Job>,
}

impl Roster {
    pub(super) fn new(
        supervisor: &Supervisor,
        settings: &ServiceSettings,
        house: Arc<House>,
        tell: Tell,
    ) -> Arc<Self> {
        Arc::new(Self {
            supervisor: supervisor.clone(),
            house,
            tell,
            places: Arc::new(Semaphore::new(settings.max_running)),
            max_running: settings.max_running,
            max_queued: settings.max_queued,
            lists: Mutex::default(),
            queued: Notify::new(),
            draining: CancellationToken::new(),
        })
    }

    fn lists(&self) -> MutexGuard<'_, Lists> {
        self.lists.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many jobs run, and how many wait for a place.
    pub(super) fn load(&self) -> (usize, usize) {
        (self.max_running - self.places.available_permits(), self.lists().queue.len())
    }

    pub(super) fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// Runs `job`, or queues it, and gives its id. Either is on disk when this returns, and goes on
    /// if the future is dropped.
    pub(super) async fn launch(
        self: &Arc<Self>,
        job: Job,
        origin: Origin,
        how: Launch,
    ) -> Result<String, Refusal> {
        let (roster, job) = (Arc::clone(self), self.house.adopt(job, origin));
        let launched = tokio::spawn(async move { roster.launch_adopted(job, how).await }).await;
        launched.map_err(|error| Error::from(Halt::failed(error)))?
    }

    async fn launch_adopted(self: Arc<Self>, mut job: Job, how: Launch) -> Result<String, Refusal> {
        let place = self.make_room()?;
        let keyed = job.settings.has_raw_key().then(|| job.clone());
        job.hosting.queued = place.is_none();
        let running = self.begin(job, how).await;
        let id = {
            let mut lists = self.lists();
            lists.arriving -= usize::from(place.is_none());
            let id = running.as_ref().map_err(Error::clone)?.id().to_owned();
            lists.keyed.extend(keyed.map(|job| (id.clone(), job.id(&id))));
            lists.held.extend(place.is_some().then(|| id.clone()));
            id
        };
        match place {
            Some(place) => drop(tokio::spawn(self.see_out(id.clone(), Some(running?), place))),
            None => self.enqueue(&id),
        }
        Ok(id)
    }

    /// Takes a place, or else counts the job as arriving in the queue.
    fn make_room(&self) -> Result<Option<OwnedSemaphorePermit>, Refusal> {
        let mut lists = self.lists();
        let waiting = lists.queue.len() + lists.arriving;
        if self.is_draining() {
            Err(Refusal::Draining)
        } else if let Some(Ok(place)) =
            (waiting == 0).then(|| Arc::clone(&self.places).try_acquire_owned())
        {
            Ok(Some(place))
        } else if waiting >= self.max_queued {
            Err(Refusal::QueueFull(waiting))
        } else {
            lists.arriving += 1;
            Ok(None)
        }
    }

    async fn begin(&self, job: Job, how: Launch) -> Result<Running, Error> {
        let origin = job.hosting.origin.clone();
        let running = match how {
            Launch::Start => return self.supervisor.start(job).await,
            Launch::Branch { from, before_step, message } => {
                return self.supervisor.branch(job, &from, before_step, message).await;
            }
            Launch::Resume => self.supervisor.resume(job).await?,
            Launch::Send(message) => self.supervisor.send(job, message).await?,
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
        if let Some(keyed) = self.lists().keyed.get(id) {
            job.settings.keep_raw_keys(&keyed.settings);
        }
        Ok(job)
    }

    fn enqueue(&self, id: &str) {
        let mut lists = self.lists();
        if lists.held.insert(id.into()) {
            lists.queue.push_back(id.into());
            self.queued.notify_one();
        }
    }

    /// Gives each place that comes free to the job that has waited longest.
    pub(super) async fn dispatch(self: Arc<Self>) {
        let dispatching = async {
            loop {
                while self.lists().queue.is_empty() {
                    self.queued.notified().await;
                }
                let Ok(place) = Arc::clone(&self.places).acquire_owned().await else { return };
                let Some(id) = self.lists().queue.pop_front() else { continue };
                tokio::spawn(Arc::clone(&self).wake(id, place));
            }
        };
        self.draining.run_until_cancelled(dispatching).await;
    }

    async fn wake(self: Arc<Self>, id: String, place: OwnedSemaphorePermit) {
        // Boxed, so that the task of a running job keeps none of it.
        match Box::pin(self.carry_on(&id)).await {
            Ok(running) => self.see_out(id, running, place).await,
            Err(error) => {
                self.lists().held.remove(&id);
                self.look_again(&id, &error);
            }
        }
    }

    /// Resumes a job, or ends it as failed if it cannot go on. An error may pass.
    async fn carry_on(&self, id: &str) -> Result<Option<Running>, Error> {
        let Some(origin) = self.supervisor.journal().job(id).await?.and_then(|it| it.origin) else {
            return Ok(None);
        };
        let resumed = async {
            let mut job = self.house.adopt(self.stored(id).await?, origin);
            job.hosting.unless_finished = true;
            self.supervisor.resume(job).await
        };
        match resumed.await {
            Ok(running) => Ok(Some(running)),
            Err(error @ (Error::Store(_) | Error::Running(_) | Error::TooManyJobs(_))) => {
                Err(error)
            }
            Err(error) => {
                (self.tell)(&format!("the job {id} cannot go on: {error}"));
                let log = self.supervisor.journal().log(id).await?;
                let log = log.ok_or_else(|| Error::Running(id.into()))?;
                self.supervisor.end_idle(log, Halt::failed(error)).await.map(|()| None)
            }
        }
    }

    async fn see_out(
        self: Arc<Self>,
        id: String,
        running: Option<Running>,
        place: OwnedSemaphorePermit,
    ) {
        let completed = match running.filter(|running| running.control().is_some()) {
            Some(running) => {
                let outcome = running.wait().await;
                outcome.warnings.iter().for_each(|it| (self.tell)(&format!("the job {id}: {it}")));
                outcome.status == Status::Completed
            }
            None => false,
        };
        drop(place);
        self.lists().held.remove(&id);
        // A message can come just after the job has last looked for one.
        match completed && self.supervisor.journal().has_mail(&id).await == Ok(true) {
            true => self.enqueue(&id),
            false => self.consider(&id, None).await,
        }
    }

    /// Looks at how a job stands, and does what follows. It was `answered` at that time, if at all.
    pub(super) async fn consider(&self, id: &str, answered: Option<Timestamp>) {
        let journal = self.supervisor.journal();
        let looked = async {
            let Some(job) = journal.job(id).await?.filter(|job| job.origin.is_some()) else {
                return Ok(());
            };
            let waits = match job.reason.as_str() {
                _ if job.status != Status::Parked => false,
                "approval" => {
                    answered.is_none_or(|time| time < job.updated)
                        && !journal.open_index(Some(id)).await?.is_empty()
                }
                "waiting" => !journal.has_mail(id).await?,
                _ => true,
            };
            self.place(&job, waits);
            Ok::<_, Error>(())
        };
        if let Err(error) = looked.await {
            self.look_again(id, &error);
        }
    }

    /// Puts one of the service's jobs where it belongs. Unless it still `waits`, a parked one goes on.
    pub(super) fn place(&self, job: &JobSummary, waits: bool) {
        let (id, now) = (&job.id, Timestamp::now());
        let time = match job.status {
            // If it is queued, that is for a message.
            Status::Completed if self.lists().held.contains(id) => return,
            _ if job.status.is_finished() => {
                let mut lists = self.lists();
                lists.keyed.remove(id);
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
            Status::Running if self.lists().held.contains(id) => return,
            Status::Running => now + LOOK_AGAIN,
            Status::Parked if waits && job.reason != Halt::QUEUED => match job.resume_at {
                Some(time) => time,
                None => return,
            },
            _ => now,
        };
        if time <= now {
            self.enqueue(id);
        } else {
            self.lists().timers.insert((time, id.clone()));
        }
    }

    fn look_again(&self, id: &str, error: &Error) {
        tracing::warn!(job = id, %error, "the job is looked at again in a moment");
        self.lists().timers.insert((Timestamp::now() + LOOK_AGAIN, id.into()));
    }

    /// The next job whose time has come. This goes by the wall clock, which a suspend does not stop.
    pub(super) fn next_due(&self) -> Option<String> {
        let mut lists = self.lists();
        lists.timers.first().filter(|(time, _)| *time <= Timestamp::now())?;
        lists.timers.pop_first().map(|(_, id)| id)
    }

    /// Starts no further job, and waits until none runs, for at most `patience`.
    pub(super) async fn drain(&self, patience: Duration) {
        self.draining.cancel();
        let all = self.places.acquire_many(u32::try_from(self.max_running).unwrap_or(u32::MAX));
        if tokio::time::timeout(patience, all).await.is_err() {
            let (running, _) = self.load();
            (self.tell)(&format!(
                "jobs that still run ({running}) are interrupted, and go on at the next start"
            ));
        }
    }
}
