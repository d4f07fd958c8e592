//! The `give_up` tool, by which a model that is blocked ends its conversation as failed.

use flyball_actors::record::call::CallResult;
use flyball_actors::record::conversation::ToolCall;
use flyball_actors::run::DriverTool;
use flyball_actors::run::tool::Registered;
use flyball_policies::document::Fault;
use flyball_policies::manifest::{Manifest, SideEffect};
use schemars::JsonSchema;

use crate::tools::{builtin, schema_of};

const NAME: &str = "give_up";
const DESCRIPTION: &str = "End the job as failed, since the task cannot be done. Use it only when you are blocked \
    and no other way is left.";

/// The call's result, which the model reads only if the job goes on after all.
pub(super) const RESULT: &str =
    "You gave up. If you read this, the work goes on: see whether you are still blocked.";

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
#[expect(dead_code, reason = "`reason_of` reads the call")]
struct Arguments {
    /// What blocks you, and what a person could do about it.
    #[schemars(length(min = 1, max = 4000))]
    reason: String,
}

pub(super) fn tool() -> Result<Registered, Fault> {
    let mut manifest =
        builtin::manifest(NAME, SideEffect::None, DESCRIPTION, schema_of::<Arguments>());
    manifest.in_process = true;
    builtin::registered(manifest, DriverTool::GiveUp)
}

/// Whether `tool` is this one, and not a program's own of the same name.
pub(super) fn is_own(tool: &Manifest) -> bool {
    tool.description == DESCRIPTION
}

/// The model's reason, if it has given up by `call`.
pub(super) fn reason_of<'a>(call: &'a ToolCall, result: &CallResult) -> Option<&'a str> {
    call.arguments["reason"].as_str().filter(|_| call.tool == NAME && result.text == RESULT)
}
