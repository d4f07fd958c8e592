//! Reads loosely typed arguments as their schema means them, where there is only one way to.

use serde_json::Value;

/// How deep references and alternatives are followed. A schema may refer to itself.
const MAX_SCHEMA_DEPTH: usize = 8;
/// Up to here, a float holds every whole number.
const MAX_EXACT: f64 = (1u64 << 53) as f64;

/// Gives each part of `value` the type that `schema` asks for, if it has another and can only mean that.
pub(super) fn coerce(root: &Value, schema: &Value, value: &mut Value) {
    let mut options = Vec::new();
    alternatives(root, schema, MAX_SCHEMA_DEPTH, &mut options);
    let allows = |kind: &str| options.iter().any(|it| has_type(it, kind));
    if let Value::String(text) = value
        && !allows("string")
        && let Ok(parsed) = serde_json::from_str::<Value>(text)
        && (allows(type_of(&parsed)) || (allows("integer") && whole(&parsed).is_some()))
    {
        *value = parsed;
    }
    match whole(value) {
        _ if allows("number") => {}
        Some(number) if allows("integer") => *value = number,
        Some(number) if allows("string") && !value.is_f64() => *value = number.to_string().into(),
        _ => {}
    }
    // With two alternatives of one type, the parts could be meant for either.
    let mut fitting = options.iter().filter(|it| has_type(it, type_of(value)));
    let (Some(schema), None) = (fitting.next(), fitting.next()) else { return };
    match value {
        Value::Array(items) if schema.get("prefixItems").is_none() => {
            items.iter_mut().for_each(|item| coerce(root, &schema["items"], item));
        }
        Value::Object(fields) => fields.retain(|name, field| {
            let Some(own) = schema["properties"].get(name) else { return true };
            coerce(root, own, field);
            let is_required =
                schema["required"].as_array().is_some_and(|it| it.contains(&name[..].into()));
            !field.is_null() || is_required || allows_null(root, own)
        }),
        _ => {}
    }
}

fn allows_null(root: &Value, schema: &Value) -> bool {
    let mut options = Vec::new();
    alternatives(root, schema, MAX_SCHEMA_DEPTH, &mut options);
    options.iter().any(|it| has_type(it, "null"))
}

fn alternatives<'a>(root: &'a Value, schema: &'a Value, depth: usize, found: &mut Vec<&'a Value>) {
    let named = schema["$ref"].as_str().and_then(|it| root.pointer(it.strip_prefix('#')?));
    let listed = ["anyOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
    let inner = Vec::from_iter(named.into_iter().chain(listed));
    if inner.is_empty() || schema.get("type").is_some() || depth == 0 || found.len() > 64 {
        found.push(schema);
    } else {
        inner.into_iter().for_each(|it| alternatives(root, it, depth - 1, found));
    }
}

/// A schema that names no type allows every one.
fn has_type(schema: &Value, kind: &str) -> bool {
    match &schema["type"] {
        Value::String(only) => only == kind,
        Value::Array(kinds) => kinds.iter().any(|it| it == kind),
        _ => true,
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn whole(value: &Value) -> Option<Value> {
    match value.as_f64()? {
        _ if !value.is_f64() => Some(value.clone()),
        number => {
            (number.fract() == 0.0 && number.abs() < MAX_EXACT).then(|| (number as i64).into())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(field: &Value, value: &Value) -> Value {
        let id = json!({ "type": "object", "properties": { "n": { "type": "integer" } } });
        let schema =
            json!({ "type": "object", "properties": { "a": field }, "$defs": { "id": id } });
        let mut arguments = json!({ "a": value });
        coerce(&schema, &schema, &mut arguments);
        arguments
    }

    #[test]
    fn a_value_with_one_meaning_gets_its_type() {
        for (field, given, meant) in [
            (json!({ "type": ["integer", "null"] }), json!(" 2"), json!(2)),
            (json!({ "type": "integer" }), json!(2.0), json!(2)),
            (json!({ "type": "number" }), json!("2.5"), json!(2.5)),
            (json!({ "type": "boolean" }), json!("true"), json!(true)),
            (json!({ "type": "string" }), json!(2024), json!("2024")),
            (
                json!({ "anyOf": [{ "type": "array", "items": { "$ref": "#/$defs/id" } }, { "type": "null" }] }),
                json!(r#"[{"n": "3"}]"#),
                json!([{ "n": 3 }]),
            ),
        ] {
            assert_eq!(read(&field, &given), json!({ "a": meant }));
        }
        assert_eq!(read(&json!({ "type": "string" }), &Value::Null), json!({}));
    }

    #[test]
    fn a_value_that_fits_or_is_unclear_or_broken_stays() {
        for (field, given) in [
            (json!({ "type": ["integer", "string"] }), json!("2")),
            (json!({}), json!("[1]")),
            (json!({ "type": "integer" }), json!("2.5")),
            (json!({ "type": "integer" }), json!("99999999999999999999999")),
            (json!({ "type": "string" }), json!(1.10)),
            (json!({ "type": "array" }), json!("[1, 2")),
            (json!({ "$ref": "#/properties/a" }), json!("1")),
        ] {
            assert_eq!(read(&field, &given), json!({ "a": given }));
        }
    }
}
