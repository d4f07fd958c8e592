//! The Supervisor's methods that examine a job without running it. The Planner does the work.

use flyball_policies::manifest::Manifest;
use flyball_policies::verdict::Verdict;

use super::Supervisor;
use crate::door::Request;
use crate::error::Error;
use crate::extension::provenance::Artifacts;
use crate::job::Job;
use crate::plan::Proposal;

impl Supervisor {
    /// Makes the checks of [`start`](Self::start), keys and sandbox included, and returns the
    /// warnings.
    pub async fn check(&self, job: &Job) -> Result<Vec<String>, Error> {
        Ok(self.planner().check(job).await?.0)
    }

    /// The job's first request, redacted as its model would get it. It makes the same checks, and runs nothing.
    pub async fn first_request(&self, job: &Job) -> Result<Request, Error> {
        Ok(self.planner().check(job).await?.1)
    }

    /// The job's tools, each with its verdict on a call that no narrow grant covers.
    pub fn tools(&self, job: &Job) -> Result<Vec<(Manifest, Verdict)>, Error> {
        let planned = self.planner().plan(job, String::new())?;
        Ok(planned.plan.verdicts().into_iter().map(|(tool, it)| (tool.clone(), it)).collect())
    }

    /// The servers and plugins that `job` needs consent for, whether or not it has it. Nothing is
    /// started.
    pub async fn proposals(&self, job: &Job) -> Result<Vec<Proposal>, Error> {
        self.planner().proposals(job).await
    }

    /// The records of servers, plugins, models and libraries.
    pub fn artifacts(&self) -> Artifacts {
        Artifacts(self.planner().registry())
    }
}
