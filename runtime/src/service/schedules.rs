//! Keeps the schedules: records each firing, and then starts its job.
//!
//! The commit that starts the job also settles its firing. So after a crash a firing is either
//! still pending, and is started then, or has its job.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use flyball_actors::record::Record;
use flyball_actors::record::approval::OnTimeout;
use flyball_actors::record::ending::ParkReason;
use flyball_actors::record::service::{Fired, Firing, JobOrigin, ScheduleFile};
use flyball_policies::schedule::OnOverlap;
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::dispatcher::{CLOCK_TOLERANCE, DispatchError, Dispatcher, StartMode};
use super::folder;
use super::folder::FileStamp;
use crate::error::Error;
use crate::job::Job;
use crate::net::random::random_hex;
use crate::settings::schedule::timetable;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A broken file is read again even if unchanged, since the fault can lie elsewhere, as a missing
/// key does.
const BROKEN_FILE_INTERVAL: Duration = Duration::from_secs(30);

/// A schedule that fires at least this often also fires at a time that the clock shows twice.
const FREQUENT: SignedDuration = SignedDuration::from_hours(1);

struct Scheduler {
    dispatcher: Arc<Dispatcher>,
    /// The folder at the last look. A file is taken as it is only when two looks agree, since it
    /// may be half written, or about to be put back by an editor.
    listed: Option<BTreeMap<String, (PathBuf, FileStamp)>>,
    files: BTreeMap<String, KnownFile>,
}

struct KnownFile {
    stamp: FileStamp,
    read_again: Option<Instant>,
    job: Option<Job>,
}

pub(super) async fn keep(dispatcher: Arc<Dispatcher>, folder: Option<PathBuf>) {
    let mut scheduler = Scheduler { dispatcher, listed: None, files: BTreeMap::new() };
    let mut reported = BTreeSet::new();
    while !scheduler.dispatcher.is_draining() {
        let mut warnings = BTreeSet::new();
        match scheduler.look(folder.as_deref()).await {
            Ok(()) if folder.is_none() => return,
            Ok(()) => {}
            Err(error) => drop(warnings.insert(format!("the job files were not read: {error}"))),
        }
        for (name, job) in
            scheduler.files.iter().filter_map(|(name, it)| Some((name, it.job.as_ref()?)))
        {
            if let Err(error) = scheduler.fire_if_due(name, job).await {
                warnings.insert(format!("the schedule {name} is held up: {error}"));
            }
        }
        warnings.difference(&reported).for_each(|text| (scheduler.dispatcher.warn_operator)(text));
        reported = warnings;
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

impl Scheduler {
    async fn record(&self, record: Record) -> Result<(), Error> {
        Ok(self.dispatcher.supervisor.journal().record(None, &record).await?)
    }

    async fn look(&mut self, folder: Option<&Path>) -> Result<(), Error> {
        let listed = folder.map(folder::list).transpose();
        let listed = listed.map_err(|error| Error::Unfit(error.to_string()))?.unwrap_or_default();
        let before = match self.listed.take() {
            Some(before) => before,
            None => {
                for row in self.dispatcher.supervisor.journal().schedules().await? {
                    self.files.entry(row.read.name).or_insert(KnownFile {
                        stamp: None,
                        read_again: Some(Instant::now()),
                        job: None,
                    });
                }
                listed.clone()
            }
        };
        self.listed = Some(listed.clone());
        let is_gone = |name: &&String| !listed.contains_key(*name) && !before.contains_key(*name);
        for name in self.files.keys().filter(is_gone).cloned().collect::<Vec<_>>() {
            self.forget(&name).await?;
            self.files.remove(&name);
        }
        for (name, (file, stamp)) in
            listed.iter().filter(|(name, it)| before.get(*name) == Some(it))
        {
            let is_current = |it: &KnownFile| {
                it.stamp == *stamp && it.read_again.is_none_or(|at| at > Instant::now())
            };
            if !self.files.get(name).is_some_and(is_current) {
                let known = self.read(name, file, *stamp).await?;
                self.files.insert(name.clone(), known);
            }
        }
        Ok(())
    }

    async fn forget(&self, name: &str) -> Result<(), Error> {
        match self.dispatcher.supervisor.journal().schedule(name).await? {
            Some(_) => self.record(Record::ScheduleRemoved { name: name.into() }).await,
            None => Ok(()),
        }
    }

    async fn read(&self, name: &str, file: &Path, stamp: FileStamp) -> Result<KnownFile, Error> {
        let Dispatcher { supervisor, job_rules, warn_operator, .. } = &*self.dispatcher;
        let earlier = supervisor.journal().schedule(name).await?.map(|row| row.read);
        let checked = async {
            let Some(job) = folder::read_scheduled(name, file)? else { return Ok(None) };
            let adopted = job_rules.adopt(job.clone(), JobOrigin::Schedule { name: name.into() });
            if let Err(error) = supervisor.check(&adopted).await {
                // The owner is told once, and not at each look at the file.
                if self.files.get(name).is_none_or(|known| known.stamp != stamp) {
                    let (supervisor, error) = (supervisor.clone(), error.clone());
                    tokio::spawn(async move {
                        supervisor.planner().notify_unstarted(&adopted, &error).await
                    });
                }
                return Err(error);
            }
            Ok(Some(job))
        };
        let (job, fault) = match checked.await {
            Ok(None) => {
                return self.forget(name).await.map(|()| KnownFile {
                    stamp,
                    read_again: None,
                    job: None,
                });
            }
            Ok(job) => (job, None),
            Err(Error::Invalid { fault, .. }) => (None, Some(fault.to_string())),
            Err(error) => (None, Some(error.to_string())),
        };
        if let Some(fault) = &fault
            && self.files.get(name).is_none_or(|known| known.stamp != stamp)
        {
            warn_operator(&format!("{}: {fault}", file.display()));
        }
        let schedule = match &job {
            Some(job) => job.settings.schedule.clone(),
            None => earlier.as_ref().and_then(|it| it.schedule.clone()),
        };
        let read_again = fault.is_some().then(|| Instant::now() + BROKEN_FILE_INTERVAL);
        let read =
            ScheduleFile::new(name.into(), file.to_string_lossy().as_ref().into(), schedule, fault);
        if earlier.as_ref() != Some(&read) {
            self.record(Record::ScheduleRead(Box::new(read))).await?;
        }
        Ok(KnownFile { stamp, read_again, job })
    }

    /// Whether the schedule's `last` job has yet to finish. One that only waits for a late answer may
    /// never get it, and must not keep the schedule from firing.
    async fn is_busy(&self, last: Option<&str>, job: &Job) -> Result<bool, Error> {
        let Some(last) = last else { return Ok(false) };
        let defers = job.settings.approval.on_timeout == OnTimeout::Defer;
        Ok(self.dispatcher.supervisor.journal().job(last).await?.is_some_and(|it| {
            let is_asking = ParkReason::of(it.status, &it.reason) == Some(ParkReason::Approval);
            !(it.status.is_finished() || defers && is_asking)
        }))
    }

    /// Records the firing that has come, if one has, and starts the job of the one that is pending.
    async fn fire_if_due(&self, name: &str, job: &Job) -> Result<(), DispatchError> {
        let supervisor = &self.dispatcher.supervisor;
        let row = supervisor.journal().schedule(name).await.map_err(Error::from)?;
        let (Some(row), Some(schedule)) = (row, &job.settings.schedule) else { return Ok(()) };
        let now = Timestamp::now();
        if row.through > now + CLOCK_TOLERANCE {
            return Ok(self.record(Record::ScheduleRewound { name: name.into() }).await?);
        }
        let timetable = timetable(schedule).map_err(Error::from)?;
        let is_paused =
            supervisor.journal().paused_since(name).await.map_err(Error::from)?.is_some();
        let due = timetable.due(row.through, now).filter(|_| !is_paused);
        if due.is_none() && row.pending.is_none() {
            return Ok(());
        }
        let busy = self.is_busy(row.last_job.as_deref(), job).await?;
        let fired = |firing| self.record(Record::ScheduleFired { name: name.into(), firing });
        let mut pending = row.pending;
        if let Some(due) = due {
            let mut id = format!("{name}-{}", due.at.strftime("%Y%m%dT%H%M%SZ"));
            // The id is taken if this time has come before, under a clock that was ahead.
            let is_repeat = supervisor.status_of(Some(&id)).await?.is_some();
            let is_frequent =
                timetable.next(due.at).is_some_and(|it| it.duration_since(due.at) <= FREQUENT);
            if is_repeat {
                id = format!("{id}-{}", random_hex(2).map_err(Error::from)?);
            }
            let firing = Firing::pending(due.at, due.missed, id);
            let skip = (is_repeat && !is_frequent).then_some("repeated");
            fired(match skip.or(schedule.skips(due, now, busy, pending.is_some())) {
                Some(why) => firing.without_job(Fired::Skipped, why.into()),
                None => pending.insert(firing).clone(),
            })
            .await?;
        }
        let Some((id, firing)) = pending.and_then(|it| Some((it.job.clone()?, it))) else {
            return Ok(());
        };
        match (row.last_job.filter(|_| busy), schedule.on_overlap) {
            (Some(earlier), OnOverlap::Replace) => drop(supervisor.cancel(&earlier).await?),
            (Some(_), OnOverlap::Wait | OnOverlap::Skip) => return Ok(()),
            _ => {}
        }
        let origin = JobOrigin::Schedule { name: name.into() };
        match self.dispatcher.launch(job.clone().id(id), origin, StartMode::Start).await {
            Ok(_) | Err(DispatchError::Draining) => Ok(()),
            Err(DispatchError::Job(error))
                if !matches!(error, Error::Store(_) | Error::TooManyJobs(_)) =>
            {
                (self.dispatcher.warn_operator)(&format!(
                    "the schedule {name} could not start its job: {error}"
                ));
                Ok(fired(firing.without_job(Fired::Failed, error.to_string())).await?)
            }
            Err(passing) => Err(passing),
        }
    }
}
