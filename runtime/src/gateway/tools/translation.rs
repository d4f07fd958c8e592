//! Chooses how one call of an agent is judged.

use std::path::Path;

use flyball_actors::gate::AgentCall;
use flyball_actors::record::conversation::ToolCall;
use flyball_actors::run::READ_OUTPUT;
use serde_json::{Value, json};

use super::foreign;
use super::known::{FileTool, PATCH, Renames, SHELLS, is_among, named};
use super::patch::Patch;
use super::shell::ShellCall;
use crate::settings::GatewaySettings;

/// The way back from the calls that the gate judges to the agent's own.
pub(crate) struct Translation {
    given: Value,
    judged: Vec<Value>,
    way: Way,
}

enum Way {
    Same,
    Renamed(Renames),
    Shell(ShellCall),
    /// A patch in the argument of this name.
    Patch(Patch, String),
    PatchOperation(Patch),
    PatchCommand(Patch, ShellCall),
}

/// Returns the calls to judge for `call`, of which there is at least one.
pub(crate) fn translate(
    settings: &GatewaySettings,
    workspace: &Path,
    mut call: ToolCall,
) -> (Vec<AgentCall>, Translation) {
    let known = as_built_in(settings, workspace, &call).unwrap_or_else(|why| {
        call.unreadable.get_or_insert(why);
        None
    });
    let given = call.arguments.clone();
    let (calls, way) = match known.filter(|_| call.unreadable.is_none()) {
        Some((mut calls, way)) => {
            calls.iter_mut().for_each(|it| it.id.clone_from(&call.id));
            (Vec::from_iter(calls.into_iter().map(|call| AgentCall { call, foreign: None })), way)
        }
        None => {
            let foreign = foreign::tool(&call.tool, settings.tool.get(&call.tool));
            foreign.iter().for_each(|it| call.tool.clone_from(&it.contract.manifest().name));
            (vec![AgentCall { call, foreign }], Way::Same)
        }
    };
    let judged = calls.iter().map(|it| it.call.arguments.clone()).collect();
    (calls, Translation { given, judged, way })
}

/// The calls of built-in tools that do what `call` does, if there are any. An error says why it cannot be judged.
fn as_built_in(
    settings: &GatewaySettings,
    workspace: &Path,
    call: &ToolCall,
) -> Result<Option<(Vec<ToolCall>, Way)>, String> {
    let (name, given) = (call.tool.as_str(), &call.arguments);
    let shell = |it: ShellCall| {
        (vec![ToolCall::new("shell", json!({ "command": it.command() }))], Way::Shell(it))
    };
    if let Some(declared) = settings.tool.get(name) {
        let Some(argument) = &declared.shell_argument else { return Ok(None) };
        let read = ShellCall::read(given, argument, workspace)?;
        return read.map(shell).map(Some).ok_or_else(|| format!("it lacks `{argument}`"));
    }
    if is_among(name, SHELLS) {
        let Some(read) = ShellCall::read(given, "command cmd commands", workspace)? else {
            return Ok(None);
        };
        // Only Codex has the command `apply_patch`.
        let patch = Patch::in_command(&read.line)
            .filter(|_| name == "exec_command" || name == "shell_command");
        let patch = patch
            .map(|it| Patch::read(it, read.folder.as_deref().unwrap_or_default()))
            .transpose()?;
        return Ok(Some(match patch {
            Some(patch) => (patch.calls(), Way::PatchCommand(patch, read)),
            None => shell(read),
        }));
    } else if name == PATCH {
        let argument = named(given, "input patch patchText")?;
        let text = argument.as_ref().and_then(|it| given[it].as_str().map(String::from));
        let patch =
            Patch::read(&text.or_else(|| Patch::of_operation(given)).unwrap_or_default(), "")?;
        return Ok(Some((
            patch.calls(),
            match argument {
                Some(argument) => Way::Patch(patch, argument),
                None => Way::PatchOperation(patch),
            },
        )));
    } else if name == "write_stdin" && given["chars"].as_str().is_none_or(str::is_empty) {
        // With nothing to type, Codex only waits for more of a command's output.
        let call = ToolCall::new(READ_OUTPUT, json!({ "output": given["session_id"].to_string() }));
        return Ok(Some((vec![call], Way::Renamed(Vec::new()))));
    }
    let Some(tool) = FileTool::of(name, given) else { return Ok(None) };
    let read = tool.read(given)?;
    Ok(read.map(|(arguments, renames)| {
        (vec![ToolCall::new(tool.tool, arguments)], Way::Renamed(renames))
    }))
}

impl Translation {
    /// The arguments for the agent, if the gate has `granted` others than it was asked for.
    pub(crate) fn back(self, granted: &[&Value]) -> Option<Value> {
        let first = granted.first().filter(|_| !granted.iter().copied().eq(&self.judged))?;
        let mut arguments = self.given;
        match self.way {
            Way::Same => arguments.clone_from(first),
            Way::Renamed(renames) => {
                renames.into_iter().for_each(|(own, name)| arguments[name] = first[own].clone())
            }
            Way::Shell(shell) => {
                shell.write(&mut arguments, first["command"].as_str().unwrap_or_default())
            }
            Way::Patch(patch, argument) => arguments[argument] = patch.write(granted).into(),
            Way::PatchOperation(patch) => {
                let written = patch.write(granted);
                let lines = Vec::from_iter(written.lines().skip(2));
                arguments["diff"] = lines[..lines.len().saturating_sub(1)].join("\n").into();
                arguments["path"] = first["path"].clone();
            }
            Way::PatchCommand(patch, shell) => {
                shell.write(
                    &mut arguments,
                    &format!("apply_patch <<'PATCH'\n{}\nPATCH", patch.write(granted)),
                );
            }
        }
        Some(arguments)
    }
}
