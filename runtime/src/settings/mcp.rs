//! The `[mcp.NAME]` tables.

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

use super::paths;
use crate::net::key::{KeySource, is_secret_header, serialize_headers};

/// One MCP server of a job: a `command` or a `url`. `docs/mcp.md` describes the keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct McpSettings {
    /// The program and its arguments, run in the workspace.
    pub command: Vec<String>,
    /// The address at which the server speaks Streamable HTTP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Headers of each request to `url`.
    #[serde(serialize_with = "serialize_headers")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub headers: BTreeMap<String, KeySource>,
    /// The names of variables that the server gets, and the job's commands do not.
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
            tool: BTreeMap::new(),
        }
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
    pub(super) fn resolve(&mut self, name: &str, workspace: &Path) -> Result<(), Fault> {
        self.check(name).map_err(|fault| fault.within(&format!("mcp.{name}")))?;
        self.headers.values_mut().for_each(|key| key.anchor(workspace));
        for path in self.read.iter_mut().chain(&mut self.write) {
            *path = paths::real(workspace, path, &format!("mcp.{name}"))?;
        }
        for path in self.pin.iter_mut().chain(&mut self.unpinned) {
            *path = paths::from(workspace, path).components().collect();
        }
        Ok(())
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
        self.url.as_deref().map(parse).transpose()
    }

    /// The headers that hold a key itself.
    pub(crate) fn raw_keys(&self) -> impl Iterator<Item = &String> {
        let raw =
            self.headers.iter().filter(|(name, it)| is_secret_header(name) && it.raw().is_some());
        raw.map(|(name, _)| name)
    }

    /// Restores the raw keys that serialising `earlier` left out.
    pub(super) fn keep_raw_keys(&mut self, earlier: Option<&Self>) {
        for (name, key) in &mut self.headers {
            key.keep_raw(earlier.and_then(|it| it.headers.get(name)));
        }
    }
}
