//! The Supervisor's methods that examine a job without running it. The Planner does the work.

use flyball_policies::manifest::Manifest;
use flyball_policies::verdict::Verdict;

use super::Supervisor;
use crate::door::Request;
use crate::error::Error;
#[cfg(feature = "mcp")]
use crate::extension::mcp::{Login, LoginOptions};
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

#[cfg(feature = "mcp")]
impl Supervisor {
    /// Begins an OAuth login to the job's hosted server `name`. Every job of this state folder with a server at
    /// that address then uses the tokens, and refreshes them.
    pub async fn login(
        &self,
        job: &Job,
        name: &str,
        options: LoginOptions,
    ) -> Result<Login, Error> {
        Login::begin(&self.planner().registry(), &server_address(job, name)?, options).await
    }

    /// Removes the tokens of that server, and returns whether there were any.
    pub async fn logout(&self, job: &Job, name: &str) -> Result<bool, Error> {
        Login::forget(&self.planner().registry(), &server_address(job, name)?).await
    }
}

#[cfg(feature = "mcp")]
fn server_address(job: &Job, name: &str) -> Result<url::Url, Error> {
    let mut settings = job.settings.clone();
    settings.resolve().map_err(|fault| job.invalid(fault))?;
    let hosted = || settings.servers().filter(|it| it.1.url.is_some());
    let url = hosted().find(|it| it.0 == name).map(|it| it.1.address()).transpose()?.flatten();
    url.ok_or_else(|| {
        let names = Vec::from_iter(hosted().map(|it| &it.0[..]));
        let why = format!("the job has no server `{name}` with a `url`; it has {names:?}");
        job.invalid(flyball_policies::document::Fault::new("mcp", why))
    })
}
