//! The `[agent.NAME]` tables.

use flyball_policies::document::Fault;
use flyball_policies::policy::{Grant, Policy};
use flyball_policies::tier::Tier;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::turns::require;
use crate::models::ModelSettings;

/// The name by which an agent hands a conversation back to the job's own prompt and model.
pub(crate) const MAIN_AGENT: &str = "main";
const MAX_NAME_BYTES: usize = 64;

/// A named agent: a prompt, a model, and a part of the job's tools and rights.
///
/// ```
/// let billing = flyball::Agent::new("Answers questions on invoices.")
///     .system("You are the billing desk.")
///     .tools(["find_invoice"]);
/// let job = flyball::Job::conversation().agent("billing", billing);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Agent {
    /// What the agent is for. The other agents choose by this.
    pub description: String,
    /// The agent's system prompt, in the place of the job's `system`.
    pub system: String,
    /// The agent's model, in the place of the job's own and its fallbacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelSettings>,
    /// The only tools of the job that the agent has. A name may end in `*`. By default it has them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    /// What narrows the job's policy for the agent.
    pub policy: AgentPolicy,
}

/// The `policy` of an [`Agent`]. A call must pass both this and the job's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AgentPolicy {
    /// How much the agent may do on its own. By default, as much as the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tier: Option<Tier>,
    /// Tools that the agent never runs.
    pub deny_tools: Vec<String>,
    /// The agent's grants. By default, the job's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grants: Option<Vec<Grant>>,
}

impl Agent {
    /// An agent with the job's model, tools and policy, and no prompt.
    pub fn new(description: impl Into<String>) -> Self {
        Self { description: description.into(), ..Self::default() }
    }

    /// Sets the system prompt.
    #[must_use]
    pub fn system(self, prompt: impl Into<String>) -> Self {
        Self { system: prompt.into(), ..self }
    }

    /// Gives the agent a model of its own.
    #[must_use]
    pub fn model(self, model: ModelSettings) -> Self {
        Self { model: Some(model), ..self }
    }

    /// Leaves the agent only these of the job's tools.
    #[must_use]
    pub fn tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tools: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Lowers how much the agent may do on its own.
    #[must_use]
    pub fn tier(mut self, tier: Tier) -> Self {
        self.policy.tier = Some(tier);
        self
    }

    pub(super) fn validate(&self, name: &str) -> Result<(), Fault> {
        let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
        let key = format!("agent.{name}");
        require(
            is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()),
            &key,
            "a name is up to 64 letters, digits, `-` and `_`",
        )?;
        require(name != MAIN_AGENT, &key, "that name stands for the job's own prompt and model")
    }

    /// The policy that the agent's calls must pass beside the `job`'s. It keeps the tools that are `always` at hand.
    pub(crate) fn policy_within(&self, job: &Policy, always: &[&str]) -> Policy {
        let mut policy = Policy::new(self.policy.tier.unwrap_or(job.tier));
        policy.grants.clone_from(self.policy.grants.as_ref().unwrap_or(&job.grants));
        policy.deny_tools.clone_from(&self.policy.deny_tools);
        if let Some(tools) = &self.tools {
            policy.allow_tools =
                tools.iter().cloned().chain(always.iter().map(|it| it.to_string())).collect();
        }
        policy
    }

    /// Each tool name or pattern in the table, after its key.
    pub(crate) fn tool_names(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let own = self.tools.iter().flatten().map(|it| ("tools", &it[..]));
        own.chain(self.policy.deny_tools.iter().map(|it| ("policy.deny_tools", &it[..])))
    }
}
