//! A job's named agents, and the `hand_off` tool by which one takes over the job's own conversation.

use std::collections::BTreeMap;
use std::sync::Arc;

use flyball_actors::gate::AgentRules;
use flyball_actors::record::Record;
use flyball_actors::record::call::{CallResult, CallStatus};
use flyball_actors::run::tool::{Context, Registered};
use flyball_actors::run::{DriverTool, READ_OUTPUT};
use flyball_policies::document::Fault;
use flyball_policies::manifest::SideEffect;
use flyball_policies::policy::CompiledPolicy;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::tool_search;
use crate::settings::{MAIN_AGENT, Settings};
use crate::tools::builtin;

pub(super) const HAND_OFF: &str = "hand_off";
const DESCRIPTION: &str = "Hand this conversation to another agent, who reads all of it and goes on in your place. \
    Make no other call beside this one.";

pub(super) fn rules(settings: &Settings) -> Result<BTreeMap<String, Arc<AgentRules>>, Fault> {
    let compiled = settings.agent.iter().map(|(name, agent)| {
        let policy =
            agent.policy_within(&settings.policy, &[HAND_OFF, READ_OUTPUT, tool_search::NAME]);
        let rules = CompiledPolicy::new(policy, &settings.workspace)
            .map_err(|it| it.within(&format!("agent.{name}.policy")))?;
        Ok((name.clone(), Arc::new(AgentRules { name: name.clone(), rules })))
    });
    compiled.collect()
}

/// The schema of an argument that names an agent, or one of the `others`.
pub(super) fn choice(settings: &Settings, others: &[(&str, &str)]) -> Value {
    let own = settings.agent.iter().map(|(name, it)| (&name[..], &it.description[..]));
    let all = Vec::from_iter(own.chain(others.iter().copied()));
    let described = Vec::from_iter(all.iter().map(|(name, about)| format!("{name}: {about}")));
    json!({ "type": "string", "enum": Vec::from_iter(all.iter().map(|it| it.0)), "description": described.join("\n") })
}

pub(super) fn tool(settings: &Settings) -> Result<Registered, Fault> {
    let agent = choice(settings, &[(MAIN_AGENT, "The agent with whom the conversation began.")]);
    let schema = json!({ "type": "object", "properties": { "agent": agent }, "required": ["agent"], "additionalProperties": false });
    let mut manifest = builtin::manifest(HAND_OFF, SideEffect::None, DESCRIPTION, schema);
    manifest.in_process = true;
    builtin::registered(manifest, DriverTool::HandOff)
}

/// The record by which the agent `name` takes over.
pub(super) fn chosen(name: &str) -> Record {
    Record::AgentChosen { agent: Some(name.to_owned()).filter(|it| it != MAIN_AGENT) }
}

/// Records the choice, and leaves it in `handed` for the conversation.
pub(super) fn serve(
    handed: &Mutex<Option<Record>>,
    context: &Context,
    arguments: &Value,
) -> Result<Value, CallResult> {
    if context.id().position().is_none() {
        let text = "`hand_off` was denied: only the job's own conversation can be handed on.";
        return Err(CallResult::new(CallStatus::Denied, text));
    }
    let name = arguments["agent"].as_str().unwrap_or(MAIN_AGENT);
    context.run().log.append(chosen(name));
    *handed.lock() = Some(chosen(name));
    Ok(format!("From here on you are the agent `{name}`. Go on with the conversation.").into())
}
