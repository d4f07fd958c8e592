//! Reads the `mcp.json` that other agents use.

use std::collections::BTreeMap;
use std::path::Path;

use flyball_policies::document;
use flyball_policies::mcp::{MAX_SERVER_NAME, OLD_TRANSPORT, stem};
use serde::Deserialize;
use serde_json::Value;

use super::{McpSettings, variables};
use crate::net::key::{KeySource, read_text};
use crate::net::template;

#[derive(Deserialize)]
struct ConfigFile {
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: BTreeMap<String, Entry>,
}

/// Each agent adds keys of its own, so those that are not known here are passed over.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    #[serde(rename = "type", alias = "transport")]
    kind: String,
    command: Option<String>,
    args: Vec<Value>,
    env: BTreeMap<String, Value>,
    cwd: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Option<String>,
    headers: BTreeMap<String, Value>,
    disabled: bool,
}

/// Fills the `tables` from `file`. What a table says already stands.
pub(super) fn add_servers(
    file: &Path,
    workspace: &Path,
    tables: &mut BTreeMap<String, McpSettings>,
) -> Result<(), String> {
    let text = read_text(file, document::MAX_BYTES as u64)
        .map_err(|it| format!("cannot be read: {it}"))?;
    let ConfigFile { servers } = document::from_json(&text).map_err(|it| it.to_string())?;
    let mut names = BTreeMap::new();
    for (given, entry) in servers.iter().filter(|(_, it)| !it.disabled) {
        let name = table_name(given);
        if let Some(other) = names.insert(name.clone(), given) {
            return Err(format!(
                "the servers `{other}` and `{given}` would both be called `{name}`; rename one"
            ));
        }
        let table = tables.entry(name.clone()).or_default();
        if table.is_left_out() {
            continue;
        }
        let read = entry.settings(workspace).map_err(|why| {
            format!("the server `{given}` cannot be used, since {why}; `mcp.{name}.tools = []` leaves it out")
        })?;
        table.fill_from(read);
    }
    Ok(())
}

fn table_name(given: &str) -> String {
    let mut name = Vec::from_iter(stem(given).split('_').filter(|it| !it.is_empty())).join("_");
    if !name.starts_with(|it: char| it.is_ascii_lowercase()) {
        name.insert_str(0, "mcp_");
    }
    name.truncate(MAX_SERVER_NAME);
    name.trim_end_matches('_').into()
}

impl Entry {
    fn settings(&self, workspace: &Path) -> Result<McpSettings, String> {
        let text = |value: &Value| {
            let text =
                variables::scalar(value).ok_or("it has a list or a table where a text belongs")?;
            match text.contains("${input:") {
                true => Err(
                    "it asks for `${input:…}`, which only its editor can; write `${VARIABLE}` there",
                ),
                false => {
                    Ok(text.replace("${workspaceFolder}", ".").replace("${userHome}", "${HOME}"))
                }
            }
        };
        let word = |value: &Value| template::stored(&text(value)?);
        if self.kind.eq_ignore_ascii_case("sse") {
            return Err(OLD_TRANSPORT.into());
        } else if let Some(folder) = &self.cwd
            && workspace.join(word(&folder[..].into())?).canonicalize().ok().as_deref()
                != Some(workspace)
        {
            return Err("it has a `cwd`, and a server runs in the job's workspace; give whole paths instead".into());
        }
        let program = self.command.as_deref().map(Value::from);
        let mut settings = McpSettings {
            command: program.iter().chain(&self.args).map(word).collect::<Result<_, _>>()?,
            url: self.url.as_deref().map(|it| word(&it.into())).transpose()?,
            ..McpSettings::default()
        };
        for (name, value) in &self.env {
            settings.env.push(variables::entry(name, &KeySource::of_text(&text(value)?)));
        }
        for (name, value) in &self.headers {
            settings.headers.insert(name.clone(), KeySource::of_text(&text(value)?));
        }
        Ok(settings)
    }
}

impl McpSettings {
    fn fill_from(&mut self, file: Self) {
        self.keep_raw_keys(Some(&file));
        if self.command.is_empty() && self.url.is_none() {
            (self.command, self.url) = (file.command, file.url);
        }
        for entry in file.env {
            if self.variables().all(|it| it.0 != variables::parse(&entry).0) {
                self.env.push(entry);
            }
        }
        for (name, value) in file.headers {
            if self.headers.keys().all(|it| !it.eq_ignore_ascii_case(&name)) {
                self.headers.insert(name, value);
            }
        }
    }
}
