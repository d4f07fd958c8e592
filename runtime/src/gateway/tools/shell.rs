//! Reads a call of an agent's shell tool as one command line.

use std::path::Path;

use serde_json::{Value, json};

use super::known::named;

const FOLDER: &str = "workdir cwd working_directory dir_path directory";

pub(super) struct ShellCall {
    /// The argument that holds the command.
    argument: String,
    pub(super) line: String,
    /// The folder that the command runs in, if not the workspace.
    pub(super) folder: Option<String>,
}

/// `words` as a line that a shell reads back the same.
pub(crate) fn shell_line(words: &[impl AsRef<str>]) -> String {
    let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"_-./:,+@".contains(&it);
    let quoted = words.iter().map(AsRef::as_ref).map(|word| {
        match !word.is_empty() && word.bytes().all(is_plain) {
            true => word.into(),
            false => format!("'{}'", word.replace('\'', r"'\''")),
        }
    });
    Vec::from_iter(quoted).join(" ")
}

fn is_shell(program: &str) -> bool {
    matches!(program.trim_start_matches("/usr").trim_start_matches("/bin/"), "bash" | "sh" | "zsh")
}

impl ShellCall {
    /// Reads the command from the one of `names` that is given. It is `None` if there is none.
    pub(super) fn read(
        given: &Value,
        names: &str,
        workspace: &Path,
    ) -> Result<Option<Self>, String> {
        let Some(argument) = named(given, names)? else { return Ok(None) };
        let words = given[&argument]
            .as_array()
            .and_then(|it| it.iter().map(Value::as_str).collect::<Option<Vec<_>>>());
        let line = match (given[&argument].as_str(), words.as_deref()) {
            (Some(line), _) => line.into(),
            (_, Some(lines)) if argument == "commands" => lines.join("\n"),
            (_, Some([shell, "-c" | "-lc", line])) if is_shell(shell) => (*line).into(),
            (_, Some(words)) => shell_line(words),
            _ => return Err(format!("`{argument}` must be text")),
        };
        // With either of these, the same words could run any other program.
        if given["shell"].as_str().is_some_and(|it| !it.is_empty() && !is_shell(it)) {
            return Err("`shell` must be bash, sh or zsh. Leave it out".into());
        } else if given["env"].as_object().is_some_and(|it| !it.is_empty()) {
            return Err("`env` cannot be judged. Set the variables in the command itself".into());
        }
        let folder = named(given, FOLDER)?.and_then(|it| given[it].as_str().map(String::from));
        Ok(Some(Self {
            argument,
            line,
            folder: folder.filter(|it| workspace.join(it) != workspace),
        }))
    }

    /// The whole command, as the built-in `shell` would be given it.
    pub(super) fn command(&self) -> String {
        match &self.folder {
            Some(folder) => format!("{} && {}", shell_line(&["cd", folder]), self.line),
            None => self.line.clone(),
        }
    }

    /// Makes `arguments` run `line` in the workspace.
    pub(super) fn write(&self, arguments: &mut Value, line: &str) {
        arguments[&self.argument] = match &arguments[&self.argument] {
            Value::String(_) => line.into(),
            _ if self.argument == "commands" => json!([line]),
            _ => json!(["bash", "-lc", line]),
        };
        for name in FOLDER.split(' ') {
            arguments.get_mut(name).into_iter().for_each(|it| *it = ".".into());
        }
    }
}
