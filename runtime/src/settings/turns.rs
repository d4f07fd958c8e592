//! The keys that say how a job goes on after an answer, and what it may hand to others.

use std::path::Path;
use std::time::Duration;

use flyball_policies::document::{self, Fault};
use flyball_policies::duration;
use schemars::{JsonSchema, Schema, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::paths;
use crate::models::ModelSettings;
use crate::net::key::read_text;

const DEEPEST: usize = 3;

/// A command of the job's author: shell text, or a table that holds it as `command`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[non_exhaustive]
#[schemars(!remote, transform = or_text)]
pub struct CommandSettings {
    /// The shell text.
    pub command: String,
    /// How long the command may take. By default, `sandbox.max_timeout`.
    #[serde(default, with = "duration::optional", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration::schema")]
    pub timeout: Option<Duration>,
}

impl<T: Into<String>> From<T> for CommandSettings {
    fn from(command: T) -> Self {
        Self { command: command.into(), timeout: None }
    }
}

impl Serialize for CommandSettings {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, to)
    }
}

impl<'de> Deserialize<'de> for CommandSettings {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TextOrTable)
    }
}

fn or_text(table: &mut Schema) {
    *table = json_schema!({ "anyOf": [{ "type": "string" }, table.clone()] });
}

struct TextOrTable;

impl<'de> Visitor<'de> for TextOrTable {
    type Value = CommandSettings;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a command as text, or a table with `command`")
    }

    fn visit_str<E>(self, command: &str) -> Result<Self::Value, E> {
        Ok(command.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
        CommandSettings::deserialize(MapAccessDeserializer::new(table))
    }
}

impl CommandSettings {
    pub(super) fn validate(&self, key: &str) -> Result<(), Fault> {
        require(!self.command.trim().is_empty(), key, "has no command")?;
        require(!self.command.contains('\0'), key, "cannot hold a NUL character")?;
        let timeout = format!("{key}.timeout");
        require(self.timeout != Some(Duration::ZERO), &timeout, "must be more than 0")
    }
}

/// The `[auto_chat]` table: the job starts turn after turn by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AutoChat {
    /// The message that starts each further turn.
    pub prompt: String,
    /// Words that end the job when an answer holds them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_phrase: Option<String>,
    /// The named agents that take the turns, one after the other.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<String>,
}

impl Default for AutoChat {
    fn default() -> Self {
        Self { prompt: "Continue.".into(), stop_phrase: None, agents: Vec::new() }
    }
}

impl AutoChat {
    pub(super) fn validate(&self) -> Result<(), Fault> {
        require(!self.prompt.trim().is_empty(), "auto_chat.prompt", "is empty")?;
        let has_words = self.stop_phrase.as_ref().is_none_or(|it| !it.trim().is_empty());
        require(has_words, "auto_chat.stop_phrase", "is empty, so any answer would hold it")
    }
}

/// The `[output]` table: the shape of the job's answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct OutputSettings {
    /// A JSON Schema, or the path of a file that holds one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    /// How often an answer that does not fit goes back to the model before the job fails.
    pub max_retries: u32,
    /// Whether the answer keeps the placeholders for personal data, as it does those for secrets.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub redacted: bool,
}

impl Default for OutputSettings {
    fn default() -> Self {
        Self { schema: None, max_retries: 3, redacted: false }
    }
}

impl OutputSettings {
    /// Reads a schema that is in a file, so that it is stored with the job and the job cannot
    /// change it.
    pub(super) fn resolve(&mut self, workspace: &Path) -> Result<(), Fault> {
        if let Some(Value::String(path)) = &self.schema {
            let path = paths::from(workspace, Path::new(path));
            let text = read_text(&path, document::MAX_BYTES as u64).map_err(|it| it.to_string());
            let schema = text.and_then(|it| serde_json::from_str(&it).map_err(|it| it.to_string()));
            let fault = |why| Fault::new("output.schema", format!("{}: {why}", path.display()));
            self.schema = Some(schema.map_err(fault)?);
        }
        Ok(())
    }
}

/// The `[delegate]` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct DelegateSettings {
    /// How long a chain of delegates may be, up to 3. With 0 there is no `delegate`.
    pub max_depth: usize,
    /// The model that delegates use, in the place of the job's own and its fallbacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelSettings>,
}

impl Default for DelegateSettings {
    fn default() -> Self {
        Self { max_depth: 2, model: None }
    }
}

impl DelegateSettings {
    pub(super) fn validate(&self) -> Result<(), Fault> {
        require(self.max_depth <= DEEPEST, "delegate.max_depth", "must be from 0 to 3")
    }
}

pub(super) fn require(holds: bool, key: &str, message: &str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::new(key, message)) }
}
