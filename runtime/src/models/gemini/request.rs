//! Encodes requests for Gemini.

use std::convert::identity;

use flyball_actors::record::conversation::{Message, Part, Role};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use url::Url;

use super::reply::{GeminiOpaqueFields, GeminiReply};
use crate::door::ToolSchema;
use crate::models::provider::Provider;
use crate::models::rules::{ReasoningOff, Rule};
use crate::models::settings::{Effort, ModelSettings};
use crate::models::wire::{
    Api, Decoder, Items, NO_TEXT, closed, declare_tools, kept, object, under, wire_name,
};

/// The signature that Google prescribes for a call made by another model. Gemini refuses a step
/// without a signature.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub(crate) struct Gemini;

#[derive(Serialize)]
struct RequestContent {
    role: &'static str,
    parts: Vec<Box<RawValue>>,
}

impl Api for Gemini {
    fn url(&self, base: Url, settings: &ModelSettings) -> Url {
        let folder = match settings.provider {
            _ if settings.name.contains('/') => "",
            Provider::Vertex => "publishers/google/models/",
            _ => "models/",
        };
        let method = if settings.stream { "streamGenerateContent" } else { "generateContent" };
        let mut url = under(base, &format!("/{folder}{}:{method}", settings.name));
        if settings.stream {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        url
    }

    fn key_header(&self) -> (&'static str, &'static str) {
        ("x-goog-api-key", "")
    }

    fn fields(
        &self,
        settings: &ModelSettings,
        system: Option<&str>,
        tools: &[ToolSchema],
    ) -> Value {
        // The field `parameters` would accept only a subset of JSON Schema.
        let tools = declare_tools(tools, "parametersJsonSchema", identity);
        let thinking = settings.effort().map(|effort| match effort {
            Effort::None => match settings.reasoning_off() {
                ReasoningOff::Budget(least) => json!({ "thinkingBudget": least }),
                _ => json!({ "thinkingBudget": 0 }),
            },
            _ if settings.has(Rule::ThinkingBudget) => {
                json!({ "thinkingBudget": settings.thinking_budget() })
            }
            Effort::XHigh | Effort::Max => json!({ "thinkingLevel": Effort::High }),
            effort => json!({ "thinkingLevel": effort }),
        });
        object(json!({
            "systemInstruction": system.map(|text| json!({ "parts": [{ "text": text }] })),
            "generationConfig": object(json!({
                "maxOutputTokens": settings.output_limit(),
                "temperature": settings.temperature,
                "topP": settings.top_p,
                "thinkingConfig": thinking,
            })),
            "tools": tools.map(|tools| json!([{ "functionDeclarations": tools }])),
        }))
    }

    fn answer_format(&self, schema: &Value) -> Option<Value> {
        Some(
            json!({ "generationConfig": { "responseMimeType": "application/json", "responseJsonSchema": closed(schema)? } }),
        )
    }

    fn history_field(&self) -> &'static str {
        "contents"
    }

    fn encode(
        &self,
        settings: &ModelSettings,
        _: Option<&Message>,
        message: &Message,
        items: &mut Items<'_>,
    ) -> serde_json::Result<()> {
        let (mut parts, mut signature) = (Vec::new(), None);
        let mut unsigned = Some(UNSIGNED.to_owned());
        let with_id = |id: &str, mut fields: Value| {
            if !settings.has(Rule::NoCallIds) {
                fields["id"] = id.into();
            }
            fields
        };
        for part in &message.parts {
            let fields = match part {
                Part::Text(text) if signature.is_some() || !text.trim().is_empty() => {
                    json!({ "text": text, "thoughtSignature": signature.take() })
                }
                Part::Image(it) => {
                    json!({ "inlineData": { "mimeType": it.media_type(), "data": it.base64() } })
                }
                Part::ToolCall(call) => {
                    // Only the first call of a step needs a signature.
                    let stand_in = unsigned.take();
                    json!({
                        "functionCall": with_id(&call.id, json!({ "name": wire_name(&call.tool), "args": call.arguments })),
                        "thoughtSignature": signature.take().or(stand_in),
                    })
                }
                Part::ToolResult(result) => {
                    let response =
                        json!({ if result.is_error { "error" } else { "output" }: result.text });
                    let name = wire_name(&result.tool);
                    json!({ "functionResponse": with_id(&result.id, json!({ "name": name, "response": response })) })
                }
                _ => {
                    match kept(settings, part)? {
                        Some(GeminiOpaqueFields::Signature(next)) => signature = Some(next),
                        Some(GeminiOpaqueFields::Part(json)) => {
                            parts.push(RawValue::from_string(json)?)
                        }
                        None => {}
                    }
                    continue;
                }
            };
            parts.push(to_raw_value(&object(fields))?);
        }
        if parts.is_empty() {
            parts.push(to_raw_value(&json!({ "text": NO_TEXT }))?);
        }
        let role = if message.role == Role::Assistant { "model" } else { "user" };
        items.push(&RequestContent { role, parts })
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<GeminiReply>::default()
    }
}
