//! What a tool is to the gate, and what it is given for one call.

mod context;

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use flyball_policies::boundary::Access;
use flyball_policies::guard::Origin;
use flyball_policies::manifest::{Contract, Manifest, SideEffect};
use flyball_policies::network::Domains;
use flyball_policies::taint::Outlet;
use serde_json::Value;

pub use self::context::Context;
pub(crate) use self::context::Reentry;
use crate::call::{CallResult, Subject};
use crate::image::Image;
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
    brought: Mutex<Brought>,
}

/// What a tool hands in beside its text.
#[derive(Default)]
pub(crate) struct Brought {
    /// The files whose content it shows.
    pub(crate) files: Vec<PathBuf>,
    pub(crate) images: Vec<Image>,
    /// Its output before the tool itself has cut it.
    pub(crate) uncut: Option<String>,
    /// Where its text first came from, if it repeats that of an earlier call.
    pub(crate) origin: Option<Origin>,
}

impl Call {
    pub(crate) fn new(
        subject: Subject,
        caller: String,
        tool: Arc<Held>,
        arguments: Value,
        paths: Vec<PathBuf>,
    ) -> Self {
        let (restored, revealed, narrowed, brought) = Default::default();
        Self { subject, caller, tool, arguments, paths, restored, revealed, narrowed, brought }
    }

    pub(crate) fn brought(&self) -> MutexGuard<'_, Brought> {
        self.brought.lock().unwrap_or_else(PoisonError::into_inner)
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
            _ => self.brought().origin.unwrap_or(Origin::Tool),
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
        let mut sources = self.brought().files.clone();
        sources.extend(self.paths.iter().filter(|_| self.tool.access() == Access::Read).cloned());
        sources
    }
}
