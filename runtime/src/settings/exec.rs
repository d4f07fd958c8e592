//! The keys of a job in which another agent takes the place of Flyball's loop.

use std::collections::BTreeMap;

use flyball_policies::document::Fault;
use flyball_policies::manifest::SideEffect;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::turns::require;

/// The agent that a job runs in its sandbox.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ExecSettings {
    /// The program and its arguments. It runs in the workspace.
    pub command: Vec<String>,
    /// Whether it is safe to start the agent again, after a crash or while `until` fails.
    pub idempotent: bool,
}

/// How another agent's requests and calls are treated.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GatewaySettings {
    /// The provider's tools, fields and kinds of content that are passed on, although the door cannot see or count them.
    pub allow: Vec<String>,
    /// What the agent's tools do, by name.
    pub tool: BTreeMap<String, AgentTool>,
}

/// One tool of another agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AgentTool {
    /// The most that the tool can do.
    pub side_effect: SideEffect,
    /// Whether it talks to the outside world, so that its output is untrusted.
    pub open_world: bool,
    /// The arguments that hold paths.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub path_arguments: Vec<String>,
    /// The argument that holds a shell command. A call is then judged as one of `shell`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shell_argument: Option<String>,
}

impl Default for AgentTool {
    fn default() -> Self {
        Self {
            side_effect: SideEffect::Destructive,
            open_world: false,
            path_arguments: Vec::new(),
            shell_argument: None,
        }
    }
}

impl GatewaySettings {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the job allows `kind`, or a dated version of it such as `web_search_20250305`.
    pub(crate) fn allows(&self, kind: &str) -> bool {
        let is_version = |rest: &str| rest.bytes().all(|it| it == b'_' || it.is_ascii_digit());
        self.allow.iter().any(|it| kind.strip_prefix(it.as_str()).is_some_and(is_version))
    }

    pub(super) fn validate(&self) -> Result<(), Fault> {
        self.tool.iter().try_for_each(|(name, tool)| {
            let shell =
                AgentTool { shell_argument: tool.shell_argument.clone(), ..AgentTool::default() };
            let why = "goes with no other key, since the call is judged as one of `shell`";
            let key = format!("gateway.tool.{name}.shell_argument");
            require(tool.shell_argument.is_none() || *tool == shell, &key, why)
        })
    }
}
