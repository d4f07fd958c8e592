//! A server's `env`: a list of entries that are `NAME` or `NAME=VALUE`, which can be written as a table.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serializer};
use serde_json::Value;

use crate::net::key::KeySource;
use crate::net::template::is_secret;

pub(super) fn parse(entry: &str) -> (&str, Option<KeySource>) {
    entry.split_once('=').map_or((entry, None), |(name, value)| (name, Some(value.into())))
}

pub(super) fn entry(name: &str, source: &KeySource) -> String {
    source.raw().map_or_else(|| format!("{name}={source}"), |raw| format!("{name}={raw}"))
}

pub(super) fn is_raw_key(name: &str, source: &KeySource) -> bool {
    source.raw().is_some_and(|value| is_secret(name, value))
}

pub(super) fn stored(text: &str) -> String {
    match parse(text) {
        (name, Some(source)) if is_raw_key(name, &source) => format!("{name}={source}"),
        (name, Some(source)) => entry(name, &source),
        (name, None) => name.into(),
    }
}

/// Lets `change` alter the source of each entry that has one.
pub(super) fn change(entries: &mut [String], mut change: impl FnMut(&str, &mut KeySource)) {
    for text in entries {
        if let (name, Some(mut source)) = parse(text) {
            change(name, &mut source);
            *text = entry(name, &source);
        }
    }
}

/// The text of a value that is no list or table.
pub(super) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

pub(super) fn serialize<S: Serializer>(entries: &[String], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(entries.iter().map(|it| stored(it)))
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let entries: Option<_> = match Value::deserialize(from)? {
        Value::Array(names) => names.iter().map(|it| it.as_str().map(str::to_owned)).collect(),
        Value::Object(table) => {
            table.iter().map(|(name, it)| Some(format!("{name}={}", scalar(it)?))).collect()
        }
        _ => None,
    };
    entries.ok_or_else(|| {
        D::Error::custom(
            r#"write a table such as { NAME = "value" }, or a list of names to pass on"#,
        )
    })
}

pub(super) fn schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": ["array", "object"],
        "items": { "type": "string" },
        "additionalProperties": { "type": ["string", "number", "boolean"] },
    })
}
