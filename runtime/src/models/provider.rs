//! The providers that a job can name, and where each is found.

flyball_policies::named_enum! {
    /// Who serves a model, and so which API it speaks.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Provider {
        /// OpenAI's Chat Completions API, or with a `base_url` any server that speaks it.
        #[default]
        OpenAi = "openai",
        /// OpenAI's Responses API.
        OpenAiResponses = "openai_responses",
        /// Anthropic's Messages API.
        Anthropic = "anthropic",
        /// Google's Gemini API.
        Gemini = "gemini",
        /// Ollama's own API, by default on this machine.
        Ollama = "ollama",
        /// Azure OpenAI, by the Responses API. It needs a `base_url`.
        Azure = "azure",
        /// Claude on Amazon Bedrock. It needs a `base_url`.
        Bedrock = "bedrock",
        /// Claude or Gemini on Google's Vertex AI. It needs a `base_url`.
        Vertex = "vertex",
        /// Cerebras, by Chat Completions.
        Cerebras = "cerebras",
        /// DeepSeek, by Chat Completions.
        DeepSeek = "deepseek",
        /// Fireworks, by Chat Completions.
        Fireworks = "fireworks",
        /// Groq, by Chat Completions.
        Groq = "groq",
        /// Mistral, by Chat Completions.
        Mistral = "mistral",
        /// Moonshot, by Chat Completions.
        Moonshot = "moonshot",
        /// OpenRouter, by Chat Completions.
        OpenRouter = "openrouter",
        /// Together, by Chat Completions.
        Together = "together",
        /// xAI, by Chat Completions.
        XAi = "xai",
        /// llama.cpp's server on this machine, by Chat Completions.
        LlamaCpp = "llamacpp",
        /// LM Studio on this machine, by Chat Completions.
        LmStudio = "lmstudio",
        /// vLLM on this machine, by Chat Completions.
        Vllm = "vllm",
        /// No model at all: replies are played from a file.
        Script = "script",
    }
}

impl Provider {
    /// The provider's own address, and the variable that usually holds its key.
    pub(super) fn preset(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::OpenAi | Self::OpenAiResponses => {
                ("https://api.openai.com/v1", Some("OPENAI_API_KEY"))
            }
            Self::Anthropic => ("https://api.anthropic.com/v1", Some("ANTHROPIC_API_KEY")),
            Self::Gemini => {
                ("https://generativelanguage.googleapis.com/v1beta", Some("GEMINI_API_KEY"))
            }
            Self::Ollama => ("http://127.0.0.1:11434", None),
            Self::Cerebras => ("https://api.cerebras.ai/v1", Some("CEREBRAS_API_KEY")),
            Self::DeepSeek => ("https://api.deepseek.com/v1", Some("DEEPSEEK_API_KEY")),
            Self::Fireworks => ("https://api.fireworks.ai/inference/v1", Some("FIREWORKS_API_KEY")),
            Self::Groq => ("https://api.groq.com/openai/v1", Some("GROQ_API_KEY")),
            Self::Mistral => ("https://api.mistral.ai/v1", Some("MISTRAL_API_KEY")),
            Self::Moonshot => ("https://api.moonshot.ai/v1", Some("MOONSHOT_API_KEY")),
            Self::OpenRouter => ("https://openrouter.ai/api/v1", Some("OPENROUTER_API_KEY")),
            Self::Together => ("https://api.together.xyz/v1", Some("TOGETHER_API_KEY")),
            Self::XAi => ("https://api.x.ai/v1", Some("XAI_API_KEY")),
            Self::LlamaCpp => ("http://127.0.0.1:8080/v1", None),
            Self::LmStudio => ("http://127.0.0.1:1234/v1", None),
            Self::Vllm => ("http://127.0.0.1:8000/v1", None),
            Self::Azure | Self::Bedrock | Self::Vertex | Self::Script => ("", None),
        }
    }

    /// Whether its models run on a server of the user's own, whose limits no catalogue knows.
    pub(super) fn is_self_hosted(self) -> bool {
        matches!(self, Self::Ollama | Self::LlamaCpp | Self::LmStudio | Self::Vllm | Self::Script)
    }
}

/// The domains at which only a hosted service answers, beside those of the providers' own addresses.
#[rustfmt::skip]
const HOSTED_DOMAINS: &[&str] = &[
    "ollama.com", "openai.com", "anthropic.com", "googleapis.com", "openai.azure.com", "ai.azure.com",
    "cognitiveservices.azure.com", "mistral.ai", "together.ai", "moonshot.cn", "huggingface.co", "cohere.com",
    "cohere.ai", "perplexity.ai", "deepinfra.com", "models.github.ai", "api.nvidia.com",
];

/// Whether `host` belongs to a service that runs models for the public.
pub(super) fn is_hosted(host: &str) -> bool {
    let host = host.trim_end_matches('.');
    let presets = Provider::ALL.iter().map(|it| it.preset().0);
    let own = presets.filter_map(|it| it.strip_prefix("https://")?.split('/').next());
    let is_within = |domain: &str| {
        host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    own.chain(HOSTED_DOMAINS.iter().copied()).any(is_within)
        || (host.starts_with("bedrock") && (is_within("amazonaws.com") || is_within("api.aws")))
}
