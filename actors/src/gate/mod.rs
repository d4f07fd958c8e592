//! The gate: every tool call, from any source, passes the same checks in the same order.
//!
//! `step` orders the calls of one step, `passage` takes one call through, `asking` is its part with
//! an approver, and `limits` has the budgets and rates. `recovery` reads how far calls had come,
//! and `replay` judges again the calls that `recorded` reads.
//! `placeholders` acts on a call's arguments, `output` on its result, and `flow` keeps track of taint.

mod asking;
mod capturing;
mod flow;
mod limits;
mod origin;
mod output;
mod passage;
mod placeholders;
mod plan;
mod recorded;
mod recovery;
mod refusal;
mod replay;
mod scope;
mod step;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flyball_policies::document::Fault;
use flyball_policies::manifest::{Contract, Manifest};
use flyball_policies::policy::{Facts, Policy, Rules};
use flyball_policies::verdict::{Decision, Verdict};
pub use plan::Plan;
pub use recorded::{Connection, Recorded};
pub use recovery::settle_open_calls;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::capturing::Capturing;
use self::plan::verdicts;
use self::recovery::Recovery;
use crate::actor::isolation::IsolationMessage;
pub use crate::actor::loop_guard::Advice;
use crate::actor::loop_guard::{GuardMessage, Guarded};
use crate::actor::policy::{PolicyMessage, Standing};
use crate::bus::Bus;
use crate::call::CallId;
use crate::ending::{Ending, Halt};
use crate::journal::{Fact, JobLog};
use crate::ledger::Ledger;
use crate::run::{Privacy, READ_OUTPUT, Run};
use crate::store::outlays::Hold;
use crate::tool::Held;

/// The gate of one run.
pub struct Gate {
    bus: Arc<Bus>,
    run: Arc<Run>,
    tools: BTreeMap<String, Arc<Held>>,
    commands: BTreeMap<String, Arc<Held>>,
    /// Held by a delegate's call that changes something, so that each capture shows one call's work.
    changing: tokio::sync::Mutex<()>,
    recovery: Recovery,
    /// Whether the model is offered the tool that reads on in long output.
    reads_on: bool,
    /// What each conversation has set aside in its scope's budget.
    holds: Mutex<BTreeMap<Option<CallId>, Hold>>,
    capturing: Option<Arc<Mutex<Capturing>>>,
    /// The calls that tools have made and that have no result yet.
    nested: TaskTracker,
    _watch: AbortOnDropHandle<()>,
}

impl Gate {
    /// Opens the gate of a job whose journal, up to this run's start, is `past`.
    pub fn open(bus: &Arc<Bus>, log: JobLog, plan: Plan, past: &[Fact]) -> Arc<Self> {
        let ledger = Ledger::of(past);
        let reads_on = plan.tools.get(READ_OUTPUT).is_some_and(|tool| {
            plan.rules.judge(tool.manifest(), Facts::default()).decision != Decision::Deny
        });
        let run = Arc::new(Run::new(
            log,
            plan.terms,
            Privacy::new(plan.clearance, past),
            Duration::from_millis(ledger.spent.running_ms),
        ));
        bus.policy.tell(PolicyMessage::Open(run.id, Standing::new(plan.rules, past)));
        bus.guard.tell(GuardMessage::Open(run.id, Box::new(Guarded::new(ledger, &run, past))));
        let (watched, actors) = (Arc::clone(&run), Arc::clone(bus));
        let watch = tokio::spawn(async move {
            watched.halt(tokio::select! {
                biased;
                cause = actors.failed() => Halt::failed(cause),
                halt = watched.watch() => halt,
            });
        });
        let (bus, recovery) = (Arc::clone(bus), Recovery::of(past));
        Arc::new(Self {
            capturing: plan.capture.map(|limits| Capturing::new(&run, limits, past)),
            bus,
            run,
            tools: plan.tools,
            commands: plan.commands,
            changing: tokio::sync::Mutex::default(),
            recovery,
            reads_on,
            holds: Mutex::default(),
            nested: TaskTracker::new(),
            _watch: AbortOnDropHandle::new(watch),
        })
    }

    pub fn run(&self) -> &Arc<Run> {
        &self.run
    }

    /// Each tool, by name, with the verdict that the present policy gives it.
    pub async fn verdicts(&self) -> Result<Vec<(&Manifest, Verdict)>, Halt> {
        Ok(verdicts(&self.tools, &*self.rules().await?))
    }

    /// The contracts of the tools that the present policy does not always deny.
    pub async fn usable(&self) -> Result<Vec<&Contract>, Halt> {
        let verdicts = self.verdicts().await?.into_iter();
        let usable = verdicts.filter(|(_, verdict)| verdict.decision != Decision::Deny);
        Ok(usable.filter_map(|(it, _)| Some(&*self.tools.get(&it.name)?.tool.contract)).collect())
    }

    pub async fn rules(&self) -> Result<Arc<Rules>, Halt> {
        self.bus
            .policy
            .ask(|reply| PolicyMessage::Rules { run: Arc::clone(&self.run), reply })
            .await?
    }

    /// Replaces the policy. It binds every call that has not started.
    pub async fn set_policy(&self, policy: Policy) -> Result<Result<(), Fault>, Halt> {
        self.run.check()?;
        let rules = match Rules::new(policy, self.run.terms.confinement.boundary.workspace()) {
            Ok(rules) => Arc::new(rules),
            Err(fault) => return Ok(Err(fault)),
        };
        let replace = |reply| PolicyMessage::Replace {
            run: Arc::clone(&self.run),
            rules: Arc::clone(&rules),
            reply,
        };
        self.bus.policy.ask(replace).await??;
        Ok(Ok(self.run.log.journal().sync().await?))
    }

    /// Waits until the job's services are ready.
    pub async fn start_services(&self) -> Result<(), Halt> {
        let start = |reply| IsolationMessage::Start { run: Arc::clone(&self.run), reply };
        match self.run.terms.services.is_empty() {
            true => Ok(()),
            false => {
                self.run.unless_halted(self.bus.isolation.ask(start)).await??.map_err(Halt::failed)
            }
        }
    }

    /// Ends the job's services, and all that its commands have left running.
    pub async fn stop_worker(&self) -> Result<(), Halt> {
        Ok(self
            .bus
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
    pub async fn close(&self, halt: Halt, output: String) -> Ending {
        let run = &self.run;
        run.halt(halt.clone());
        self.nested.close();
        self.nested.wait().await;
        if let Err(down) = self.stop_worker().await {
            tracing::debug!(%down, "the workers went with their actor");
        }
        if let Err(halt) = self.settle_open_holds().await {
            tracing::debug!(%halt, "what was set aside in the scope stays so");
        }
        let spent = match self.spent().await {
            Ok(spent) => spent,
            Err(_) => run
                .log
                .journal()
                .past(run.log.job())
                .await
                .map(|past| Ledger::of(&past).spent_at_most())
                .unwrap_or_default(),
        };
        run.log.end(Ending { halt, output, spent }).await
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.run.halt(Halt::interrupted());
        self.bus.policy.tell(PolicyMessage::Close(self.run.id));
        self.bus.guard.tell(GuardMessage::Close(self.run.id));
        self.bus.isolation.tell(IsolationMessage::Close(self.run.id));
    }
}
