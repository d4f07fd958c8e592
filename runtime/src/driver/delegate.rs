//! The `delegate` tool, which runs a child conversation with a fresh context inside its parent's
//! run.
//!
//! The child uses the same gate and journal. It therefore shares the parent's budget, permissions
//! and taint, and ends when the parent does.

use std::collections::BTreeSet;
use std::sync::Arc;

use flyball_actors::record::attempt::Sender;
use flyball_actors::record::call::{CallResult, CallStatus};
use flyball_actors::record::ending::{Halt, Status};
use flyball_actors::run::DriverTool;
use flyball_actors::run::tool::{Context, Registered};
use flyball_policies::document::Fault;
use flyball_policies::duration;
use flyball_policies::manifest::SideEffect;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::agents;
use super::context::{DELEGATE, DriverContext, cut_short, depth};
use super::conversation::Conversation;
use super::state::{JobState, TurnPolicy};
use crate::settings::Settings;
use crate::telemetry;
use crate::tools::{builtin, parse, schema_of};

const DESCRIPTION: &str = "Hand one part of the work to another agent, and get its answer. It has \
    your tools, workspace and budget, but sees nothing of this conversation. Several such calls in \
    one step run at the same time.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// What to do and to report, with all that is needed to know.
    #[schemars(length(min = 1))]
    task: String,
    #[schemars(skip)]
    agent: Option<String>,
}

/// The tool, which for a job with named agents takes the name of one.
pub(super) fn tool(with_agents: Option<&Settings>) -> Result<Registered, Fault> {
    let mut manifest =
        builtin::manifest(DELEGATE, SideEffect::None, DESCRIPTION, schema_of::<Arguments>());
    if let Some(settings) = with_agents {
        manifest.description +=
            " With `agent`, that agent does the work, with those of your tools that it has too.";
        manifest.input_schema["properties"]["agent"] = agents::choice(settings, &[]);
    }
    (manifest.in_process, manifest.timeout) = (true, Some(duration::LONGEST));
    builtin::registered(manifest, DriverTool::Delegate)
}

pub(super) async fn serve(
    driver: Arc<DriverContext>,
    context: Context,
    arguments: Value,
) -> Result<Value, CallResult> {
    let Arguments { task, agent } = parse(DELEGATE, arguments)?;
    let (run, call) = (context.run(), context.id());
    if depth(call) > driver.max_depth {
        let text = "`delegate` was denied: work cannot be handed on any further. Do it yourself.";
        return Err(CallResult::new(CallStatus::Denied, text));
    }
    let earlier = driver.open().delegates.remove(call);
    let task = earlier.is_none().then(|| Arc::new(task.into()));
    let mut state = earlier.unwrap_or_else(|| JobState::delegated(call.clone()));
    state.agent = agent;
    let mut child = Conversation::new(Arc::clone(&driver), state);
    let (name, model) = (child.state.agent.as_deref().unwrap_or(DELEGATE), child.first_model());
    let span = telemetry::Delegated::open(run, name, &model.provider, &model.name);
    let at_work = run.clock.delegating();
    let ended = async {
        if let Some(task) = task {
            child.add(task, Sender::Parent, None).await?;
        }
        child.run_to_end(&TurnPolicy::default()).await
    };
    let ended = span.around(ended).await;
    drop(at_work);
    driver.gate.set_agent(Some(call.clone()), None);
    let files = child.state.history.messages().iter().flat_map(|it| it.files());
    BTreeSet::from_iter(files).iter().for_each(|it| context.shows(&context.workspace().join(it)));
    let why = match ended {
        Ok(()) => return Ok(child.state.into_output().into()),
        Err(_) if run.check().is_err() => return Err(cut_short()),
        Err(halt) if halt == Halt::stuck() => "it was stuck".into(),
        Err(halt) if halt.status == Status::Failed => halt.reason,
        // A spent budget or a wait halts the whole job, not only the child.
        Err(halt) => {
            driver.gate.park(halt).await;
            return Err(cut_short());
        }
    };
    let text = format!("The delegate did not finish: {why}. What it changed stays changed.");
    Err(CallResult::new(CallStatus::Failed, text))
}
