//! What a tool is to the gate, and what it is given for one call.

mod context;

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use flyball_policies::boundary::Access;
use flyball_policies::duration;
use flyball_policies::injection::ContentCategory;
use flyball_policies::manifest::{Contract, Manifest, SideEffect};
use flyball_policies::network::Domains;
use flyball_policies::taint::Sink;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

pub use self::context::Context;
pub(crate) use self::context::Reentry;
use crate::record::call::{CallResult, Subject};
use crate::record::file_view::{ExpectedFile, FileUse};
use crate::record::hash::Hash;
use crate::record::image::Image;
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

    /// Identifies the present content of the file that the preview shows. An approval holds only
    /// while this stays the same. It may block.
    fn fingerprint(&self, _workspace: &Workspace, _paths: &[PathBuf]) -> Option<Hash> {
        None
    }

    /// Whether the tool changes only the files that its arguments name, so that only they need
    /// capturing.
    fn changes_only_its_paths(&self) -> bool {
        false
    }

    /// How its arguments become the text of a file, if they do. Only there is a placeholder restored.
    fn file_write(&self) -> Option<FileWrite> {
        None
    }

    /// What becomes of a placeholder in its arguments, if the tool writes no file and still takes one.
    fn placeholder_use(&self) -> Option<PlaceholderUse> {
        None
    }

    /// How the call reaches the web, if it is one of the web tools.
    fn sink<'a>(&self, _arguments: &'a Value) -> Option<Sink<'a>> {
        None
    }

    /// The timeout that the call asks for in place of its tool's.
    fn asked_timeout(&self, _arguments: &Value) -> Option<Duration> {
        None
    }

    /// Returns `Some` if the job's driver serves the tool. A call that the end of a run cuts short
    /// then stays open, and the next run resumes it.
    fn resumable(&self) -> Option<Resumable> {
        None
    }

    /// Returns `Some` if the result comes from outside, with how long a run waits for it before it parks. The gate
    /// then never calls [`run`](Self::run).
    fn outside_wait(&self) -> Option<Duration> {
        None
    }

    /// How the paths in the arguments are resolved and checked, if not as the tool's side effect
    /// implies.
    fn path_use(&self) -> Option<(Follow, Access)> {
        None
    }
}

/// How a tool that writes no file takes a placeholder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlaceholderUse {
    /// The argument of this name is a regular expression, in which a placeholder matches its value.
    Pattern(&'static str),
    /// The call comes from the job's settings, and hands on the job's answer.
    Answer,
}

/// How a file tool puts text into a file. Each field holds the name of an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileWrite {
    /// The call supplies the whole file, and learns nothing about its earlier content.
    Whole { content: &'static str },
    /// The call replaces text. Its result reveals whether the file held that text.
    Edit { texts: &'static [&'static str] },
}

impl FileWrite {
    /// The names of the arguments that hold text of the file.
    pub(crate) fn text_arguments(self) -> Vec<&'static str> {
        match self {
            Self::Whole { content } => vec![content],
            Self::Edit { texts } => texts.to_vec(),
        }
    }
}

/// How a call that can outlast a run is ordered among the other calls of its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resumable {
    /// The later calls of the step start when this one has ended.
    Alone,
    /// The call runs at the same time as its neighbours that only read.
    Together,
}

/// A valid manifest with its code.
#[derive(Clone)]
pub struct Registered {
    pub contract: Arc<Contract>,
    pub executor: Arc<dyn Executor>,
}

/// A tool, bound to the files, hosts and timeout that one run gives it.
pub(crate) struct BoundTool {
    pub(crate) tool: Registered,
    /// The job's files, narrowed by the manifest.
    pub(crate) workspace: Workspace,
    /// The job's hosts, narrowed by the manifest.
    pub(crate) domains: Domains,
    pub(crate) timeout: Duration,
    /// Whether this run has put its manifest on record.
    pub(crate) declared: AtomicBool,
}

impl BoundTool {
    pub(crate) fn manifest(&self) -> &Manifest {
        self.tool.contract.manifest()
    }

    pub(crate) fn outside_wait(&self) -> Option<Duration> {
        self.tool.executor.outside_wait()
    }

    /// Whether only the names of its arguments say that the tool takes paths or hosts.
    pub(crate) fn is_judged_by_names(&self) -> bool {
        let executor = &self.tool.executor;
        self.manifest().in_process
            && executor.path_use().is_none()
            && executor.sink(&Value::Null).is_none()
    }

    /// How the paths in the tool's arguments are resolved and checked.
    pub(crate) fn path_use(&self) -> (Follow, Access) {
        let writes = self.manifest().side_effect.changes();
        let implied = if writes { Access::Write } else { Access::Read };
        self.tool.executor.path_use().unwrap_or((Follow::All, implied))
    }

    /// What the tool does with the paths in its arguments.
    pub(crate) fn access(&self) -> Access {
        self.path_use().1
    }

    /// Whether the tool can read files that its arguments do not name, as a command can.
    pub(crate) fn reads_unlisted_files(&self) -> bool {
        !self.manifest().in_process && !self.tool.executor.changes_only_its_paths()
    }

    /// Whether a call with these arguments could carry data out.
    pub(crate) fn can_exfiltrate(&self, arguments: &Value) -> bool {
        self.manifest().open_world || self.tool.executor.sink(arguments).is_some()
    }
}

/// A call that fits its tool's schema, with its paths resolved.
pub(crate) struct CheckedCall {
    pub(crate) subject: Subject,
    pub(crate) caller: String,
    pub(crate) tool: Arc<BoundTool>,
    pub(crate) arguments: Value,
    pub(crate) paths: Vec<PathBuf>,
    /// The arguments with values for their placeholders, if they hold any.
    pub(crate) restored: OnceLock<Value>,
    /// The placeholders that `privacy.reveal` has replaced in the arguments.
    pub(crate) revealed: OnceLock<Vec<String>>,
    /// The hosts that the call may still reach, if taint has narrowed them.
    pub(crate) narrowed: OnceLock<Domains>,
    /// What the file that the call names must still be, once the call is admitted.
    pub(crate) expected: OnceLock<ExpectedFile>,
    attachments: Mutex<Attachments>,
}

/// What a tool returns beside its text.
#[derive(Default)]
pub(crate) struct Attachments {
    /// The files whose content the result shows.
    pub(crate) files: Vec<PathBuf>,
    pub(crate) images: Vec<Image>,
    /// What the call did with the file that it names.
    pub(crate) file_use: Option<FileUse>,
    /// The whole output, before the tool cut it.
    pub(crate) uncut: Option<String>,
    /// Where the text first came from, if it repeats the output of an earlier call.
    pub(crate) origin: Option<ContentCategory>,
}

impl CheckedCall {
    pub(crate) fn new(
        subject: Subject,
        caller: String,
        tool: Arc<BoundTool>,
        arguments: Value,
        paths: Vec<PathBuf>,
    ) -> Self {
        let (restored, revealed, narrowed, expected, attachments) = Default::default();
        Self {
            subject,
            caller,
            tool,
            arguments,
            paths,
            restored,
            revealed,
            narrowed,
            expected,
            attachments,
        }
    }

    pub(crate) fn attachments(&self) -> MutexGuard<'_, Attachments> {
        self.attachments.lock()
    }

    /// How long the call may take, if it may ask for up to `most`. A clock can always add the result.
    pub(crate) fn timeout(&self, most: Duration) -> Duration {
        let asked = self.tool.tool.executor.asked_timeout(&self.arguments);
        asked.map_or(self.tool.timeout, |asked| asked.min(most)).min(duration::LONGEST)
    }

    /// The arguments that the tool runs with.
    pub(crate) fn real_arguments(&self) -> &Value {
        self.restored.get().unwrap_or(&self.arguments)
    }

    /// The arguments as an approver is shown them, and answers for.
    pub(crate) fn asked_arguments(&self) -> &Value {
        if self.revealed.get().is_some() { self.real_arguments() } else { &self.arguments }
    }

    /// The file whose whole content the call supplies, if that is all that it does.
    pub(crate) fn authored(&self) -> Option<&Path> {
        self.paths
            .first()
            .filter(|_| {
                matches!(self.tool.tool.executor.file_write(), Some(FileWrite::Whole { .. }))
            })
            .map(PathBuf::as_path)
    }

    pub(crate) fn sink(&self) -> Option<Sink<'_>> {
        let open = self.tool.manifest().open_world.then_some(Sink::Open);
        self.tool.tool.executor.sink(&self.arguments).or(open)
    }

    /// The kind of content that the call returns.
    pub(crate) fn origin(&self) -> ContentCategory {
        let executor = &self.tool.tool.executor;
        match (executor.sink(&self.arguments), executor.path_use()) {
            (Some(_), _) => ContentCategory::Web,
            _ if self.tool.manifest().open_world => ContentCategory::OpenWorldTool,
            (_, Some(_)) => ContentCategory::File,
            _ => self.attachments().origin.unwrap_or(ContentCategory::Tool),
        }
    }

    /// Whether the call may return private data. Any tool that reads something other than the open
    /// world may.
    pub(crate) fn is_private(&self) -> bool {
        let (manifest, executor) = (self.tool.manifest(), &self.tool.tool.executor);
        let only_writes = executor.changes_only_its_paths() && self.tool.access() == Access::Write;
        match self.origin() {
            ContentCategory::Web => false,
            ContentCategory::OpenWorldTool => !self.paths.is_empty() || !manifest.in_process,
            ContentCategory::File if only_writes => {
                matches!(executor.file_write(), Some(FileWrite::Edit { .. }))
            }
            _ => manifest.side_effect != SideEffect::None || !manifest.in_process,
        }
    }

    /// The files whose content the call's result shows.
    pub(crate) fn sources(&self) -> Vec<PathBuf> {
        let mut sources = self.attachments().files.clone();
        sources.extend(self.paths.iter().filter(|_| self.tool.access() == Access::Read).cloned());
        sources
    }
}
