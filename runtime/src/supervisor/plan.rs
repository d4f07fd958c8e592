//! All that can be found wrong with a job before anything of it runs or is stored.

use std::sync::Arc;

use flyball_actors::gate::Plan;
use flyball_actors::run::Terms;
use flyball_actors::sandbox::{self, Program};
use flyball_policies::document::Fault;
use flyball_policies::manifest::Manifest;
use flyball_policies::verdict::{Decision, Verdict};

use super::extensions::{Declared, Extensions};
use super::notices::Notifier;
use super::slips::{check_grants, check_names};
use super::{Supervisor, fresh};
use crate::door::{Addressee, Model};
use crate::driver::{self, Brief, Choice, Models};
use crate::error::Error;
use crate::hosting::Hosting;
use crate::job::Job;
use crate::models::{Locality, ModelSettings, connect};
use crate::settings::{Rights, Settings};
use crate::tools::{builtin, chore};

/// A job that is fit to run.
pub(super) struct Planned {
    /// With every path resolved.
    pub(super) settings: Settings,
    pub(super) plan: Plan,
    pub(super) extensions: Extensions,
    pub(super) warnings: Vec<String>,
    /// The secrets that the job is run with. They must stand in no text.
    pub(super) keys: Vec<String>,
    pub(super) hosting: Hosting,
    pub(super) notifier: Option<Notifier>,
}

impl Supervisor {
    /// Checks all that [`start`](Self::start) would, keys and sandbox included, and gives its warnings.
    pub async fn check(&self, job: &Job) -> Result<Vec<String>, Error> {
        require_task(job)?;
        job.settings.prompt(|_, text| text.into()).map_err(|fault| job.invalid(fault))?;
        let mut planned = self.plan(job, String::new())?;
        fresh::check(&planned.settings).map_err(|fault| job.invalid(fault))?;
        self.connect(job, &mut planned)?;
        self.protect(job, &mut planned, &[]).await?;
        self.try_sandbox(&mut planned).await?;
        self.check_pins(job, &planned.extensions).await?;
        planned.warnings.extend(planned.extensions.take_warnings());
        Ok(planned.warnings)
    }

    /// The job's tools, each with its verdict on a call that no narrow grant covers.
    pub fn tools(&self, job: &Job) -> Result<Vec<(Manifest, Verdict)>, Error> {
        let planned = self.plan(job, String::new())?;
        Ok(planned.plan.verdicts().into_iter().map(|(tool, it)| (tool.clone(), it)).collect())
    }

    /// `key` is unique to the job among all stores.
    pub(super) fn plan(&self, job: &Job, key: String) -> Result<Planned, Error> {
        self.try_plan(job, key).map_err(|fault| job.invalid(fault))
    }

    fn try_plan(&self, job: &Job, key: String) -> Result<Planned, Fault> {
        let mut settings = job.settings.clone();
        settings.resolve()?;
        self.plan_resolved(job, settings, key)
    }

    /// `settings` are the job's, with an absolute workspace that need not exist.
    pub(super) fn plan_resolved(
        &self,
        job: &Job,
        settings: Settings,
        key: String,
    ) -> Result<Planned, Fault> {
        let mut sandbox = settings.sandbox.clone();
        settings.models().flat_map(|(_, it)| it.key_files()).for_each(|it| sandbox.hide(it));
        let declared = Declared::read(&settings, &self.registry(), &mut sandbox)?;
        let (extensions, theirs) = self.admit(declared, &settings)?;
        let (model, caches) = (settings.model.as_ref(), settings.caches()?);
        sandbox.write.extend(caches.iter().map(|(_, folder)| folder.clone()));
        let mut confinement =
            sandbox.confinement(sandbox.rules(&settings.workspace, self.folder())?)?;
        confinement.variables =
            caches.into_iter().map(|(name, it)| (name, it.to_string_lossy().into())).collect();
        let terms = Terms {
            key,
            scope: settings.scope.clone(),
            policy: settings.policy.clone(),
            approval: settings.approval.clone(),
            approver: job.approver.clone(),
            budget: settings.budget.clone(),
            rates: settings.rate_limit.clone(),
            scope_budget: settings.scope_budget.clone(),
            scope_rates: settings.scope_rate_limit.clone(),
            model: model.map(ModelSettings::window).unwrap_or_default(),
            confinement,
            services: settings.services(),
            allowed_domains: sandbox.domains()?,
            timeout: sandbox.timeout,
            program: self.0.program.clone().map_or_else(Program::current, Ok),
            data: job.data.clone(),
            in_fleet: job.hosting.in_fleet,
        };
        job.hosting.vet(&settings, terms.confinement.boundary.rules())?;
        let own = job.tools.iter().map(|tool| tool.registered.clone()).chain(theirs);
        let own = own.chain(builtin::web_tools(&settings, job.search_engine.clone())?);
        let own = own.chain(driver::tools(&settings)?);
        let mut plan = Plan::new(terms, builtin::tools(&settings)?.into_iter().chain(own))?;
        // Captures would stay on this machine.
        plan.capture = settings.capture().filter(|_| !job.hosting.in_fleet);
        if let Some(until) = &settings.until {
            plan.add_command(builtin::command(
                driver::UNTIL,
                until,
                settings.input_variables().collect(),
            )?);
        }
        chore::commands(&settings)?.into_iter().for_each(|command| plan.add_command(command));
        let mut warnings =
            Vec::from_iter(settings.models().flat_map(|(key, it)| it.warnings(&key)));
        warnings.extend(check_names(&settings, &plan)?);
        warnings.extend(check_grants(&settings, &plan)?);
        warnings.extend(settings.undeclared_input()?);
        let (keys, hosting) = (extensions.secrets(), job.hosting.clone());
        Ok(Planned { keys, settings, plan, extensions, warnings, hosting, notifier: None })
    }

    /// The job's models with their keys fetched, and what else its driver needs.
    pub(super) fn connect(
        &self,
        job: &Job,
        planned: &mut Planned,
    ) -> Result<(Models, Brief), Error> {
        fetch_rights(planned).map_err(|fault| job.invalid(fault))?;
        let brief = Brief::new(&planned.settings, job.decider.clone(), job.stricter);
        let both = self.models(job, planned).and_then(|models| Ok((models, brief?)));
        both.map_err(|fault| job.invalid(fault))
    }

    fn models(&self, job: &Job, planned: &mut Planned) -> Result<Models, Fault> {
        let Planned { settings, keys, .. } = planned;
        let mut choice =
            |key: &str, model: Option<&ModelSettings>, own: Option<&Arc<dyn Model>>| {
                let (connected, provider) = match (own, model) {
                    (Some(own), _) => (Arc::clone(own), "custom"),
                    (None, Some(model)) => {
                        let connected = connect(model, &self.0.http);
                        let connected =
                            connected.map_err(|it| Fault::new(it.key, it.message).within(key))?;
                        keys.extend(connected.secrets);
                        (connected.model, model.provider.as_str())
                    }
                    (None, None) => {
                        let advice = "give it a `[model]` table with a `provider` and a `name`";
                        return Err(Fault::new(key, format!("the job has none; {advice}")));
                    }
                };
                if let Some(limit) = settings.cost_limit()
                    && model.is_none_or(|it| it.price.is_none())
                {
                    let advice =
                        "give `price = { input = ..., output = ... }` in dollars a million tokens";
                    let why = format!("needs the price of each model; in `{key}`, {advice}");
                    return Err(Fault::new(limit, why));
                }
                let to = Addressee {
                    model: connected,
                    provider: provider.into(),
                    endpoint: model.map(|it| it.endpoint().into()).unwrap_or_default(),
                    name: model.map(|it| it.name.clone()).unwrap_or_default(),
                    local: model.is_some_and(|it| it.locality == Locality::Local),
                    images: model.is_none_or(|it| it.images),
                };
                Ok(Choice::new(to, model))
            };
        let mut all = vec![choice("model", settings.model.as_ref(), job.model.as_ref())?];
        for (key, model) in settings.models().skip(usize::from(settings.model.is_some())) {
            all.push(choice(&key, Some(model), None)?);
        }
        let delegated = all.split_off(1 + settings.fallback.len());
        let own: Arc<[_]> = all.into();
        Ok(Models {
            delegated: if delegated.is_empty() { Arc::clone(&own) } else { delegated.into() },
            own,
        })
    }

    /// Makes sure that a worker can start, if one of the tools on offer needs it.
    pub(super) async fn try_sandbox(&self, planned: &mut Planned) -> Result<(), Error> {
        let Terms { program, confinement, .. } = &planned.plan.terms;
        let needs_worker = |(tool, verdict): &(&Manifest, Verdict)| {
            !tool.in_process && verdict.decision != Decision::Deny
        };
        if (planned.plan.any_command().is_some()
            || planned.plan.verdicts().iter().any(needs_worker))
            // Held during the trial, so that jobs which start together make only one.
            && let mut proven = self.0.proven.lock().await
            && !proven.contains(&confinement.level)
        {
            let lost = sandbox::check(&program.clone()?, confinement).await?;
            proven.extend(lost.is_empty().then_some(confinement.level));
            planned.warnings.extend(lost.iter().map(|it| format!("the sandbox is weaker: {it}")));
        }
        Ok(())
    }
}

/// A missing token is found before the night's work, not at the push that follows it.
fn fetch_rights(planned: &mut Planned) -> Result<(), Fault> {
    for (table, at, chore) in planned.settings.chores() {
        let secrets = Rights::new(&chore.env, &chore.allowed_domains).and_then(|it| it.secrets());
        planned.keys.extend(secrets.map_err(|fault| fault.within(&format!("{table}[{at}]")))?);
    }
    planned.notifier = Notifier::of(&planned.settings, &mut planned.keys)?;
    Ok(())
}

pub(super) fn require_task(job: &Job) -> Result<(), Error> {
    match job.settings.task.trim() {
        "" => Err(job.invalid(Fault::new("task", "the job has none; say what it is to do"))),
        _ => Ok(()),
    }
}
