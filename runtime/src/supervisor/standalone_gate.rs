//! The gate without Flyball's loop, for a program that has its own loop.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flyball_actors::record::Record;
use flyball_actors::record::attempt::Sender;
use flyball_actors::record::call::CallResult;
use flyball_actors::record::conversation::{Message, ToolCall};
use flyball_actors::record::ending::Halt;
use flyball_policies::manifest::Manifest;
use flyball_policies::verdict::Decision;
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Supervisor;
use super::running::{Control, Outcome, Running};
use crate::door::ToolSchema;
use crate::driver::offered;
use crate::error::Error;
use crate::job::Job;
use crate::plan::workspace_copy::WorkspaceCopy;

/// A job whose calls come from the program: same policy, approvals, budgets, sandbox and audit.
///
/// A gate needs no model and no task, and is never idle. Dropping it completes the job.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), flyball::Error> {
/// use flyball::{CallStatus, Job, Supervisor, Tier};
///
/// let supervisor = Supervisor::temporary().await?;
/// let gate = supervisor.gate(Job::new("").workspace(".").tier(Tier::Assistant)).await?;
/// let result = gate.call("shell", serde_json::json!({ "command": "make" })).await?;
/// assert_eq!(result.status, CallStatus::Denied);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Gate {
    running: Running,
    control: Closer,
    calls: TaskTracker,
    steps: AtomicU64,
    turns: AtomicU64,
    instructions: String,
}

#[derive(Debug)]
struct Closer(Control);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.0.run().halt(Halt::completed());
    }
}

impl Supervisor {
    /// Opens a gate under `job`'s settings, as a new job.
    ///
    /// `until`, `setup`, `finish`, `notify`, `external`, `ask_user`, `exec` and `agent` belong to the loop, and are left out with a warning.
    pub async fn gate(&self, mut job: Job) -> Result<Gate, Error> {
        let settings = &mut job.settings;
        let left_out = [
            ("until", settings.until.take().is_some()),
            ("setup", !take(&mut settings.setup).is_empty()),
            ("finish", !take(&mut settings.finish).is_empty()),
            ("notify", !take(&mut settings.notify).is_empty()),
            ("external", !take(&mut settings.external).is_empty()),
            ("ask_user", take(&mut settings.ask_user)),
            ("exec", settings.exec.take().is_some()),
            ("agent", !take(&mut settings.agent).is_empty()),
        ];
        let mut lease = self.new_lease(&job).await?;
        let mut copy = WorkspaceCopy::default();
        let prepared = async {
            let mut planned = self.planner().plan_new(&job, &mut copy).await?;
            planned.plan.without_loop();
            for (key, _) in left_out.into_iter().filter(|(_, was_set)| *was_set) {
                planned
                    .warnings
                    .push(format!("`{key}` is left out, since this job only serves its tools"));
            }
            let privacy = self.planner().prepare_tools(&job, &mut planned, &[]).await?;
            Ok((planned.start_record()?, planned, privacy))
        };
        let (first, planned, privacy) = prepared.await.map_err(|error| copy.abandon(error))?;
        lease.open(&planned, privacy, first);
        copy.keep(self.journal()).await?;
        let calls = TaskTracker::new();
        let in_flight = calls.clone();
        let stay_open = |gate: Arc<flyball_actors::gate::RunGate>| async move {
            let _never_idle = gate.run().clock.hold();
            let halt = gate.run().halted().await;
            in_flight.close();
            in_flight.wait().await;
            (halt, String::new())
        };
        let instructions = planned.extensions.instructions(&planned.plan);
        let mut running = self.launch(lease, planned, stay_open).await?;
        running.events.close();
        let control = Closer(running.control.take().ok_or_else(Halt::interrupted)?);
        Ok(Gate {
            running,
            control,
            calls,
            steps: AtomicU64::new(0),
            turns: AtomicU64::new(0),
            instructions,
        })
    }
}

impl Gate {
    /// The id of the gate's job.
    pub fn id(&self) -> &str {
        self.running.id()
    }

    /// The controls for the job's budget, policy and rate windows.
    pub fn control(&self) -> &Control {
        &self.control.0
    }

    /// What the job's MCP servers say about the use of their tools, for a system prompt.
    pub fn instructions(&self) -> &str {
        &self.instructions
    }

    /// The tools to offer a model: those that the present policy does not always deny.
    pub async fn tools(&self) -> Result<Vec<ToolSchema>, Error> {
        Ok(offered(&self.control().0).await?.to_vec())
    }

    /// The manifests of the tools that [`tools`](Self::tools) lists.
    pub async fn manifests(&self) -> Result<Vec<Manifest>, Error> {
        let verdicts = self.control().0.verdicts().await?.into_iter();
        Ok(verdicts
            .filter(|(_, it)| it.decision != Decision::Deny)
            .map(|(it, _)| it.clone())
            .collect())
    }

    /// Takes one call through the gate. A refusal is a result; an error means that the job is over.
    pub async fn call(
        &self,
        tool: impl Into<String>,
        arguments: Value,
    ) -> Result<CallResult, Error> {
        let results = self.step(vec![ToolCall::new(tool, arguments)]).await?;
        Ok(results.into_iter().next().ok_or_else(Halt::interrupted)?)
    }

    /// Takes the calls of one reply through the gate, and gives their results in the same order.
    ///
    /// The calls run to their end even if this future is dropped.
    pub async fn step(&self, calls: Vec<ToolCall>) -> Result<Vec<CallResult>, Error> {
        self.step_unless(calls, CancellationToken::new()).await
    }

    /// Does what [`step`](Self::step) does, but denies the calls that have not started by `cancel`.
    pub(crate) fn step_unless(
        &self,
        mut calls: Vec<ToolCall>,
        cancel: CancellationToken,
    ) -> BoxFuture<'_, Result<Vec<CallResult>, Error>> {
        Box::pin(async move {
            let gate = Arc::clone(&self.control().0);
            gate.run().check()?;
            calls.iter_mut().for_each(crate::door::bound_depth);
            let step = self.steps.fetch_add(1, Ordering::Relaxed) + 1;
            let passing = async move {
                gate.step(None, step, "program", &Vec::from_iter(&calls), Some(&cancel)).await
            };
            Ok(self.calls.spawn(passing).await.map_err(Halt::failed)??)
        })
    }

    /// Starts a turn: it counts against `max_turns`, and the limits on calls a turn start anew.
    pub async fn next_turn(&self, prompt: impl Into<Message>) -> Result<(), Error> {
        let gate = &self.control().0;
        gate.budgets().admit_turn(Sender::User).await.map_err(|halt| gate.run().halt(halt))?;
        let turn = self.turns.fetch_add(1, Ordering::Relaxed) + 1;
        Ok(gate
            .budgets()
            .spend(&Record::TurnStarted {
                turn,
                message: Arc::new(prompt.into()),
                by: Sender::User,
            })
            .await?)
    }

    /// Ends the job as completed, where the gate is shared and so cannot be
    /// [`close`](Self::close)d.
    pub fn finish(&self) {
        self.control().0.run().halt(Halt::completed());
    }

    /// Ends the job, and waits until its workers are gone and its ending is on disk.
    pub async fn close(self) -> Outcome {
        drop(self.control);
        self.running.wait().await
    }
}
