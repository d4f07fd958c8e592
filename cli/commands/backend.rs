//! Where a command finds its jobs: in the state folder, or with `--temporal` in a cluster.

use std::time::Duration;

use clap::Args;
use flyball::{
    Answer, ApprovalRequest, Decided, Error, JobSummary, Remembered, Status, Supervisor,
};

use super::with_state;
use crate::failure::Done;

#[derive(Args)]
pub(crate) struct Backend {
    #[cfg(feature = "cluster")]
    #[command(flatten)]
    temporal: super::cluster::TemporalArgs,
}

impl Backend {
    pub(super) async fn with(&self, work: impl AsyncFnOnce(Records<'_>) -> Done) -> Done {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.temporal.connect().await? {
            return work(Records::Cluster(&cluster)).await;
        }
        with_state(async |supervisor| work(Records::Here(supervisor)).await).await
    }

    /// Does `work` with a Supervisor whose store has the job `id`.
    pub(super) async fn with_job(&self, id: &str, work: impl AsyncFn(&Supervisor) -> Done) -> Done {
        self.with(async |records| records.each_store(Some(id), work).await).await
    }
}

#[derive(Clone, Copy)]
pub(super) enum Records<'a> {
    Here(&'a Supervisor),
    #[cfg(feature = "cluster")]
    Cluster(&'a flyball_cluster::Cluster),
}

impl Records<'_> {
    pub(super) fn is_here(self) -> bool {
        matches!(self, Self::Here(_))
    }

    /// Does `work` with the store that has `job`, or with every store if no job is named. In a cluster each job
    /// has its own store.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(super) async fn each_store(
        self,
        job: Option<&str>,
        work: impl AsyncFn(&Supervisor) -> Done,
    ) -> Done {
        match self {
            Self::Here(supervisor) => work(supervisor).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => super::cluster::each_store(cluster, job, work).await,
        }
    }

    pub(super) async fn jobs(self, scope: Option<&str>) -> Result<Vec<JobSummary>, Error> {
        match self {
            Self::Here(supervisor) => match scope {
                Some(scope) => supervisor.jobs_in(scope).await,
                None => supervisor.jobs().await,
            },
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => {
                let mut jobs = super::cluster::readable(cluster.jobs().await?);
                jobs.retain(|job| scope.is_none() || job.scope.as_deref() == scope);
                Ok(jobs)
            }
        }
    }

    pub(super) async fn cancel(self, id: &str) -> Result<JobSummary, Error> {
        match self {
            Self::Here(supervisor) => supervisor.cancel(id).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => cluster.cancel(id).await,
        }
    }

    pub(super) async fn approvals(self) -> Result<Vec<ApprovalRequest>, Error> {
        match self {
            Self::Here(supervisor) => supervisor.approvals().await,
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => {
                let mut open = super::cluster::readable(cluster.approvals().await?).concat();
                open.sort_by_key(|request| request.opened);
                Ok(open)
            }
        }
    }

    pub(super) async fn decisions(
        self,
        tool: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Decided>, Error> {
        match self {
            Self::Here(supervisor) => supervisor.decisions(tool, limit).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => {
                let mut all =
                    super::cluster::readable(cluster.decisions(tool, limit).await?).concat();
                all.sort_by_key(|it| std::cmp::Reverse(it.ended));
                all.truncate(limit);
                Ok(all)
            }
        }
    }

    /// Answers a request, and tells whether its job then waits for a `resume`.
    pub(super) async fn answer(
        self,
        id: &str,
        answer: Answer,
    ) -> Result<(ApprovalRequest, bool), Error> {
        match self {
            Self::Here(supervisor) => {
                let request = supervisor.answer(id, answer).await?;
                let status = supervisor.job(&request.job).await?.status;
                Ok((request, matches!(status, Status::Parked | Status::Interrupted)))
            }
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => Ok((cluster.answer(id, answer).await?, false)),
        }
    }

    pub(super) async fn remembered(self) -> Result<Vec<Remembered>, Error> {
        match self {
            Self::Here(supervisor) => supervisor.remembered().await,
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => cluster.remembered().await,
        }
    }

    pub(super) async fn prune(self, age: Duration) -> Result<Vec<String>, Error> {
        match self {
            Self::Here(supervisor) => supervisor.prune(age).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(_) => {
                Err(Error::Unfit("the retention of Temporal's namespace removes old jobs".into()))
            }
        }
    }

    pub(super) async fn revoke(self, id: &str) -> Result<bool, Error> {
        match self {
            Self::Here(supervisor) => supervisor.revoke(id).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => cluster.revoke(id).await,
        }
    }
}
