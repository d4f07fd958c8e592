//! What the product adds to each conversation: a tool and a guardrail.

use flyball::{
    Action, Context, Error, Hook, HookContext, HookResult, Job, Manifest, SideEffect, Tool,
};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Plan {
    name: String,
}

/// No answer that promises a refund reaches the user.
struct NoPromises;

#[flyball::async_trait]
impl Hook for NoPromises {
    async fn on_answer(&self, _: &HookContext, answer: &str) -> HookResult<String> {
        Ok(match answer.to_lowercase().contains("will refund") {
            true => Action::Refuse("only a person may promise a refund".into()),
            false => Action::Continue,
        })
    }

    fn holds_text(&self) -> bool {
        true
    }
}

/// `changes` are settings, such as `model.name=claude-haiku-5-5`.
pub(crate) fn job(changes: &[String]) -> Result<Job, Error> {
    // The tool writes, so the user is asked first, and may name another plan.
    let manifest = Manifest::new("change_plan", SideEffect::Write, "Changes the user's plan.");
    let change_plan = Tool::new(manifest, async |call: Context, Plan { name }| {
        Ok(format!("{} is now on the plan {name}.", call.scope().unwrap_or_default()))
    })?;
    Ok(Job::from_toml(include_str!("job.toml"))?.set(changes)?.tool(change_plan).hook(NoPromises))
}
