//! Every name that telemetry uses, and the trait through which it follows a run. Names under
//! `gen_ai.` are from OpenTelemetry's semantic conventions 1.41.1, and those under `flyball.` are
//! Flyball's own.
//!
//! This folder must not know an exporter, the journal or the store.

pub mod event;
pub mod key;
pub mod metric;
pub mod observer;

/// The version of the semantic conventions.
pub const SCHEMA_URL: &str = "https://opentelemetry.io/schemas/1.41.1";

/// The `tracing` target of the spans and events that are fit to leave the machine.
pub const TARGET: &str = "flyball::telemetry";

/// The GenAI operations. A span's name starts with its operation.
pub mod operation {
    pub const INVOKE_AGENT: &str = "invoke_agent";
    pub const CHAT: &str = "chat";
    pub const EXECUTE_TOOL: &str = "execute_tool";
}

/// The fields by which `tracing` sets what OpenTelemetry's spans have beside attributes.
pub mod field {
    pub const NAME: &str = "otel.name";
    pub const KIND: &str = "otel.kind";
    pub const STATUS: &str = "otel.status_code";
    pub const DESCRIPTION: &str = "otel.status_description";
}

/// The conventions' value for whatever is not in a known set, such as a tool that a model made up.
pub const OTHER: &str = "_OTHER";

/// The provider and the name of a model that the program has plugged in.
pub const CUSTOM: &str = "custom";

/// What a model is called, also if its job gives it no `name`.
pub fn model(name: &str) -> &str {
    if name.is_empty() { CUSTOM } else { name }
}

/// The conventions' name for the provider that a job file calls `name`.
pub fn provider(name: &str) -> &str {
    match name {
        "openai_responses" => "openai",
        "gemini" => "gcp.gemini",
        "mistral" => "mistral_ai",
        "xai" => "x_ai",
        same => same,
    }
}
