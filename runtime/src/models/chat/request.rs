//! Encodes requests for a Chat Completions server.

use flyball_actors::record::conversation::{Message, Part, Role};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use url::Url;

use super::reply::{ChatOpaqueFields, ChatReply};
use crate::door::{RawApi, ToolSchema, text_as_written};
use crate::models::rules::Rule;
use crate::models::settings::ModelSettings;
use crate::models::wire::{
    Api, Decoder, Items, NO_TEXT, function_tools, has_only_results, kept, object, openai_format,
    or_no_text, under, user_content, wire_name,
};

pub(crate) struct Chat;

impl Api for Chat {
    fn url(&self, base: Url, _: &ModelSettings) -> Url {
        under(base, "/chat/completions")
    }

    fn fields(&self, settings: &ModelSettings, _: Option<&str>, tools: &[ToolSchema]) -> Value {
        let ask_usage = settings.stream && !settings.has(Rule::NoStreamOptions);
        let mut fields = json!({
            "model": settings.name,
            "stream": settings.stream,
            "stream_options": ask_usage.then(|| json!({ "include_usage": true })),
            limit_field(settings): settings.output_limit(),
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "reasoning_effort": settings.effort(),
            "cache_control": settings.has(Rule::CacheControl).then(|| json!({ "type": "ephemeral" })),
        });
        fields["tools"] = function_tools(tools).into();
        object(fields)
    }

    fn answer_format(&self, schema: &Value) -> Option<Value> {
        Some(
            json!({ "response_format": { "type": "json_schema", "json_schema": openai_format(schema)? } }),
        )
    }

    fn system_is_a_message(&self) -> bool {
        true
    }

    fn encode(
        &self,
        settings: &ModelSettings,
        before: Option<&Message>,
        message: &Message,
        items: &mut Items<'_>,
    ) -> serde_json::Result<()> {
        if message.role == Role::Assistant {
            return items.push(&assistant(settings, message)?);
        }
        for result in message.results() {
            let content = or_no_text(&result.text);
            items.push(&Said { content, role: "tool", tool_call_id: Some(&result.id) })?;
        }
        if has_only_results(message) {
            return Ok(());
        }
        let after_results =
            message.role == Role::Tool || before.is_some_and(|it| it.role == Role::Tool);
        if after_results && settings.has(Rule::NoUserAfterResults) {
            items.push(&json!({ "role": "assistant", "content": NO_TEXT }))?;
        }
        let image = |url| json!({ "type": "image_url", "image_url": { "url": url } });
        items.push(&Said {
            content: user_content(message, "text", image),
            role: "user",
            tool_call_id: None,
        })
    }

    fn raw(&self, settings: &ModelSettings) -> Option<RawApi> {
        let (limit_field, must_ask_usage) =
            (limit_field(settings), !settings.has(Rule::NoStreamOptions));
        Some(RawApi { route: "/chat/completions", limit_field, must_ask_usage })
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<ChatReply>::default()
    }
}

/// Returns the name of the field that limits output.
fn limit_field(settings: &ModelSettings) -> &'static str {
    let url = settings.url().ok();
    let host = url.as_ref().and_then(Url::host_str).unwrap_or_default();
    let is_openai = host.ends_with(".openai.com") || host.ends_with(".openai.azure.com");
    if is_openai
        || settings.has(Rule::CompletionTokens)
        || settings.body.contains_key("max_completion_tokens")
    {
        "max_completion_tokens"
    } else {
        "max_tokens"
    }
}

/// A user's message, or a call's result.
#[derive(Serialize)]
struct Said<'a, Content> {
    content: Content,
    role: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
}

#[derive(Default, Serialize)]
struct Assistant<'a> {
    role: &'static str,
    content: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ChatToolCall<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reasoning_details: Vec<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct ChatToolCall<'a> {
    id: &'a str,
    r#type: &'static str,
    function: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Box<RawValue>>,
}

fn assistant<'a>(
    settings: &ModelSettings,
    message: &'a Message,
) -> serde_json::Result<Assistant<'a>> {
    let mut wire = Assistant { role: "assistant", ..Assistant::default() };
    let mut for_next_call = None;
    for part in &message.parts {
        if let Part::ToolCall(call) = part {
            let (name, arguments) = (wire_name(&call.tool), call.arguments.to_string());
            wire.tool_calls.push(ChatToolCall {
                id: &call.id,
                r#type: "function",
                function: json!({ "name": name, "arguments": arguments }),
                extra_content: for_next_call.take(),
            });
        }
        match kept(settings, part)? {
            Some(ChatOpaqueFields::ReasoningContent(text)) => wire.reasoning_content = Some(text),
            Some(ChatOpaqueFields::Reasoning(text)) => wire.reasoning = Some(text),
            Some(ChatOpaqueFields::ReasoningDetail(it)) => {
                wire.reasoning_details.push(RawValue::from_string(it)?)
            }
            Some(ChatOpaqueFields::ExtraContent(it)) => {
                wire.extra_content = Some(RawValue::from_string(it)?)
            }
            Some(ChatOpaqueFields::CallExtraContent(it)) => {
                for_next_call = Some(RawValue::from_string(it)?)
            }
            None => {}
        }
    }
    if settings.has(Rule::ReasoningContent) && !wire.tool_calls.is_empty() {
        wire.reasoning_content.get_or_insert_default();
    }
    let text = Some(text_as_written(message)).filter(|text| !text.trim().is_empty());
    wire.content = text.or_else(|| wire.tool_calls.is_empty().then(|| NO_TEXT.to_owned()));
    Ok(wire)
}
