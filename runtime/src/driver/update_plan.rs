//! The `update_plan` tool. A conversation's plan is the last result of this tool.

use flyball_actors::record::call::CallResult;
use flyball_actors::run::DriverTool;
use flyball_actors::run::tool::Registered;
use flyball_policies::document::Fault;
use flyball_policies::manifest::SideEffect;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::tools::{builtin, parse, schema_of};

pub(super) const NAME: &str = "update_plan";
const DESCRIPTION: &str = "Keep a short plan for work of many steps. Each call replaces the whole plan. People see \
    it, and it stays when older messages are summarised.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    #[schemars(length(min = 1, max = 40))]
    plan: Vec<Item>,
}

#[derive(Deserialize, JsonSchema)]
struct Item {
    #[schemars(length(min = 1, max = 300))]
    step: String,
    status: StepStatus,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum StepStatus {
    Pending,
    InProgress,
    Completed,
}

pub(super) fn tool() -> Result<Registered, Fault> {
    let mut manifest =
        builtin::manifest(NAME, SideEffect::None, DESCRIPTION, schema_of::<Arguments>());
    manifest.in_process = true;
    builtin::registered(manifest, DriverTool::UpdatePlan)
}

pub(super) fn serve(arguments: Value) -> Result<Value, CallResult> {
    let lines =
        parse::<Arguments>(NAME, arguments)?.plan.into_iter().map(|Item { step, status }| {
            let mark = match status {
                StepStatus::Pending => ' ',
                StepStatus::InProgress => '>',
                StepStatus::Completed => 'x',
            };
            format!("[{mark}] {}", Vec::from_iter(step.split_whitespace()).join(" "))
        });
    Ok(Vec::from_iter(lines).join("\n").into())
}
