//! Plugins, which make a tool from a manifest and an executable.
//!
//! This folder must not decide whether a call may run. The gate does that.

mod call;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use flyball_actors::run::tool::Registered;
use flyball_policies::document::{self, Fault};
use flyball_policies::manifest::{Contract, Manifest};
use flyball_policies::provenance::ArtifactKind;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::provenance::Registry;
use crate::extension::{CommandLine, Extension, ExtensionAccess, Host, shown, terms};
use crate::net::key::read_text;
use crate::settings::Settings;

/// The file name of the manifest, used when a job names a plugin by its folder.
const FILE: &str = "plugin.toml";

/// The keys that a plugin's file has beside those of a [`Manifest`].
#[derive(Default, Deserialize)]
#[serde(default)]
struct PluginLaunch {
    command: Vec<String>,
    env: Vec<String>,
    pin: Vec<PathBuf>,
    unpinned: Vec<PathBuf>,
}

const LAUNCH_KEYS: [&str; 4] = ["command", "env", "pin", "unpinned"];

/// Reads the plugin at index `place` in the job's list.
pub(crate) fn declare(
    place: usize,
    path: &Path,
    settings: &Settings,
    registry: &Registry,
) -> Result<(Extension, Arc<Contract>), Fault> {
    let key = format!("plugins[{place}]");
    let file = if path.is_dir() { path.join(FILE) } else { path.to_owned() };
    let text = read_text(&file, document::MAX_BYTES as u64)
        .map_err(|error| Fault::new(&key, format!("cannot read {}: {error}", file.display())))?;
    let in_file = |fault: Fault| {
        let fault = if fault.line.is_some() { fault } else { fault.located_in(&text) };
        Fault::new(&key, format!("{}: {fault}", file.display()))
    };
    read(&key, &file, &text, settings, registry).map_err(in_file)
}

fn read(
    key: &str,
    file: &Path,
    text: &str,
    settings: &Settings,
    registry: &Registry,
) -> Result<(Extension, Arc<Contract>), Fault> {
    let launch: PluginLaunch = document::from_toml(text)?;
    let mut keys: Map<String, Value> = document::from_toml(text)?;
    keys.retain(|key, _| !LAUNCH_KEYS.contains(&key.as_str()));
    let mut manifest: Manifest = document::from_value(keys.into())?;
    if manifest.name.contains("__") {
        return Err(Fault::new(
            "name",
            "must hold no `__`, which marks the tools of an MCP server",
        ));
    } else if manifest.in_process {
        return Err(Fault::new("in_process", "a plugin always runs in the sandbox"));
    } else if !manifest.depends_on.is_empty() {
        return Err(Fault::new("depends_on", "a plugin cannot call other tools"));
    }
    manifest.open_world |= !manifest.allowed_domains.is_empty();

    let folder = file.parent().unwrap_or(file);
    let within =
        |paths: &[PathBuf]| paths.iter().map(|it| folder.join(it).components().collect()).collect();
    let mut command = CommandLine::new(&launch.command, settings, registry)?;
    (command.pin, command.unpinned) = (within(&launch.pin), within(&launch.unpinned));
    command.pin.push(file.to_owned());
    command.folder = Some(folder.to_owned());

    let extension = Extension {
        kind: ArtifactKind::Plugin,
        name: manifest.name.clone(),
        key: key.into(),
        source: file.display().to_string(),
        terms: terms([
            ("command", launch.command),
            ("manifest", shown(&[file])),
            ("workspace", shown(&[command.original()])),
            ("env", launch.env.clone()),
            ("side_effect", vec![manifest.side_effect.to_string()]),
            ("allowed_paths", manifest.allowed_paths.clone()),
            ("allowed_domains", manifest.allowed_domains.clone()),
            ("unpinned", shown(&command.unpinned)),
        ]),
        command: Some(command),
        reach: ExtensionAccess {
            env: launch.env,
            allowed_paths: manifest.allowed_paths.clone(),
            only_reads: !manifest.side_effect.changes(),
            ..ExtensionAccess::default()
        },
    };
    extension.check()?;
    Ok((extension, Arc::new(Contract::new(manifest)?)))
}

/// The tool that `host` runs.
pub(crate) fn tool(contract: Arc<Contract>, host: Arc<Host>) -> Registered {
    Registered { contract, executor: Arc::new(call::Plugin(host)) }
}
