//! Runs a file tool's blocking function: at once, on a thread or in the job's worker.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use flyball_actors::call::CallResult;
use flyball_actors::image::Image;
use flyball_actors::tool::{Context, Executor};
use flyball_actors::workspace::{Follow, PathError, Workspace};
use flyball_policies::boundary::{Access, Violation};
use flyball_policies::document::Fault;
use flyball_policies::manifest::SideEffect;
use flyball_policies::scan::Scanner;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::{Caller, FileError};
use super::typed::failed;
use super::worker;

/// Starts the name of a file tool in a worker. No manifest can have such a name.
pub(super) const IN_WORKER: &str = "builtin:";

const QUICK_BYTES: u64 = 16 << 10;

type Outcome = Result<String, FileError>;

/// One of the built-in file tools.
pub(super) struct FileTool {
    pub(super) name: &'static str,
    pub(super) description: &'static str,
    pub(super) side_effect: SideEffect,
    pub(super) path_use: (Follow, Access),
    /// The arguments that are text of the file.
    pub(super) texts: &'static [&'static str],
    pub(super) schema: fn() -> Value,
    pub(super) run: fn(&Workspace, &Path, Value, &dyn Caller) -> Outcome,
    pub(super) preview: Option<fn(&Workspace, &Path, Value) -> Outcome>,
}

pub(super) fn typed<T: DeserializeOwned>(arguments: Value) -> Result<T, FileError> {
    serde_path_to_error::deserialize(arguments).map_err(|it| FileError::Argument(it.to_string()))
}

/// All that one call needs, in whichever process.
#[derive(Serialize, Deserialize)]
struct Order {
    workspace: Workspace,
    path: PathBuf,
    arguments: Value,
}

#[derive(Serialize, Deserialize)]
struct Failure {
    text: String,
    violation: Option<Violation>,
}

impl FileTool {
    fn carry_out(&self, order: Order, caller: &dyn Caller) -> Result<String, Failure> {
        (self.run)(&order.workspace, &order.path, order.arguments, caller).map_err(|error| {
            let text = error.to_string();
            match error {
                FileError::Path(PathError::Violation(it)) => Failure { text, violation: Some(it) },
                _ => Failure { text, violation: None },
            }
        })
    }

    /// Whether a call reads one small file, which takes less than handing it to a thread would.
    fn is_quick(&self, path: &Path) -> bool {
        self.name == "read_file"
            && path.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() <= QUICK_BYTES)
    }

    /// Runs one call inside a worker.
    pub(super) fn serve(&self, order: Value) -> String {
        let order = typed(order).map_err(|it| Failure { text: it.to_string(), violation: None });
        worker::encode(&order.and_then(|order| self.carry_out(order, &())))
    }
}

impl Caller for Context {
    fn is_cancelled(&self) -> bool {
        self.is_cancelled()
    }

    fn scanner(&self) -> Scanner {
        self.scanner()
    }

    fn attach(&self, bytes: &[u8]) -> Option<Result<(), Fault>> {
        self.takes_images().then(|| self.attach(Image::new(bytes)?))
    }

    fn shows(&self, file: &Path) {
        self.shows(file);
    }
}

/// A file tool as the gate runs it.
pub(super) struct FileExecutor(pub(super) &'static FileTool);

#[async_trait]
impl Executor for FileExecutor {
    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult> {
        let tool = self.0;
        let path = context.paths().first().map_or(context.workspace(), PathBuf::as_path).into();
        let order = Order { workspace: context.files().clone(), path, arguments };
        let done = if tool.is_quick(&order.path) {
            tool.carry_out(order, &context)
        } else if context.manifest().in_process {
            let context = context.clone();
            let work = move || tool.carry_out(order, &context);
            tokio::task::spawn_blocking(work).await.map_err(|error| failed(tool.name, error))?
        } else {
            let order = serde_json::to_value(order).map_err(|error| failed(tool.name, error))?;
            worker::call(&context, format!("{IN_WORKER}{}", tool.name), order).await?
        };
        done.map(Value::from).map_err(|Failure { text, violation }| {
            violation.into_iter().for_each(|violation| context.violated(violation));
            failed(tool.name, text)
        })
    }

    fn preview(
        &self,
        workspace: &Workspace,
        paths: &[PathBuf],
        arguments: &Value,
    ) -> Option<String> {
        let preview = self.0.preview?(workspace, paths.first()?, arguments.clone());
        Some(preview.unwrap_or_else(|error| format!("As things stand, it would fail: {error}")))
    }

    fn changes_only_its_paths(&self) -> bool {
        true
    }

    fn file_texts(&self) -> &'static [&'static str] {
        self.0.texts
    }

    fn path_use(&self) -> Option<(Follow, Access)> {
        Some(self.0.path_use)
    }
}
