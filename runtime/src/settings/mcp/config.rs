//! Reads the `mcp.json` that other agents use.

use std::collections::BTreeMap;
use std::path::Path;

use flyball_actors::os::Resolve;
use flyball_policies::document;
use flyball_policies::mcp::{MAX_SERVER_NAME, OLD_TRANSPORT, offered_name, stem};
use serde::Deserialize;
use serde_json::Value;

use super::{McpSettings, variables};
use crate::net::key::{KeySource, read_text};
use crate::net::template;

#[derive(Deserialize)]
struct ConfigFile {
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: BTreeMap<String, Value>,
}

/// Each agent adds keys of its own, so those that are not known here are passed over.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    #[serde(rename = "type")]
    kind: Value,
    transport: Value,
    command: Option<String>,
    args: Vec<Value>,
    env: BTreeMap<String, Value>,
    cwd: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Option<String>,
    headers: BTreeMap<String, Value>,
    env_file: Option<String>,
    include_tools: Option<Vec<String>>,
    exclude_tools: Vec<String>,
    disabled_tools: Vec<String>,
}

/// Fills the `tables` from `file`. What a table says already stands. The tools that an entry excludes are `denied`.
pub(super) fn add_servers(
    file: &Path,
    workspace: &Path,
    tables: &mut BTreeMap<String, McpSettings>,
    denied: &mut Vec<String>,
) -> Result<(), String> {
    let text = read_text(file, document::MAX_BYTES as u64)
        .map_err(|it| format!("cannot be read: {it}"))?;
    // Editors allow comments and trailing commas in this file.
    let whole = json5::from_str(&text).map_err(|it| it.to_string())?;
    let ConfigFile { servers } = document::from_value(whole).map_err(|it| it.to_string())?;
    let mut names = BTreeMap::new();
    for (given, entry) in servers.iter().filter_map(|(name, it)| Some((name, it.as_object()?))) {
        let name = table_name(given);
        let says = |key, value: bool| entry.get(key) == Some(&value.into());
        if says("disabled", true) || says("enabled", false) {
            let adds_only = |it: &&mut McpSettings| it.command.is_empty() && it.url.is_none();
            tables
                .get_mut(&name)
                .filter(adds_only)
                .into_iter()
                .for_each(|it| it.tools = Some(vec![]));
            continue;
        }
        if let Some(other) = names.insert(name.clone(), given) {
            return Err(format!(
                "the servers `{other}` and `{given}` would both be called `{name}`; rename one"
            ));
        }
        let table = tables.entry(name.clone()).or_default();
        if table.is_left_out() {
            continue;
        }
        let unusable = |why| {
            format!(
                "the server `{given}` cannot be used, since {why}; `mcp.{name}.tools = []` leaves it out"
            )
        };
        let given_keys = entry.clone().into_iter().filter(|it| !it.1.is_null()).collect();
        let entry: Entry =
            document::from_value(given_keys).map_err(|it| unusable(it.to_string()))?;
        table.fill_from(entry.settings(workspace).map_err(unusable)?);
        for tool in entry.exclude_tools.iter().chain(&entry.disabled_tools) {
            let tool = offered_name(&name, tool);
            denied.extend((!denied.contains(&tool)).then_some(tool));
        }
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
        let kinds = [&self.kind, &self.transport, &self.transport["type"]];
        if kinds.iter().filter_map(|it| it.as_str()).any(|it| it.eq_ignore_ascii_case("sse")) {
            return Err(OLD_TRANSPORT.into());
        } else if self.env_file.is_some() {
            return Err(
                "it has an `envFile`; name each variable in its `env`, as `${VARIABLE}`".into()
            );
        } else if let Some(folder) = &self.cwd
            && workspace.join(word(&folder[..].into())?).resolved().ok().as_deref()
                != Some(workspace)
        {
            return Err("it has a `cwd`, and a server runs in the job's workspace; give whole paths instead".into());
        }
        let program = self.command.as_deref().map(Value::from);
        let mut settings = McpSettings {
            command: program.iter().chain(&self.args).map(word).collect::<Result<_, _>>()?,
            url: self.url.as_deref().map(|it| word(&it.into())).transpose()?,
            tools: self.include_tools.clone(),
            ..McpSettings::default()
        };
        // The default in `${NAME:-default}` may be a key, and a template is stored.
        let source = |name: &str, value: &Value| {
            let text = text(value)?;
            let filled = template::fill(&text)
                .ok()
                .filter(|it| text.contains(":-") && template::is_secret(name, it));
            Ok::<_, String>(KeySource::of_text(&filled.unwrap_or(text)))
        };
        for (name, value) in self.env.iter().filter(|it| !it.1.is_null()) {
            settings.env.push(variables::entry(name, &source(name, value)?));
        }
        for (name, value) in &self.headers {
            settings.headers.insert(name.clone(), source(name, value)?);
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
        self.tools = self.tools.take().or(file.tools);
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
