//! Removes jobs from the store, by their age or by their scope.

use std::sync::{Arc, Weak};
use std::time::Duration;

use flyball_actors::store::rows::JobSummary;

use crate::error::Error;
use crate::supervisor::{Supervisor, SupervisorState};

/// How often a Supervisor with a retention looks for old jobs.
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);

impl Supervisor {
    /// Cancels and removes every job of a scope, with its captures, fresh copies, remembered
    /// answers, rate windows and spending. Gives the jobs' ids, which stay in the audit trail so
    /// that its chain verifies. When this returns, their bytes are gone from the state folder.
    ///
    /// If a job of the scope starts meanwhile, this fails with [`Error::Running`] and can be
    /// repeated.
    pub async fn erase(&self, scope: &str) -> Result<Vec<String>, Error> {
        for job in self.jobs_in(scope).await? {
            self.cancel(&job.id).await?;
            // The driver releases the job's lease a moment after the ending is on disk.
            drop(self.journal().log(&job.id).await?);
        }
        let erased = self.remove_copies_of(self.journal().erase(scope).await?).await?;
        match self.jobs_in(scope).await?.pop() {
            Some(left) => Err(Error::Running(left.id)),
            None => Ok(erased),
        }
    }

    /// Cancels and removes one job, as [`erase`](Self::erase) does those of a scope. Its id can then be used again.
    pub async fn delete(&self, id: &str) -> Result<(), Error> {
        self.cancel(id).await?;
        drop(self.journal().log(id).await?);
        let deleted = self.remove_copies_of(self.journal().delete(id).await?).await?;
        if deleted.is_empty() { Err(Error::Running(id.into())) } else { Ok(()) }
    }

    /// Removes the finished jobs whose last entry is older than `age`, with their fresh copies, and
    /// gives their ids. It also removes the copies that a crash left half made. When this returns,
    /// the jobs' bytes are gone from the state folder, and their room is given back.
    ///
    /// If a copy cannot be removed, this fails with [`Error::Workspace`] and can be repeated.
    pub async fn prune(&self, age: Duration) -> Result<Vec<String>, Error> {
        self.remove_copies_of(self.journal().prune(age).await?).await
    }

    /// Prunes as retention does, which gathers the bytes of a few jobs for one compaction.
    async fn expire(&self, age: Duration) -> Result<Vec<String>, Error> {
        self.remove_copies_of(self.journal().expire(age).await?).await
    }

    /// Removes the fresh copies of jobs that are gone from the store, and gives the jobs' ids.
    async fn remove_copies_of(&self, gone: Vec<JobSummary>) -> Result<Vec<String>, Error> {
        let ids = Vec::from_iter(gone.iter().map(|job| job.id.clone()));
        self.planner().sweep_copies(gone).await?;
        Ok(ids)
    }

    /// Prunes now, and then for as long as the Supervisor lasts.
    pub(crate) async fn retain(&self, age: Duration) -> Result<(), Error> {
        self.expire(age).await?;
        let pruning = keep_pruning(Arc::downgrade(&self.0), age);
        tokio::spawn(self.0.closing.clone().run_until_cancelled_owned(pruning));
        Ok(())
    }
}

async fn keep_pruning(shared: Weak<SupervisorState>, age: Duration) {
    loop {
        tokio::time::sleep(PRUNE_INTERVAL).await;
        let Some(shared) = shared.upgrade() else { return };
        let supervisor = Supervisor(shared);
        let failure = supervisor.expire(age).await.err();
        if let Some(error) = &failure {
            tracing::error!(%error, "old jobs were not pruned; that is tried again in an hour");
        }
        *supervisor.0.prune_failure.lock() = failure;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_shutdown_returns_the_failure_of_the_last_hourly_prune() {
        let supervisor = Supervisor::temporary().await.unwrap();
        *supervisor.0.prune_failure.lock() = Some(Error::Workspace("stuck".into()));
        assert!(matches!(supervisor.shutdown().await, Err(Error::Workspace(_))));
    }
}
