//! The policies of named agents, which narrow the job's own within a conversation.

use std::sync::Arc;

use flyball_policies::manifest::Contract;
use flyball_policies::policy::{CallFacts, CompiledPolicy};
use flyball_policies::verdict::{Decision, Verdict};

use super::RunGate;
use crate::actor::policy::has_link;
use crate::record::call::CallId;
use crate::record::ending::Halt;
use crate::run::tool::CheckedCall;

#[derive(Debug)]
pub struct AgentRules {
    pub name: String,
    pub rules: CompiledPolicy,
}

impl RunGate {
    /// Binds the job's own conversation, or that of a `delegate` call, to an agent's rules. They also bind all that
    /// is delegated or called from there.
    pub fn set_agent(&self, delegate: Option<CallId>, agent: Option<Arc<AgentRules>>) {
        let mut agents = self.agents.lock();
        agents.remove(&delegate);
        agents.extend(agent.map(|it| (delegate, it)));
    }

    /// The agents whose rules bind `call`, the innermost last.
    pub(super) fn agents_of(&self, call: &CallId) -> Vec<Arc<AgentRules>> {
        let agents = self.agents.lock();
        let binding =
            agents.iter().filter(|(owner, _)| owner.as_ref().is_none_or(|it| call.is_within(it)));
        binding.map(|(_, agent)| Arc::clone(agent)).collect()
    }

    /// The contracts of the tools that the present policy does not always deny in a conversation.
    pub async fn usable(&self, delegate: Option<&CallId>) -> Result<Vec<&Contract>, Halt> {
        let mut usable = super::plan::usable(&self.tools, &*self.rules().await?);
        for agent in self.agents_of(&CallId::within(delegate, 1, 0)) {
            usable.retain(|it| {
                agent.rules.judge(it.manifest(), CallFacts::default()).decision != Decision::Deny
            });
        }
        Ok(usable)
    }

    /// The strictest of the job's `verdict` and those of the agents.
    pub(super) fn with_agents(&self, call: &CheckedCall, verdict: Verdict) -> Verdict {
        let facts = CallFacts { paths: &call.paths, arguments: &call.arguments };
        self.agents_of(&call.subject.call).iter().fold(verdict, |verdict, agent| {
            match agent.rules.judge_with_links(call.tool.manifest(), facts, &has_link) {
                own if own.decision > verdict.decision => {
                    Verdict::new(own.decision, format!("agent.{}:{}", agent.name, own.rule))
                }
                _ => verdict,
            }
        })
    }
}
