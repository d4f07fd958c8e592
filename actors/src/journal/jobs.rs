//! The table of jobs.

use super::Journal;
use crate::record::Record;
use crate::record::ending::Status;
use crate::record::entry::AuditEntry;
use crate::store::protocol::Scan;
use crate::store::rows::{JobRow, JobSummary};
use crate::store::{StoreError, keys};

impl Journal {
    /// Every job, oldest first.
    pub async fn jobs(&self) -> Result<Vec<JobSummary>, StoreError> {
        let mut jobs = Vec::new();
        self.each_job(|job| jobs.push(job)).await?;
        jobs.sort_by_key(|job| job.started);
        Ok(jobs)
    }

    /// The jobs of one scope, oldest first.
    pub async fn jobs_in(&self, scope: &str) -> Result<Vec<JobSummary>, StoreError> {
        let mut jobs = Vec::new();
        self.each_job(|job| jobs.extend((job.scope.as_deref() == Some(scope)).then_some(job)))
            .await?;
        jobs.sort_by_key(|job| job.started);
        Ok(jobs)
    }

    /// Shows every job to `visit`, in no useful order, with one page of them in memory at a time.
    pub async fn each_job(&self, mut visit: impl FnMut(JobSummary)) -> Result<(), StoreError> {
        let mut after = String::new();
        loop {
            let rows = self.ask(Scan { prefix: keys::JOBS.into(), after }).await?;
            let Some((last, _)) = rows.last() else { return Ok(()) };
            after = last.clone();
            for (_, row) in rows {
                visit(
                    self.with_current_status(serde_json::from_str::<JobRow>(&row)?.summary).await?,
                );
            }
        }
    }

    pub async fn job(&self, id: &str) -> Result<Option<JobSummary>, StoreError> {
        match self.job_row(id).await? {
            Some(row) => self.with_current_status(row.summary).await.map(Some),
            None => Ok(None),
        }
    }

    /// Asks the job's driver, in whichever process, to end it.
    pub async fn request_cancel(&self, id: &str) -> Result<(), StoreError> {
        self.push(AuditEntry::of(Some(id), &Record::CancelRequested {}), None);
        self.sync().await
    }

    pub(crate) async fn is_cancel_requested(&self, id: &str) -> Result<bool, StoreError> {
        Ok(self.job_row(id).await?.is_some_and(|row| row.cancel_requested))
    }

    /// Whether a posted message waits for the job.
    pub async fn has_posted_message(&self, id: &str) -> Result<bool, StoreError> {
        Ok(self.job_row(id).await?.is_some_and(|row| !row.inbox.is_empty()))
    }

    pub(super) async fn job_row(&self, id: &str) -> Result<Option<JobRow>, StoreError> {
        self.row(keys::named(keys::JOBS, id)).await
    }

    /// Corrects the status of a job that is recorded as running but has no driver, and so has
    /// crashed.
    async fn with_current_status(&self, recorded: JobSummary) -> Result<JobSummary, StoreError> {
        if recorded.status != Status::Running || self.store().is_leased(&recorded.id)? {
            return Ok(recorded);
        }
        // The job may have ended between the reading of its row and the check of its lease.
        Ok(match self.job_row(&recorded.id).await? {
            Some(row) if row.summary != recorded => row.summary,
            _ => JobSummary { status: Status::Interrupted, reason: "crashed".into(), ..recorded },
        })
    }
}
