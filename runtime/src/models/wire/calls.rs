//! Decodes the tool calls in a reply, and encodes tool names and declarations for a request.

use flyball_actors::record::conversation::{Part, ToolCall};
use serde_json::{Value, json};

use super::api::text;
use super::failure::ReplyError;
use super::schema::portable;
use crate::door::ToolSchema;

const MAX_CALLS: usize = 4096;
const MAX_NAME_CHARS: usize = 64;
/// This is well under the 128 levels that serde_json reads, so that a stored call can be read
/// again.
const MAX_ARGUMENT_DEPTH: usize = 64;

const CUT_OFF: &str = "the arguments were cut off before their end, so the call was not run. \
    Send it again with less in it: for example, write a long file in several smaller calls";

/// Refuses another call or block if the `so_far` that a reply already has reach the limit.
pub(crate) fn check_call_count(so_far: usize) -> Result<(), ReplyError> {
    match so_far < MAX_CALLS {
        true => Ok(()),
        false => Err(ReplyError::Broken(format!("the reply has more than {MAX_CALLS} tool calls"))),
    }
}

/// Builds a call from arguments given as JSON text. `cut_off` says that the reply stopped within
/// them.
pub(crate) fn call_from_text(id: String, tool: String, text: &str, cut_off: bool) -> ToolCall {
    let unreadable = |why: &str| {
        format!("the arguments {why}, so the call was not run. Send them as one JSON object")
    };
    let arguments = match serde_json::from_str(text) {
        Ok(arguments) if depth(&arguments) > MAX_ARGUMENT_DEPTH => {
            Err(unreadable(&format!("are nested more than {MAX_ARGUMENT_DEPTH} deep")))
        }
        Ok(arguments @ Value::Object(_)) => Ok(arguments),
        _ if cut_off => Err(CUT_OFF.to_owned()),
        Ok(Value::Null) => Ok(json!({})),
        Ok(_) => Err(unreadable("are not an object")),
        Err(_) if text.trim().is_empty() => Ok(json!({})),
        Err(error) if error.is_eof() => Err(CUT_OFF.to_owned()),
        Err(error) => Err(unreadable(&format!("are not valid JSON ({error})"))),
    };
    let mut call = ToolCall::new(tool, json!({}));
    call.id = id;
    match arguments {
        Ok(arguments) => call.arguments = arguments,
        Err(why) => call.unreadable = Some(why),
    }
    call
}

/// Builds a call from arguments that the server has already parsed.
pub(crate) fn call_from_value(id: &Value, tool: &Value, arguments: &Value) -> Part {
    let json = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
    Part::ToolCall(call_from_text(text(id).into(), text(tool).into(), &json, false))
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Converts `name` to a form that every provider accepts in a history, even if the model invented
/// an invalid one.
pub(crate) fn wire_name(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    if name.is_empty() {
        "_".into()
    } else {
        name.chars().take(MAX_NAME_CHARS).map(plain).collect()
    }
}

/// Declares the tools for a request, or returns `None` if there are none.
///
/// Each declaration has the tool's name, its description and, under `schema_field`, its schema.
/// `wrap` adds whatever else the API wants.
pub(crate) fn declare_tools(
    tools: &[ToolSchema],
    schema_field: &str,
    wrap: fn(Value) -> Value,
) -> Option<Value> {
    let declarations = tools.iter().map(|tool| {
        let mut declaration = json!({ "name": tool.name, "description": tool.description });
        // The schema is assigned, since `json!` would copy it.
        declaration[schema_field] = portable(&tool.parameters);
        wrap(declaration)
    });
    (!tools.is_empty()).then(|| declarations.collect())
}

/// Declares the tools in the form that Chat Completions and Ollama share.
pub(crate) fn function_tools(tools: &[ToolSchema]) -> Option<Value> {
    declare_tools(tools, "parameters", |function| {
        Value::from_iter([("type", "function".into()), ("function", function)])
    })
}
