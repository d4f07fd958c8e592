//! Finds settings that are valid but would do nothing, since they do not fit the job's tools.

use flyball_actors::gate::Plan;
use flyball_policies::document::{Fault, nearest};
use flyball_policies::mcp::{offered_name, stem};
use flyball_policies::verdict::Decision;

use crate::gateway;
use crate::settings::Settings;
use crate::tools::builtin;

/// A misspelt name in `deny_tools` would deny nothing, so a near miss is an error. Any other name
/// that the job has no tool for gives a warning.
pub(super) fn check_names(settings: &Settings, plan: &Plan) -> Result<Vec<String>, Fault> {
    let verdicts = plan.verdicts();
    let known = || verdicts.iter().map(|(tool, _)| tool.name.as_str());
    let in_policy = settings.policy.tool_names().map(|(key, name)| (format!("policy.{key}"), name));
    let tables =
        [("rate_limit", &settings.rate_limit), ("scope_rate_limit", &settings.scope_rate_limit)];
    let in_rates = tables.into_iter().flat_map(|(table, rates)| {
        rates.tool.keys().map(move |name| (format!("{table}.tool.{name}"), name.as_str()))
    });
    let in_agents = settings.agent.iter().flat_map(|(agent, it)| {
        it.tool_names().map(move |(key, name)| (format!("agent.{agent}.{key}"), name))
    });
    let mut warnings = Vec::new();
    for (key, name) in in_policy.chain(in_rates).chain(in_agents) {
        if settings.exec.is_some() {
            warnings.extend(check_agent_tool(&key, name, settings)?);
            continue;
        } else if let Some((server, _)) = name.split_once("__") {
            warnings.extend(check_server_tool(&key, name, server, settings, known().collect())?);
            continue;
        }
        if name.ends_with('*') || known().chain(builtin::names()).any(|it| it == name) {
            continue;
        }
        let mut fault = Fault::new(key, format!("the job has no tool named `{name}`"));
        fault.suggestion = nearest(name, known()).map(str::to_owned);
        if fault.suggestion.is_some() {
            return Err(fault);
        }
        warnings.push(fault.to_string());
    }
    Ok(warnings)
}

/// Checks a rule's `name` in a job of another agent, whose tools are not known before it calls them.
fn check_agent_tool(key: &str, name: &str, settings: &Settings) -> Result<Option<String>, Fault> {
    let declared = settings.gateway.tool.get(name);
    let judged_as =
        declared.map_or(gateway::judged_as(name), |it| it.shell_argument.as_ref().map(|_| "shell"));
    if let Some(own) = judged_as.filter(|it| *it != name) {
        return Err(Fault::new(
            key,
            format!("calls of `{name}` are judged as those of `{own}`; name that tool"),
        ));
    }
    let near = nearest(name, builtin::names())
        .filter(|_| declared.is_none() && builtin::names().all(|it| it != name));
    Ok(near.map(|near| {
        format!("{key}: `{name}` is taken for a tool of the agent, and not for `{near}`")
    }))
}

/// A grant cannot lift the tier's denial, nor match on an argument that its tool lacks.
pub(super) fn check_grants(settings: &Settings, plan: &Plan) -> Result<Vec<String>, Fault> {
    let (verdicts, mut warnings) = (plan.verdicts(), Vec::new());
    for (at, grant) in settings.policy.grants.iter().enumerate() {
        let Some((tool, verdict)) = verdicts.iter().find(|(it, _)| it.name == grant.tool) else {
            continue;
        };
        let (key, name, tier) = (format!("policy.grants[{at}]"), &tool.name, settings.policy.tier);
        if verdict.decision == Decision::Deny && verdict.rule.starts_with("tier:") {
            warnings
                .push(format!("{key}: the tier `{tier}` denies `{name}`, and no grant lifts that"));
        }
        let Some(known) = tool.input_schema["properties"].as_object() else { continue };
        let named = grant.when.keys().filter_map(|path| path.split('.').next());
        for argument in named.filter(|it| !known.contains_key(*it)) {
            let mut fault =
                Fault::new(format!("{key}.when"), format!("`{name}` has no argument `{argument}`"));
            fault.suggestion = nearest(argument, known.keys().map(String::as_str)).map(Into::into);
            if fault.suggestion.is_some() {
                return Err(fault);
            }
            warnings.push(fault.to_string());
        }
    }
    Ok(warnings)
}

/// Checks a rule's `name` for a tool of `server`. Offered names can differ from a server's own, and
/// a denial by the wrong one would deny nothing: so where the one that was meant can be told, that
/// is an error. Otherwise it gives a warning.
fn check_server_tool(
    key: &str,
    name: &str,
    server: &str,
    settings: &Settings,
    known: Vec<&str>,
) -> Result<Option<String>, Fault> {
    let fits =
        |it: &&str| name.strip_suffix('*').map_or(*it == name, |start| it.starts_with(start));
    if known.iter().any(fits) {
        return Ok(None);
    }
    let mut fault = Fault::new(key, format!("the job has no tool named `{name}`"));
    let tool = &name[server.len() + 2..];
    let meant = [offered_name(server, tool), format!("{server}__{}", stem(tool))];
    let is_meant = |it: &&str| {
        *it == meant[0]
            || it.rsplit_once('_').is_some_and(|(start, end)| start == meant[1] && end.len() == 8)
    };
    fault.suggestion = match settings.mcp.get(server) {
        // A rule may name a tool that `tools` leaves out.
        Some(own) if own.tools.is_some() => known.iter().copied().find(is_meant).map(str::to_owned),
        Some(_) => {
            // With their common start, any two of a server's tools would look alike.
            let own = known.iter().filter_map(|it| it.strip_prefix(server)?.strip_prefix("__"));
            let near = nearest(tool, own).map(|it| format!("{server}__{it}"));
            known.iter().copied().find(is_meant).map(str::to_owned).or(near)
        }
        None => nearest(server, settings.mcp.keys().map(String::as_str))
            .map(|it| format!("{it}__{tool}")),
    };
    if fault.suggestion.is_some() { Err(fault) } else { Ok(Some(fault.to_string())) }
}
