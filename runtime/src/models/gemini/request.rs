//! What is sent to Gemini.

use flyball_actors::conversation::{Message, Part, Role};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use url::Url;

use super::reply::{GeminiReply, Kept};
use crate::door::ToolSchema;
use crate::models::settings::{Effort, ModelSettings};
use crate::models::wire::{
    Api, Decoder, Items, NO_TEXT, kept, object, parameters, under, wire_name,
};

/// What Google says to put on a call that another model made. A step without a signature is refused.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub(crate) struct Gemini;

#[derive(Serialize)]
struct Content {
    role: &'static str,
    parts: Vec<Box<RawValue>>,
}

impl Api for Gemini {
    fn url(&self, base: Url, settings: &ModelSettings) -> Url {
        let folder = if settings.name.contains('/') { "" } else { "models/" };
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

    fn fields(&self, settings: &ModelSettings, system: &str, tools: &[ToolSchema]) -> Value {
        // `parameters` would take only a subset of JSON Schema.
        let tools = tools.iter().map(|it| {
            json!({ "name": it.name, "description": it.description, "parametersJsonSchema": parameters(it) })
        });
        let thinking = settings.reasoning_effort.map(|effort| match effort {
            Effort::None => json!({ "thinkingBudget": 0 }),
            Effort::XHigh | Effort::Max => json!({ "thinkingLevel": Effort::High }),
            effort => json!({ "thinkingLevel": effort }),
        });
        object(json!({
            "systemInstruction": (!system.is_empty()).then(|| json!({ "parts": [{ "text": system }] })),
            "generationConfig": object(json!({
                "maxOutputTokens": settings.output_limit(),
                "temperature": settings.temperature,
                "topP": settings.top_p,
                "thinkingConfig": thinking,
            })),
            "tools": (tools.len() > 0).then(|| json!([{ "functionDeclarations": Value::from_iter(tools) }])),
        }))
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
        for part in &message.parts {
            let fields = match part {
                Part::Text(text) if signature.is_some() || !text.trim().is_empty() => {
                    json!({ "text": text, "thoughtSignature": signature.take() })
                }
                Part::Image(it) => {
                    json!({ "inlineData": { "mimeType": it.media_type(), "data": it.base64() } })
                }
                Part::ToolCall(call) => {
                    // Only the first call of a step needs one.
                    let stand_in = unsigned.take();
                    json!({
                        "functionCall": { "id": call.id, "name": wire_name(&call.tool), "args": call.arguments },
                        "thoughtSignature": signature.take().or(stand_in),
                    })
                }
                Part::ToolResult(result) => {
                    let response =
                        json!({ if result.is_error { "error" } else { "output" }: result.text });
                    let name = wire_name(&result.tool);
                    json!({ "functionResponse": { "id": result.id, "name": name, "response": response } })
                }
                _ => {
                    match kept(settings, part)? {
                        Some(Kept::Signature(next)) => signature = Some(next),
                        Some(Kept::Part(json)) => parts.push(RawValue::from_string(json)?),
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
        items.push(&Content { role, parts })
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<GeminiReply>::default()
    }
}
