//! Starts Codex, which takes its provider only from its own settings.

use serde_json::Value;

/// Codex offers its newer models one tool that runs JavaScript, in which the gate could not see the commands. A copy
/// of its catalogue has it offer its shell and its patches as tools of their own.
const WITH_DIRECT_TOOLS: &str = r#"catalogue=$(mktemp) &&
"$0" debug models --bundled </dev/null 2>/dev/null | sed 's/"tool_mode": *"[a-z_]*"/"tool_mode":"direct"/g' >"$catalogue"
[ -s "$catalogue" ] && exec "$0" -c "model_catalog_json=\"$catalogue\"" "$@"
exec "$0" "$@""#;

/// The command that runs `given` against the gateway at `url`. The user's own flags come later, and so win.
pub(super) fn command(given: &[String], url: &str, model: &str, is_confined: bool) -> Vec<String> {
    let provider = format!(
        r#"{{name="Flyball",base_url="{url}/v1",env_key="OPENAI_API_KEY",wire_api="responses"}}"#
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
