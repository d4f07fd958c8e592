//! Turns a job's `[mcp.NAME]` table into an extension, and a server's tool list into contracts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use flyball_actors::os::Resolve;
use flyball_actors::sandbox::MAX_PORTS;
use flyball_policies::boundary::SYSTEM_FOLDERS;
use flyball_policies::document::{Fault, nearest};
use flyball_policies::isolation::SandboxLevel;
use flyball_policies::manifest::Contract;
use flyball_policies::mcp::{Declaration, with_resource_tools};
use flyball_policies::network::Domains;
use flyball_policies::provenance::{ArtifactKind, Pin, ToolChange, tool_changes};

use super::launcher::{Launcher, local_program};
use crate::extension::provenance::Registry;
use crate::extension::{CommandLine, Extension, ExtensionAccess, Reporter, shown, terms};
use crate::settings::paths::is_folder;
use crate::settings::{McpSettings, Settings};

const NEW_FILES_IN: &str = "new files in";
const UNPINNED: &str = "unpinned";

/// What a server reports about itself when it starts.
#[derive(Clone, Debug)]
pub(crate) struct Introduction {
    /// The revision of the protocol that was agreed on.
    pub(crate) protocol: String,
    pub(crate) version: Option<String>,
    pub(crate) tools: Vec<Declaration>,
    /// Whether the list of tools is complete.
    pub(crate) whole: bool,
    pub(crate) instructions: Option<String>,
    pub(crate) has_resources: bool,
}

impl Introduction {
    /// Describes what breaks `pin`, and then what the server has added, which is only not offered.
    pub(crate) fn changes(&self, pin: &Pin) -> (Vec<String>, Vec<String>) {
        let (mut broken, mut added) = (Vec::new(), Vec::new());
        for change in tool_changes(&pin.tools, &self.tools, self.whole) {
            if matches!(change, ToolChange::New(_)) { &mut added } else { &mut broken }
                .push(change.to_string());
        }
        match (&pin.instructions, &self.instructions) {
            (None, Some(_)) => added.push("its instructions are new".into()),
            (was, now) if was != now => broken.push("its instructions have changed".into()),
            _ => {}
        }
        added.extend(
            (self.has_resources && !pin.has_resources).then(|| "its resources are new".into()),
        );
        (broken, added)
    }

    pub(crate) fn pinned(&self, mut pin: Pin) -> Pin {
        (pin.tools, pin.instructions, pin.has_resources) =
            (self.tools.clone(), self.instructions.clone(), self.has_resources);
        pin
    }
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
    let domains = Domains::parse(&own.allowed_domains);
    let ports = domains.map_err(|it| within(Fault::new("allowed_domains", it)))?.loopback_ports();
    if ports.len() > MAX_PORTS {
        let why = format!("may name at most {MAX_PORTS} ports of this machine");
        return Err(within(Fault::new("allowed_domains", why)));
    }
    let data_files = Vec::from_iter(own.write.iter().filter(|it| !is_folder(it)).cloned());
    let command = own.url.is_none().then(|| {
        let mut command = CommandLine::new(&own.command, settings, registry)?;
        (command.pin, command.unpinned) =
            (own.pin.clone(), [&own.unpinned[..], &data_files].concat());
        command.pin.extend(local_program(&own.command, command.original()));
        Ok(command)
    });
    let command = command.transpose().map_err(within)?;
    let headers = own.headers.iter().map(|(name, source)| match source.raw() {
        Some(_) => name.clone(),
        None => format!("{name}: {source}"),
    });
    let without_query = |url: &String| url.split('?').next().unwrap_or_default().to_owned();
    let mut reach = ExtensionAccess { ports, ..access(own, settings, command.as_ref()) };
    let (words, pinned) =
        (own.shown_words(), command.as_ref().map(CommandLine::roots).unwrap_or_default());
    let (address, line) = if own.url.is_some() { (words, vec![]) } else { (vec![], words) };
    let is_pinned =
        |path: &PathBuf| pinned.iter().any(|it| it.resolved().is_ok_and(|it| it == *path));
    let mut read = own.read.clone();
    for path in reach.read.iter().filter(|it| !is_pinned(it)) {
        read.extend((!read.iter().any(|it| path.starts_with(it))).then(|| path.clone()));
    }
    // Consent covers a named path that is yet to be made, and the sandbox opens it once it is there.
    reach.read.retain(|it| it.exists() || own.read.contains(it));
    let original = settings.original().unwrap_or(&settings.workspace);
    let beside =
        data_files.iter().filter(|it| !it.starts_with(original)).filter_map(|it| it.parent());
    let mut extension = Extension {
        kind: ArtifactKind::McpServer,
        name: name.into(),
        key: key.clone(),
        source: address.first().map_or_else(|| line.join(" "), without_query),
        terms: terms([
            ("command", line),
            ("url", address),
            ("headers", headers.collect()),
            ("workspace", shown(command.as_ref().map(CommandLine::original).as_slice())),
            ("env", own.shown_variables()),
            ("read", shown(&read)),
            ("write", shown(&own.write)),
            (NEW_FILES_IN, shown(&Vec::from_iter(BTreeSet::from_iter(beside)))),
            ("allowed_domains", own.allowed_domains.clone()),
            (UNPINNED, shown(&own.unpinned)),
        ]),
        reach,
        command,
    };
    extension.check().map_err(within)?;
    // If the registry cannot be read, the check of the consent says so.
    if let Ok(Some((_, pin))) = extension.earlier(registry)
        && needs_no_more(&extension, &pin)
    {
        extension.terms = pin.terms;
    }
    if let Some(launcher) = Launcher::of(own, &extension, settings)? {
        extension
            .command
            .iter_mut()
            .zip(launcher.argument())
            .for_each(|(it, word)| it.prepend(word));
        extension.reach.write.push(launcher.folder);
    }
    Ok(extension)
}

/// Whether the server differs from its consent at most by needing less for its data files. A path that
/// did not exist was taken for such a file, and the server may have made a folder of it.
fn needs_no_more(extension: &Extension, consented: &Pin) -> bool {
    let (mut now, mut was) = (extension.terms.clone(), consented.terms.clone());
    let is_within = [NEW_FILES_IN, UNPINNED].into_iter().all(|key| {
        let given = was.remove(key).unwrap_or_default();
        now.remove(key).unwrap_or_default().iter().all(|it| given.contains(it))
    });
    is_within && now == was
}

fn access(
    own: &McpSettings,
    settings: &Settings,
    command: Option<&CommandLine>,
) -> ExtensionAccess {
    let (workspace, original) =
        (&settings.workspace, settings.original().unwrap_or(&settings.workspace));
    let named = own.named_paths(workspace);
    let is_outside = |path: &&PathBuf| {
        let roots = [workspace, original].into_iter().chain(own.write.iter().map(PathBuf::as_path));
        let mut roots = roots.chain(SYSTEM_FOLDERS.iter().map(Path::new));
        // A text such as `/v1/notes` is no path, if not even its first folder exists.
        let is_real = path.ancestors().find(|it| it.exists()).and_then(Path::parent).is_some();
        is_real && !roots.any(|it| path.starts_with(it))
    };
    let program = command
        .and_then(|it| it.program().ok())
        .filter(|_| flyball_actors::os::has_separator(&own.command[0]));
    let projects =
        named.iter().chain(&program).filter(is_outside).filter_map(|it| project_of(it, original));
    // In a fresh copy, a file of the workspace is the copy's.
    let in_copy = |path: &PathBuf| {
        path.strip_prefix(original).map_or_else(|_| path.clone(), |rest| workspace.join(rest))
    };
    let write = Vec::from_iter(
        own.write.iter().map(|it| if is_folder(it) { it.clone() } else { in_copy(it) }),
    );
    let files = named.iter().chain(&write).cloned().chain(own.read.iter().map(in_copy));
    ExtensionAccess {
        env: own.variables().filter(|it| it.1.is_none()).map(|it| it.0.into()).collect(),
        values: own.variables().filter_map(|(name, source)| Some((name.into(), source?))).collect(),
        secrets: own.secrets(),
        read: own
            .read
            .iter()
            .chain(named.iter().filter(is_outside))
            .cloned()
            .chain(projects)
            .collect(),
        named_files: files.filter(|it| !is_folder(it)).collect(),
        write,
        ..ExtensionAccess::default()
    }
}

/// The folder from which a script or program loads the rest of its code, unless that holds the workspace or the home folder.
fn project_of(file: &Path, workspace: &Path) -> Option<PathBuf> {
    let is_code = file
        .extension()
        .is_none_or(|it| ["js", "mjs", "cjs", "ts", "py"].iter().any(|ending| it == *ending));
    let is_own = |folder: &&Path| {
        is_code
            && file.is_file()
            && !workspace.starts_with(folder)
            && dirs::home_dir().is_none_or(|it| !it.starts_with(folder))
    };
    let above = || file.ancestors().skip(1).take_while(is_own);
    let is_top = |folder: &&Path| {
        ["package.json", "pyproject.toml", "requirements.txt", "setup.py"]
            .iter()
            .any(|it| folder.join(it).is_file())
    };
    above()
        .filter(|it| it.ends_with("node_modules"))
        .last()
        .or_else(|| above().take(3).find(is_top))
        .map(Into::into)
}

/// Whether a server can reach only hosts that the job trusts, if any.
fn is_closed(own: &McpSettings, settings: &Settings) -> bool {
    let lists = Domains::parse(&own.allowed_domains)
        .ok()
        .zip(Domains::parse(&settings.policy.trusted_domains).ok());
    own.url.is_none()
        && settings.sandbox.level == SandboxLevel::Full
        && !settings.sandbox.allow_weaker
        && lists.is_some_and(|(reached, trusted)| reached.is_within(&trusted))
}

/// Returns the contracts of the tools that the job offers, each paired with the server's name for
/// the tool.
///
/// A tool for which no contract can be made is left out, with a warning.
pub(crate) fn contracts(
    server: &str,
    own: &McpSettings,
    settings: &Settings,
    pin: &Pin,
    reporter: &Reporter,
) -> Result<Vec<(String, Contract)>, Fault> {
    let tools = if pin.has_resources { with_resource_tools(&pin.tools) } else { pin.tools.clone() };
    let is_closed = is_closed(own, settings);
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
        manifest.open_world =
            set.open_world.or(own.open_world).unwrap_or(manifest.open_world && !is_closed);
        manifest.allowed_domains.clone_from(&own.allowed_domains);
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
