//! A manifest that was found valid, and the checks that it implies for each call.

use std::sync::Arc;

use globset::Glob;
use jsonschema::Validator;
use serde_json::Value;

use super::coerce::coerce;
use super::pattern::with_usable_patterns;
use super::{MAX_OUTPUT_BYTES, Manifest};
use crate::document::Fault;

const SNAKE_CASE: &str =
    "must be snake case (a-z, 0-9 and _), start with a letter and have at most 64 characters";

/// A valid manifest with its schemas compiled.
#[derive(Debug)]
pub struct Contract {
    pub(super) manifest: Manifest,
    /// The manifest's input schema, shared by all the jobs that offer the tool.
    input_schema: Arc<Value>,
    input: Validator,
    output: Option<Validator>,
}

impl Contract {
    pub fn new(manifest: Manifest) -> Result<Self, Fault> {
        if !is_tool_name(&manifest.name) {
            return Err(Fault::new("name", format!("`{}` {SNAKE_CASE}", manifest.name)));
        }
        Self::with_any_name(manifest)
    }

    /// Like [`new`](Self::new), for a tool that another agent has named.
    pub fn with_any_name(manifest: Manifest) -> Result<Self, Fault> {
        check_fields(&manifest)?;
        let compile = |key: &str, schema: &Value| {
            jsonschema::validator_for(schema)
                .or_else(|error| {
                    jsonschema::validator_for(&with_usable_patterns(schema)).map_err(|_| error)
                })
                .map_err(|e| Fault::new(key, format!("not a JSON Schema: {e}")))
        };
        let input = compile("input_schema", &manifest.input_schema)?;
        let output =
            manifest.output_schema.as_ref().map(|it| compile("output_schema", it)).transpose()?;
        Ok(Self { input_schema: manifest.input_schema.clone().into(), manifest, input, output })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn input_schema(&self) -> &Arc<Value> {
        &self.input_schema
    }

    /// Gives loosely typed `arguments`, such as `"2"` for a number, the types that the schema asks for.
    pub fn coerce(&self, arguments: &mut Value) {
        coerce(&self.input_schema, &self.input_schema, arguments);
    }

    /// Says what is wrong with `arguments`, naming each argument at fault.
    pub fn check_input(&self, arguments: &Value) -> Result<(), String> {
        check(&self.input, arguments)
    }

    pub fn check_output(&self, output: &Value) -> Result<(), String> {
        self.output.as_ref().map_or(Ok(()), |schema| check(schema, output))
    }
}

/// Says where `value` does not fit `schema`.
pub(crate) fn check(schema: &Validator, value: &Value) -> Result<(), String> {
    if schema.is_valid(value) {
        return Ok(());
    }
    // The errors leave values out, since one may be huge and its sender has it already.
    let described = schema.iter_errors(value).take(5).map(|error| {
        match error.instance_path().as_str().trim_start_matches('/') {
            "" => error.masked().to_string(),
            place => format!("`{place}`: {}", error.masked()),
        }
    });
    Err(described.collect::<Vec<_>>().join("; "))
}

fn is_tool_name(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

fn check_fields(manifest: &Manifest) -> Result<(), Fault> {
    let require = |holds: bool, key: &str, message: &str| {
        if holds { Ok(()) } else { Err(Fault::new(key, message)) }
    };
    require(
        !manifest.description.trim().is_empty(),
        "description",
        "must tell a model what the tool does",
    )?;
    require(
        manifest.input_schema["type"] == "object",
        "input_schema",
        r#"must have "type": "object""#,
    )?;
    require(manifest.timeout.is_none_or(|it| !it.is_zero()), "timeout", "must be more than 0")?;
    let output = (256..=MAX_OUTPUT_BYTES).contains(&manifest.max_output_bytes);
    require(output, "max_output_bytes", &format!("must be from 256 to {MAX_OUTPUT_BYTES}"))?;
    for tool in &manifest.depends_on {
        require(is_tool_name(tool), "depends_on", &format!("`{tool}` {SNAKE_CASE}"))?;
        require(*tool != manifest.name, "depends_on", "a tool cannot depend on itself")?;
    }
    for glob in &manifest.allowed_paths {
        Glob::new(glob).map_err(|error| Fault::new("allowed_paths", error))?;
    }
    Ok(())
}
