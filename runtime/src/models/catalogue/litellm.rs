//! Reads the catalogue that LiteLLM publishes, and keeps the models that can run a job here.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::{KnownModel, Trait};
use crate::models::price::{Price, PriceTier};
use crate::models::provider::Provider;

/// Each of the source's providers with ours, and what a name must hold for that provider's API to serve it.
#[rustfmt::skip]
const PROVIDERS: &[(&str, Provider, &str)] = &[
    ("openai", Provider::OpenAi, ""), ("anthropic", Provider::Anthropic, ""), ("gemini", Provider::Gemini, ""),
    ("cerebras", Provider::Cerebras, ""), ("deepseek", Provider::DeepSeek, ""), ("fireworks_ai", Provider::Fireworks, "accounts/"),
    ("groq", Provider::Groq, ""), ("mistral", Provider::Mistral, ""), ("moonshot", Provider::Moonshot, ""),
    ("openrouter", Provider::OpenRouter, ""), ("together_ai", Provider::Together, ""), ("xai", Provider::XAi, ""),
    ("azure", Provider::Azure, ""), ("bedrock_mantle", Provider::Bedrock, "claude"),
    ("vertex_ai-anthropic_models", Provider::Vertex, "claude"), ("vertex_ai-language-models", Provider::Vertex, "gemini"),
];

pub(super) fn read(source: &str) -> Result<Vec<KnownModel>, String> {
    let entries: Map<String, Value> = serde_json::from_str(source)
        .map_err(|error| format!("it is not a JSON object: {error}"))?;
    let models = entries.iter().filter_map(|(key, entry)| model(key, entry));
    let models =
        BTreeMap::from_iter(models.map(|it| ((it.provider.as_str(), it.name.clone()), it)));
    match models.is_empty() {
        true => Err("it lists no model with limits and prices, as LiteLLM's catalogue does".into()),
        false => Ok(models.into_values().collect()),
    }
}

fn model(key: &str, entry: &Value) -> Option<KnownModel> {
    let &(source, provider, _) =
        PROVIDERS.iter().find(|it| entry["litellm_provider"] == it.0 && key.contains(it.2))?;
    let prefix = format!("{}/", source.split('-').next()?);
    let name = key.strip_prefix(&prefix).unwrap_or(key);
    let is_regional = name.contains('/') && matches!(provider, Provider::Azure | Provider::Bedrock);
    let is_chat = entry["mode"] == "chat" || entry["mode"] == "responses";
    if !is_chat || is_regional || entry["supports_function_calling"] != true {
        return None;
    }
    let count = |field: &str| entry[field].as_u64().filter(|it| *it > 0);
    let base = price(entry, "", None)?;
    let tier = |field: &String| {
        let thousands: u64 = field
            .strip_prefix("input_cost_per_token_above_")?
            .strip_suffix("k_tokens")?
            .parse()
            .ok()?;
        let price = price(entry, &format!("_above_{thousands}k_tokens"), Some(base.output))?;
        Some(PriceTier { above_tokens: thousands.checked_mul(1000)?, price })
    };
    let mut tiers = Vec::from_iter(entry.as_object()?.keys().filter_map(tier));
    tiers.sort_by_key(|it| it.above_tokens);
    Some(KnownModel {
        provider,
        name: name.into(),
        context_tokens: count("max_input_tokens")?,
        max_output_tokens: count("max_output_tokens")?,
        price: base,
        tiers,
        retires: entry["deprecation_date"].as_str().and_then(|it| it.parse().ok()),
        traits: traits(name, entry),
    })
}

/// The prices in the fields that end with `suffix`. `output` stands in for a missing price of output.
fn price(entry: &Value, suffix: &str, output: Option<f64>) -> Option<Price> {
    // A price for one token has no exact float, so its millionfold is rounded.
    let rate = |field: &str| {
        entry[format!("{field}{suffix}")].as_f64().map(|it| (it * 1e12).round() / 1e6)
    };
    let mut price =
        Price::new(rate("input_cost_per_token")?, rate("output_cost_per_token").or(output)?);
    price.cache_read = rate("cache_read_input_token_cost");
    price.cache_write = rate("cache_creation_input_token_cost").filter(|it| *it > 0.0);
    Some(price).filter(Price::is_sound)
}

fn traits(name: &str, entry: &Value) -> BTreeSet<Trait> {
    let has = |field: &str| entry[field] == true;
    let is_claude = name.contains("claude");
    let stays_on = has("thinking_always_on")
        || (!is_claude && has("supports_reasoning") && !has("supports_none_reasoning_effort"));
    let traits = [
        (Trait::AlwaysReasons, stays_on),
        (Trait::BetweenTools, has("supports_between_tools_thinking")),
        (Trait::MinimalEffort, has("supports_minimal_reasoning_effort")),
        (
            Trait::Structured,
            has(if is_claude {
                "supports_native_structured_output"
            } else {
                "supports_response_schema"
            }),
        ),
    ];
    traits.into_iter().filter_map(|(it, holds)| holds.then_some(it)).collect()
}
