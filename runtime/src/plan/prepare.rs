//! The steps between planning a job and recording its run, in their order.

use flyball_actors::journal::TimedRecord;
use flyball_actors::run::RunConfig;
use flyball_actors::sandbox::{self, Confinement, Program};
use flyball_actors::store::rows::JobSummary;
use flyball_policies::document::Fault;
use flyball_policies::manifest::Manifest;
use flyball_policies::verdict::{Decision, Verdict};
use futures_util::future::BoxFuture;

use super::briefing::brief;
use super::classes::near_miss;
use super::planned::Planned;
use super::planner::Planner;
use super::privacy::LogPrivacy;
use super::workspace_copy::{self, WorkspaceCopy};
use crate::door::{self, Request, ToolSchema};
use crate::driver::{DriverConfig, Loaded, Models};
use crate::error::Error;
use crate::gateway::{AgentPlace, GatewayConfig};
use crate::job::Job;
use crate::net::random::random_hex;

/// The loop that drives a run, with its models.
pub(crate) enum Loop {
    Own(Box<(Models, DriverConfig)>),
    /// That of another agent.
    Other(Box<GatewayConfig>),
}

impl Planner {
    /// Plans a new job, in a fresh copy of its workspace if it asks for one. That is put in `copy`
    /// as soon as it is begun.
    pub(crate) async fn plan_new(
        &self,
        job: &Job,
        copy: &mut WorkspaceCopy,
    ) -> Result<Planned, Error> {
        let planned = self.plan(job, random_hex(16)?)?;
        let Some(how) = planned.settings.fresh else {
            return Ok(planned);
        };
        near_miss::check(&planned.settings, &planned.plan.config.confinement.boundary)
            .map_err(|fault| job.invalid(fault))?;
        let swept = self.sweep_copies(Vec::new()).await;
        let copied = workspace_copy::copy(&planned, how, &self.classes.read().await?, copy).await;
        let settings = copied.map_err(|fault| job.invalid(fault))?;
        let planned = self.plan_resolved(job, settings, planned.plan.config.key);
        let mut planned = planned.map_err(|fault| job.invalid(fault))?;
        planned.warnings.extend(job.settings.clone().suit_other_agent()?);
        // What is left of another job is no reason to refuse this one.
        planned.warnings.extend(swept.err().map(|error| error.to_string()));
        Ok(planned)
    }

    /// Removes the fresh copies of the jobs in `gone`, and those that a crash has left without a job.
    pub(crate) async fn sweep_copies(&self, gone: Vec<JobSummary>) -> Result<(), Error> {
        let marked = workspace_copy::marked().map_err(Error::Workspace)?;
        if gone.is_empty() && marked.is_empty() {
            return Ok(());
        }
        let left = self.journal.jobs().await?;
        let swept =
            tokio::task::spawn_blocking(move || workspace_copy::sweep(&gone, &marked, &left));
        swept.await.unwrap_or_else(|error| Err(error.to_string())).map_err(Error::Workspace)
    }

    /// Makes a planned job ready for its driver. `past` holds the records that the run continues.
    pub(crate) async fn prepare(
        &self,
        job: &Job,
        planned: &mut Planned,
        past: &[TimedRecord],
    ) -> Result<(Loop, LogPrivacy), Error> {
        let mut chosen = self.choose_loop(job, planned)?;
        let privacy = self.prepare_tools(job, planned, past).await?;
        if let Loop::Own(own) = &mut chosen {
            own.1.opening = brief(job, planned, &privacy.redactor, past).await?;
        }
        Ok((chosen, privacy))
    }

    fn choose_loop(&self, job: &Job, planned: &mut Planned) -> Result<Loop, Error> {
        if planned.settings.is_gateway() != matches!(job.agent_place, AgentPlace::Outside(..)) {
            let why =
                "names no program; a job that only serves a gateway runs with `flyball gateway`";
            return Err(job.invalid(Fault::new("exec.command", why)));
        }
        let (models, driver) = self.connect(job, planned)?;
        if planned.settings.exec.is_none() {
            return Ok(Loop::Own(Box::new((models, driver))));
        }
        let config = GatewayConfig::new(&models, job.agent_place.clone(), job.first_message()?);
        Ok(Loop::Other(Box::new(config.map_err(|fault| job.invalid(fault))?)))
    }

    /// The part of [`prepare`](Self::prepare) that a gate without a model needs too.
    pub(crate) fn prepare_tools<'a>(
        &'a self,
        job: &'a Job,
        planned: &'a mut Planned,
        past: &'a [TimedRecord],
    ) -> BoxFuture<'a, Result<LogPrivacy, Error>> {
        Box::pin(async move {
            let privacy = self.protect_and_try_sandbox(job, planned, past).await?;
            self.start_extensions(job, &planned.settings, &planned.plan, &planned.extensions)
                .await?;
            Ok(privacy)
        })
    }

    /// Makes the checks of a start without copying the workspace or starting a server, and returns
    /// the warnings and the first request.
    pub(crate) fn check<'a>(
        &'a self,
        job: &'a Job,
    ) -> BoxFuture<'a, Result<(Vec<String>, Request), Error>> {
        Box::pin(async move {
            job.require_task()?;
            let task = job.first_message()?;
            let mut planned = self.plan(job, String::new())?;
            workspace_copy::check(&planned.settings).map_err(|fault| job.invalid(fault))?;
            self.choose_loop(job, &mut planned)?;
            let mut redactor = self.protect_and_try_sandbox(job, &mut planned, &[]).await?.redactor;
            self.check_pins(job, &planned.extensions).await?;
            planned.warnings.extend(planned.extensions.take_warnings());
            let system =
                brief(job, &mut planned, &redactor, &[]).await?.system(&None, false, &mut redactor);
            let tools = Loaded::default()
                .offered(planned.plan.usable())
                .into_iter()
                .map(ToolSchema::of)
                .collect();
            Ok((planned.warnings, door::preview(&mut redactor, system.into(), tools, task.into())))
        })
    }

    /// The trial runs nothing, so it need not wait for the classes. Each takes a core for some milliseconds.
    async fn protect_and_try_sandbox(
        &self,
        job: &Job,
        planned: &mut Planned,
        past: &[TimedRecord],
    ) -> Result<LogPrivacy, Error> {
        let RunConfig { program, confinement, .. } = &planned.plan.config;
        let worker = needs_worker(planned).then(|| (program.clone(), confinement.clone()));
        let trial = async {
            let Some((program, confinement)) = worker else { return Ok(Vec::new()) };
            self.try_sandbox(&program?, &confinement).await
        };
        let (warnings, privacy) = tokio::join!(biased; trial, self.protect(job, planned, past));
        let privacy = privacy?;
        planned.warnings.extend(warnings?);
        Ok(privacy)
    }

    /// Makes sure that a worker can start, and gives a warning for each protection that it lacks.
    async fn try_sandbox(
        &self,
        program: &Program,
        confinement: &Confinement,
    ) -> Result<Vec<String>, Error> {
        // The lock is held during the trial, so that jobs which start together make only one.
        let mut proven = self.proven_levels.lock().await;
        if proven.contains(&confinement.level) {
            return Ok(Vec::new());
        }
        let lost = sandbox::check(program, confinement).await?;
        proven.extend(lost.is_empty().then_some(confinement.level));
        Ok(lost.iter().map(|it| format!("the sandbox is weaker: {it}")).collect())
    }
}

fn needs_worker(Planned { plan, settings, .. }: &Planned) -> bool {
    let runs_in_one = |(tool, verdict): &(&Manifest, Verdict)| {
        !tool.in_process && verdict.decision != Decision::Deny
    };
    plan.any_command().is_some()
        || !settings.hook.is_empty()
        || plan.verdicts().iter().any(runs_in_one)
}
