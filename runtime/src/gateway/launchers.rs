//! What well-known agents need, beside their variables, to start against the gateway.

use std::path::Path;

use serde_json::Value;

/// Codex must not give a request up while an approval waits. The gateway times the model's silence itself.
const DAY_MS: u64 = 86_400_000;

/// Codex offers its newer models one tool that runs JavaScript, in which the gate could not see the commands. A copy
/// of its catalogue has it offer its shell and its patches as tools of their own.
const WITH_DIRECT_TOOLS: &str = r#"catalogue=$(mktemp) &&
"$0" debug models --bundled </dev/null 2>/dev/null | sed 's/"tool_mode": *"[a-z_]*"/"tool_mode":"direct"/g' >"$catalogue"
[ -s "$catalogue" ] && exec "$0" -c "model_catalog_json=\"$catalogue\"" "$@"
exec "$0" "$@""#;

/// In an empty home folder, Claude Code would try to reach its maker, and ask whether to use the token.
const AS_SET_UP: &str = r#"key=$(printf %s "$ANTHROPIC_API_KEY" | tail -c 20)
[ -e ~/.claude.json ] || printf '{"hasCompletedOnboarding":true,"customApiKeyResponses":{"approved":["%s"]}}' "$key" >~/.claude.json
exec "$0" "$@""#;

/// The command that runs `given` against the gateway at `url`. If it `is_confined`, it has the whole sandbox.
pub(super) fn command(given: &[String], url: &str, model: &str, is_confined: bool) -> Vec<String> {
    match given.first().and_then(|it| Path::new(it).file_name()?.to_str()) {
        Some("codex") => codex(given, url, model, is_confined),
        Some("claude") if is_confined => {
            [&["sh", "-c", AS_SET_UP].map(String::from), given].concat()
        }
        _ => given.to_vec(),
    }
}

/// Codex takes its provider only from its own settings. The user's flags come later, and so win.
fn codex(given: &[String], url: &str, model: &str, is_confined: bool) -> Vec<String> {
    let provider = format!(
        r#"{{name="Flyball",base_url="{url}/v1",env_key="OPENAI_API_KEY",wire_api="responses",stream_idle_timeout_ms={DAY_MS}}}"#
    );
    let settings = [
        r#"model_provider="flyball""#.into(),
        format!("model_providers.flyball={provider}"),
        format!("model={}", Value::from(model)),
    ];
    // Codex's own sandbox cannot start inside the job's, whose gate does the asking.
    let unconfined =
        [r#"sandbox_mode="danger-full-access""#, r#"approval_policy="never""#].map(String::from);
    let settings = settings.into_iter().chain(unconfined.into_iter().filter(|_| is_confined));
    let (program, arguments) = given.split_at(given.len().min(1));
    let start = ["sh", "-c", WITH_DIRECT_TOOLS].map(String::from);
    [&start, program, &Vec::from_iter(settings.flat_map(|it| ["-c".into(), it])), arguments]
        .concat()
}
