//! A job's policy, and the verdict that it gives on a call. This folder must not know who answers a question, or
//! how a call runs.

mod advice;
#[cfg(test)]
mod cmd_tests;
#[cfg(test)]
mod command_tests;
mod condition;
mod grant;
mod narrowest;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::path::{Path, PathBuf};

pub use condition::Condition;
pub use grant::Grant;
pub use narrowest::{narrowest, narrowest_in, without_redundant};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::grant::CompiledGrants;
use crate::command::{HasLink, Shell};
use crate::document::Fault;
use crate::manifest::{Confirmation, Manifest};
use crate::network::Domains;
use crate::tier::Tier;
use crate::verdict::{Decision, Verdict};

/// The rule by which a line asks when no grant covers it and it passes through a symbolic link.
pub const LINK_RULE: &str = "grants:link";

/// Which tools a job may use, and which of them without asking.
///
/// `Policy::default()` allows nothing. In a job file, a missing `tier` is `operator`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Policy {
    /// How much the job may do on its own.
    #[serde(default = "operator")]
    pub tier: Tier,
    /// If not empty, the only tools that may run. A name may end in `*`.
    pub allow_tools: Vec<String>,
    /// Tools that never run, whatever else is said. A name may end in `*`.
    pub deny_tools: Vec<String>,
    /// Calls that run without the question that they would otherwise raise.
    pub grants: Vec<Grant>,
    /// What becomes of a call that could carry data out, once the job has taken in both untrusted
    /// text and private data. No grant changes it.
    pub on_taint: Decision,
    /// The hosts that a tainted job may still reach.
    pub trusted_domains: Vec<String>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            tier: Tier::default(),
            allow_tools: Vec::new(),
            deny_tools: Vec::new(),
            grants: Vec::new(),
            on_taint: Decision::Ask,
            trusted_domains: Vec::new(),
        }
    }
}

fn operator() -> Tier {
    Tier::Operator
}

impl Policy {
    /// A policy of `tier`, with no lists and no grants.
    pub fn new(tier: Tier) -> Self {
        Self { tier, ..Self::default() }
    }

    /// This policy without what `other` does not allow too, as far as tiers, denials and grants can tell.
    #[doc(hidden)]
    #[must_use]
    pub fn within(mut self, other: &Self) -> Self {
        (self.tier, self.on_taint) = (self.tier.min(other.tier), self.on_taint.max(other.on_taint));
        self.deny_tools.extend(Vec::from_iter(
            other.deny_tools.iter().filter(|it| !self.deny_tools.contains(it)).cloned(),
        ));
        self.grants.retain(|it| other.grants.iter().any(|wider| wider.includes(it)));
        self.trusted_domains.retain(|it| other.trusted_domains.contains(it));
        if self.allow_tools.is_empty() {
            self.allow_tools.clone_from(&other.allow_tools);
        } else if !other.allow_tools.is_empty() {
            let lost = self
                .allow_tools
                .iter()
                .filter(|it| !other.allow_tools.contains(it) && !self.deny_tools.contains(it));
            self.deny_tools.extend(Vec::from_iter(lost.cloned()));
        }
        self
    }

    /// Each tool name or pattern in it, after its key.
    #[doc(hidden)]
    pub fn tool_names(&self) -> impl Iterator<Item = (String, &str)> {
        let lists = [("allow_tools", &self.allow_tools), ("deny_tools", &self.deny_tools)];
        let listed = lists.into_iter().flat_map(|(key, names)| {
            names
                .iter()
                .enumerate()
                .map(move |(index, name)| (format!("{key}[{index}]"), name.as_str()))
        });
        let granted = self.grants.iter().enumerate();
        listed.chain(
            granted.map(|(index, grant)| (format!("grants[{index}].tool"), grant.tool.as_str())),
        )
    }
}

/// What is known of one call when it is judged.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallFacts<'a> {
    /// The paths in its arguments, absolute and with every link resolved.
    pub paths: &'a [PathBuf],
    /// Its arguments.
    pub arguments: &'a serde_json::Value,
}

/// A valid policy, ready to judge calls.
#[derive(Debug)]
pub struct CompiledPolicy {
    policy: Policy,
    grants: CompiledGrants,
    trusted: Domains,
}

impl CompiledPolicy {
    pub fn new(policy: Policy, workspace: &Path) -> Result<Self, Fault> {
        Self::for_shell(Shell::HOST, policy, workspace)
    }

    /// The policy of a job whose commands `shell` runs.
    pub fn for_shell(shell: Shell, policy: Policy, workspace: &Path) -> Result<Self, Fault> {
        for (key, name) in policy.tool_names() {
            if name.is_empty()
                || name.strip_suffix('*').unwrap_or(name).contains(['*', '?', ',', ' '])
            {
                return Err(Fault::new(
                    key,
                    format!("`{name}` must be one tool's name, or its start followed by `*`"),
                ));
            }
        }
        let trusted = Domains::parse(&policy.trusted_domains)
            .map_err(|error| Fault::new("trusted_domains", error))?;
        Ok(Self { grants: CompiledGrants::new(&policy.grants, workspace, shell)?, trusted, policy })
    }

    pub fn trusted(&self) -> &Domains {
        &self.trusted
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The verdict on a call. With no facts, it is the verdict on a call that no narrow grant covers.
    pub fn judge(&self, tool: &Manifest, facts: CallFacts<'_>) -> Verdict {
        self.judge_with_links(tool, facts, &|_| false)
    }

    /// Which part of a call lacks a grant, and what is granted, in sentences for the model.
    pub fn advice(
        &self,
        tool: &str,
        facts: CallFacts<'_>,
        has_link: HasLink<'_>,
    ) -> Option<String> {
        let missing = self.grants.covering(tool, facts, has_link).err()?;
        let grants = self.grants.of_tool(tool);
        let is_worth_telling = !grants.is_empty() || facts.arguments["command"].is_string();
        is_worth_telling.then(|| advice::advice(&missing, &grants, self.grants.shell))
    }

    /// The verdict on a call whose command may meet symbolic links, as with `cd`.
    pub fn judge_with_links(
        &self,
        tool: &Manifest,
        facts: CallFacts<'_>,
        has_link: HasLink<'_>,
    ) -> Verdict {
        let Policy { tier, allow_tools, deny_tools, .. } = &self.policy;
        let listed =
            |patterns: &[String]| patterns.iter().any(|pattern| grant::names(pattern, &tool.name));
        if listed(deny_tools) {
            return Verdict::new(Decision::Deny, "deny_tools");
        }
        if !allow_tools.is_empty() && !listed(allow_tools) {
            return Verdict::new(Decision::Deny, "allow_tools");
        }
        let verdict = match (tier.decision(tool.side_effect), tool.confirmation) {
            (decision @ Decision::Deny, _) | (decision, Confirmation::AutonomyGated) => {
                Verdict::new(decision, format!("tier:{tier}"))
            }
            (_, Confirmation::Never) => Verdict::new(Decision::Allow, "confirmation:never"),
            (_, confirmation) => {
                Verdict::new(Decision::Ask, format!("confirmation:{confirmation}"))
            }
        };
        if verdict.decision != Decision::Ask {
            return verdict;
        }
        let met_link = Cell::new(false);
        let noting = |path: &Path| {
            let found = has_link(path);
            met_link.set(met_link.get() || found);
            found
        };
        match self.grants.covering(&tool.name, facts, &noting) {
            Ok(rule) => Verdict::new(Decision::Allow, rule),
            Err(_) if met_link.get() => Verdict::new(Decision::Ask, LINK_RULE),
            Err(_) => verdict,
        }
    }
}
