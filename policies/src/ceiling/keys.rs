//! The rule for each key of a job. In a key, `*` stands for a name or a place that the job has chosen.

/// What the ceiling asks of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    /// By it a job can reach nothing further.
    Free,
    /// A limit that a job may lower from its default.
    Size,
    Writable,
    Readable,
    Tier,
    Level,
    Grants,
    Variables,
    Domains,
    ModelEndpoint,
    /// An address that the service's own process would reach.
    Url,
    UrlOrKey,
    Key,
    Price,
    /// This word only tightens the job.
    Strictest(&'static str),
    /// So does this flag.
    Only(bool),
    /// A path would be read from anywhere.
    Inline,
}

/// What runs code or sends text past the policy's questions. A job has it only if `open_keys` says
/// so, and the keys inside it still have their rules.
pub(super) const OPTIONAL: &[&str] =
    &["until", "setup", "finish", "service", "notify", "mcp", "plugins", "model.headers"];

/// Lists and tables whose entries the job names.
pub(super) const COLLECTIONS: &[&str] = &[
    "input",
    "fallback",
    "model.headers",
    "setup",
    "finish",
    "service",
    "notify",
    "mcp",
    "mcp.*.headers",
    "mcp.*.tool",
];

/// Limits that are the job's to choose, unless the ceiling's budget has them.
pub(super) const BUDGET: &[&str] = &[
    "max_turns",
    "max_duration",
    "max_tool_calls_per_turn",
    "max_total_tool_calls",
    "idle_timeout",
    "max_tokens",
    "max_cost_usd",
];

pub(super) fn rule(key: &str) -> Option<Rule> {
    Some(match key.rsplit_once('.').unwrap_or(("", key)) {
        ("budget", name) if BUDGET.contains(&name) => Rule::Free,
        ("", "name" | "task" | "system" | "builtin_tools" | "schedule")
        | ("input.*", "value" | "untrusted")
        | ("approval", "timeout" | "on_timeout")
        | ("rate_limit" | "scope_rate_limit", "model" | "turns" | "tools" | "tool")
        | ("scope_budget", "period" | "max_tokens" | "max_cost_usd")
        | ("retry", "max_attempts" | "first_delay" | "max_delay")
        | ("auto_chat", "prompt" | "stop_phrase")
        | ("output", "max_retries")
        | ("delegate", "max_depth")
        | ("budget", "park_after" | "stuck")
        | ("privacy", "sensitive" | "restricted" | "secret_patterns" | "max_request_size")
        | ("policy", "allow_tools" | "deny_tools")
        | ("sandbox", "deny" | "protect" | "links" | "max_depth" | "timeout")
        | ("model", "provider" | "name" | "stream" | "context_tokens" | "max_output_tokens")
        | ("model", "temperature" | "top_p" | "reasoning_effort" | "timeout")
        | ("until", "command" | "timeout")
        | ("setup.*" | "finish.*", "command" | "timeout" | "idempotent")
        | ("service.*", "command" | "ready" | "timeout")
        | ("notify.*", "command")
        // A server needs consent to its `command` and `unpinned`.
        | ("mcp.*", "command" | "unpinned" | "tools" | "start_timeout" | "restart_limit")
        | ("mcp.*" | "mcp.*.tool.*", "timeout") => Rule::Free,
        ("sandbox", "memory" | "max_processes" | "max_file_size") => Rule::Size,
        ("", "workspace") | ("sandbox" | "mcp.*", "write") => Rule::Writable,
        ("", "plugins") | ("sandbox" | "mcp.*", "read") | ("mcp.*", "pin") => Rule::Readable,
        ("model", "script") => Rule::Readable,
        ("policy", "tier") => Rule::Tier,
        ("policy", "grants") => Rule::Grants,
        ("sandbox", "level") => Rule::Level,
        ("sandbox" | "setup.*" | "finish.*" | "notify.*" | "mcp.*", "env") => Rule::Variables,
        ("sandbox" | "setup.*" | "finish.*" | "notify.*" | "mcp.*", "allowed_domains") => Rule::Domains,
        ("model", "base_url") => Rule::ModelEndpoint,
        ("mcp.*", "url") | ("web_search", "endpoint") => Rule::Url,
        ("notify.*", "url") => Rule::UrlOrKey,
        ("model", "api_key") | ("model.headers" | "mcp.*.headers", "*") => Rule::Key,
        ("model", "price") => Rule::Price,
        ("policy", "on_taint") => Rule::Strictest("deny"),
        ("privacy", "mode") => Rule::Strictest("block"),
        // Consent does not cover these, and a tool that is said to read is asked nothing.
        ("mcp.*" | "mcp.*.tool.*", "side_effect") => Rule::Strictest("destructive"),
        ("mcp.*" | "mcp.*.tool.*", "open_world") => Rule::Only(true),
        ("mcp.*.tool.*", "idempotent") => Rule::Only(false),
        ("output", "schema") => Rule::Inline,
        _ => return None,
    })
}
