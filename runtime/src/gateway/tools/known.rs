//! The tools of well-known agents.

use serde_json::{Map, Value};

/// Each of these lists has the names by which agents know one thing.
type Names = &'static str;

const PATH: Names = "path file_path filePath absolute_path dir_path";
pub(super) const SHELLS: Names =
    "Bash bash shell shell_command exec_command local_shell run_shell_command";
pub(super) const PATCH: &str = "apply_patch";
/// Anthropic's editor, whose `command` says what a call does.
const EDITORS: Names = "str_replace_based_edit_tool str_replace_editor";
/// The tools that only steer the agent. The requests of a subagent pass the gateway too.
pub(super) const INTERNAL: Names = "update_plan TodoWrite todowrite todoread TaskCreate TaskUpdate TaskList TaskGet \
    Task Agent Skill ToolSearch EnterPlanMode ExitPlanMode StructuredOutput BashOutput TaskOutput KillShell TaskStop ListAgents \
    clock__curr_time clock__sleep list_agent_models collaboration__spawn_agent collaboration__followup_task collaboration__send_message \
    collaboration__wait_agent collaboration__list_agents collaboration__interrupt_agent";

/// A file tool, with the built-in one's name for each of its arguments. The first `required` must be there.
pub(super) struct FileTool {
    names: Names,
    pub(super) tool: &'static str,
    required: usize,
    arguments: &'static [(&'static str, Names)],
}

const FILE_TOOLS: [FileTool; 6] = [
    FileTool {
        names: "Read read read_file view_image editor.view",
        tool: "read_file",
        required: 1,
        arguments: &[("path", PATH)],
    },
    FileTool {
        names: "Glob glob LS list_dir list_directory",
        tool: "list_dir",
        required: 0,
        arguments: &[("path", PATH)],
    },
    FileTool {
        names: "Grep grep grep_files",
        tool: "search",
        required: 1,
        arguments: &[("pattern", "pattern"), ("path", PATH)],
    },
    FileTool {
        names: "Write write write_file editor.create",
        tool: "write_file",
        required: 2,
        arguments: &[("path", PATH), ("content", "content file_text")],
    },
    FileTool {
        names: "Edit edit edit_file editor.str_replace",
        tool: "edit_file",
        required: 3,
        arguments: &[
            ("path", PATH),
            ("old", "old old_string oldString old_str oldText"),
            ("new", "new new_string newString new_str newText"),
            ("all", "all replace_all replaceAll"),
        ],
    },
    FileTool {
        names: "editor.insert",
        tool: "edit_file",
        required: 2,
        arguments: &[("path", PATH), ("new", "insert_text new_str")],
    },
];

pub(super) fn is_among(name: &str, names: Names) -> bool {
    names.split_whitespace().any(|it| it == name)
}

/// The one of `names` that `arguments` have. It is an error if they have several, since the agent reads only one.
pub(super) fn named(arguments: &Value, names: &str) -> Result<Option<String>, String> {
    match Vec::from_iter(names.split(' ').filter(|it| !arguments[it].is_null()))[..] {
        [one, other, ..] => {
            Err(format!("it has both `{one}` and `{other}`. Give only the one that the tool takes"))
        }
        ref found => Ok(found.first().map(|it| (*it).into())),
    }
}

/// The built-in tool that calls of the agent's tool `name` are judged as, if the two names differ.
pub(crate) fn judged_as(name: &str) -> Option<&'static str> {
    let of_files = FILE_TOOLS.iter().find(|it| is_among(name, it.names)).map(|it| it.tool);
    let edits = (name == PATCH || is_among(name, EDITORS)).then_some("edit_file");
    of_files.or(edits).or(is_among(name, SHELLS).then_some("shell")).filter(|it| *it != name)
}

/// The agent's name for each of a built-in tool's arguments.
pub(super) type Renames = Vec<(&'static str, String)>;

impl FileTool {
    pub(super) fn of(name: &str, arguments: &Value) -> Option<&'static Self> {
        let command = format!("editor.{}", arguments["command"].as_str().unwrap_or_default());
        let name = if is_among(name, EDITORS) { &command } else { name };
        FILE_TOOLS.iter().find(|it| is_among(name, it.names))
    }

    /// The arguments for the built-in tool, or `None` if these are of another tool with the same name.
    pub(super) fn read(&self, given: &Value) -> Result<Option<(Value, Renames)>, String> {
        let (mut arguments, mut renames) = (Map::new(), Vec::new());
        for (at, (own, names)) in self.arguments.iter().enumerate() {
            match named(given, names)? {
                Some(name) => {
                    arguments.insert((*own).into(), given[&name].clone());
                    renames.push((*own, name));
                }
                None if at < self.required => return Ok(None),
                None => {}
            }
        }
        arguments.entry("path").or_insert(".".into());
        Ok(Some((arguments.into(), renames)))
    }
}
