//! Puts a JSON Schema into a form that providers take. Only what is sent changes: the gate and the check of the
//! answer keep the original.

use flyball_actors::record::conversation::{Message, Part};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::door::ToolSchema;

const UNIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// The keywords whose values are tables of schemas, by names that are no keywords.
const TABLES: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
const NESTED: [&str; 7] =
    ["items", "prefixItems", "additionalProperties", "not", "allOf", "anyOf", "oneOf"];
const MAX_NAME_CHARS: usize = 64;
/// How many alternatives at the top of a schema are merged.
const MAX_BRANCHES: usize = 64;

/// Calls `change` on `schema` and on each schema within it.
fn each(schema: &mut Value, change: &mut impl FnMut(&mut Map<String, Value>)) {
    match schema {
        Value::Array(all) => all.iter_mut().for_each(|it| each(it, change)),
        Value::Object(fields) => {
            change(fields);
            for (keyword, value) in fields {
                match value {
                    Value::Object(table) if TABLES.contains(&&keyword[..]) => {
                        table.values_mut().for_each(|it| each(it, change))
                    }
                    _ if NESTED.contains(&&keyword[..]) => each(value, change),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

/// Rewrites the forms of earlier drafts as draft 2020-12 has them, and gives each list its `items`.
fn modernise(schema: &mut Map<String, Value>) {
    schema.remove("$schema");
    if schema.get("items").is_some_and(Value::is_array) {
        let (first, rest) = (schema.remove("items"), schema.remove("additionalItems"));
        schema.extend(first.map(|it| ("prefixItems".into(), it)));
        schema.extend(rest.filter(Value::is_object).map(|it| ("items".into(), it)));
    }
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if schema.get(flag).is_some_and(Value::is_boolean)
            && schema.remove(flag) == Some(true.into())
        {
            let bound = schema.remove(bound);
            schema.extend(bound.map(|it| (flag.into(), it)));
        }
    }
    if schema.get("type").is_some_and(|it| it == "array") {
        schema.entry("items").or_insert_with(|| json!({}));
    }
}

/// A tool's schema as one object with plain property names. Anthropic and OpenAI refuse a union at the top.
pub(super) fn portable(original: &Value) -> Value {
    let mut schema = flattened(original);
    each(&mut schema, &mut modernise);
    if let Value::Object(properties) = &mut schema["properties"] {
        *properties = std::mem::take(properties)
            .into_iter()
            .map(|(name, it)| (sent_name(&name), it))
            .collect();
    }
    for name in schema.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
        *name = name.as_str().map_or(Value::Null, |it| sent_name(it).into());
    }
    schema
}

/// Merges the properties of the alternatives at the top, and says in words which of them each needs.
fn flattened(original: &Value) -> Value {
    let mut top = original.as_object().cloned().unwrap_or_default();
    top.retain(|key, _| {
        !UNIONS.contains(&&key[..])
            && !["$ref", "not", "enum", "if", "then", "else"].contains(&&key[..])
    });
    let (mut properties, mut required, mut choices) = (Map::new(), Vec::new(), Vec::new());
    let mut branches = std::collections::VecDeque::from([(original, true)]);
    for _ in 0..MAX_BRANCHES {
        let Some((branch, is_binding)) = branches.pop_front() else { break };
        for (name, own) in branch["properties"].as_object().into_iter().flatten() {
            match properties.get_mut(name) {
                Some(other) if other != own && !is_binding => {
                    *other = json!({ "anyOf": [other.take(), own] })
                }
                Some(_) => {}
                None => _ = properties.insert(name.clone(), own.clone()),
            }
        }
        match branch["required"].as_array() {
            Some(names) if is_binding => required
                .extend(Vec::from_iter(names.iter().filter(|it| !required.contains(*it)).cloned())),
            Some(_) => choices.push(branch["required"].to_string()),
            None => {}
        }
        let named = branch["$ref"].as_str().and_then(|it| original.pointer(it.strip_prefix('#')?));
        branches.extend(named.map(|it| (it, is_binding)));
        for key in UNIONS {
            branches.extend(
                branch[key]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|it| (it, is_binding && key == "allOf")),
            );
        }
    }
    if !choices.is_empty() {
        let said = format!(
            "{} Give one of these sets of arguments: {}.",
            original["description"].as_str().unwrap_or_default(),
            choices.join(", ")
        );
        top.insert("description".into(), said.trim_start().into());
    }
    top.extend([("type".into(), "object".into()), ("properties".into(), properties.into())]);
    top.extend(Some(required).filter(|it| !it.is_empty()).map(|it| ("required".into(), it.into())));
    top.into()
}

/// The name of an argument as it is declared. Anthropic refuses one such as `filter[x]`.
fn sent_name(name: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "_.-".contains(it);
    if (1..=MAX_NAME_CHARS).contains(&name.len()) && name.chars().all(is_plain) {
        return name.into();
    }
    let start = String::from_iter(
        name.chars().take(MAX_NAME_CHARS - 8).map(|it| if is_plain(it) { it } else { '_' }),
    );
    format!("{start}_{}", hex::encode(&Sha256::digest(name)[..3]))
}

/// Gives the arguments in the calls of `reply` the names that their tools know.
pub(super) fn restore_names(reply: &mut Message, tools: &[ToolSchema]) {
    for part in &mut reply.parts {
        let Part::ToolCall(call) = part else { continue };
        let (Some(tool), Some(arguments)) =
            (tools.iter().find(|it| it.name == call.tool), call.arguments.as_object_mut())
        else {
            continue;
        };
        if arguments.keys().all(|name| tool.parameters["properties"].get(name).is_some()) {
            continue;
        }
        for name in
            flattened(&tool.parameters)["properties"].as_object().into_iter().flat_map(Map::keys)
        {
            let value = arguments.remove(&sent_name(name));
            arguments.extend(value.map(|it| (name.clone(), it)));
        }
    }
}

/// An answer's schema in the subset that providers can enforce, in which an object has only the properties that
/// it lists. Other constraints are left to Flyball's own check. `None` if that would rule out what the answer needs.
pub(crate) fn closed(original: &Value) -> Option<Value> {
    const KEPT: &str =
        "type properties required items enum const anyOf $ref $defs definitions description";
    let (mut schema, mut fits) = (original.clone(), original["type"] == "object");
    each(&mut schema, &mut |fields| {
        let one_of = fields.remove("oneOf");
        fields.extend(one_of.map(|it| ("anyOf".into(), it)));
        let kinds = fields
            .get("type")
            .map_or(&[][..], |it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
        let (is_object, is_list) =
            (kinds.contains(&"object".into()), kinds.contains(&"array".into()));
        let listed = fields.get("properties").and_then(Value::as_object);
        let mut required = fields.get("required").and_then(Value::as_array).into_iter().flatten();
        fits &=
            ["type", "enum", "const", "anyOf", "$ref"].iter().any(|it| fields.contains_key(*it))
                && !["allOf", "patternProperties", "prefixItems"]
                    .iter()
                    .any(|it| fields.contains_key(*it))
                && fields.get("additionalProperties").is_none_or(|it| it == false)
                && (!is_list || fields.get("items").is_some_and(Value::is_object))
                && (!is_object
                    || listed.is_some_and(|all| {
                        all.values().all(Value::is_object)
                            && required.all(|it| it.as_str().is_some_and(|it| all.contains_key(it)))
                    }));
        fields.retain(|key, _| KEPT.split(' ').any(|it| it == key));
        fields.extend(is_object.then(|| ("additionalProperties".into(), false.into())));
    });
    fits.then_some(schema)
}

/// The fields by which OpenAI's APIs take an answer's schema. They enforce it only if it has no optional property.
pub(crate) fn openai_format(original: &Value) -> Option<Value> {
    let strict = closed(original).and_then(|mut schema| {
        let mut has_optional = false;
        each(&mut schema, &mut |fields| {
            let required = fields.get("required").and_then(Value::as_array).map_or(0, Vec::len);
            has_optional |= fields
                .get("properties")
                .and_then(Value::as_object)
                .is_some_and(|it| it.len() > required);
        });
        (!has_optional).then_some(schema)
    });
    let mut loose = Some(original.clone()).filter(|it| it["type"] == "object")?;
    each(&mut loose, &mut modernise);
    Some(json!({ "name": "answer", "strict": strict.is_some(), "schema": strict.unwrap_or(loose) }))
}

#[cfg(test)]
mod tests {
    use flyball_actors::record::conversation::{Role, ToolCall};

    use super::*;

    #[test]
    fn a_union_and_old_forms_are_rewritten_and_a_property_named_like_a_keyword_is_not() {
        let schema = json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "allOf": [{ "$ref": "#/definitions/base" }],
            "oneOf": [{ "properties": { "id": { "type": "integer", "minimum": 0, "exclusiveMinimum": true } }, "required": ["id"] }],
            "definitions": { "base": { "properties": { "items": { "type": "array", "items": [{}] } }, "required": ["items"] } },
        });
        let sent = portable(&schema);
        let items = json!({ "type": "array", "prefixItems": [{}], "items": {} });
        assert_eq!(
            sent["properties"],
            json!({ "id": { "type": "integer", "exclusiveMinimum": 0 }, "items": items })
        );
        assert_eq!(
            (&sent["required"], sent["description"].to_string().contains("id")),
            (&json!(["items"]), true)
        );
        assert!(["$schema", "allOf", "oneOf"].iter().all(|it| sent.get(it).is_none()));
    }

    #[test]
    fn an_argument_that_was_declared_under_another_name_gets_its_own_back() {
        let parameters = json!({ "properties": { "filter[x]": {}, "filter_x_": {} }, "required": ["filter[x]"] });
        let sent = portable(&parameters)["required"][0].as_str().unwrap().to_owned();
        let call = ToolCall::new("t", json!({ &sent: 1, "filter_x_": 2 }));
        let mut reply = Message::new(Role::Assistant, vec![Part::ToolCall(call)]);
        restore_names(
            &mut reply,
            &[ToolSchema {
                name: "t".into(),
                description: String::new(),
                parameters: parameters.into(),
            }],
        );
        assert!(!sent.contains('['));
        assert_eq!(
            reply.calls().next().unwrap().arguments,
            json!({ "filter[x]": 1, "filter_x_": 2 })
        );
    }

    #[test]
    fn an_answers_schema_is_closed_only_where_that_rules_out_nothing_needed() {
        let with = |field: Value| json!({ "type": "object", "properties": { "a": field }, "required": ["a"] });
        let sent = closed(&with(json!({ "type": "integer", "minimum": 1 }))).unwrap();
        assert_eq!(
            (&sent["properties"]["a"], &sent["additionalProperties"]),
            (&json!({ "type": "integer" }), &json!(false))
        );
        for open in
            [json!({}), json!(true), json!({ "type": "object" }), json!({ "type": "array" })]
        {
            assert_eq!(closed(&with(open.clone())), None);
            assert_eq!(openai_format(&with(open)).unwrap()["strict"], false);
        }
    }
}
