//! The `[mcp.NAME]` tables, and the `mcp.json` that fills them.

mod config;
mod named_paths;
mod raw_keys;
mod variables;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flyball_policies::document::Fault;
use flyball_policies::duration;
use flyball_policies::manifest::SideEffect;
use flyball_policies::mcp::{MAX_SERVER_NAME, is_server_name, stem};
use flyball_policies::rate::Rate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Settings, paths};
use crate::net::key::{KeySource, NOT_STORED, is_secret_header, serialize_headers};
use crate::net::template;

/// One MCP server of a job: a `command` or a `url`. `docs/mcp.md` describes the keys.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct McpSettings {
    /// The program and its arguments, run in the workspace.
    #[serde(serialize_with = "raw_keys::serialize_words")]
    #[schemars(with = "Vec<String>")]
    pub command: Vec<String>,
    /// The address at which the server speaks Streamable HTTP.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "raw_keys::serialize_url")]
    #[schemars(with = "Option<String>")]
    pub url: Option<String>,
    /// Headers of each request to `url`.
    #[serde(serialize_with = "serialize_headers")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub headers: BTreeMap<String, KeySource>,
    /// The variables that the server gets, and the job's commands do not. Each is the name of one to pass on, or
    /// `NAME=VALUE` with a text or a key's source. A job file can write those as a table.
    #[serde(with = "variables")]
    #[schemars(schema_with = "variables::schema")]
    pub env: Vec<String>,
    /// Paths that the server may read, and the job's commands may not.
    pub read: Vec<PathBuf>,
    /// Paths that the server may write, and the job's commands may not.
    pub write: Vec<PathBuf>,
    /// The only hosts that the server may reach.
    pub allowed_domains: Vec<String>,
    /// Files and folders that consent pins beside those on the command line.
    pub pin: Vec<PathBuf>,
    /// Files on the command line that hold data, and so are not pinned.
    pub unpinned: Vec<PathBuf>,
    /// The tools to offer, by the server's names for them. By default, all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    /// The side effect of all the server's tools, overriding their annotations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub side_effect: Option<SideEffect>,
    /// Whether the server's tools talk to the outside world, overriding their annotations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_world: Option<bool>,
    /// The timeout of one call. By default, `sandbox.timeout`.
    #[serde(with = "duration::optional", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration::schema")]
    pub timeout: Option<Duration>,
    /// The timeout of the server's start, and again of the listing of its tools.
    #[serde(with = "duration")]
    #[schemars(schema_with = "duration::schema")]
    pub start_timeout: Duration,
    /// How often the server may be restarted.
    pub restart_limit: Rate,
    /// Whether each call tells the server the job's `scope`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub send_scope: bool,
    /// What holds for single tools, by the server's names for them.
    pub tool: BTreeMap<String, McpToolSettings>,
}

/// What a job says of one tool of a server. It overrides the settings of the whole server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct McpToolSettings {
    /// The tool's strongest side effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub side_effect: Option<SideEffect>,
    /// Whether the tool talks to the outside world.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_world: Option<bool>,
    /// Whether a call that a crash of the job cut short may run again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotent: Option<bool>,
    /// The timeout of one call of the tool.
    #[serde(with = "duration::optional", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration::schema")]
    pub timeout: Option<Duration>,
    /// The arguments that the gate checks as paths of the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_arguments: Option<Vec<String>>,
}

impl Default for McpSettings {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            url: None,
            headers: BTreeMap::new(),
            env: Vec::new(),
            read: Vec::new(),
            write: Vec::new(),
            allowed_domains: Vec::new(),
            pin: Vec::new(),
            unpinned: Vec::new(),
            tools: None,
            side_effect: None,
            open_world: None,
            timeout: None,
            start_timeout: Duration::from_secs(20),
            restart_limit: Rate {
                max: const { NonZeroU32::new(5).unwrap() },
                window: Duration::from_secs(600),
            },
            send_scope: false,
            tool: BTreeMap::new(),
        }
    }
}

/// It shows what is stored, which is without raw keys.
impl std::fmt::Debug for McpSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| std::fmt::Error)?)
    }
}

impl Settings {
    /// Adds the servers of `mcp_config`, checks each server's table, and makes its paths absolute.
    pub(super) fn resolve_servers(&mut self) -> Result<(), Fault> {
        if let Some(file) = &mut self.mcp_config {
            *file = paths::real(&self.workspace, file, "mcp_config")?;
            let added = config::add_servers(
                file,
                &self.workspace,
                &mut self.mcp,
                &mut self.policy.deny_tools,
            );
            added.map_err(|why| Fault::new("mcp_config", format!("{}: {why}", file.display())))?;
        }
        let original = self.original().unwrap_or(&self.workspace).to_owned();
        let named = self.sandbox.read.iter().chain(&self.sandbox.write);
        let mut open = Vec::from_iter(named.filter_map(|it| paths::real(&original, it, "").ok()));
        open.extend([self.workspace.clone(), original.clone()]);
        for (name, server) in self.mcp.iter_mut().filter(|(_, it)| !it.is_left_out()) {
            server.resolve(name, &self.workspace)?;
            named_paths::open_data(server, &original, &open)
                .map_err(|fault| fault.within(&format!("mcp.{name}")))?;
        }
        Ok(())
    }

    /// The servers that the job uses, by name.
    pub(crate) fn servers(&self) -> impl Iterator<Item = (&String, &McpSettings)> {
        self.mcp.iter().filter(|(_, it)| !it.is_left_out())
    }
}

impl McpSettings {
    /// A server that `command` starts.
    pub fn command(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: command.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// A server at `url`.
    pub fn url(url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..Self::default() }
    }

    /// Checks the table of the server `name`, and makes its paths absolute.
    fn resolve(&mut self, name: &str, workspace: &Path) -> Result<(), Fault> {
        self.check(name).map_err(|fault| fault.within(&format!("mcp.{name}")))?;
        self.headers.values_mut().for_each(|key| key.anchor(workspace));
        variables::change(&mut self.env, |_, source| source.anchor(workspace));
        for path in self.read.iter_mut().chain(&mut self.write) {
            let real = paths::real(workspace, path, &format!("mcp.{name}"))?;
            *path = if paths::is_folder(path) && !real.exists() { real.join("") } else { real };
        }
        for path in self.pin.iter_mut().chain(&mut self.unpinned) {
            *path = paths::from(workspace, path).components().collect();
        }
        Ok(())
    }

    fn is_left_out(&self) -> bool {
        self.tools.as_ref().is_some_and(Vec::is_empty)
    }

    /// Each variable's name, with the source of its value unless it is passed on.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&str, Option<KeySource>)> {
        self.env.iter().map(|it| variables::parse(it))
    }

    /// The variables as consent shows and pins them. Of an address with a password, that is all the rest.
    pub(crate) fn shown_variables(&self) -> Vec<String> {
        let shown = |entry: &String| match variables::parse(entry) {
            (name, Some(source)) if variables::is_raw_key(name, &source) => {
                let address = source.raw().and_then(|it| Url::parse(it).ok());
                let place = address.filter(Url::has_host).map(|url| {
                    let port = url.port().map(|it| format!(":{it}")).unwrap_or_default();
                    format!(" for {}://{}{port}", url.scheme(), url.host_str().unwrap_or_default())
                });
                format!("{name}={source}{}", place.unwrap_or_default())
            }
            _ => variables::stored(entry),
        };
        self.env.iter().map(shown).collect()
    }

    /// The command line, or the address, without the keys in it.
    pub(crate) fn shown_words(&self) -> Vec<String> {
        [raw_keys::stored(&self.command), raw_keys::stored(self.url.as_slice())].concat()
    }

    pub(crate) fn key_sources(&self) -> impl Iterator<Item = KeySource> {
        self.headers.values().cloned().chain(self.variables().filter_map(|it| it.1))
    }

    /// The secrets in the command line and the address, and those that variables put into a value.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let values = self.key_sources().filter_map(|it| it.template().map(str::to_owned));
        self.command
            .iter()
            .chain(&self.url)
            .cloned()
            .chain(values)
            .flat_map(|it| template::secrets(&it))
            .chain(raw_keys::find(self.command.iter().chain(&self.url)))
            .collect()
    }

    /// The paths that the command line and the variables name, from `workspace`. They need not exist.
    pub(crate) fn named_paths(&self, workspace: &Path) -> Vec<PathBuf> {
        named_paths::all(self, workspace).map(|it| it.path).collect()
    }

    fn check(&self, name: &str) -> Result<(), Fault> {
        if !is_server_name(name) {
            let rule = format!(
                "a server's name starts its tools' names, so it must be snake case, start with a \
                 letter, have no `__` and at most {MAX_SERVER_NAME} characters"
            );
            let suggestion = Some(stem(name)).filter(|it| is_server_name(it));
            let mut fault = Fault::new("", rule);
            fault.suggestion = suggestion;
            return Err(fault);
        }
        if self.url.is_some() != self.command.is_empty() {
            return Err(Fault::new("", "give either a `command` or a `url`"));
        }
        if self.command.iter().chain(&self.url).any(|it| it.contains(NOT_STORED)) {
            let why = "held a raw key, which is never stored: set it again, with \
                `template:` before the word and `${NAME}` in the key's place";
            return Err(Fault::new(if self.url.is_some() { "url" } else { "command" }, why));
        }
        let of_command = [
            ("env", self.env.len()),
            ("read", self.read.len()),
            ("write", self.write.len()),
            ("allowed_domains", self.allowed_domains.len()),
            ("pin", self.pin.len()),
            ("unpinned", self.unpinned.len()),
        ];
        match (self.address()?, of_command.iter().find(|(_, entries)| *entries > 0)) {
            (Some(_), Some((key, _))) => Err(Fault::new(*key, "is only for a `command`")),
            (None, _) if !self.headers.is_empty() => {
                Err(Fault::new("headers", "are only for a `url`; a `command` takes `env`"))
            }
            _ if self.start_timeout.is_zero() => {
                Err(Fault::new("start_timeout", "must be more than 0"))
            }
            _ if self
                .tool
                .values()
                .map(|it| it.timeout)
                .chain([self.timeout])
                .flatten()
                .any(|it| it.is_zero()) =>
            {
                Err(Fault::new("timeout", "must be more than 0"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn address(&self) -> Result<Option<Url>, Fault> {
        let parse = |text: &str| match Url::parse(text.trim()) {
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                Err(Fault::new("url", "must hold no login; send that in `headers`"))
            }
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
            _ => Err(Fault::new("url", "must be an `https://` or `http://` address")),
        };
        let url = self
            .url
            .as_deref()
            .map(template::word)
            .transpose()
            .map_err(|why| Fault::new("url", why))?;
        url.as_deref().map(parse).transpose()
    }

    /// The job keys that hold a secret itself.
    pub(crate) fn raw_keys(&self) -> impl Iterator<Item = String> {
        let headers =
            self.headers.iter().filter(|(name, it)| is_secret_header(name) && it.raw().is_some());
        let variables = self
            .variables()
            .filter(|(name, it)| it.as_ref().is_some_and(|it| variables::is_raw_key(name, it)));
        headers
            .map(|it| format!("headers.{}", it.0))
            .chain(variables.map(|it| format!("env.{}", it.0)))
            .chain(raw_keys::find(&self.command).first().map(|_| "command".into()))
            .chain(raw_keys::find(&self.url).first().map(|_| "url".into()))
    }

    /// Restores the raw keys that serialising `earlier` left out.
    pub(super) fn keep_raw_keys(&mut self, earlier: Option<&Self>) {
        let Some(earlier) = earlier else { return };
        if self.command == raw_keys::stored(&earlier.command) {
            self.command.clone_from(&earlier.command);
        }
        if self.url.as_slice() == raw_keys::stored(earlier.url.as_slice()) {
            self.url.clone_from(&earlier.url);
        }
        for (name, key) in &mut self.headers {
            key.keep_raw(earlier.headers.get(name));
        }
        variables::change(&mut self.env, |name, source| {
            source
                .keep_raw(earlier.variables().find(|it| it.0 == name).and_then(|it| it.1).as_ref());
        });
    }
}
