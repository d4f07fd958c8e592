//! Tool calls on their way from a model and back to it.

use flyball_actors::conversation::{Part, ToolCall};
use serde_json::{Value, json};

use super::api::text;
use super::failure::Fault;
use crate::door::ToolSchema;

const MOST_CALLS: usize = 4096;
const LONGEST_NAME: usize = 64;
/// Well under the 128 levels that serde_json reads, so that a stored call can be read again.
const DEEPEST_ARGUMENTS: usize = 64;

const CUT_OFF: &str = "the arguments were cut off before their end, so the call was not run. \
    Send it again with less in it: for example, write a long file in several smaller calls";

/// Refuses a further call, or another block, in a reply that has `so_far` of them.
pub(crate) fn room_for_a_call(so_far: usize) -> Result<(), Fault> {
    match so_far < MOST_CALLS {
        true => Ok(()),
        false => Err(Fault::Broken(format!("the reply has more than {MOST_CALLS} tool calls"))),
    }
}

/// A call whose arguments came as JSON text. `cut_off` says that the reply was stopped within it.
pub(crate) fn call_from_text(id: String, tool: String, text: &str, cut_off: bool) -> ToolCall {
    let unreadable = |why: &str| {
        format!("the arguments {why}, so the call was not run. Send them as one JSON object")
    };
    let arguments = match serde_json::from_str(text) {
        Ok(arguments) if depth(&arguments) > DEEPEST_ARGUMENTS => {
            Err(unreadable(&format!("are nested more than {DEEPEST_ARGUMENTS} deep")))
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

/// A call whose arguments the server has read already.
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

/// A name that every provider takes in a history, even if the model made up one that none does.
pub(crate) fn wire_name(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    if name.is_empty() { "_".into() } else { name.chars().take(LONGEST_NAME).map(plain).collect() }
}

/// The tools as Chat Completions and Ollama take them, if there are any.
pub(crate) fn function_tools(tools: &[ToolSchema]) -> Option<Value> {
    let offers = tools.iter().map(|tool| {
        let (name, description) = (&tool.name, &tool.description);
        let mut offer =
            json!({ "type": "function", "function": { "name": name, "description": description } });
        // `json!` would copy it.
        offer["function"]["parameters"] = parameters(tool);
        offer
    });
    (!tools.is_empty()).then(|| offers.collect())
}

/// A tool's schema, with the `type` and `properties` that providers insist on.
pub(crate) fn parameters(tool: &ToolSchema) -> Value {
    let mut schema = tool.parameters.as_object().cloned().unwrap_or_default();
    schema.entry("type").or_insert_with(|| json!("object"));
    schema.entry("properties").or_insert_with(|| json!({}));
    schema.into()
}
