//! Encodes the bodies of a job's requests incrementally, each by appending to the one before.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use flyball_actors::record::conversation::Message;
use serde_json::{Map, Value, json};

use super::api::{Api, Items};
use crate::door::{Request, ToolSchema};
use crate::models::rules::Rule;
use crate::models::settings::{ModelSettings, OUTPUT_LIMITS};

/// The last request's body, and what it was made from.
#[derive(Default)]
pub(super) struct RequestBody {
    bytes: Bytes,
    opening: Option<RequestPrefix>,
    /// Each message with the offset at which it ends. Holding the `Arc` keeps its address from
    /// being reused.
    messages: Vec<(Arc<Message>, usize)>,
    lineage: u64,
}

struct RequestPrefix {
    system: Arc<str>,
    tools: Arc<[ToolSchema]>,
    max_output_tokens: Option<u64>,
    has_schema: bool,
    end: usize,
}

impl RequestBody {
    /// Returns the body for `request`. Messages that it shares with the start of the last request
    /// are not encoded again.
    pub(super) fn encode(
        &mut self,
        api: &dyn Api,
        settings: &ModelSettings,
        request: &Request,
    ) -> serde_json::Result<Bytes> {
        // The state is taken out, so that an error leaves nothing half written behind.
        let Self { bytes, opening, mut messages, lineage } = mem::take(self);
        // This copies only if the last request is still being sent.
        let mut bytes = Vec::from(bytes);
        let opening = match opening {
            Some(it)
                if same(&it.system, request.system())
                    && same(&it.tools, request.tools())
                    && it.max_output_tokens == request.max_output_tokens()
                    && it.has_schema == request.answer_schema().is_some() =>
            {
                it
            }
            _ => {
                messages.clear();
                bytes = open(api, settings, request)?;
                let (system, tools) = (request.system().clone(), request.tools().clone());
                let max_output_tokens = request.max_output_tokens();
                let has_schema = request.answer_schema().is_some();
                RequestPrefix { system, tools, max_output_tokens, has_schema, end: bytes.len() }
            }
        };
        let pairs = messages.iter().zip(request.messages());
        let known = match lineage == request.lineage() {
            true => pairs.len(),
            false => pairs.take_while(|((old, _), new)| Arc::ptr_eq(old, new)).count(),
        };
        messages.truncate(known);
        bytes.truncate(messages.last().map_or(opening.end, |(_, end)| *end));
        for message in &request.messages()[known..] {
            let before = messages.last().map(|(before, _)| &**before);
            api.encode(settings, before, message, &mut Items(&mut bytes))?;
            messages.push((message.clone(), bytes.len()));
        }
        bytes.extend_from_slice(b"]}");
        *self = Self {
            bytes: bytes.into(),
            opening: Some(opening),
            messages,
            lineage: request.lineage(),
        };
        Ok(self.bytes.clone())
    }
}

fn same<T: PartialEq + ?Sized>(old: &Arc<T>, new: &Arc<T>) -> bool {
    Arc::ptr_eq(old, new) || old == new
}

/// Encodes the part of a request that comes before the first message.
fn open(api: &dyn Api, settings: &ModelSettings, request: &Request) -> serde_json::Result<Vec<u8>> {
    let system = Some(&**request.system()).filter(|it| !it.trim().is_empty());
    let mut fields = api.fields(settings, system, request.tools());
    let schema = request.answer_schema().filter(|_| settings.has(Rule::Structured));
    if let Some(Value::Object(format)) = schema.and_then(|it| api.answer_format(it)) {
        merge(&mut fields, &format);
    }
    merge(&mut fields, &settings.body);
    if let Some(most) = request.max_output_tokens() {
        for place in OUTPUT_LIMITS {
            let Some(limit) = fields.pointer_mut(place) else { continue };
            // A lower limit that the job's `body` sets stays in force.
            let own = limit.as_u64().filter(|it| *it < settings.output_limit());
            *limit = own.unwrap_or(most).min(most).into();
        }
    }
    let mut bytes = serde_json::to_vec(&fields)?;
    bytes.pop();
    bytes.extend_from_slice(format!(r#","{}":["#, api.history_field()).as_bytes());
    if api.system_is_a_message() && system.is_some() {
        Items(&mut bytes).push(&json!({ "role": "system", "content": system }))?;
    }
    Ok(bytes)
}

/// Merges the job's `body` table into a request, key by key. TOML has no null, so `false` in place
/// of one of Flyball's tables removes that table.
fn merge(fields: &mut Value, extra: &Map<String, Value>) {
    let Some(fields) = fields.as_object_mut() else { return };
    for (name, value) in extra {
        match (fields.get_mut(name), value) {
            (Some(own @ Value::Object(_)), Value::Object(extra)) => merge(own, extra),
            (Some(Value::Object(_)), Value::Bool(false)) => drop(fields.remove(name)),
            _ => drop(fields.insert(name.clone(), value.clone())),
        }
    }
}
