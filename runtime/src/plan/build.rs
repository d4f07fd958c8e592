//! Builds a job's plan from its settings: the tools, the policy and the sandbox.

use std::path::Path;

use flyball_actors::gate::Plan;
use flyball_actors::run::RunConfig;
use flyball_actors::sandbox::Program;
use flyball_actors::sandbox::can_observe_changes;
use flyball_actors::workspace::undo::ChangeLog;
use flyball_policies::document::Fault;

use super::extensions::Declared;
use super::lint::{check_grants, check_names};
use super::other_agent;
use super::planned::Planned;
use super::planner::Planner;
use crate::driver;
use crate::error::Error;
use crate::job::Job;
use crate::models::ModelSettings;
use crate::settings::{Settings, paths};
use crate::tools::{builtin, external, hook_command, setup_finish};

impl Planner {
    /// Resolves the job's paths and plans it. `key` is unique to the job among all stores.
    pub(crate) fn plan(&self, job: &Job, key: String) -> Result<Planned, Error> {
        self.try_plan(job, key).map_err(|fault| job.invalid(fault))
    }

    fn try_plan(&self, job: &Job, key: String) -> Result<Planned, Fault> {
        let mut settings = job.settings.clone();
        let left_out = settings.suit_other_agent()?;
        settings.resolve()?;
        (settings.history, settings.needs) = (Vec::new(), job.program_parts());
        let mut planned = self.plan_resolved(job, settings, key)?;
        planned.warnings.extend(left_out);
        Ok(planned)
    }

    /// Plans `job` with `settings` in place of its own. Their workspace is absolute, and need not
    /// exist.
    pub(crate) fn plan_resolved(
        &self,
        job: &Job,
        settings: Settings,
        key: String,
    ) -> Result<Planned, Fault> {
        let mut sandbox = settings.sandbox.clone();
        settings.models().flat_map(|(_, it)| it.key_files()).for_each(|it| sandbox.hide(it));
        if let Some(state) = &self.classes.other {
            sandbox.hide(&paths::real(Path::new("."), state, "workspace")?);
        }
        let declared = Declared::read(&settings, &self.registry(), &mut sandbox)?;
        let (extensions, extension_tools) = self.admit(declared, &settings)?;
        sandbox.protect.extend(hook_command::scripts(&settings));
        sandbox.read.extend(settings.skills.iter().cloned());
        let (model, caches) = (settings.model.as_ref(), settings.caches()?);
        sandbox.write.extend(caches.iter().map(|(_, folder)| folder.clone()));
        // A key's command runs outside the sandbox, so the job must not change what it runs.
        let writable =
            sandbox.write.iter().map(|it| paths::real(&settings.workspace, it, "sandbox.write"));
        let writable = Vec::from_iter(writable.flatten());
        let of_servers =
            settings.servers().flat_map(|it| it.1.key_sources()).flat_map(|it| it.programs());
        let programs = settings.models().flat_map(|(_, it)| it.key_programs()).chain(of_servers);
        sandbox
            .protect
            .extend(programs.filter(|it| writable.iter().any(|root| it.starts_with(root))));
        let mut rules = sandbox.rules(&settings.workspace, self.folder())?;
        job.hosting.limit_repository(&settings, &mut rules);
        let mut confinement = sandbox.confinement(rules)?;
        confinement.original = settings.original().map(Into::into);
        // A job that is only checked has no key, and one in a cluster may move to another machine.
        let limits = settings.capture().filter(|_| !key.is_empty() && !job.hosting.in_cluster);
        let limits = limits.filter(|_| can_observe_changes(&confinement));
        let state = confinement.boundary.rules().state.clone();
        confinement.change_log = state
            .zip(limits)
            .map(|(state, it)| ChangeLog::new(&state, &key, &settings.workspace, it));
        confinement.variables = caches.iter().map(|(cache, it)| cache.setting(it)).collect();
        let config = RunConfig {
            key,
            scope: settings.scope.clone(),
            policy: settings.policy.clone(),
            approval: settings.approval.clone(),
            approver: job.approver.clone(),
            first_workspace: None,
            hooks: hook_command::hooks(&settings)?
                .into_iter()
                .chain(job.hooks.iter().cloned())
                .collect(),
            waits_for_person: settings.waits_for_person(),
            instruction_digests: Vec::new(),
            budget: settings.effective_budget(),
            per_task: settings.per_task(),
            rates: settings.rate_limit.clone(),
            scope_budget: settings.scope_budget.clone(),
            scope_rates: settings.scope_rate_limit.clone(),
            model: model.map(ModelSettings::window).unwrap_or_default(),
            confinement,
            services: settings.services(),
            allowed_domains: sandbox.domains()?,
            timeout: sandbox.timeout,
            max_timeout: sandbox.longest_timeout(),
            program: self.program.clone().map_or_else(Program::current, Ok),
            data: job.data.clone(),
            in_cluster: job.hosting.in_cluster,
        };
        job.hosting.vet(&settings, config.confinement.boundary.rules())?;
        let own = job.tools.iter().map(|tool| tool.registered.clone()).chain(extension_tools);
        let own = own.chain(builtin::web_tools(&settings, job.search_engine.clone())?);
        let mut own = Vec::from_iter(own);
        own.extend(external::tools(&settings)?);
        own.extend(driver::tools(&settings, &own)?);
        let mut plan = Plan::new(config, builtin::tools(&settings)?.into_iter().chain(own))?;
        // A job in a cluster is not captured, since its captures would stay on this machine.
        plan.capture = settings.capture().filter(|_| !job.hosting.in_cluster);
        if let Some(until) = &settings.until {
            plan.add_command(builtin::command(
                driver::UNTIL,
                until,
                sandbox.longest_timeout(),
                settings.input_variables().collect(),
            )?);
        }
        let commands = setup_finish::commands(&settings, &sandbox, self.folder())?;
        commands.into_iter().for_each(|command| plan.add_command(command));
        other_agent::add_to(&mut plan, job, &settings)?;
        let mut warnings = check_names(&settings, &plan)?;
        warnings.extend(check_grants(&settings, &plan)?);
        warnings.extend(settings.undeclared_input()?);
        let (keys, hosting) = (extensions.secrets(), job.hosting.clone());
        Ok(Planned {
            keys,
            settings,
            plan,
            extensions,
            warnings,
            hosting,
            notifier: None,
            instruction_files: Vec::new(),
            briefing: None,
        })
    }
}
