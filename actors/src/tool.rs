//! What a tool is to the gate, and what it is given for one call.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use async_trait::async_trait;
use flyball_policies::boundary::{Access, Violation};
use flyball_policies::manifest::{Contract, Manifest};
use flyball_policies::network::Domains;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::call::{CallId, CallResult, CallStatus, Subject};
use crate::record::Record;
use crate::run::{Run, WorkerFault, WorkerSlot};
use crate::sandbox::{Finished, Limits, Task};
use crate::workspace::{Follow, Workspace};

/// A tool's code. Running it takes a [`Context`], which exists only past the gate.
#[async_trait]
pub trait Executor: Send + Sync {
    /// Runs one call. A string is given to the caller as it is, and any other value as JSON.
    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult>;

    /// What the call would do, for an approver. It may block, and must change nothing.
    fn preview(
        &self,
        _workspace: &Workspace,
        _paths: &[PathBuf],
        _arguments: &Value,
    ) -> Option<String> {
        None
    }

    /// Whether it can change no file but those that its arguments name, so that only they need capturing.
    fn changes_only_its_paths(&self) -> bool {
        false
    }

    /// How the paths in its arguments are resolved and checked, if not as its side effect implies.
    fn path_use(&self) -> Option<(Follow, Access)> {
        None
    }
}

/// A valid manifest with its code.
#[derive(Clone)]
pub struct Registered {
    pub contract: Arc<Contract>,
    pub executor: Arc<dyn Executor>,
}

/// A tool as one run has it.
pub(crate) struct Held {
    pub(crate) tool: Registered,
    /// The job's files, narrowed by the manifest.
    pub(crate) workspace: Workspace,
    /// The job's hosts, narrowed likewise.
    pub(crate) domains: Domains,
    pub(crate) timeout: Duration,
    /// Whether this run has put its manifest on record.
    pub(crate) declared: AtomicBool,
}

impl Held {
    pub(crate) fn manifest(&self) -> &Manifest {
        self.tool.contract.manifest()
    }

    /// How the paths in its arguments are resolved and checked.
    pub(crate) fn path_use(&self) -> (Follow, Access) {
        let writes = self.manifest().side_effect.changes();
        let implied = if writes { Access::Write } else { Access::Read };
        self.tool.executor.path_use().unwrap_or((Follow::All, implied))
    }
}

/// A call that fits its tool's schema, with its paths resolved.
pub(crate) struct Call {
    pub(crate) subject: Subject,
    pub(crate) caller: String,
    pub(crate) tool: Arc<Held>,
    pub(crate) arguments: Value,
    pub(crate) paths: Vec<PathBuf>,
}

/// The way back to the gate, for a tool that calls another.
#[async_trait]
pub(crate) trait Reentry: Send + Sync {
    async fn call(&self, tool: String, arguments: Value) -> CallResult;
}

/// What a tool knows about the call that it serves. Cheap to clone.
#[derive(Clone)]
pub struct Context {
    pub(crate) run: Arc<Run>,
    pub(crate) call: Arc<Call>,
    pub(crate) cancel: CancellationToken,
    pub(crate) workers: Arc<WorkerSlot>,
    pub(crate) reentry: Arc<dyn Reentry>,
}

impl Context {
    /// The job's id.
    pub fn job(&self) -> &str {
        self.run.log.job()
    }

    /// The job's user or tenant.
    pub fn scope(&self) -> Option<&str> {
        self.run.terms.scope.as_deref()
    }

    /// Who made the call: `model`, `program`, or a tool's name.
    pub fn caller(&self) -> &str {
        &self.call.caller
    }

    /// The call's place in the job.
    pub fn id(&self) -> &CallId {
        &self.call.subject.call
    }

    /// An idempotency key: the same if this call runs again after a crash, and like that of no other.
    pub fn key(&self) -> String {
        format!("{}-{}", self.run.terms.key, self.id())
    }

    /// The job's folder.
    pub fn workspace(&self) -> &Path {
        self.call.tool.workspace.boundary().workspace()
    }

    /// The paths in the arguments as the gate judged them: absolute, with links resolved, in the
    /// order of the arguments' names. Use these, not the arguments' own text.
    pub fn paths(&self) -> &[PathBuf] {
        &self.call.paths
    }

    /// The value that the job was given as its data, if it is a `T`.
    pub fn data<T: 'static>(&self) -> Option<&T> {
        self.run.terms.data.as_deref()?.downcast_ref()
    }

    /// Whether the call has timed out or its job was halted. The tool's future is dropped soon after.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    /// Waits until [`is_cancelled`](Self::is_cancelled).
    pub async fn cancelled(&self) {
        self.cancel.cancelled().await;
    }

    /// Tells the job that the tool is at work, so that it does not count as idle.
    pub fn progress(&self) {
        self.run.clock.touch();
    }

    /// Calls a tool that the manifest names in `depends_on`, through the whole gate.
    pub async fn call(&self, tool: impl Into<String>, arguments: Value) -> CallResult {
        let tool = tool.into();
        if self.is_cancelled() {
            return CallResult::not_run(&tool, "the call that makes it has ended");
        }
        self.reentry.call(tool, arguments).await
    }
}

/// What Flyball's own tools need beyond that.
#[doc(hidden)]
impl Context {
    pub fn run(&self) -> &Arc<Run> {
        &self.run
    }

    pub fn manifest(&self) -> &Manifest {
        self.call.tool.manifest()
    }

    pub fn files(&self) -> &Workspace {
        &self.call.tool.workspace
    }

    pub fn domains(&self) -> &Domains {
        &self.call.tool.domains
    }

    /// The call's limits, for a task in the worker.
    pub fn limits(&self) -> Limits {
        Limits {
            timeout: self.call.tool.timeout,
            max_output_bytes: self.manifest().max_output_bytes,
            allowed_domains: self.domains().clone(),
            allowed_paths: self.manifest().allowed_paths.clone(),
        }
    }

    /// Runs `task` in the job's worker.
    pub async fn in_worker(&self, task: Task, limits: Limits) -> Result<Finished, CallResult> {
        let tool = &self.call.subject.tool;
        self.workers.run(&self.run, task, limits, &self.cancel).await.map_err(|fault| match fault {
            WorkerFault::NotStarted(why) => {
                CallResult::new(CallStatus::Failed, format!("`{tool}` did not run: {why}"))
            }
            WorkerFault::Lost(lost) => CallResult::unknown(tool, lost),
        })
    }

    /// Audits an access that the boundary refused while the tool ran.
    pub fn violated(&self, violation: Violation) {
        self.run
            .log
            .append(Record::BoundaryViolated { subject: self.call.subject.clone(), violation });
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context")
            .field("job", &self.job())
            .field("id", self.id())
            .finish_non_exhaustive()
    }
}
