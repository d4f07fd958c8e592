//! Settings that are valid and would do nothing, since they do not fit the job's tools.

use flyball_actors::gate::Plan;
use flyball_policies::document::{Fault, nearest};
use flyball_policies::verdict::Decision;

use super::extensions::check_server_tool;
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
    let mut warnings = Vec::new();
    for (key, name) in in_policy.chain(in_rates) {
        if let Some((server, _)) = name.split_once("__") {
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
