//! Turns a job's `[mcp.NAME]` table into an extension, and a server's tool list into contracts.

use std::collections::BTreeSet;

use flyball_policies::document::{Fault, nearest};
use flyball_policies::manifest::Contract;
use flyball_policies::mcp::Declaration;
use flyball_policies::network::Domains;
use flyball_policies::provenance::ArtifactKind;

use crate::extension::provenance::Registry;
use crate::extension::{CommandLine, Extension, ExtensionAccess, Reporter, shown, terms};
use crate::settings::{McpSettings, Settings};

/// What a server reports about itself when it starts.
#[derive(Clone, Debug)]
pub(crate) struct Introduction {
    /// The revision of the protocol that was agreed on.
    pub(crate) protocol: String,
    pub(crate) version: Option<String>,
    pub(crate) tools: Vec<Declaration>,
    /// Whether the list of tools is complete.
    pub(crate) whole: bool,
}

/// Returns the extension that the table `[mcp.NAME]` declares.
pub(crate) fn declare(
    name: &str,
    own: &McpSettings,
    settings: &Settings,
    registry: &Registry,
) -> Result<Extension, Fault> {
    let key = format!("mcp.{name}");
    let within = |fault: Fault| fault.within(&key);
    Domains::parse(&own.allowed_domains).map_err(|it| within(Fault::new("allowed_domains", it)))?;
    let command = own.url.is_none().then(|| {
        let mut command = CommandLine::new(&own.command, settings, registry)?;
        (command.pin, command.unpinned) = (own.pin.clone(), own.unpinned.clone());
        Ok(command)
    });
    let command = command.transpose().map_err(within)?;
    let headers = own.headers.iter().map(|(name, source)| match source.raw() {
        Some(_) => name.clone(),
        None => format!("{name}: {source}"),
    });
    let without_query = |url: &String| url.split('?').next().unwrap_or_default().to_owned();
    let extension = Extension {
        kind: ArtifactKind::McpServer,
        name: name.into(),
        key: key.clone(),
        source: own.url.as_ref().map_or_else(|| own.command.join(" "), without_query),
        terms: terms([
            ("command", own.command.clone()),
            ("url", own.url.iter().cloned().collect()),
            ("headers", headers.collect()),
            ("workspace", shown(command.as_ref().map(CommandLine::original).as_slice())),
            ("env", own.env.clone()),
            ("read", shown(&own.read)),
            ("write", shown(&own.write)),
            ("allowed_domains", own.allowed_domains.clone()),
            ("unpinned", shown(&own.unpinned)),
        ]),
        command,
        reach: ExtensionAccess {
            env: own.env.clone(),
            read: own.read.clone(),
            write: own.write.clone(),
            ..ExtensionAccess::default()
        },
    };
    extension.check().map_err(within)?;
    Ok(extension)
}

/// Returns the contracts of the tools that the job offers, each paired with the server's name for
/// the tool.
///
/// A tool for which no contract can be made is left out, with a warning.
pub(crate) fn contracts(
    server: &str,
    own: &McpSettings,
    tools: &[Declaration],
    reporter: &Reporter,
) -> Result<Vec<(String, Contract)>, Fault> {
    let known = || tools.iter().map(|tool| tool.name.as_str());
    let chosen = own.tools.iter().flatten().map(|name| ("tools".to_owned(), name));
    for (key, name) in chosen.chain(own.tool.keys().map(|name| (format!("tool.{name}"), name))) {
        if !known().any(|it| it == name) {
            let message = format!(
                "the server had no tool `{name}` when `flyball trust` last pinned them; give its own name for one"
            );
            let mut fault = Fault::new(format!("mcp.{server}.{key}"), message);
            fault.suggestion = nearest(name, known()).map(str::to_owned);
            return Err(fault);
        }
    }
    // A server with access beyond the job's files takes paths that the job's rules would refuse.
    let has_only_the_jobs_files =
        own.url.is_none() && own.read.len() + own.write.len() + own.allowed_domains.len() == 0;
    let (mut contracts, mut taken) = (Vec::new(), BTreeSet::new());
    for tool in
        tools.iter().filter(|it| own.tools.as_ref().is_none_or(|all| all.contains(&it.name)))
    {
        let (mut manifest, set) =
            (tool.manifest(server), own.tool.get(&tool.name).cloned().unwrap_or_default());
        manifest.side_effect = set.side_effect.or(own.side_effect).unwrap_or(manifest.side_effect);
        manifest.open_world = set.open_world.or(own.open_world).unwrap_or(manifest.open_world);
        manifest.idempotent = set.idempotent.unwrap_or(manifest.idempotent);
        manifest.timeout = set.timeout.or(own.timeout);
        manifest.in_process = own.url.is_some();
        manifest.path_arguments = set.path_arguments.or((!has_only_the_jobs_files).then(Vec::new));
        let is_free = taken.insert(manifest.name.clone());
        let contract = Contract::new(manifest).map_err(|fault| fault.to_string());
        match contract.and_then(|it| is_free.then_some(it).ok_or("its name is taken".into())) {
            Ok(contract) => contracts.push((tool.name.clone(), contract)),
            Err(why) => {
                reporter.warn(format!("has a tool `{}` that is left out: {why}", tool.name))
            }
        }
    }
    Ok(contracts)
}
