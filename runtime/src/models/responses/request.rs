//! Encodes requests for the Responses API.

use flyball_actors::record::conversation::{Message, Part, Role};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use url::Url;

use super::reply::{ResponsesOpaqueFields, ResponsesReply};
use crate::door::{RawApi, ToolSchema};
use crate::models::settings::ModelSettings;
use crate::models::wire::{
    Api, Decoder, Items, NO_TEXT, declare_tools, has_only_results, kept, object, openai_format,
    or_no_text, under, user_content, wire_name,
};

pub(crate) struct Responses;

impl Api for Responses {
    fn url(&self, base: Url, _: &ModelSettings) -> Url {
        under(base, "/responses")
    }

    fn fields(
        &self,
        settings: &ModelSettings,
        system: Option<&str>,
        tools: &[ToolSchema],
    ) -> Value {
        // A strict schema would make each optional argument a required one.
        let tools = declare_tools(tools, "parameters", |mut tool| {
            (tool["type"], tool["strict"]) = ("function".into(), false.into());
            tool
        });
        object(json!({
            "model": settings.name,
            "stream": settings.stream,
            "store": false,
            "include": ["reasoning.encrypted_content"],
            "max_output_tokens": settings.output_limit(),
            "instructions": system,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "reasoning": settings.effort().map(|effort| json!({ "effort": effort })),
            "tools": tools,
        }))
    }

    fn answer_format(&self, schema: &Value) -> Option<Value> {
        let mut format = openai_format(schema)?;
        format["type"] = "json_schema".into();
        Some(json!({ "text": { "format": format } }))
    }

    fn history_field(&self) -> &'static str {
        "input"
    }

    fn encode(
        &self,
        settings: &ModelSettings,
        _: Option<&Message>,
        message: &Message,
        items: &mut Items<'_>,
    ) -> serde_json::Result<()> {
        if message.role == Role::Assistant {
            return assistant(settings, message, items);
        }
        for result in message.results() {
            let (id, output) = (wire_name(&result.id), or_no_text(&result.text));
            items.push(
                &json!({ "type": "function_call_output", "call_id": id, "output": output }),
            )?;
        }
        if has_only_results(message) {
            return Ok(());
        }
        let image = |url| json!({ "type": "input_image", "image_url": url, "detail": "auto" });
        items
            .push(&json!({ "role": "user", "content": user_content(message, "input_text", image) }))
    }

    fn raw(&self, _: &ModelSettings) -> Option<RawApi> {
        Some(RawApi {
            route: "/responses",
            limit_field: "max_output_tokens",
            must_ask_usage: false,
        })
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<ResponsesReply>::default()
    }
}

fn assistant(
    settings: &ModelSettings,
    message: &Message,
    items: &mut Items<'_>,
) -> serde_json::Result<()> {
    let (mut frame, mut says_something) = (None::<Map<String, Value>>, false);
    for part in &message.parts {
        let mut item = match part {
            // Only a message with its own id may have the type of an output.
            Part::Text(text) if frame.is_none() && !text.trim().is_empty() => {
                json!({ "role": "assistant", "content": text })
            }
            Part::Text(text) if frame.is_some() => {
                let content = json!([{ "type": "output_text", "text": text, "annotations": [] }]);
                json!({ "type": "message", "role": "assistant", "content": content })
            }
            Part::ToolCall(call) => {
                json!({ "type": "function_call", "call_id": wire_name(&call.id),
                "name": wire_name(&call.tool), "arguments": call.arguments.to_string() })
            }
            _ => {
                match kept(settings, part)? {
                    Some(ResponsesOpaqueFields::Frame(next)) => frame = Some(next),
                    Some(ResponsesOpaqueFields::Item(json)) => {
                        items.push(&RawValue::from_string(json)?)?
                    }
                    None => {}
                }
                continue;
            }
        };
        frame.take().into_iter().flatten().for_each(|(name, value)| item[name] = value);
        says_something = true;
        items.push(&item)?;
    }
    if says_something {
        Ok(())
    } else {
        items.push(&json!({ "role": "assistant", "content": NO_TEXT }))
    }
}
