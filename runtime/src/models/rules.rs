//! How a request must differ for its receiver. The rules of hosts and families are the table here, and those of
//! single models are their traits in the catalogue.

use super::catalogue::{KnownModel, Trait};
use super::provider::Provider::{
    self, Anthropic, Azure, Bedrock, DeepSeek, Gemini, Mistral, Moonshot, OpenAi, OpenAiResponses,
    OpenRouter, Vertex,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    /// The limit on output is `max_completion_tokens`. Many other servers ignore that name, and so would have no limit.
    CompletionTokens,
    /// The prompt is cached only if the request has `cache_control`.
    CacheControl,
    /// Each assistant message with calls must have `reasoning_content`, also another model's.
    ReasoningContent,
    /// The server reports usage unasked, and refuses fields that it does not know.
    NoStreamOptions,
    /// A user's message must not follow a tool's result directly.
    NoUserAfterResults,
    MaxTools(usize),
    /// The model takes a number of tokens to think with, and no level of effort.
    ThinkingBudget,
    /// A call and its result must have no `id`.
    NoCallIds,
    /// The request may hold the answer to a schema, also beside tools.
    Structured,
    /// What `reasoning_effort = "none"` becomes.
    ReasoningOff(ReasoningOff),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReasoningOff {
    /// The API's usual switch.
    Usual,
    BetweenTools,
    /// It cannot be switched off, so the model gets the least effort, or budget, that it takes.
    Minimal,
    Low,
    Medium,
    Budget(u64),
}

const OLDER_CLAUDE: &[&str] =
    &["claude-3", "claude-haiku-4", "claude-sonnet-4-5", "claude-opus-4-5", "claude-opus-4-1"];
const OPENAI: &[Provider] = &[OpenAi, OpenAiResponses, Azure];

/// Each rule holds at these providers, for the names that start with one of these words. No word means every name.
#[rustfmt::skip]
const TABLE: &[(&[Provider], &[&str], Rule)] = &[
    (&[OpenAi], &["gpt-5", "gpt-6", "o1", "o3", "o4"], Rule::CompletionTokens),
    (&[OpenRouter], &["claude"], Rule::CacheControl),
    (&[DeepSeek, Moonshot], &[], Rule::ReasoningContent),
    (&[OpenAi], &["deepseek"], Rule::ReasoningContent),
    (&[Mistral], &[], Rule::NoStreamOptions),
    (&[Mistral], &[], Rule::NoUserAfterResults),
    (&[OpenAi, OpenAiResponses, Azure, OpenRouter], &["gpt-4", "gpt-5", "gpt-6", "o1", "o3", "o4"], Rule::MaxTools(128)),
    (&[Anthropic, Vertex, Bedrock], OLDER_CLAUDE, Rule::ThinkingBudget),
    (&[Gemini, Vertex], &["gemini-2"], Rule::ThinkingBudget),
    (&[Gemini, Vertex], &["gemini-2"], Rule::NoCallIds),
    (&[Gemini, Vertex], &["gemini-2.5-pro"], Rule::ReasoningOff(ReasoningOff::Budget(128))),
    (&[Gemini, Vertex], &["gemini-2"], Rule::ReasoningOff(ReasoningOff::Usual)),
];

/// Where a model with [`Trait::Structured`] takes a schema beside tools. At other hosts a schema keeps it from calling them.
#[rustfmt::skip]
const STRUCTURED: &[(&[Provider], &[&str])] = &[
    (OPENAI, &["gpt-", "o1", "o3", "o4"]),
    (&[Anthropic, Vertex, Bedrock], &["claude"]),
    (&[Gemini, Vertex], &["gemini-3", "gemini-4", "gemini-flash-l", "gemini-pro-l"]),
];

/// The rules for the model `name` at `provider`. Of two rules of one kind, the first holds.
pub(super) fn of(provider: Provider, name: &str, known: Option<&KnownModel>) -> Vec<Rule> {
    let bare = name.trim().rsplit('/').next().unwrap_or_default();
    let bare = bare.trim_start_matches("anthropic.");
    let fits = |providers: &[Provider], starts: &[&str]| {
        providers.contains(&provider)
            && (starts.is_empty() || starts.iter().any(|it| bare.starts_with(it)))
    };
    let has = |wanted| known.is_some_and(|it| it.traits.contains(&wanted));
    let mut rules = Vec::from_iter(TABLE.iter().filter(|it| fits(it.0, it.1)).map(|it| it.2));
    if has(Trait::Structured) && STRUCTURED.iter().any(|it| fits(it.0, it.1)) {
        rules.push(Rule::Structured);
    }
    // The catalogue does not say which models of other providers can stop reasoning.
    let always = has(Trait::AlwaysReasons)
        && (fits(OPENAI, &["gpt-", "o"]) || fits(&[Anthropic, Gemini, Vertex, Bedrock], &[]));
    rules.push(Rule::ReasoningOff(match () {
        () if has(Trait::BetweenTools) && provider == Anthropic => ReasoningOff::BetweenTools,
        () if fits(OPENAI, &["gpt-"]) && bare.contains("-pro") => ReasoningOff::Medium,
        () if always && has(Trait::MinimalEffort) => ReasoningOff::Minimal,
        () if always => ReasoningOff::Low,
        () => ReasoningOff::Usual,
    }));
    rules
}
