//! Converts between a tool's argument type and JSON.

use flyball_actors::record::call::{CallResult, CallStatus};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The schema of `T` as providers take it: in one piece, and with no name of a Rust type.
pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        (settings.meta_schema, settings.inline_subschemas) = (None, true);
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.remove("description");
    schema.to_value()
}

/// Reads arguments that passed the schema. A type can be stricter than its schema.
pub(crate) fn parse<T: DeserializeOwned>(tool: &str, arguments: Value) -> Result<T, CallResult> {
    serde_path_to_error::deserialize(arguments).map_err(|error| {
        let text = format!("`{tool}` did not run, since its arguments do not fit: {error}.");
        CallResult::new(CallStatus::Invalid, text)
    })
}

/// The result of a call that ran and went wrong.
pub(super) fn failed(tool: &str, why: impl std::fmt::Display) -> CallResult {
    CallResult::new(CallStatus::Failed, format!("`{tool}` failed: {why}"))
}
