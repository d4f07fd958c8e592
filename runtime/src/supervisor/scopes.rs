//! Lists and erases what is stored of one user or tenant.

use flyball_actors::store::rows::JobSummary;

use super::Supervisor;
use crate::error::Error;

impl Supervisor {
    /// The jobs of one scope, oldest first.
    pub async fn jobs_in(&self, scope: &str) -> Result<Vec<JobSummary>, Error> {
        Ok(self.journal().jobs_in(scope).await?)
    }

    /// Cancels and removes every job of a scope, with its captures, fresh copies, remembered answers, rate windows
    /// and spending. Gives the jobs' ids, which stay in the audit trail so that its chain verifies.
    ///
    /// If a job of the scope starts meanwhile, this fails with [`Error::Running`] and can be repeated.
    pub async fn erase(&self, scope: &str) -> Result<Vec<String>, Error> {
        for job in self.jobs_in(scope).await? {
            self.cancel(&job.id).await?;
            // Its driver lets go of it a moment after its ending is on disk.
            drop(self.journal().log(&job.id).await?);
        }
        let erased = self.clear_up_after(self.journal().erase(scope).await?).await?;
        match self.jobs_in(scope).await?.pop() {
            Some(left) => Err(Error::Running(left.id)),
            None => Ok(erased),
        }
    }
}
