//! Repairs the tool calls of a reply, so that they can be stored and sent back to a provider.

use std::collections::HashSet;
use std::sync::Arc;

use flyball_actors::record::conversation::{Message, Part, Role, ToolCall};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// JSON is read back only 128 levels deep, and an entry adds levels of its own.
const MAX_DEPTH: usize = 64;

/// The call ids that a conversation has used. Providers omit and repeat ids, and then refuse a
/// history that has those faults.
pub(super) struct CallIds(HashSet<String>);

impl CallIds {
    pub(super) fn of(history: &[Arc<Message>]) -> Self {
        Self(history.iter().flat_map(|it| it.calls()).map(|call| call.id.clone()).collect())
    }

    /// Gives each call a unique id, and refuses arguments that could not be read back from the
    /// journal.
    pub(super) fn repair(&mut self, reply: &mut Message) {
        reply.role = Role::Assistant;
        for part in &mut reply.parts {
            let Part::ToolCall(call) = part else { continue };
            let mut number = self.0.len();
            while call.id.is_empty() || !self.0.insert(call.id.clone()) {
                // An id has nine letters and digits, which is the strictest form that any provider
                // asks for.
                (call.id, number) = (format!("fb{number:07}"), number + 1);
            }
            bound_depth(call);
        }
    }
}

/// Gives the calls and results in `message`, which are another model's, ids that every provider takes. Returns
/// whether it changed any.
pub(super) fn make_ids_portable(message: &mut Message) -> bool {
    let ids = message.parts.iter_mut().filter_map(|part| match part {
        Part::ToolCall(call) => Some(&mut call.id),
        Part::ToolResult(result) => Some(&mut result.id),
        _ => None,
    });
    let foreign =
        ids.filter(|id| id.len() != 9 || !id.bytes().all(|it| it.is_ascii_alphanumeric()));
    foreign.map(|id| *id = hex::encode(Sha256::digest(&id))[..9].to_owned()).count() > 0
}

/// Makes a call unreadable if its arguments are nested too deeply to be stored.
pub(crate) fn bound_depth(call: &mut ToolCall) {
    if is_deeper(&call.arguments, MAX_DEPTH) {
        let why = format!("its arguments are nested more than {MAX_DEPTH} levels deep");
        (call.arguments, call.unreadable) = (json!({}), Some(why));
    }
}

fn is_deeper(value: &Value, levels: usize) -> bool {
    let inner = |value| levels == 0 || is_deeper(value, levels - 1);
    match value {
        Value::Array(items) => items.iter().any(inner),
        Value::Object(fields) => fields.values().any(inner),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(calls: &[(&str, Value)]) -> Message {
        let parts = calls.iter().map(|(id, arguments)| {
            let mut call = ToolCall::new("tool", arguments.clone());
            call.id = (*id).into();
            Part::ToolCall(call)
        });
        Message::new(Role::Assistant, parts.collect())
    }

    #[test]
    fn a_missing_or_repeated_id_is_replaced_and_a_good_one_kept() {
        let mut ids = CallIds::of(&[Arc::new(reply(&[("fb0000001", json!({}))]))]);
        let mut next = reply(&["", "a", "a", "fb0000001"].map(|id| (id, json!({}))));
        ids.repair(&mut next);
        let given: Vec<_> = next.calls().map(|call| call.id.as_str()).collect();
        assert_eq!(given, ["fb0000002", "a", "fb0000003", "fb0000004"]);
    }

    #[test]
    fn arguments_too_deep_to_store_are_unreadable() {
        let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!({ "a": inner }));
        let mut message = reply(&[("a", nested(MAX_DEPTH)), ("b", nested(MAX_DEPTH + 1))]);
        CallIds::of(&[]).repair(&mut message);
        let unreadable: Vec<_> = message.calls().map(|call| call.unreadable.is_some()).collect();
        assert_eq!(unreadable, [false, true]);
    }
}
