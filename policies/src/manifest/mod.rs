//! What a tool declares about itself.

mod coerce;
mod contract;
mod pattern;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

pub use contract::Contract;
pub(crate) use contract::check;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::document::{self, Fault};
use crate::{duration, named_enum};

/// The most bytes in one result.
pub const MAX_OUTPUT_BYTES: usize = 50_000;

named_enum! {
    /// The most that a tool can do to the world.
    pub enum SideEffect {
        /// The tool only computes.
        None = "none",
        /// The tool reads, and changes nothing.
        Read = "read",
        /// The tool makes or changes things.
        Write = "write",
        /// The tool may destroy things, or do what cannot be taken back.
        Destructive = "destructive",
    }
}

impl SideEffect {
    /// Whether a call may change something, so that running it twice is not the same as once.
    #[doc(hidden)]
    pub fn changes(self) -> bool {
        self >= Self::Write
    }
}

named_enum! {
    /// When a tool that the tier does not deny needs a person's yes.
    #[derive(Default)]
    pub enum Confirmation {
        /// The tool never asks.
        Never = "never",
        /// The tool asks until the first yes, which is remembered for the whole tool.
        FirstTime = "first_time",
        /// The tool asks for every call.
        Always = "always",
        /// The tool asks when the tier says so.
        #[default]
        AutonomyGated = "autonomy_gated",
    }
}

/// A tool's declaration. It is checked when the tool is registered, and cannot change afterwards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Manifest {
    /// The name that a model calls it by: snake case, at most 64 characters.
    pub name: String,
    /// Its version.
    #[serde(default = "first_version")]
    pub version: Version,
    /// What a model is told about it.
    pub description: String,
    /// One line for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub summary: String,
    /// The most that it can do.
    pub side_effect: SideEffect,
    /// When it needs a person's yes.
    #[serde(default)]
    pub confirmation: Confirmation,
    /// Whether a second run with the same key does no more than the first.
    #[serde(default)]
    pub idempotent: bool,
    /// Whether it talks to the outside world. Its output is then untrusted, and its calls follow `on_taint`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub open_world: bool,
    /// Whether its code runs in the program's own process, outside the sandbox. Registration sets this.
    #[serde(default)]
    pub in_process: bool,
    /// Globs, from the workspace, that narrow the paths it may be given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_paths: Vec<String>,
    /// Hosts that narrow the job's own list for this tool.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_domains: Vec<String>,
    /// The arguments that hold paths. By default: `path`, `paths`, and names that end in `_path`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_arguments: Option<Vec<String>>,
    /// The arguments that hold URLs or hosts. By default: `url`, `urls`, `domain`, `domains`, and
    /// names that end in `_url`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url_arguments: Option<Vec<String>>,
    /// How long one call may take. By default, the job's `sandbox.timeout`.
    #[serde(default, with = "duration::optional", skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// The most bytes in one result, up to 50,000.
    #[serde(default = "most_output")]
    pub max_output_bytes: usize,
    /// The most calls in one turn; 0 is no limit.
    #[serde(default)]
    pub max_calls_per_turn: u64,
    /// Labels that its calls carry in the audit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub audit_labels: Vec<String>,
    /// The fields of its result, at any depth, that hold personal data. A model gets placeholders for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub personal_fields: Vec<String>,
    /// The only tools that it may call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    /// The JSON Schema of its arguments, which are an object.
    #[serde(default = "any_object")]
    pub input_schema: Value,
    /// The JSON Schema of its output, if it promises one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
    /// Anything else. Flyball does not read it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, Value>,
}

fn first_version() -> Version {
    Version::new(1, 0, 0)
}

fn most_output() -> usize {
    MAX_OUTPUT_BYTES
}

fn any_object() -> Value {
    json!({ "type": "object" })
}

impl Manifest {
    /// A manifest with the default for every other field.
    pub fn new(
        name: impl Into<String>,
        side_effect: SideEffect,
        description: impl Into<String>,
    ) -> Self {
        Self {
            name: name.into(),
            version: first_version(),
            description: description.into(),
            summary: String::new(),
            side_effect,
            confirmation: Confirmation::default(),
            idempotent: false,
            open_world: false,
            in_process: false,
            allowed_paths: Vec::new(),
            allowed_domains: Vec::new(),
            path_arguments: None,
            url_arguments: None,
            timeout: None,
            max_output_bytes: MAX_OUTPUT_BYTES,
            max_calls_per_turn: 0,
            audit_labels: Vec::new(),
            personal_fields: Vec::new(),
            depends_on: Vec::new(),
            input_schema: any_object(),
            output_schema: None,
            metadata: BTreeMap::new(),
        }
    }

    /// Reads and checks a manifest in TOML.
    pub fn from_toml(text: &str) -> Result<Self, Fault> {
        let contract =
            Contract::new(document::from_toml(text)?).map_err(|fault| fault.located_in(text))?;
        Ok(contract.manifest)
    }

    /// Reads and checks a manifest in JSON.
    pub fn from_json(text: &str) -> Result<Self, Fault> {
        Ok(Contract::new(document::from_json(text)?)?.manifest)
    }

    /// Writes it as TOML, which cannot hold a `null` in a schema or in the metadata.
    pub fn to_toml(&self) -> Result<String, Fault> {
        toml::to_string(self)
            .map_err(|error| Fault::new("", format!("TOML cannot hold this manifest: {error}")))
    }

    /// Writes it as JSON.
    pub fn to_json(&self) -> String {
        format!("{:#}", json!(self))
    }

    /// The tool's description in the format of the Chat Completions API.
    pub fn tool_schema(&self) -> Value {
        let function = json!({ "name": self.name, "description": self.description, "parameters": self.input_schema });
        json!({ "type": "function", "function": function })
    }

    /// The name of the MCP server that the tool belongs to, if it does.
    #[doc(hidden)]
    pub fn server(&self) -> Option<&str> {
        Some(self.name.split_once("__")?.0).filter(|_| self.metadata.contains_key("mcp_tool"))
    }

    /// Whether a call whose outcome is unknown may run again.
    #[doc(hidden)]
    pub fn is_repeatable(&self) -> bool {
        self.idempotent || !self.side_effect.changes()
    }

    /// Each path in `arguments`, after the name of the argument that holds it.
    #[doc(hidden)]
    pub fn paths_in<'a>(
        &'a self,
        arguments: &'a Value,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        let usual = |name: &str| matches!(name, "path" | "paths") || name.ends_with("_path");
        texts_in(arguments, self.path_arguments.as_deref(), usual)
    }

    /// Each URL or host in `arguments`, after the name of the argument that holds it.
    #[doc(hidden)]
    pub fn urls_in<'a>(&'a self, arguments: &'a Value) -> impl Iterator<Item = (&'a str, &'a str)> {
        let usual = |name: &str| {
            matches!(name, "url" | "urls" | "domain" | "domains") || name.ends_with("_url")
        };
        texts_in(arguments, self.url_arguments.as_deref(), usual)
    }
}

fn texts_in<'a>(
    arguments: &'a Value,
    declared: Option<&'a [String]>,
    usual: fn(&str) -> bool,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let wanted =
        move |name: &str| declared.map_or_else(|| usual(name), |it| it.iter().any(|it| it == name));
    let named = arguments.as_object().into_iter().flatten().filter(move |(name, _)| wanted(name));
    named.flat_map(|(name, value)| {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        values.iter().filter_map(Value::as_str).map(|text| (name.as_str(), text))
    })
}
