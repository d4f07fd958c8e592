//! Lists, runs, pauses and resumes schedules, from any process. The service acts on what this records.

use flyball_actors::record::Record;
use flyball_actors::record::service::{Firing, ScheduleFile, ScheduleRow};
use jiff::Timestamp;
use serde::Serialize;

use crate::error::Error;
use crate::net::random::random_hex;
use crate::settings::schedule::timetable;
use crate::supervisor::Supervisor;

/// A schedule with its last and next runs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ScheduleState {
    /// The schedule's file, as the service last read it.
    #[serde(flatten)]
    pub read: ScheduleFile,
    /// The schedule's last firing.
    pub last: Option<Firing>,
    /// The last job that the schedule started.
    pub last_job: Option<String>,
    /// The status of the last job.
    pub last_status: Option<crate::Status>,
    /// The next firing, unless the file is broken or the schedule paused. A time in the past means that no service
    /// has seen it yet.
    pub next: Option<Timestamp>,
    /// Since when the schedule is paused, if it is.
    pub paused: Option<Timestamp>,
}

impl Supervisor {
    /// The schedules that the service keeps, or kept when it last ran.
    pub async fn schedules(&self) -> Result<Vec<ScheduleState>, Error> {
        let mut all = Vec::new();
        for row in self.journal().schedules().await? {
            all.push(self.state_of(row).await?);
        }
        Ok(all)
    }

    /// Has the service start the schedule's job now, even if the schedule is paused. If its last job has not
    /// finished, the new one waits for that, unless `on_overlap` is `replace` or `allow`.
    pub async fn run_schedule(&self, name: &str) -> Result<ScheduleState, Error> {
        let (row, now) = (self.schedule_row(name).await?, Timestamp::now());
        if let Some(fault) = row.read.fault {
            return Err(Error::Unfit(format!(
                "the file of the schedule `{name}` is broken: {fault}"
            )));
        } else if row.pending.is_some() {
            return Err(Error::Unfit(format!(
                "a job of the schedule `{name}` waits to start already"
            )));
        }
        let id = format!("{name}-{}-{}", now.strftime("%Y%m%dT%H%M%SZ"), random_hex(2)?);
        let mut firing = Firing::pending(now, 0, id);
        firing.manual = true;
        self.journal().record(None, &Record::ScheduleFired { name: name.into(), firing }).await?;
        self.schedule(name).await
    }

    /// Keeps the schedule from firing until it is resumed. A job that it has started goes on.
    pub async fn pause_schedule(&self, name: &str) -> Result<ScheduleState, Error> {
        if self.schedule(name).await?.paused.is_none() {
            self.journal().record(None, &Record::SchedulePaused { name: name.into() }).await?;
        }
        self.schedule(name).await
    }

    /// Lets the schedule fire again. The times that have passed meanwhile do not count as missed.
    pub async fn resume_schedule(&self, name: &str) -> Result<ScheduleState, Error> {
        if self.schedule(name).await?.paused.is_some() {
            self.journal().record(None, &Record::ScheduleResumed { name: name.into() }).await?;
        }
        self.schedule(name).await
    }

    pub(super) async fn schedule(&self, name: &str) -> Result<ScheduleState, Error> {
        self.state_of(self.schedule_row(name).await?).await
    }

    async fn schedule_row(&self, name: &str) -> Result<ScheduleRow, Error> {
        let missing = || {
            Error::Unfit(format!("there is no schedule `{name}`; `flyball schedules` lists them"))
        };
        self.journal().schedule(name).await?.ok_or_else(missing)
    }

    async fn state_of(&self, row: ScheduleRow) -> Result<ScheduleState, Error> {
        let ScheduleRow { read, through, last, last_job, .. } = row;
        let paused = self.journal().paused_since(&read.name).await?;
        let sound = read.schedule.as_ref().filter(|_| read.fault.is_none() && paused.is_none());
        let next = sound.and_then(|schedule| timetable(schedule).ok()?.next(through));
        let last_status = self.status_of(last_job.as_deref()).await?;
        Ok(ScheduleState { read, last, last_job, last_status, next, paused })
    }

    pub(super) async fn status_of(
        &self,
        job: Option<&str>,
    ) -> Result<Option<crate::Status>, Error> {
        let Some(job) = job else { return Ok(None) };
        Ok(self.journal().job(job).await?.map(|job| job.status))
    }
}
