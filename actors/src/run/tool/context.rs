//! What a tool is given for one call.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use flyball_policies::boundary::{PathRules, Violation};
use flyball_policies::document::Fault;
use flyball_policies::manifest::Manifest;
use flyball_policies::network::Domains;
use flyball_policies::scan::Scanner;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::CheckedCall;
use crate::bus::event::EventKind;
use crate::record::Record;
use crate::record::call::{CallId, CallResult, CallStatus};
use crate::record::file_view::{ExpectedFile, FileUse};
use crate::record::image::Image;
use crate::run::{BackgroundCommand, Run, WorkerFault, WorkerSlot, start_worker};
use crate::sandbox::{CallLimits, Finished, Task, Worker};
use crate::workspace::Workspace;

/// The way back to the gate, for a tool that calls another.
#[async_trait]
pub(crate) trait Reentry: Send + Sync {
    async fn call(&self, tool: String, arguments: Value) -> CallResult;
}

/// What a tool knows about the call that it serves. Cheap to clone.
#[derive(Clone)]
pub struct Context {
    pub(crate) run: Arc<Run>,
    pub(crate) call: Arc<CheckedCall>,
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
        self.run.config.scope.as_deref()
    }

    /// Who made the call: `model`, `program`, or a tool's name.
    pub fn caller(&self) -> &str {
        &self.call.caller
    }

    /// The call's place in the job.
    pub fn id(&self) -> &CallId {
        &self.call.subject.call
    }

    /// An idempotency key. It is unique to this call, and stays the same if the call runs again
    /// after a crash.
    pub fn key(&self) -> String {
        format!("{}-{}", self.run.config.key, self.id())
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
        self.run.config.data.as_deref()?.downcast_ref()
    }

    /// Whether the call has timed out or its job was halted. The tool's future is dropped soon after.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    /// Waits until [`is_cancelled`](Self::is_cancelled).
    pub async fn cancelled(&self) {
        self.cancel.cancelled().await;
    }

    /// Tells the job that the tool is at work. A call never counts as idle, so no tool needs this.
    pub fn progress(&self) {
        self.run.clock.touch();
    }

    /// Tells the job's observers how far the call has come. The model is not told, and nothing is stored.
    pub fn report(&self, text: impl Into<String>) {
        let (call, tool) = (self.id().clone(), self.call.subject.tool.clone());
        self.run.log.publish(EventKind::CallProgress { call, tool, text: text.into() });
    }

    /// Adds a picture to the call's result, up to 2 MiB in all. It is dropped if the call fails.
    pub fn attach(&self, image: Image) -> Result<(), Fault> {
        let images = &mut self.call.attachments().images;
        let bytes: usize = images.iter().chain([&image]).map(Image::size).sum();
        if bytes > Image::MAX_BYTES {
            return Err(Fault::new("image", "those of one call are larger than 2 MiB together"));
        }
        images.push(image);
        Ok(())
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

/// The further methods that Flyball's built-in tools need.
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

    /// Whether taint has narrowed the hosts that the call may reach.
    #[doc(hidden)]
    pub fn is_narrowed(&self) -> bool {
        self.call.narrowed.get().is_some()
    }

    /// The job's scanner, for a tool that must cut a text.
    pub fn scanner(&self) -> Scanner {
        self.run.log.redacting(|redactor| redactor.scanner().clone())
    }

    /// Notes that the result shows content of `file`, which the arguments do not name.
    pub fn shows(&self, file: &Path) {
        self.call.attachments().files.push(file.to_owned());
    }

    /// What the file that the call names must still be, for the call to change it.
    pub fn expected_file(&self) -> ExpectedFile {
        self.call.expected.get().cloned().unwrap_or_default()
    }

    /// Notes what the call did with the file that it names.
    pub fn used_file(&self, used: FileUse) {
        self.call.attachments().file_use = Some(used);
    }

    /// Whether a picture that is attached can reach a model.
    pub fn takes_images(&self) -> bool {
        self.run.privacy.clearance.images
    }

    /// Keeps the whole output when the result holds only a part, so that the model can read the
    /// rest.
    pub fn uncut(&self, output: String) {
        self.call.attachments().uncut = Some(output);
    }

    /// Returns the kept output called `name`. This call's result then inherits its origin and
    /// files.
    pub fn kept_output(&self, name: &str) -> Option<Arc<str>> {
        let (kept, mut attachments) = (self.run.overflow.get(name)?, self.call.attachments());
        (attachments.origin, attachments.files) = (Some(kept.origin), kept.files);
        Some(kept.text)
    }

    /// The call's limits, for a task in the worker.
    pub fn limits(&self) -> CallLimits {
        CallLimits {
            timeout: self.call.timeout(self.run.config.max_timeout),
            max_output_bytes: self.manifest().max_output_bytes,
            allowed_domains: self.domains().clone(),
            allowed_paths: self.manifest().allowed_paths.clone(),
            scanner: self.scanner(),
            trace: self.run.log.observer().map(|it| it.variables()).unwrap_or_default(),
        }
    }

    /// Runs `task` in the job's worker.
    pub async fn in_worker(&self, task: Task, limits: CallLimits) -> Result<Finished, CallResult> {
        self.workers
            .run(&self.run, task, limits, &self.cancel)
            .await
            .map_err(|it| self.fault_result(it))
    }

    /// The job's worker, with its services ready.
    pub async fn worker(&self) -> Result<Arc<Worker>, CallResult> {
        let started = self.workers.worker(&self.run).await;
        started.map_err(|it| self.fault_result(WorkerFault::NotStarted(it)))
    }

    /// Starts `task` in the job's worker, as the background command `name`. Returns whether there was room
    /// for it.
    pub async fn in_background(
        &self,
        name: String,
        task: Task,
        limits: CallLimits,
    ) -> Result<bool, CallResult> {
        self.workers.start(&self.run, name, task, limits).await.map_err(|it| self.fault_result(it))
    }

    pub fn background_command(&self, name: &str) -> Option<Arc<BackgroundCommand>> {
        self.run.background.get(name)
    }

    /// Runs `task` on `input` in a worker that shares only the job's folders, and ends with it.
    /// The worker also has the readable, writable and protected paths of `more`.
    pub async fn in_own_worker(
        &self,
        task: Task,
        input: &[u8],
        more: &PathRules,
        limits: CallLimits,
    ) -> Result<Finished, CallResult> {
        let starting =
            async { start_worker(&self.run, &self.run.config.confinement.widened(more)?).await };
        let worker = starting.await.map_err(|it| self.fault_result(WorkerFault::NotStarted(it)))?;
        let finished =
            worker.run_with_input(task, input, limits, &self.cancel, &|| self.progress()).await;
        worker.stop().await;
        finished.map_err(|lost| self.fault_result(WorkerFault::Lost(lost)))
    }

    fn fault_result(&self, fault: WorkerFault) -> CallResult {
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
