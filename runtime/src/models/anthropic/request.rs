//! Encodes requests for the Messages API.

use std::convert::identity;

use flyball_actors::record::conversation::{Message, Part, Role};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use url::Url;

use super::reply::AnthropicReply;
use crate::door::{RawApi, ToolSchema};
use crate::models::provider::Provider;
use crate::models::rules::ReasoningOff;
use crate::models::settings::{Effort, ModelSettings};
use crate::models::wire::{
    Api, Decoder, Items, NO_TEXT, closed, declare_tools, kept, object, or_no_text, under, wire_name,
};

pub(crate) struct Anthropic;

#[derive(Serialize)]
struct AnthropicMessage {
    role: &'static str,
    content: Vec<Box<RawValue>>,
}

impl Api for Anthropic {
    fn url(&self, base: Url, settings: &ModelSettings) -> Url {
        let method = if settings.stream { "streamRawPredict" } else { "rawPredict" };
        match settings.provider {
            Provider::Vertex => {
                under(base, &format!("/publishers/anthropic/models/{}:{method}", settings.name))
            }
            // Amazon's own examples leave out the version.
            Provider::Bedrock if base.path().trim_end_matches('/').ends_with("/anthropic") => {
                under(base, "/v1/messages")
            }
            _ => under(base, "/messages"),
        }
    }

    fn key_header(&self) -> (&'static str, &'static str) {
        ("x-api-key", "")
    }

    /// The next API version refuses `temperature` and `top_p`, and adds nothing that is used here.
    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2023-06-01")]
    }

    fn fields(
        &self,
        settings: &ModelSettings,
        system: Option<&str>,
        tools: &[ToolSchema],
    ) -> Value {
        let (thinking, effort) = match settings.effort() {
            None => (None, None),
            Some(Effort::None) if settings.reasoning_off() == ReasoningOff::BetweenTools => {
                (Some("between_tools"), None)
            }
            Some(Effort::None) => (Some("disabled"), None),
            Some(Effort::Minimal) => (Some("adaptive"), Some(Effort::Low)),
            effort => (Some("adaptive"), effort),
        };
        // Vertex has the model in the address, and the version in the body.
        let is_vertex = settings.provider == Provider::Vertex;
        object(json!({
            "model": (!is_vertex).then_some(&settings.name),
            "anthropic_version": is_vertex.then_some("vertex-2023-10-16"),
            "stream": settings.stream,
            "max_tokens": settings.output_limit(),
            // At the top level this marks the last block for caching, so no earlier message is ever
            // rewritten.
            "cache_control": { "type": "ephemeral" },
            "system": system,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "thinking": thinking.map(|kind| json!({ "type": kind })),
            "output_config": effort.map(|effort| json!({ "effort": effort })),
            "tools": declare_tools(tools, "input_schema", identity),
        }))
    }

    fn answer_format(&self, schema: &Value) -> Option<Value> {
        Some(
            json!({ "output_config": { "format": { "type": "json_schema", "schema": closed(schema)? } } }),
        )
    }

    fn encode(
        &self,
        settings: &ModelSettings,
        _: Option<&Message>,
        message: &Message,
        items: &mut Items<'_>,
    ) -> serde_json::Result<()> {
        // Results must come before any text. Ids from other providers may hold other characters.
        let results = message.results().map(|it| {
            to_raw_value(&object(json!({
                "type": "tool_result",
                "tool_use_id": wire_name(&it.id),
                "content": or_no_text(&it.text),
                "is_error": it.is_error.then_some(true),
            })))
        });
        let mut content = results.collect::<Result<Vec<_>, _>>()?;
        let mut says_something = !content.is_empty();
        for part in &message.parts {
            let block = match part {
                Part::Text(text) if !text.trim().is_empty() => text_block(text),
                Part::Image(it) => json!({
                    "type": "image",
                    "source": { "type": "base64", "media_type": it.media_type(), "data": it.base64() },
                }),
                Part::ToolCall(call) => json!({
                    "type": "tool_use",
                    "id": wire_name(&call.id),
                    "name": wire_name(&call.tool),
                    "input": call.arguments,
                }),
                _ => {
                    content.extend(kept(settings, part)?.map(RawValue::from_string).transpose()?);
                    continue;
                }
            };
            says_something = true;
            content.push(to_raw_value(&block)?);
        }
        // A message may be neither empty nor end in thinking.
        if !says_something {
            content.push(to_raw_value(&text_block(NO_TEXT))?);
        }
        let role = if message.role == Role::Assistant { "assistant" } else { "user" };
        items.push(&AnthropicMessage { role, content })
    }

    fn raw(&self, settings: &ModelSettings) -> Option<RawApi> {
        let api = RawApi { route: "/messages", limit_field: "max_tokens", must_ask_usage: false };
        (settings.provider != Provider::Vertex).then_some(api)
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<AnthropicReply>::default()
    }
}

fn text_block(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}
