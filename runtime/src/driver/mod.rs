//! The agent loop. It drives one run of a job: it does what the job's state says is next, and
//! records it.
//!
//! `state` decides the next step, with no I/O. `conversation` carries it out, using `model_caller`
//! for each request and `summary` for a compaction. `opening` and `surroundings` word the system
//! prompt. `hooks` asks about requests and replies. `wait`, `delegate`, `give_up`, `update_plan`, `tool_search` and the `hand_off` of
//! `agents` are the tools that the driver implements.
//!
//! This folder must not know how a job is planned or started, nor any provider's API. It reaches
//! tools only through the gate, and models only through the door.

mod agents;
pub(crate) mod charge;
mod context;
mod conversation;
mod delegate;
mod give_up;
mod hooks;
mod model_caller;
mod opening;
mod output_room;
pub(crate) mod prompts;
mod state;
mod summary;
mod surroundings;
mod tool_search;
mod update_plan;
mod wait;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};

pub use context::Turn;
pub(crate) use context::{Decider, ModelConfig, Models};
pub(crate) use conversation::{UNTIL, offered};
use flyball_actors::gate::{AgentRules, RunGate};
use flyball_actors::record::call::CallResult;
use flyball_actors::record::ending::Halt;
use flyball_actors::run::tool::{Context, Registered};
use flyball_actors::run::{Driver, DriverTool};
use flyball_policies::answer::{Shape, Stricter};
use flyball_policies::document::Fault;
use flyball_policies::retry::Persistence;
use futures_util::FutureExt;
pub(crate) use opening::Opening;
use parking_lot::Mutex;
use serde_json::Value;
pub(crate) use state::{CommandProgress, FINISH, JobState, MAX_LOST, SETUP};
pub(crate) use tool_search::Loaded;

use self::context::DriverContext;
use self::conversation::Conversation;
use self::state::TurnPolicy;
use crate::settings::Settings;

/// The validated settings for what happens around a job's steps: setup, further turns and finish.
pub(crate) struct DriverConfig {
    policy: TurnPolicy,
    shape: Option<Shape>,
    decider: Option<Decider>,
    agents: BTreeMap<String, Arc<AgentRules>>,
    pub(crate) opening: Opening,
}

impl DriverConfig {
    pub(crate) fn new(
        settings: &Settings,
        decider: Option<Decider>,
        stricter: Option<Stricter>,
    ) -> Result<Self, Fault> {
        let shape = settings.output.schema.as_ref().map(|schema| Shape::new(schema, stricter));
        let policy = TurnPolicy {
            until: settings.until.as_ref().map(|until| until.command.clone()),
            setup: settings.setup.clone(),
            finish: settings.finish.clone(),
            auto_chat: settings.auto_chat.clone(),
            is_decided: decider.is_some(),
            shape: None,
            max_retries: settings.output.max_retries,
        };
        let shape = shape.transpose().map_err(|fault| fault.within("output"))?;
        Ok(Self {
            policy,
            shape,
            decider,
            agents: agents::rules(settings)?,
            opening: Opening::default(),
        })
    }
}

/// Returns the built-in tools that the driver implements, as far as `settings` enable them. A tool of the
/// job's `own` keeps the name `give_up` or `update_plan`.
pub(crate) fn tools(settings: &Settings, own: &[Registered]) -> Result<Vec<Registered>, Fault> {
    static TOOLS: LazyLock<Result<[Registered; 4], Fault>> = LazyLock::new(|| {
        Ok([wait::tool()?, delegate::tool(None)?, give_up::tool()?, update_plan::tool()?])
    });
    let tools = TOOLS.clone()?;
    let is_free = |tool: &Registered| {
        own.iter().all(|it| it.contract.manifest().name != tool.contract.manifest().name)
    };
    let (may_delegate, has_agents) = (settings.delegate.max_depth > 0, !settings.agent.is_empty());
    let wanted = [true, may_delegate && !has_agents, is_free(&tools[2]), is_free(&tools[3])];
    let usual = tools
        .into_iter()
        .zip(wanted)
        .filter(|(_, it)| *it && settings.builtin_tools)
        .map(|it| Ok(it.0));
    // Agents that take turns do not choose who is next.
    let takes_turns = settings.auto_chat.as_ref().is_some_and(|it| !it.agents.is_empty());
    let hand_off = (has_agents && !takes_turns).then(|| agents::tool(settings));
    let delegate = (has_agents && may_delegate).then(|| delegate::tool(Some(settings)));
    usual.chain(hand_off).chain(delegate).chain(tool_search::tool(own)).collect()
}

#[async_trait::async_trait]
impl Driver for DriverContext {
    async fn serve(
        self: Arc<Self>,
        tool: DriverTool,
        context: Context,
        arguments: Value,
    ) -> Result<Value, CallResult> {
        match tool {
            DriverTool::Wait => wait::serve(self, context, arguments).await,
            DriverTool::Delegate => delegate::serve(self, context, arguments).await,
            DriverTool::GiveUp => Ok(give_up::RESULT.into()),
            DriverTool::HandOff => agents::serve(&self.handed, &context, &arguments),
            DriverTool::SearchTools => tool_search::serve(&self.gate, &context, &arguments).await,
            DriverTool::UpdatePlan => update_plan::serve(arguments),
            DriverTool::Agent => Err(context::cut_short()),
        }
    }
}

/// Runs the job until it halts. Returns the reason for the halt, and the model's last text.
pub(crate) async fn drive(
    gate: Arc<RunGate>,
    (models, mut config): (Models, DriverConfig),
    settings: Settings,
    mut state: JobState,
) -> (Halt, String) {
    if let Some(shape) = config.shape {
        let run = Arc::clone(gate.run());
        let check = move |answer: &str| run.log.redacting(|it| it.check_answer(&shape, answer));
        config.policy.shape = Some(Box::new(check));
    }
    let persistence = match () {
        () if settings.sets_attempts() => Persistence::AsSet,
        () if state.is_awaited => Persistence::Brief,
        () => Persistence::ThroughOutage,
    };
    let of_agents = models.agents.values().flat_map(|it| it.iter());
    let all =
        models.own.iter().chain(&*models.delegated).chain(of_agents).map(|model| &model.target);
    let reached = all.filter(|it| state.replied.contains(&it.name)).map(|it| it.endpoint.clone());
    let driver = Arc::new(DriverContext {
        gate,
        retry: settings.retry.clone(),
        persistence,
        reached: Mutex::new(reached.collect()),
        stated: Mutex::new(std::mem::take(&mut state.stated)),
        // An answer that is held to a schema could not have the stop phrase.
        answer_schema: settings
            .output
            .schema
            .clone()
            .filter(|_| settings.auto_chat.is_none())
            .map(Arc::new),
        decider: config.decider,
        models,
        agents: config.agents,
        handed: Mutex::default(),
        opening: config.opening,
        max_depth: settings.delegate.max_depth,
        has_warned: false.into(),
        open: Mutex::new(std::mem::take(&mut state.open)),
    });
    driver.gate.run().set_driver(&driver);
    let mut own = Conversation::new(driver, state);
    // A custom model or an `after_turn` function is the embedding program's code, and may panic.
    let halt = match AssertUnwindSafe(own.run_to_end(&config.policy)).catch_unwind().await {
        Ok(Ok(())) => Halt::completed(),
        Ok(Err(halt)) => halt,
        Err(_) => Halt::failed("the model's code panicked, or the function given to `after_turn`"),
    };
    (halt, own.state.into_output())
}
