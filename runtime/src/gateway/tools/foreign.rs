//! The manifest of an agent's tool that is none of the built-in ones.

use async_trait::async_trait;
use flyball_actors::record::call::CallResult;
use flyball_actors::run::tool::{Context, Executor, PlaceholderUse, Registered};
use flyball_policies::manifest::{Contract, Manifest, SideEffect};
use serde_json::Value;

use super::known::{INTERNAL, is_among};
use crate::settings::AgentTool;
use crate::tools::builtin;

const MAX_NAME_BYTES: usize = 128;

struct RunByAgent {
    /// Whether the arguments stay within the agent, where a placeholder keeps its meaning.
    is_internal: bool,
}

#[async_trait]
impl Executor for RunByAgent {
    async fn run(&self, context: Context, _: Value) -> Result<Value, CallResult> {
        Err(CallResult::not_run(&context.manifest().name, "only its agent can run it"))
    }

    fn placeholder_use(&self) -> Option<PlaceholderUse> {
        self.is_internal.then_some(PlaceholderUse::Answer)
    }
}

/// The tool `name`, as the job has `declared` it. It is `None` if no provider takes such a name.
pub(super) fn tool(name: &str, declared: Option<&AgentTool>) -> Option<Registered> {
    let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"_-.".contains(&it);
    if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.bytes().all(is_plain) {
        return None;
    }
    let (is_internal, unknown) =
        (declared.is_none() && is_among(name, INTERNAL), AgentTool::default());
    let AgentTool { side_effect, open_world, path_arguments, .. } = declared.unwrap_or(&unknown);
    // A rule for a built-in tool must not hold for another tool that only has its name.
    let suffix = if builtin::names().any(|it| it == name) { "_tool" } else { "" };
    let side_effect = if is_internal { SideEffect::None } else { *side_effect };
    let mut manifest =
        Manifest::new(format!("{name}{suffix}"), side_effect, "A tool of another agent.");
    manifest.open_world = *open_world;
    (manifest.path_arguments, manifest.url_arguments) =
        (Some(path_arguments.clone()), Some(Vec::new()));
    let contract = Contract::with_any_name(manifest).ok()?.into();
    Some(Registered { contract, executor: std::sync::Arc::new(RunByAgent { is_internal }) })
}
