//! What a tool is to the gate, and what it is given for one call.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use flyball_policies::boundary::{Access, Violation};
use flyball_policies::guard::Origin;
use flyball_policies::manifest::{Contract, Manifest, SideEffect};
use flyball_policies::network::Domains;
use flyball_policies::scan::Scanner;
use flyball_policies::taint::Outlet;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::call::{CallId, CallResult, CallStatus, Subject};
use crate::record::Record;
use crate::run::{Run, WorkerFault, WorkerSlot, start_worker};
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

    /// The arguments that are text of the file which it writes. Only there is a placeholder restored.
    fn file_texts(&self) -> &'static [&'static str] {
        &[]
    }

    /// How the call reaches the web, if it is one of the web tools.
    fn outlet<'a>(&self, _arguments: &'a Value) -> Option<Outlet<'a>> {
        None
    }

    /// Set if the job's driver serves its calls. One that the end of a run cuts short stays open,
    /// and the next run goes on with it.
    fn lasting(&self) -> Option<Lasting> {
        None
    }

    /// How the paths in its arguments are resolved and checked, if not as its side effect implies.
    fn path_use(&self) -> Option<(Follow, Access)> {
        None
    }
}

/// How a call that can outlast a run stands to the others of its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lasting {
    /// Those after it start when it has ended.
    Alone,
    /// It runs together with its neighbours that only read.
    Together,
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

    /// What it does with the paths in its arguments.
    pub(crate) fn access(&self) -> Access {
        self.path_use().1
    }

    /// Whether it can read files that its arguments do not name, as a command can.
    pub(crate) fn roams(&self) -> bool {
        !self.manifest().in_process && !self.tool.executor.changes_only_its_paths()
    }

    /// Whether a call of it could carry data out.
    pub(crate) fn is_outlet(&self, arguments: &Value) -> bool {
        self.manifest().open_world || self.tool.executor.outlet(arguments).is_some()
    }
}

/// A call that fits its tool's schema, with its paths resolved.
pub(crate) struct Call {
    pub(crate) subject: Subject,
    pub(crate) caller: String,
    pub(crate) tool: Arc<Held>,
    pub(crate) arguments: Value,
    pub(crate) paths: Vec<PathBuf>,
    /// The arguments with values for their placeholders, if they hold any.
    pub(crate) restored: OnceLock<Value>,
    /// The placeholders that `privacy.reveal` has replaced there.
    pub(crate) revealed: OnceLock<Vec<String>>,
    /// What taint leaves of the tool's hosts, if it takes any.
    pub(crate) narrowed: OnceLock<Domains>,
    /// The files whose content the tool says that it shows.
    pub(crate) shown: Mutex<Vec<PathBuf>>,
}

impl Call {
    pub(crate) fn new(
        subject: Subject,
        caller: String,
        tool: Arc<Held>,
        arguments: Value,
        paths: Vec<PathBuf>,
    ) -> Self {
        let (restored, revealed, narrowed, shown) = Default::default();
        Self { subject, caller, tool, arguments, paths, restored, revealed, narrowed, shown }
    }

    /// The arguments that the tool runs with.
    pub(crate) fn real_arguments(&self) -> &Value {
        self.restored.get().unwrap_or(&self.arguments)
    }

    /// The arguments as an approver is shown them, and answers for.
    pub(crate) fn asked_arguments(&self) -> &Value {
        if self.revealed.get().is_some() { self.real_arguments() } else { &self.arguments }
    }

    /// The file that it fills with text of its own, if that is all it does.
    pub(crate) fn authored(&self) -> Option<&Path> {
        self.paths
            .first()
            .filter(|_| self.tool.tool.executor.file_texts().len() == 1)
            .map(PathBuf::as_path)
    }

    pub(crate) fn outlet(&self) -> Option<Outlet<'_>> {
        let open = self.tool.manifest().open_world.then_some(Outlet::Open);
        self.tool.tool.executor.outlet(&self.arguments).or(open)
    }

    /// What kind of text it brings.
    pub(crate) fn origin(&self) -> Origin {
        let executor = &self.tool.tool.executor;
        match (executor.outlet(&self.arguments), executor.path_use()) {
            (Some(_), _) => Origin::Web,
            _ if self.tool.manifest().open_world => Origin::OpenWorldTool,
            (_, Some(_)) => Origin::File,
            _ => Origin::Tool,
        }
    }

    /// Whether it may bring private data. Any tool that looks at something other than the open world may.
    pub(crate) fn is_private(&self) -> bool {
        let (manifest, executor) = (self.tool.manifest(), &self.tool.tool.executor);
        let only_writes = executor.changes_only_its_paths() && self.tool.access() == Access::Write;
        match self.origin() {
            Origin::Web => false,
            Origin::OpenWorldTool => !self.paths.is_empty() || !manifest.in_process,
            // An edit tells whether its text stands in the file.
            Origin::File if only_writes => executor.file_texts().len() > 1,
            _ => manifest.side_effect != SideEffect::None || !manifest.in_process,
        }
    }

    /// The files whose content its result shows.
    pub(crate) fn sources(&self) -> Vec<PathBuf> {
        let mut sources = self.shown.lock().unwrap_or_else(PoisonError::into_inner).clone();
        sources.extend(self.paths.iter().filter(|_| self.tool.access() == Access::Read).cloned());
        sources
    }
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
        self.call.narrowed.get().unwrap_or(&self.call.tool.domains)
    }

    /// The job's scanner, for a tool that must cut a text.
    pub fn scanner(&self) -> Scanner {
        self.run.log.redacting(|redactor| redactor.scanner().clone())
    }

    /// Notes that the result shows content of `file`, which the arguments do not name.
    pub fn shows(&self, file: &Path) {
        self.call.shown.lock().unwrap_or_else(PoisonError::into_inner).push(file.to_owned());
    }

    /// The call's limits, for a task in the worker.
    pub fn limits(&self) -> Limits {
        Limits {
            timeout: self.call.tool.timeout,
            max_output_bytes: self.manifest().max_output_bytes,
            allowed_domains: self.domains().clone(),
            allowed_paths: self.manifest().allowed_paths.clone(),
            scanner: self.scanner(),
            trace: self.run.log.witness().map(|it| it.variables()).unwrap_or_default(),
        }
    }

    /// Runs `task` in the job's worker.
    pub async fn in_worker(&self, task: Task, limits: Limits) -> Result<Finished, CallResult> {
        self.workers.run(&self.run, task, limits, &self.cancel).await.map_err(|it| self.told(it))
    }

    /// Runs `task` on `input` in a worker that shares only the job's folders, and ends with it.
    pub async fn in_own_worker(
        &self,
        task: Task,
        input: &[u8],
        limits: Limits,
    ) -> Result<Finished, CallResult> {
        let worker =
            start_worker(&self.run).await.map_err(|it| self.told(WorkerFault::NotStarted(it)))?;
        let finished =
            worker.run_with_input(task, input, limits, &self.cancel, &|| self.progress()).await;
        worker.stop().await;
        finished.map_err(|lost| self.told(WorkerFault::Lost(lost)))
    }

    fn told(&self, fault: WorkerFault) -> CallResult {
        let tool = &self.call.subject.tool;
        match fault {
            WorkerFault::NotStarted(why) => {
                CallResult::new(CallStatus::Failed, format!("`{tool}` did not run: {why}"))
            }
            WorkerFault::Lost(lost) => CallResult::unknown(tool, lost),
        }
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
