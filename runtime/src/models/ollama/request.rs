//! Encodes requests for Ollama.

use flyball_actors::record::conversation::{Message, Role};
use serde_json::{Value, json};
use url::Url;

use super::reply::OllamaReply;
use crate::door::{ToolSchema, text_as_written};
use crate::models::settings::{Effort, ModelSettings};
use crate::models::wire::{
    Api, Decoder, Items, function_tools, has_only_results, kept, object, or_no_text, under,
};

pub(crate) struct Ollama;

impl Api for Ollama {
    /// Accepts a base URL that ends in `/v1` or `/api`, since users give those as often as the bare
    /// address.
    fn url(&self, mut base: Url, _: &ModelSettings) -> Url {
        let path = base.path().trim_end_matches('/');
        let root =
            path.strip_suffix("/v1").or(path.strip_suffix("/api")).unwrap_or(path).to_owned();
        base.set_path(&root);
        under(base, "/api/chat")
    }

    fn fields(&self, settings: &ModelSettings, _: Option<&str>, tools: &[ToolSchema]) -> Value {
        let think = settings.reasoning_effort.map(|effort| match effort {
            Effort::None => json!(false),
            Effort::Minimal => json!(Effort::Low),
            Effort::XHigh => json!(Effort::High),
            effort => json!(effort),
        });
        object(json!({
            "model": settings.name,
            "stream": settings.stream,
            // By default, Ollama silently drops the history that does not fit.
            "truncate": false,
            "shift": false,
            "think": think,
            "options": object(json!({
                "num_ctx": settings.context_tokens,
                "num_predict": settings.output_limit(),
                "temperature": settings.temperature,
                "top_p": settings.top_p,
            })),
            "tools": function_tools(tools),
        }))
    }

    fn system_is_a_message(&self) -> bool {
        true
    }

    fn encode(
        &self,
        settings: &ModelSettings,
        _: Option<&Message>,
        message: &Message,
        items: &mut Items<'_>,
    ) -> serde_json::Result<()> {
        let text = text_as_written(message);
        if message.role == Role::Assistant {
            let calls: Vec<_> = (0..)
                .zip(message.calls())
                .map(|(index, call)| {
                    let function =
                        json!({ "index": index, "name": call.tool, "arguments": call.arguments });
                    json!({ "id": call.id, "function": function })
                })
                .collect();
            let thinking =
                message.parts.iter().find_map(|it| kept::<String>(settings, it).transpose());
            return items.push(&object(json!({
                "role": "assistant",
                "content": text,
                "thinking": thinking.transpose()?,
                "tool_calls": (!calls.is_empty()).then_some(calls),
            })));
        }
        for result in message.results() {
            items.push(&json!({
                "role": "tool",
                "tool_name": result.tool,
                "tool_call_id": result.id,
                "content": or_no_text(&result.text),
            }))?;
        }
        if has_only_results(message) {
            return Ok(());
        }
        let images = Vec::from_iter(message.images().map(|image| image.base64()));
        let images = (!images.is_empty()).then_some(images);
        items.push(&object(
            json!({ "role": "user", "content": or_no_text(&text), "images": images }),
        ))
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<OllamaReply>::default()
    }
}
