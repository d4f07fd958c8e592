//! Retention and erasure remove finished jobs. Each leaves the hash of its last entry in the
//! store's chain.

use std::time::Duration;

use jiff::Timestamp;

use super::Journal;
use crate::record::Record;
use crate::store::StoreError;
use crate::store::protocol::{ClearScope, Prune};
use crate::store::rows::JobSummary;
use crate::workspace::undo::ChangeLog;

impl Journal {
    /// Removes the finished jobs whose last entry is older than `age`, and gives them.
    pub async fn prune(&self, age: Duration) -> Result<Vec<JobSummary>, StoreError> {
        let before = Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN);
        let mut old = self.jobs().await?;
        old.retain(|job| job.status.is_finished() && job.updated < before);
        self.remove(old, before).await
    }

    /// Removes the finished jobs of `scope`, its remembered answers, windows and spending. Gives the jobs.
    pub async fn erase(&self, scope: &str) -> Result<Vec<JobSummary>, StoreError> {
        let is_its = |of: &Option<String>| of.as_deref() == Some(scope);
        for answer in self.remembered().await?.into_iter().filter(|it| is_its(&it.scope)) {
            self.revoke(&answer.id).await?;
        }
        self.ask(ClearScope { scope: scope.into() }).await?;
        self.remove(self.jobs_in(scope).await?, Timestamp::MAX).await
    }

    async fn remove(
        &self,
        old: Vec<JobSummary>,
        before: Timestamp,
    ) -> Result<Vec<JobSummary>, StoreError> {
        if old.is_empty() {
            return Ok(Vec::new());
        }
        let _no_reader = self.store().lock_history(true).await?;
        let mut pruned = Vec::new();
        for job in old {
            // Whoever holds the job's lease is resuming or undoing it, so the job stays.
            let Some(_lease) = self.store().try_lease(&job.id)? else { continue };
            let key = self.past(&job.id).await?.into_iter().find_map(|it| match it.record {
                Record::JobStarted { key, .. } => Some(key),
                _ => None,
            });
            if self.ask(Prune { job: job.id.clone(), before }).await? {
                key.map(|key| ChangeLog::remove(self.store().path(), &key)).transpose()?;
                pruned.push(job);
            }
        }
        let store = self.store().clone();
        let swept = tokio::task::spawn_blocking(move || store.sweep()).await;
        swept.map_err(|_| StoreError::Closed)??;
        Ok(pruned)
    }
}
