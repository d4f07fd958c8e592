//! The keys by which another program takes part in a job: `[external.NAME]`, `[[hook]]` and `history`.

use std::time::Duration;

use flyball_policies::document::Fault;
use flyball_policies::manifest::{Confirmation, Manifest, SideEffect};
use flyball_policies::{duration, named_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::turns::{CommandSettings, require};

/// A tool whose calls are answered from outside. All but `wait` are fields of a manifest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct External {
    /// What the model is told about the tool.
    pub description: String,
    /// The most that the tool can do.
    pub side_effect: SideEffect,
    /// The JSON Schema of its arguments. By default, any object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_schema: Option<Value>,
    /// The JSON Schema that a reply must fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
    /// When a call needs a person's yes.
    #[serde(default)]
    pub confirmation: Confirmation,
    /// Whether the tool talks to the outside world, so that its results are untrusted.
    #[serde(default)]
    pub open_world: bool,
    /// The arguments that hold paths.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_arguments: Option<Vec<String>>,
    /// The arguments that hold URLs or hosts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url_arguments: Option<Vec<String>>,
    /// The fields of a reply that hold personal data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub personal_fields: Vec<String>,
    /// How long a run waits for a reply before it parks. By default it parks at once.
    #[serde(default, with = "duration")]
    #[schemars(schema_with = "duration::schema")]
    pub wait: Duration,
}

impl External {
    pub(crate) fn manifest(&self, name: &str) -> Manifest {
        let (mut manifest, own) =
            (Manifest::new(name, self.side_effect, &self.description), self.clone());
        manifest.input_schema = own.input_schema.unwrap_or(manifest.input_schema);
        (manifest.output_schema, manifest.personal_fields) =
            (own.output_schema, own.personal_fields);
        (manifest.confirmation, manifest.open_world) = (own.confirmation, own.open_world);
        (manifest.path_arguments, manifest.url_arguments) = (own.path_arguments, own.url_arguments);
        manifest
    }
}

named_enum! {
    /// A point of the loop at which a hook is asked.
    #[non_exhaustive]
    pub enum HookPoint {
        /// Before a request to the model.
        BeforeRequest = "before_request",
        /// After the model's reply.
        AfterRequest = "after_request",
        /// Before the gate judges a call.
        BeforeCall = "before_call",
        /// After a tool has run.
        AfterCall = "after_call",
        /// After a reply that has no calls.
        Answer = "answer",
    }
}

/// A command that serves as a hook. It reads JSON on its standard input, and may print an action as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct HookCommand {
    /// The shell text.
    pub command: String,
    /// The points at which the command runs.
    pub on: Vec<HookPoint>,
    /// How long the command may take. By default, 30 seconds.
    #[serde(default, with = "duration::optional", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration::schema")]
    pub timeout: Option<Duration>,
    /// The names of the variables that the command gets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    /// The hosts that the command may reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_domains: Vec<String>,
}

impl HookCommand {
    pub(super) fn validate(&self, key: &str) -> Result<(), Fault> {
        CommandSettings { command: self.command.clone(), timeout: self.timeout }.validate(key)?;
        require(!self.on.is_empty(), &format!("{key}.on"), "names no point")
    }
}

/// A message from before a job began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "role", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum PastMessage {
    /// A person wrote it.
    User {
        /// What the person wrote.
        text: String,
    },
    /// A model wrote it.
    Assistant {
        /// What the model wrote.
        text: String,
    },
}

impl PastMessage {
    /// A person's message.
    pub fn user(text: impl Into<String>) -> Self {
        Self::User { text: text.into() }
    }

    /// A model's message.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::Assistant { text: text.into() }
    }
}
