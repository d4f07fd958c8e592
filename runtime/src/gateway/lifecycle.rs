//! Takes a job of another agent through its setup, the agent, `until` and its finish.

use std::net::TcpListener;
use std::sync::Arc;

use flyball_actors::gate::{RunGate, settle_open_calls};
use flyball_actors::journal::{JobLog, TimedRecord};
use flyball_actors::record::approval::OnTimeout;
use flyball_actors::record::attempt::Sender;
use flyball_actors::record::call::{CallId, CallResult, CallStatus};
use flyball_actors::record::conversation::ToolCall;
use flyball_actors::record::ending::Halt;
use flyball_actors::run::tool::{Context, Registered};
use flyball_actors::run::{Driver, DriverTool};
use flyball_policies::document::Fault;
use flyball_policies::duration;
use flyball_policies::manifest::SideEffect;
use serde_json::{Value, json};

use super::agent::{Agent, AgentStreams};
use super::progress::{AGENT, Progress};
use super::server::serve_during;
use super::state::{Seen, Shared, Upstream};
use super::tools::shell_line;
use crate::driver::{FINISH, MAX_LOST, Models, SETUP, UNTIL, prompts};
use crate::settings::Settings;
use crate::tools::builtin;

/// Where a job's agent is, as far as its settings do not say.
#[derive(Clone, Default)]
pub(crate) enum AgentPlace {
    /// The job starts it, and keeps the end of its output.
    #[default]
    Unattended,
    /// The job starts it on these streams.
    Streams(AgentStreams),
    /// It runs elsewhere, and reaches this listener with this token.
    Outside(Arc<TcpListener>, String),
}

/// What a run needs beside its gate.
pub(crate) struct GatewayConfig {
    models: Vec<Upstream>,
    place: AgentPlace,
    task: String,
    progress: Progress,
}

impl GatewayConfig {
    pub(crate) fn new(models: &Models, place: AgentPlace, task: String) -> Result<Self, Fault> {
        let key =
            |at: usize| at.checked_sub(1).map_or("model".into(), |at| format!("fallback[{at}]"));
        let models = models.own.iter().enumerate().map(|(at, it)| Upstream::new(&key(at), it));
        Ok(Self {
            models: models.collect::<Result<_, _>>()?,
            place,
            task,
            progress: Progress::default(),
        })
    }

    /// Takes up the job where `past` ends, and gives each call that a crash has left open its result.
    pub(crate) fn continue_from(&mut self, log: &JobLog, past: &[TimedRecord]) {
        let settled = settle_open_calls(log, past, "the job's process died", false);
        past.iter().map(|it| &it.record).chain(&settled).for_each(|it| self.progress.apply(it));
        for record in Vec::from_iter(self.progress.open.values().map(|it| it.ending())) {
            self.progress.apply(&record);
            log.append(record);
        }
    }
}

/// The author's command that runs the agent.
pub(crate) fn agent_command() -> Result<Registered, Fault> {
    let mut manifest = builtin::manifest(
        AGENT,
        SideEffect::Destructive,
        "The job's agent.",
        json!({ "type": "object" }),
    );
    manifest.timeout = Some(duration::LONGEST);
    builtin::registered(manifest, DriverTool::Agent)
}

struct Lifecycle {
    shared: Arc<Shared>,
    settings: Settings,
    agent: Agent,
    /// What the agent is given to read at its next start.
    input: parking_lot::Mutex<String>,
}

#[async_trait::async_trait]
impl Driver for Lifecycle {
    async fn serve(
        self: Arc<Self>,
        _: DriverTool,
        context: Context,
        _: Value,
    ) -> Result<Value, CallResult> {
        let input = self.input.lock().clone();
        self.agent.run(&self.shared, &context, &input).await
    }
}

/// Runs the job until it halts. Returns the reason for the halt, and the model's last text.
pub(crate) async fn drive(
    gate: Arc<RunGate>,
    config: GatewayConfig,
    settings: Settings,
) -> (Halt, String) {
    let GatewayConfig { models, place, task, mut progress } = config;
    let shared = Arc::new(Shared {
        gate: Arc::clone(&gate),
        models,
        settings: settings.gateway.clone(),
        history: Default::default(),
        numbers: progress.numbers.into(),
        seen: Seen { answer: std::mem::take(&mut progress.answer), ..Seen::default() }.into(),
        lanes: Default::default(),
    });
    let streams = match place {
        AgentPlace::Unattended => None,
        AgentPlace::Streams(streams) => Some(streams),
        AgentPlace::Outside(listener, token) => {
            let _never_idle = gate.run().clock.hold();
            let served = async {
                serve_during(&shared, listener.try_clone()?, &token, gate.run().halted()).await
            };
            let halt = served.await.unwrap_or_else(Halt::failed);
            return (halt, shared.seen.lock().answer.clone());
        }
    };
    let command = settings.exec.iter().flat_map(|it| it.command.clone()).collect();
    let agent = Agent { command, inputs: settings.input_variables().collect(), streams };
    let job = Arc::new(Lifecycle { shared, settings, agent, input: task.clone().into() });
    gate.run().set_driver(&job);
    let halt = job.run_to_end(&mut progress, &task).await.err().unwrap_or_else(Halt::completed);
    (halt, job.shared.seen.lock().answer.clone())
}

impl Lifecycle {
    async fn run_to_end(&self, progress: &mut Progress, task: &str) -> Result<(), Halt> {
        let mut lost = 0;
        while let Some(command) = self.next_command(progress, task).await? {
            let call = match command.tool.starts_with(SETUP) {
                true => CallId::new(0, progress.setup.tries),
                false => self.next_call().await,
            };
            // What the agent has left running must not change files while the job's own commands run.
            self.shared.gate.stop_worker().await?;
            let result = self.shared.gate.command(call, &command).await?;
            lost = if matches!(result.status, CallStatus::Unknown | CallStatus::Interrupted) {
                lost + 1
            } else {
                0
            };
            if lost > MAX_LOST {
                return Err(Halt::failed(result.text));
            }
            progress.command_ended(&command.tool, result);
        }
        Ok(())
    }

    async fn next_call(&self) -> CallId {
        let mut numbers = self.shared.numbers.lock().await;
        numbers.step += 1;
        CallId::new(numbers.step, 0)
    }

    /// The command of the setup, the agent or the finish that is due, or `None` once the job is complete.
    async fn next_command(
        &self,
        progress: &Progress,
        task: &str,
    ) -> Result<Option<ToolCall>, Halt> {
        if let Some(due) = progress.setup.due(SETUP, &self.settings.setup, None) {
            return due.map(Some).map_err(Halt::failed);
        }
        let is_due = match &progress.agent {
            None => true,
            Some(CallResult { status: CallStatus::Unknown, .. }) if self.is_idempotent() => true,
            Some(CallResult { status: CallStatus::Unknown, .. }) => {
                return Err(Halt::failed(
                    "the agent was cut short, and `exec.idempotent` is not set. Check what it did: the next resume starts it again",
                ));
            }
            Some(result) if !result.is_ok() => {
                return Err(Halt::failed(format!("the agent failed: {}", result.text)));
            }
            Some(_) => !progress.finish.has_begun && !self.is_done(task).await?,
        };
        if is_due {
            return Ok(Some(ToolCall::new(
                AGENT,
                json!({ "command": shell_line(&self.agent.command) }),
            )));
        }
        let answer = self.shared.seen.lock().answer.clone();
        progress
            .finish
            .due(FINISH, &self.settings.finish, Some(&answer))
            .transpose()
            .map_err(Halt::failed)
    }

    fn is_idempotent(&self) -> bool {
        self.settings.exec.as_ref().is_some_and(|it| it.idempotent)
    }

    /// Whether the work of an agent that has ended well is done. If not, the agent is to start again.
    async fn is_done(&self, task: &str) -> Result<bool, Halt> {
        let Some(until) = &self.settings.until else {
            let is_open = self.shared.seen.lock().is_unanswered
                && self.settings.approval.on_timeout != OnTimeout::Deny;
            return if is_open { Err(Halt::unanswered()) } else { Ok(true) };
        };
        let command = ToolCall::new(UNTIL, json!({ "command": until.command }));
        let result = self.shared.gate.command(self.next_call().await, &command).await?;
        if result.is_ok() {
            return Ok(true);
        } else if !self.is_idempotent() {
            return Err(Halt::failed(format!(
                "the agent has ended, but `until` fails: {}",
                result.text
            )));
        }
        let not_done = prompts::not_done(&until.command, &result.text, None);
        *self.input.lock() = format!("{task}\n\n{not_done}").trim_start().into();
        self.shared.start_turn(not_done.into(), Sender::Until).await.map(|()| false)
    }
}
