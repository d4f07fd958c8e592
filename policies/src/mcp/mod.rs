//! Translates an MCP server's tools, their names and their results into Flyball's. This folder must not know how
//! a server is started or reached.

mod name;
mod result;
mod search;
#[cfg(test)]
mod tests;

pub use name::{MAX_SERVER_NAME, is_server_name, offered_name, stem};
pub use result::render;
pub use search::{best_matches, searched_servers};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::manifest::{Manifest, SideEffect};

/// Why a server that speaks revision 2024-11-05's transport over HTTP cannot be reached.
pub const OLD_TRANSPORT: &str = "it speaks the old HTTP+SSE transport, and Flyball speaks only Streamable HTTP, \
    which most servers offer at `/mcp`";
/// The names of the tools that stand for a server's resources.
pub const LIST_RESOURCES: &str = "list_resources";
pub const READ_RESOURCE: &str = "read_resource";

/// The most of a description that a model is given.
const MAX_DESCRIPTION_BYTES: usize = 8192;

/// A tool as its server declares it. This is what consent pins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Declaration {
    /// The server's name for it.
    pub name: String,
    /// What a model is told about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The JSON Schema of its arguments.
    #[serde(default)]
    pub input_schema: Value,
    /// The JSON Schema of its structured content.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub output_schema: Value,
    /// What it says about its own effects.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub annotations: Value,
}

/// `tools` with those that list and read a server's resources, unless it has taken their names.
pub fn with_resource_tools(tools: &[Declaration]) -> Vec<Declaration> {
    let tool = |name: &str, description: &str, argument: &str, required: &[&str]| Declaration {
        name: name.into(),
        description: Some(description.into()),
        input_schema: json!({ "type": "object", "properties": { argument: { "type": "string" } }, "required": required }),
        output_schema: Value::Null,
        annotations: json!({ "readOnlyHint": true }),
    };
    let added = [
        tool(
            LIST_RESOURCES,
            "List the resources of this server, such as documents and schemas.",
            "cursor",
            &[],
        ),
        tool(READ_RESOURCE, "Read one of this server's resources.", "uri", &["uri"]),
    ];
    let added = added.into_iter().filter(|new| tools.iter().all(|it| it.name != new.name));
    tools.iter().cloned().chain(added).collect()
}

impl Declaration {
    /// The tool's manifest among the tools of `server`. A hint that is absent, or is no boolean, counts as the
    /// least safe value.
    #[doc(hidden)]
    pub fn manifest(&self, server: &str) -> Manifest {
        let hint = |name: &str| self.annotations[name].as_bool();
        let side_effect = match (hint("readOnlyHint"), hint("destructiveHint")) {
            (Some(true), _) => SideEffect::Read,
            (_, Some(false)) => SideEffect::Write,
            _ => SideEffect::Destructive,
        };
        let given = self.description.as_deref().map(str::trim).filter(|it| !it.is_empty());
        let mut description =
            given.map_or_else(|| format!("The tool `{}` of `{server}`.", self.name), str::to_owned);
        description.truncate(description.floor_char_boundary(MAX_DESCRIPTION_BYTES));

        let mut manifest =
            Manifest::new(offered_name(server, &self.name), side_effect, description);
        let line = manifest.description.lines().next().unwrap_or_default();
        let sentence = line.split_inclusive(". ").next().unwrap_or_default();
        manifest.summary = sentence.trim().chars().take(100).collect();
        manifest.idempotent = hint("idempotentHint") == Some(true);
        manifest.open_world = hint("openWorldHint") != Some(false);
        manifest.input_schema = self.parameters();
        manifest.audit_labels = vec![format!("mcp:{server}")];
        manifest.metadata.insert("mcp_tool".into(), self.name.clone().into());
        manifest
    }

    /// The schema with the two keys that servers leave out and providers insist on.
    fn parameters(&self) -> Value {
        let mut schema = match &self.input_schema {
            Value::Null => json!({}),
            given => given.clone(),
        };
        if let Some(keys) = schema.as_object_mut() {
            keys.entry("type").or_insert("object".into());
            keys.entry("properties").or_insert(json!({}));
        }
        schema
    }
}
