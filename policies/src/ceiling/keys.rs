//! The rule for each key of a job. In a key, `*` stands for a name or a place that the job has chosen.

/// What the ceiling asks of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyRule {
    /// Any value is allowed, since the key lets a job reach nothing further.
    Free,
    /// A limit that a job may lower from its default.
    Size,
    Writable,
    Readable,
    Tier,
    Level,
    Grants,
    Variables,
    /// Each entry is a variable's name, or `NAME=SOURCE`.
    VariablesOrKeys,
    Domains,
    ModelEndpoint,
    /// An address that the service's own process would reach.
    Url,
    UrlOrKey,
    Key,
    Price,
    /// Only this value is allowed beside the default, since it only tightens the job.
    Strictest(&'static str),
    /// Only this value of a flag is allowed beside the default, since it only tightens the job.
    Only(bool),
    /// The value must be given inline, since a path could name any file on the machine.
    Inline,
}

/// The keys that run code, or send text out, without the policy being asked. A job may set one only if
/// `open_keys` lists it, and the keys inside it still have their rules.
pub(super) const OPTIONAL: &[&str] = &[
    "exec",
    "until",
    "setup",
    "finish",
    "service",
    "notify",
    "mcp",
    "plugins",
    "hook",
    "model.headers",
];

/// Lists and tables whose entries the job names.
pub(super) const COLLECTIONS: &[&str] = &[
    "input",
    "agent",
    "hook",
    "fallback",
    "model.headers",
    "setup",
    "finish",
    "service",
    "notify",
    "mcp",
    "mcp.*.headers",
    "mcp.*.tool",
    "gateway.tool",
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

pub(super) fn rule(key: &str) -> Option<KeyRule> {
    Some(match key.rsplit_once('.').unwrap_or(("", key)) {
        ("budget", name) if BUDGET.contains(&name) => KeyRule::Free,
        ("", "name" | "task" | "system" | "builtin_tools" | "schedule" | "explicit")
        | ("", "builtin_prompt" | "project_instructions")
        | ("", "external" | "ask_user" | "history" | "needs")
        // An agent's policy only narrows the job's.
        | ("agent.*", "description" | "system" | "tools" | "policy")
        | ("hook.*", "command" | "on" | "timeout")
        | ("input.*", "value" | "untrusted")
        | ("approval", "timeout" | "on_timeout")
        | ("rate_limit" | "scope_rate_limit", "model" | "turns" | "tools" | "tool")
        | ("scope_budget", "period" | "max_tokens" | "max_cost_usd")
        | ("retry", "max_attempts" | "first_delay" | "max_delay")
        | ("auto_chat", "prompt" | "stop_phrase" | "agents")
        | ("output", "max_retries" | "redacted")
        | ("privacy", "needs_detector")
        | ("delegate", "max_depth")
        | ("budget", "park_after" | "stuck")
        | ("privacy", "sensitive" | "restricted" | "secret_patterns" | "max_request_size")
        | ("policy", "allow_tools" | "deny_tools")
        | ("sandbox", "deny" | "protect" | "links" | "max_depth" | "timeout")
        | ("model", "provider" | "name" | "stream" | "context_tokens" | "max_output_tokens")
        | ("model", "temperature" | "top_p" | "reasoning_effort" | "timeout")
        | ("until", "command" | "timeout")
        | ("exec", "command" | "idempotent")
        | ("setup.*" | "finish.*", "command" | "timeout" | "idempotent")
        | ("service.*", "command" | "ready" | "timeout")
        | ("notify.*", "command")
        // A server needs consent to its `command` and `unpinned`.
        | ("mcp.*", "command" | "unpinned" | "tools" | "start_timeout" | "restart_limit" | "send_scope")
        | ("mcp.*" | "mcp.*.tool.*", "timeout") => KeyRule::Free,
        ("sandbox", "memory" | "max_processes" | "max_file_size" | "max_timeout") => KeyRule::Size,
        ("", "workspace") | ("sandbox" | "mcp.*", "write") => KeyRule::Writable,
        ("setup.*" | "finish.*", "write") => KeyRule::Writable,
        ("setup.*" | "finish.*", "read") => KeyRule::Readable,
        ("", "plugins" | "skills") | ("sandbox" | "mcp.*", "read") | ("mcp.*", "pin") => KeyRule::Readable,
        ("model", "script") => KeyRule::Readable,
        ("policy", "tier") => KeyRule::Tier,
        ("policy", "grants") => KeyRule::Grants,
        ("sandbox", "level") => KeyRule::Level,
        ("sandbox" | "setup.*" | "finish.*" | "notify.*" | "hook.*", "env") => KeyRule::Variables,
        ("mcp.*", "env") => KeyRule::VariablesOrKeys,
        ("sandbox" | "setup.*" | "finish.*" | "notify.*" | "hook.*" | "mcp.*", "allowed_domains") => KeyRule::Domains,
        ("model", "base_url") => KeyRule::ModelEndpoint,
        ("mcp.*", "url") | ("web_search", "endpoint") => KeyRule::Url,
        ("notify.*", "url") => KeyRule::UrlOrKey,
        ("model", "api_key") | ("model.headers" | "mcp.*.headers", "*") => KeyRule::Key,
        ("model", "price") => KeyRule::Price,
        ("policy", "on_taint") => KeyRule::Strictest("deny"),
        ("privacy", "mode") => KeyRule::Strictest("block"),
        // Consent does not cover side effects, and a tool that is declared read-only would never ask for
        // approval.
        ("mcp.*" | "mcp.*.tool.*" | "gateway.tool.*", "side_effect") => KeyRule::Strictest("destructive"),
        ("mcp.*" | "mcp.*.tool.*" | "gateway.tool.*", "open_world") => KeyRule::Only(true),
        ("mcp.*.tool.*", "idempotent") => KeyRule::Only(false),
        ("output", "schema") => KeyRule::Inline,
        _ => return None,
    })
}
