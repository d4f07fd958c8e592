//! The job file's JSON Schema, which is derived from the settings and their comments.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;

use super::Settings;

impl Settings {
    /// The JSON Schema of a job file, for editors. It gives named values in lower case only.
    pub fn schema() -> Value {
        // Editors know draft 7 best.
        let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(tidy));
        let mut schema = settings.into_generator().into_root_schema_for::<Self>();
        schema.insert("title".into(), "A Flyball job".into());
        schema.into()
    }
}

/// A table's keys have defaults of their own, and TOML has no null.
fn tidy(schema: &mut Schema) {
    if schema.get("default").is_some_and(|it| it.is_object() || it.is_null()) {
        schema.remove("default");
    }
}
