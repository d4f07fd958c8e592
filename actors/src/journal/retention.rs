//! Retention and erasure remove finished jobs, and then their bytes. Each job leaves the hash of its
//! last entry in the store's chain.

use std::io::ErrorKind;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::Journal;
use crate::record::Record;
use crate::store::protocol::{ClearScope, Compact, Keep, Prune};
use crate::store::rows::JobSummary;
use crate::store::{StoreError, keys, unique_name};
use crate::workspace::undo::ChangeLog;

/// A compaction copies the whole store. Retention, which runs each hour, compacts when it has removed
/// one in this many jobs, or when the bytes of a job have been there for [`MAX_COMPACTION_DELAY`].
const COMPACTED_SHARE: usize = 10;
const MAX_COMPACTION_DELAY: SignedDuration = SignedDuration::from_hours(24);
/// How long a removal waits for an export or a verification.
const MAX_READER_WAIT: Duration = Duration::from_secs(30);

impl Journal {
    /// Removes the finished jobs whose last entry is older than `age`, with their bytes, and gives them.
    pub async fn prune(&self, age: Duration) -> Result<Vec<JobSummary>, StoreError> {
        self.prune_old(age, true).await
    }

    /// Does what [`prune`](Self::prune) does, but may leave the bytes of a few jobs to a later call, and
    /// all of the work while the journal is being read.
    pub async fn expire(&self, age: Duration) -> Result<Vec<JobSummary>, StoreError> {
        self.prune_old(age, false).await
    }

    async fn prune_old(&self, age: Duration, at_once: bool) -> Result<Vec<JobSummary>, StoreError> {
        let before = Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN);
        let (mut old, mut count) = (Vec::new(), 0);
        self.each_job(|job| {
            count += 1;
            old.extend((job.status.is_finished() && job.updated < before).then_some(job));
        })
        .await?;
        old.sort_by_key(|job| job.started);
        let pruned_since = async || self.row::<Timestamp>(keys::PRUNED_SINCE.into()).await;
        if old.is_empty() && pruned_since().await?.is_none() {
            return Ok(old);
        }
        let wait = if at_once { MAX_READER_WAIT } else { Duration::from_secs(1) };
        let _no_reader = match self.store().lock_history(true, wait).await {
            Err(error) if !at_once && error.kind() == ErrorKind::ResourceBusy => {
                return Ok(Vec::new());
            }
            locked => locked?,
        };
        let pruned = self.remove(old, before).await?;
        if let Some(since) = pruned_since().await?
            && (at_once
                || pruned.len() * COMPACTED_SHARE >= count
                || Timestamp::now().duration_since(since).abs() >= MAX_COMPACTION_DELAY)
        {
            self.compact().await?;
        }
        Ok(pruned)
    }

    /// Removes the finished jobs of `scope`, its remembered answers, windows and spending, with their
    /// bytes. Gives the jobs.
    pub async fn erase(&self, scope: &str) -> Result<Vec<JobSummary>, StoreError> {
        let is_its = |of: &Option<String>| of.as_deref() == Some(scope);
        for answer in self.remembered().await?.into_iter().filter(|it| is_its(&it.scope)) {
            self.revoke(&answer.id).await?;
        }
        self.ask(ClearScope { scope: scope.into() }).await?;
        let _no_reader = self.store().lock_history(true, MAX_READER_WAIT).await?;
        self.uncache_names().await?;
        let erased = self.remove(self.jobs_in(scope).await?, Timestamp::MAX).await?;
        // Even with no job left, an earlier call may have been killed before this step.
        self.compact().await?;
        Ok(erased)
    }

    /// Removes one job, if it has finished, with its bytes. Gives the job.
    pub async fn delete(&self, job: &str) -> Result<Vec<JobSummary>, StoreError> {
        let _no_reader = self.store().lock_history(true, MAX_READER_WAIT).await?;
        self.uncache_names().await?;
        let deleted = self.remove(Vec::from_iter(self.job(job).await?), Timestamp::MAX).await?;
        self.compact().await?;
        Ok(deleted)
    }

    async fn remove(
        &self,
        old: Vec<JobSummary>,
        before: Timestamp,
    ) -> Result<Vec<JobSummary>, StoreError> {
        let mut pruned = Vec::new();
        for job in old.into_iter().filter(|job| job.status.is_finished()) {
            // Whoever holds the job's lease is resuming or undoing it, so the job stays.
            let Some(_lease) = self.store().try_lease(&job.id)? else { continue };
            let (key, last) = self.key_and_last_time(&job.id).await?;
            if last >= before || self.job(&job.id).await?.is_none_or(|it| !it.status.is_finished())
            {
                continue;
            }
            // These files go first, since only the job's entries lead to them.
            key.map(|key| ChangeLog::remove(self.store().path(), &key)).transpose()?;
            if self.ask(Prune { job: job.id.clone(), before }).await? {
                self.recent.forget(&job.id);
                pruned.push(job);
            }
        }
        let store = self.store().clone();
        let swept = tokio::task::spawn_blocking(move || store.sweep()).await;
        swept.map_err(|_| StoreError::Closed)??;
        Ok(pruned)
    }

    async fn key_and_last_time(
        &self,
        job: &str,
    ) -> Result<(Option<String>, Timestamp), StoreError> {
        let mut key = None;
        for entry in self.entries(Some(job), 0).await?.iter().filter(|it| it.kind == "job_started")
        {
            if let Some(Record::JobStarted { key: found, .. }) = entry.record()? {
                key = Some(found);
            }
        }
        let last = self.entries(Some(job), self.end(Some(job)).await?.saturating_sub(1)).await?;
        Ok((key, last.last().map_or(Timestamp::MAX, |it| it.time)))
    }

    /// Has the server copy the rows into new files and remove the old ones. It answers other requests
    /// between the steps. The caller has the history's lock alone.
    async fn compact(&self) -> Result<(), StoreError> {
        let store = self.store().clone();
        let removed = tokio::task::spawn_blocking(move || store.remove_staged()).await;
        removed.map_err(|_| StoreError::Closed)??;
        let token = unique_name()?;
        while !self.store().ask(Compact { token: token.clone() }).await? {}
        self.ask(Keep { rows: [(keys::PRUNED_SINCE.into(), None)].into() }).await
    }
}
