//! Every name that telemetry uses. Those under `gen_ai.` are as in OpenTelemetry's semantic
//! conventions 1.41.1; those under `flyball.` are Flyball's own.

pub mod key;
pub mod metric;

/// The version of the conventions.
pub const SCHEMA_URL: &str = "https://opentelemetry.io/schemas/1.41.1";

/// The `tracing` target of the spans and events that are fit to leave the machine.
pub const TARGET: &str = "flyball::telemetry";

/// The GenAI operations. A span's name starts with its operation.
pub mod operation {
    pub const INVOKE_AGENT: &str = "invoke_agent";
    pub const CHAT: &str = "chat";
    pub const EXECUTE_TOOL: &str = "execute_tool";
}

/// The conventions' value for whatever is not in a known set, such as a tool that a model made up.
pub const OTHER: &str = "_OTHER";

/// The conventions' name for the provider that a job file calls `name`.
pub fn provider(name: &'static str) -> &'static str {
    match name {
        "openai_responses" => "openai",
        "gemini" => "gcp.gemini",
        "mistral" => "mistral_ai",
        "xai" => "x_ai",
        same => same,
    }
}
