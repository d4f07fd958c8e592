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
mod recorded;
mod recovery;
mod refusal;
mod replay;
mod scope;
mod step;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flyball_policies::boundary::Boundary;
use flyball_policies::document::Fault;
use flyball_policies::manifest::Manifest;
use flyball_policies::network::Domains;
use flyball_policies::policy::{Facts, Policy, Rules};
use flyball_policies::privacy::{Class, Classed};
use flyball_policies::verdict::{Decision, Verdict};
pub use recorded::{Connection, Recorded};
pub use recovery::settle_open_calls;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::capturing::Capturing;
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
use crate::run::{Clearance, Privacy, READ_OUTPUT, Run, Terms};
use crate::store::outlays::Hold;
use crate::tool::{Held, Registered};
use crate::undo;
use crate::workspace::Workspace;

/// Terms and tools that were found to fit together. Making one starts and records nothing.
pub struct Plan {
    pub terms: Terms,
    /// How much of the workspace is captured around a call that can change it, if any.
    pub capture: Option<undo::Limits>,
    pub clearance: Clearance,
    rules: Arc<Rules>,
    tools: BTreeMap<String, Arc<Held>>,
    commands: BTreeMap<String, Arc<Held>>,
}

impl Plan {
    pub fn new(terms: Terms, tools: impl IntoIterator<Item = Registered>) -> Result<Self, Fault> {
        let boundary = &terms.confinement.boundary;
        let rules = Rules::new(terms.policy.clone(), boundary.workspace())
            .map_err(|fault| fault.within("policy"))?;
        let mut held = BTreeMap::new();
        for tool in tools {
            let manifest = tool.contract.manifest();
            let fault = |key: &str, why: &dyn std::fmt::Display| {
                Fault::new(format!("{}.{key}", manifest.name), why)
            };
            let workspace = Workspace::new(
                boundary
                    .narrowed(&manifest.allowed_paths)
                    .map_err(|e| fault("allowed_paths", &e))?,
            );
            let own = Domains::parse(&manifest.allowed_domains)
                .map_err(|e| fault("allowed_domains", &e))?;
            let domains = if own.is_empty() {
                terms.allowed_domains.clone()
            } else {
                terms.allowed_domains.intersection(&own)
            };
            if held.contains_key(&manifest.name) {
                return Err(fault("name", &"two tools have this name"));
            }
            let (name, timeout) =
                (manifest.name.clone(), manifest.timeout.unwrap_or(terms.timeout));
            held.insert(
                name,
                Arc::new(Held { tool, workspace, domains, timeout, declared: Default::default() }),
            );
        }
        Ok(Self {
            terms,
            capture: None,
            clearance: Clearance::default(),
            rules: Arc::new(rules),
            tools: held,
            commands: BTreeMap::new(),
        })
    }

    /// Adds a kind of command that only the job's author gives, through [`Gate::command`].
    pub fn add_command(&mut self, tool: Registered) {
        let Terms { confinement, allowed_domains, timeout, .. } = &self.terms;
        let manifest = tool.contract.manifest();
        let (name, timeout) = (manifest.name.clone(), manifest.timeout.unwrap_or(*timeout));
        let (workspace, domains) =
            (Workspace::new(confinement.boundary.clone()), allowed_domains.clone());
        let held = Held { tool, workspace, domains, timeout, declared: Default::default() };
        self.commands.insert(name, Arc::new(held));
    }

    /// The name of one of the author's commands, if it has any.
    pub fn any_command(&self) -> Option<&str> {
        self.commands
            .keys()
            .chain(self.terms.services.iter().map(|it| &it.name))
            .next()
            .map(String::as_str)
    }

    /// Leaves out the tools that only a job with a loop can have.
    pub fn without_loop(&mut self) {
        self.tools.retain(|_, held| held.tool.executor.lasting().is_none());
    }

    /// Keeps classed places from every tool, as far as their classes say.
    pub fn hide(&mut self, places: &[Classed]) -> Result<(), Fault> {
        if places.is_empty() {
            return Ok(());
        }
        let of =
            |class| places.iter().filter(move |it| it.class == class).map(|it| it.path.clone());
        let without = |boundary: &Boundary| {
            let mut rules = boundary.rules().clone();
            rules.names_only.extend(of(Class::Sensitive));
            rules.restricted.extend(of(Class::Restricted));
            Boundary::new(rules).map_err(|error| Fault::new("privacy", error))
        };
        self.terms.confinement.boundary = without(&self.terms.confinement.boundary)?;
        for held in self.tools.values_mut().chain(self.commands.values_mut()) {
            let workspace = Workspace::new(without(held.workspace.boundary())?);
            let (tool, domains, timeout) = (held.tool.clone(), held.domains.clone(), held.timeout);
            *held =
                Arc::new(Held { tool, workspace, domains, timeout, declared: Default::default() });
        }
        Ok(())
    }

    /// Whether this tool can read files that its arguments do not name, as a command can.
    pub fn roams(&self, tool: &str) -> bool {
        self.tools.get(tool).is_some_and(|tool| tool.roams())
    }

    /// Each tool, by name, with the verdict on a call of it that no narrow grant covers.
    pub fn verdicts(&self) -> Vec<(&Manifest, Verdict)> {
        verdicts(&self.tools, &self.rules)
    }
}

fn verdicts<'a>(
    tools: &'a BTreeMap<String, Arc<Held>>,
    rules: &Rules,
) -> Vec<(&'a Manifest, Verdict)> {
    tools
        .values()
        .map(|tool| (tool.manifest(), rules.judge(tool.manifest(), Facts::default())))
        .collect()
}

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
