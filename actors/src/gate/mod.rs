//! The gate: every tool call, from any source, passes the same checks in the same order.
//!
//! `step` orders the calls of one step, and `pending_call` takes one call through the checks, with
//! `approval` for an approver and `taint` for what the job has read. `placeholders` acts on a
//! call's arguments, `output` on its result, and `capture` on the workspace around it. `budgets`
//! has the budgets and rate limits, and `file_views` what the model has seen of each file.
//! `deferred` has the requests that got no answer in time, whose calls `repeat` makes again.
//! `agents` narrows the policy for named agents, and `outside` waits for a result from outside.
//! `hand_over` has the calls that another agent runs itself, and `printed_files` finds the secrets
//! that a command prints without their names.
//! `recovery` reads how far the calls of an earlier run had come,
//! and `replay` judges again the calls that `recorded` reads from the journal.
//!
//! The gate must not know what a tool does, or how a model is asked.

mod agents;
mod approval;
mod approval_ids;
mod budgets;
mod caller;
mod capture;
mod committed;
mod deferred;
mod file_views;
mod hand_over;
mod output;
mod outside;
mod pending_call;
mod placeholders;
mod plan;
mod preview;
mod printed_files;
mod recorded;
mod recovery;
mod refusal;
mod repeat;
mod replay;
mod step;
mod taint;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use agents::AgentRules;
pub use budgets::Budgets;
pub use deferred::RepeatedCall;
use flyball_policies::document::Fault;
use flyball_policies::manifest::Manifest;
use flyball_policies::policy::{CallFacts, CompiledPolicy, Policy};
use flyball_policies::verdict::{Decision, Verdict};
pub use hand_over::{AgentCall, HandOver, HandedCall};
use parking_lot::Mutex;
pub use plan::Plan;
pub use recorded::{Connection, Recorded};
pub use recovery::settle_open_calls;
pub use repeat::{Deferrals, Repeat};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::capture::Capturing;
use self::deferred::Deferred;
use self::file_views::FileViews;
use self::plan::verdicts;
use self::recovery::Recovery;
use crate::actor::handles::Actors;
use crate::actor::isolation::IsolationMessage;
pub use crate::actor::loop_guard::Advice;
use crate::actor::loop_guard::{GuardMessage, GuardState};
use crate::actor::policy::{PolicyMessage, PolicyState};
use crate::journal::{JobLog, TimedRecord};
use crate::record::call::CallId;
use crate::record::ending::{Ending, Halt};
use crate::run::ledger::Ledger;
use crate::run::tool::BoundTool;
use crate::run::{Clock, READ_OUTPUT, Run, RunPrivacy};

/// The gate of one run.
pub struct RunGate {
    actors: Arc<Actors>,
    run: Arc<Run>,
    tools: BTreeMap<String, Arc<BoundTool>>,
    commands: BTreeMap<String, Arc<BoundTool>>,
    /// The tools of another agent, as they were first called.
    foreign: Mutex<BTreeMap<String, Arc<BoundTool>>>,
    /// Held by a delegate's call that changes something, so that each capture shows one call's work.
    changing: tokio::sync::Mutex<()>,
    recovery: Recovery,
    /// The named agent of the job's own conversation, and that of each `delegate` call.
    agents: Mutex<BTreeMap<Option<CallId>, Arc<AgentRules>>>,
    deferred: Mutex<Deferred>,
    file_views: Mutex<FileViews>,
    /// Whether the model is offered `read_output`, which reads the rest of a long output.
    offers_read_output: bool,
    budgets: Budgets,
    capturing: Option<Arc<Mutex<Capturing>>>,
    /// The calls that tools have made or that were handed over, and that have no result yet.
    nested: TaskTracker,
    _watch: AbortOnDropHandle<()>,
}

impl RunGate {
    /// Opens the gate of a job whose journal, up to this run's start, is `past`.
    pub fn open(actors: &Arc<Actors>, log: JobLog, plan: Plan, past: &[TimedRecord]) -> Arc<Self> {
        let ledger = Ledger::of(past);
        let offers_read_output = plan.tools.get(READ_OUTPUT).is_some_and(|tool| {
            plan.rules.judge(tool.manifest(), CallFacts::default()).decision != Decision::Deny
        });
        let ran = Duration::from_millis(ledger.spent.running_ms);
        let counted = plan.config.per_task.counted(&ledger.spent, &ledger.task_start).running_ms;
        let clock = Clock::new(ran, ran.saturating_sub(Duration::from_millis(counted)));
        let run =
            Arc::new(Run::new(log, plan.config, RunPrivacy::new(plan.clearance, past), clock));
        actors.policy.tell(PolicyMessage::Open(run.id, PolicyState::new(plan.rules, past)));
        actors
            .guard
            .tell(GuardMessage::Open(run.id, Box::new(GuardState::new(ledger, &run, past))));
        let (watched, supervised) = (Arc::clone(&run), Arc::clone(actors));
        let watch = tokio::spawn(async move {
            watched.halt(tokio::select! {
                biased;
                cause = supervised.failed() => Halt::failed(cause),
                halt = watched.watch() => halt,
            });
        });
        let (actors, recovery) = (Arc::clone(actors), Recovery::of(past));
        Arc::new(Self {
            capturing: plan.capture.map(|limits| Capturing::new(&run, limits, past)),
            budgets: Budgets::new(Arc::clone(&actors), Arc::clone(&run)),
            actors,
            run,
            tools: plan.tools,
            commands: plan.commands,
            foreign: Mutex::default(),
            changing: tokio::sync::Mutex::default(),
            recovery,
            agents: Mutex::default(),
            deferred: Mutex::new(Deferred::of(past)),
            file_views: Mutex::new(FileViews::of(past)),
            offers_read_output,
            nested: TaskTracker::new(),
            _watch: AbortOnDropHandle::new(watch),
        })
    }

    pub fn run(&self) -> &Arc<Run> {
        &self.run
    }

    pub fn budgets(&self) -> &Budgets {
        &self.budgets
    }

    /// Returns each tool, sorted by name, with the verdict that the present policy gives it.
    pub async fn verdicts(&self) -> Result<Vec<(&Manifest, Verdict)>, Halt> {
        Ok(verdicts(&self.tools, &*self.rules().await?))
    }

    pub async fn rules(&self) -> Result<Arc<CompiledPolicy>, Halt> {
        self.actors
            .policy
            .ask(|reply| PolicyMessage::Rules { run: Arc::clone(&self.run), reply })
            .await?
    }

    /// Replaces the policy. The new one applies to every call that has not started.
    pub async fn set_policy(&self, policy: Policy) -> Result<Result<(), Fault>, Halt> {
        self.run.check()?;
        let rules =
            match CompiledPolicy::new(policy, self.run.config.confinement.boundary.workspace()) {
                Ok(rules) => Arc::new(rules),
                Err(fault) => return Ok(Err(fault)),
            };
        let replace = |reply| PolicyMessage::Replace {
            run: Arc::clone(&self.run),
            rules: Arc::clone(&rules),
            reply,
        };
        self.actors.policy.ask(replace).await??;
        Ok(Ok(self.run.log.journal().sync().await?))
    }

    /// Waits until the job's services are ready.
    pub async fn start_services(&self) -> Result<(), Halt> {
        let start = |reply| IsolationMessage::Start { run: Arc::clone(&self.run), reply };
        match self.run.config.services.is_empty() {
            true => Ok(()),
            false => self
                .run
                .unless_halted(self.actors.isolation.ask(start))
                .await??
                .map_err(Halt::failed),
        }
    }

    /// Ends the job's services, and all that its commands have left running.
    pub async fn stop_worker(&self) -> Result<(), Halt> {
        Ok(self
            .actors
            .isolation
            .ask(|reply| IsolationMessage::Stop { run: self.run.id, reply })
            .await?)
    }

    /// Halts the run once no delegate is in the midst of changing something.
    pub async fn park(&self, halt: Halt) -> Halt {
        let _quiet = self.run.unless_halted(self.changing.lock()).await;
        self.run.halt(halt)
    }

    /// Ends the run: its workers are gone and its ending is on disk, or the ending says why not.
    /// `copy` is the job's fresh copy of its workspace, if that is kept.
    pub async fn close(&self, halt: Halt, output: String, copy: Option<PathBuf>) -> Ending {
        let run = &self.run;
        run.halt(halt.clone());
        self.nested.close();
        self.nested.wait().await;
        if let Err(down) = self.stop_worker().await {
            tracing::debug!(%down, "the workers went with their actor");
        }
        if let Err(halt) = self.capture_last().await {
            tracing::debug!(%halt, "the change log is left for an undo or a resume to collect");
        }
        if let Err(halt) = self.budgets.settle_open_holds().await {
            tracing::debug!(%halt, "what was set aside in the scope stays so");
        }
        let spent = match self.budgets.spent().await {
            Ok(spent) => spent,
            Err(_) => run
                .log
                .journal()
                .past(run.log.job())
                .await
                .map(|past| Ledger::of(&past).spent_at_most())
                .unwrap_or_default(),
        };
        run.log.end(Ending { halt, output, spent, copy }).await
    }
}

impl Drop for RunGate {
    fn drop(&mut self) {
        self.run.halt(Halt::interrupted());
        self.actors.policy.tell(PolicyMessage::Close(self.run.id));
        self.actors.guard.tell(GuardMessage::Close(self.run.id));
        self.actors.isolation.tell(IsolationMessage::Close(self.run.id));
    }
}
