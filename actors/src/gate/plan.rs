//! A run's configuration and tools, checked against each other before anything starts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use flyball_policies::boundary::Boundary;
use flyball_policies::budget::PerTask;
use flyball_policies::document::Fault;
use flyball_policies::manifest::{Contract, Manifest};
use flyball_policies::network::Domains;
use flyball_policies::policy::{CallFacts, CompiledPolicy};
use flyball_policies::privacy::{Class, Classed, Classes};
use flyball_policies::verdict::{Decision, Verdict};

use crate::record::approval::OnTimeout;
use crate::run::tool::{BoundTool, Registered};
use crate::run::{Clearance, RunConfig};
use crate::workspace::{Workspace, undo};

/// A configuration and tools that fit together. Making a plan starts and records nothing.
pub struct Plan {
    pub config: RunConfig,
    /// How much of the workspace is captured around a call that can change it, if any.
    pub capture: Option<undo::CaptureLimits>,
    pub clearance: Clearance,
    pub(super) rules: Arc<CompiledPolicy>,
    pub(super) tools: BTreeMap<String, Arc<BoundTool>>,
    pub(super) commands: BTreeMap<String, Arc<BoundTool>>,
}

impl Plan {
    pub fn new(
        config: RunConfig,
        tools: impl IntoIterator<Item = Registered>,
    ) -> Result<Self, Fault> {
        let boundary = &config.confinement.boundary;
        let rules = CompiledPolicy::new(config.policy.clone(), boundary.workspace())
            .map_err(|fault| fault.within("policy"))?;
        let mut held = BTreeMap::new();
        for tool in tools {
            let manifest = tool.contract.manifest();
            let fault = |key: &str, why: &dyn std::fmt::Display| {
                Fault::new(format!("{}.{key}", manifest.name), why)
            };
            let workspace = Workspace::new(
                boundary
                    .narrowed(&manifest.allowed_paths)
                    .map_err(|e| fault("allowed_paths", &e))?,
            );
            let own = Domains::parse(&manifest.allowed_domains)
                .map_err(|e| fault("allowed_domains", &e))?;
            let domains = if own.is_empty() {
                config.allowed_domains.clone()
            } else if manifest.server().is_some() {
                // A server has a sandbox of its own, which reaches its hosts and not the job's.
                config.allowed_domains.union(&own)
            } else {
                config.allowed_domains.intersection(&own)
            };
            if held.contains_key(&manifest.name) {
                return Err(fault("name", &"two tools have this name"));
            }
            let (name, timeout) =
                (manifest.name.clone(), manifest.timeout.unwrap_or(config.timeout));
            held.insert(
                name,
                Arc::new(BoundTool {
                    tool,
                    workspace,
                    domains,
                    timeout,
                    declared: Default::default(),
                }),
            );
        }
        Ok(Self {
            config,
            capture: None,
            clearance: Clearance::default(),
            rules: Arc::new(rules),
            tools: held,
            commands: BTreeMap::new(),
        })
    }

    /// Adds a kind of command that only the job's author can run, through
    /// [`RunGate::command`](super::RunGate::command).
    pub fn add_command(&mut self, tool: Registered) {
        let RunConfig { confinement, allowed_domains, timeout, .. } = &self.config;
        let manifest = tool.contract.manifest();
        let (name, timeout) = (manifest.name.clone(), manifest.timeout.unwrap_or(*timeout));
        let (workspace, domains) =
            (Workspace::new(confinement.boundary.clone()), allowed_domains.clone());
        let held = BoundTool { tool, workspace, domains, timeout, declared: Default::default() };
        self.commands.insert(name, Arc::new(held));
    }

    /// The name of one of the author's commands, if it has any.
    pub fn any_command(&self) -> Option<&str> {
        self.commands
            .keys()
            .chain(self.config.services.iter().map(|it| &it.name))
            .next()
            .map(String::as_str)
    }

    /// The contracts of the tools that the policy does not always deny.
    pub fn usable(&self) -> Vec<&Contract> {
        usable(&self.tools, &self.rules)
    }

    /// Leaves out what only a job with a loop can have: some tools, tasks, and calls that are made later.
    pub fn without_loop(&mut self) {
        self.config.per_task = PerTask::default();
        if self.config.approval.on_timeout == OnTimeout::Defer {
            self.config.approval.on_timeout = OnTimeout::Deny;
        }
        self.tools.retain(|_, held| {
            held.tool.executor.resumable().is_none() && held.outside_wait().is_none()
        });
    }

    /// Hides classed paths from every tool as far as their classes demand, and makes the `tracked`
    /// files readable.
    ///
    /// The user gave the `chosen` places their classes, and a built-in rule the `automatic` ones.
    /// With `classes_databases`, a database that a person adds later is sensitive too.
    pub fn apply_classes(
        &mut self,
        chosen: &[Classed],
        automatic: &[Classed],
        tracked: &[PathBuf],
        classes_databases: bool,
    ) -> Result<(), Fault> {
        if !classes_databases && chosen.is_empty() && automatic.is_empty() && tracked.is_empty() {
            return Ok(());
        }
        let places = || chosen.iter().chain(automatic);
        let of = |class| places().filter(move |it| it.class == class).map(|it| it.path.clone());
        let by_user =
            Classes::new(self.config.confinement.boundary.rules().spelling, chosen.iter().cloned());
        let is_unclassed = |file: &&PathBuf| by_user.of(file) == Class::Standard;
        let without = |boundary: &Boundary| {
            let mut rules = boundary.rules().clone();
            rules.classes_databases = classes_databases;
            rules.names_only.extend(of(Class::Sensitive));
            rules.restricted.extend(of(Class::Restricted));
            let by_rule = automatic.iter().filter(|it| by_user.of(&it.path) < it.class);
            rules.automatic.extend(by_rule.map(|it| it.path.clone()));
            rules.tracked.extend(tracked.iter().filter(is_unclassed).cloned());
            Boundary::new(rules).map_err(|error| Fault::new("privacy", error))
        };
        self.config.confinement.boundary = without(&self.config.confinement.boundary)?;
        for held in self.tools.values_mut().chain(self.commands.values_mut()) {
            let workspace = Workspace::new(without(held.workspace.boundary())?);
            let (tool, domains, timeout) = (held.tool.clone(), held.domains.clone(), held.timeout);
            *held = Arc::new(BoundTool {
                tool,
                workspace,
                domains,
                timeout,
                declared: Default::default(),
            });
        }
        Ok(())
    }

    /// Whether this tool can read files that its arguments do not name, as a command can.
    pub fn reads_unlisted_files(&self, tool: &str) -> bool {
        self.tools.get(tool).is_some_and(|tool| tool.reads_unlisted_files())
    }

    /// Returns each tool, sorted by name, with the verdict on a call of it that no narrow grant
    /// covers.
    pub fn verdicts(&self) -> Vec<(&Manifest, Verdict)> {
        verdicts(&self.tools, &self.rules)
    }
}

pub(super) fn verdicts<'a>(
    tools: &'a BTreeMap<String, Arc<BoundTool>>,
    rules: &CompiledPolicy,
) -> Vec<(&'a Manifest, Verdict)> {
    tools
        .values()
        .map(|tool| (tool.manifest(), rules.judge(tool.manifest(), CallFacts::default())))
        .collect()
}

pub(super) fn usable<'a>(
    tools: &'a BTreeMap<String, Arc<BoundTool>>,
    rules: &CompiledPolicy,
) -> Vec<&'a Contract> {
    let usable = tools
        .values()
        .filter(|it| rules.judge(it.manifest(), CallFacts::default()).decision != Decision::Deny);
    usable.map(|it| &*it.tool.contract).collect()
}
