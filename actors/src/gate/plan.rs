//! A run's terms and tools, checked against each other before anything starts.

use std::collections::BTreeMap;
use std::sync::Arc;

use flyball_policies::boundary::Boundary;
use flyball_policies::document::Fault;
use flyball_policies::manifest::Manifest;
use flyball_policies::network::Domains;
use flyball_policies::policy::{Facts, Rules};
use flyball_policies::privacy::{Class, Classed};
use flyball_policies::verdict::Verdict;

use crate::run::{Clearance, Terms};
use crate::tool::{Held, Registered};
use crate::undo;
use crate::workspace::Workspace;

/// Terms and tools that were found to fit together. Making one starts and records nothing.
pub struct Plan {
    pub terms: Terms,
    /// How much of the workspace is captured around a call that can change it, if any.
    pub capture: Option<undo::Limits>,
    pub clearance: Clearance,
    pub(super) rules: Arc<Rules>,
    pub(super) tools: BTreeMap<String, Arc<Held>>,
    pub(super) commands: BTreeMap<String, Arc<Held>>,
}

impl Plan {
    pub fn new(terms: Terms, tools: impl IntoIterator<Item = Registered>) -> Result<Self, Fault> {
        let boundary = &terms.confinement.boundary;
        let rules = Rules::new(terms.policy.clone(), boundary.workspace())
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
                terms.allowed_domains.clone()
            } else {
                terms.allowed_domains.intersection(&own)
            };
            if held.contains_key(&manifest.name) {
                return Err(fault("name", &"two tools have this name"));
            }
            let (name, timeout) =
                (manifest.name.clone(), manifest.timeout.unwrap_or(terms.timeout));
            held.insert(
                name,
                Arc::new(Held { tool, workspace, domains, timeout, declared: Default::default() }),
            );
        }
        Ok(Self {
            terms,
            capture: None,
            clearance: Clearance::default(),
            rules: Arc::new(rules),
            tools: held,
            commands: BTreeMap::new(),
        })
    }

    /// Adds a kind of command that only the job's author gives, through [`Gate::command`](super::Gate::command).
    pub fn add_command(&mut self, tool: Registered) {
        let Terms { confinement, allowed_domains, timeout, .. } = &self.terms;
        let manifest = tool.contract.manifest();
        let (name, timeout) = (manifest.name.clone(), manifest.timeout.unwrap_or(*timeout));
        let (workspace, domains) =
            (Workspace::new(confinement.boundary.clone()), allowed_domains.clone());
        let held = Held { tool, workspace, domains, timeout, declared: Default::default() };
        self.commands.insert(name, Arc::new(held));
    }

    /// The name of one of the author's commands, if it has any.
    pub fn any_command(&self) -> Option<&str> {
        self.commands
            .keys()
            .chain(self.terms.services.iter().map(|it| &it.name))
            .next()
            .map(String::as_str)
    }

    /// Leaves out the tools that only a job with a loop can have.
    pub fn without_loop(&mut self) {
        self.tools.retain(|_, held| held.tool.executor.lasting().is_none());
    }

    /// Keeps classed places from every tool, as far as their classes say.
    pub fn hide(&mut self, places: &[Classed]) -> Result<(), Fault> {
        if places.is_empty() {
            return Ok(());
        }
        let of =
            |class| places.iter().filter(move |it| it.class == class).map(|it| it.path.clone());
        let without = |boundary: &Boundary| {
            let mut rules = boundary.rules().clone();
            rules.names_only.extend(of(Class::Sensitive));
            rules.restricted.extend(of(Class::Restricted));
            Boundary::new(rules).map_err(|error| Fault::new("privacy", error))
        };
        self.terms.confinement.boundary = without(&self.terms.confinement.boundary)?;
        for held in self.tools.values_mut().chain(self.commands.values_mut()) {
            let workspace = Workspace::new(without(held.workspace.boundary())?);
            let (tool, domains, timeout) = (held.tool.clone(), held.domains.clone(), held.timeout);
            *held =
                Arc::new(Held { tool, workspace, domains, timeout, declared: Default::default() });
        }
        Ok(())
    }

    /// Whether this tool can read files that its arguments do not name, as a command can.
    pub fn roams(&self, tool: &str) -> bool {
        self.tools.get(tool).is_some_and(|tool| tool.roams())
    }

    /// Each tool, by name, with the verdict on a call of it that no narrow grant covers.
    pub fn verdicts(&self) -> Vec<(&Manifest, Verdict)> {
        verdicts(&self.tools, &self.rules)
    }
}

pub(super) fn verdicts<'a>(
    tools: &'a BTreeMap<String, Arc<Held>>,
    rules: &Rules,
) -> Vec<(&'a Manifest, Verdict)> {
    tools
        .values()
        .map(|tool| (tool.manifest(), rules.judge(tool.manifest(), Facts::default())))
        .collect()
}
