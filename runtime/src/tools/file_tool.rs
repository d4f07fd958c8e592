//! Runs a file tool's blocking function: at once, on a thread or in the job's worker.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use flyball_actors::record::call::CallResult;
use flyball_actors::record::file_view::{ExpectedFile, FileUse};
use flyball_actors::record::hash::Hash;
use flyball_actors::record::image::Image;
use flyball_actors::run::tool::{Context, Executor, FileWrite, PlaceholderUse};
use flyball_actors::workspace::{Follow, PathError, Workspace};
use flyball_policies::boundary::{Access, Violation};
use flyball_policies::document::Fault;
use flyball_policies::manifest::SideEffect;
use flyball_policies::scan::Scanner;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::{Caller, FileError, near_miss, version};
use super::typed::failed;
use super::worker;

/// The prefix of a file tool's name in a worker. No manifest can have such a name.
pub(super) const IN_WORKER: &str = "builtin:";

const QUICK_BYTES: u64 = 16 << 10;

type FileToolResult = Result<String, FileError>;

/// One of the built-in file tools.
pub(super) struct FileTool {
    pub(super) name: &'static str,
    pub(super) description: &'static str,
    pub(super) side_effect: SideEffect,
    pub(super) path_use: (Follow, Access),
    /// How its arguments become the text of the file, if they do.
    pub(super) write: Option<FileWrite>,
    pub(super) schema: fn() -> Value,
    pub(super) run: fn(&Workspace, &Path, Value, &dyn Caller) -> FileToolResult,
    pub(super) preview: Option<fn(&Workspace, &Path, Value) -> FileToolResult>,
}

pub(super) fn typed<T: DeserializeOwned>(arguments: Value) -> Result<T, FileError> {
    serde_path_to_error::deserialize(arguments).map_err(|it| FileError::Argument(it.to_string()))
}

/// The input of one call, which can be sent to a worker process.
#[derive(Serialize, Deserialize)]
struct FileToolRequest {
    workspace: Workspace,
    path: PathBuf,
    arguments: Value,
}

/// A call in a worker, which has no [`Context`]. What it records travels back with its result.
struct WorkerCall {
    expected: ExpectedFile,
    used: Cell<Option<FileUse>>,
}

impl Caller for WorkerCall {
    fn expected(&self) -> ExpectedFile {
        self.expected.clone()
    }

    fn used(&self, used: FileUse) {
        self.used.set(Some(used));
    }
}

#[derive(Serialize, Deserialize)]
struct FileToolError {
    text: String,
    violation: Option<Violation>,
}

impl FileTool {
    fn carry_out(
        &self,
        request: FileToolRequest,
        caller: &dyn Caller,
    ) -> Result<String, FileToolError> {
        (self.run)(&request.workspace, &request.path, request.arguments, caller).map_err(|error| {
            let text = error.to_string();
            match error {
                FileError::Path(PathError::Violation(it)) => {
                    FileToolError { text, violation: Some(it) }
                }
                FileError::Path(it) if it.is_missing() => {
                    let meant = near_miss::of_path(&request.workspace, &request.path);
                    let text = meant.into_iter().fold(text, |text, it| format!("{text}. {it}"));
                    FileToolError { text, violation: None }
                }
                _ => FileToolError { text, violation: None },
            }
        })
    }

    /// Whether a call reads one small file, which takes less than handing it to a thread would.
    fn is_quick(&self, path: &Path) -> bool {
        self.name == "read_file"
            && path.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() <= QUICK_BYTES)
    }

    /// Runs one call inside a worker.
    pub(super) fn serve(&self, request: Value) -> String {
        let request =
            typed(request).map_err(|it| FileToolError { text: it.to_string(), violation: None });
        worker::encode(&request.and_then(|(request, expected)| {
            let call = WorkerCall { expected, used: Cell::default() };
            Ok((self.carry_out(request, &call)?, call.used.take()))
        }))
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

    fn expected(&self) -> ExpectedFile {
        self.expected_file()
    }

    fn used(&self, used: FileUse) {
        self.used_file(used);
    }
}

/// A file tool as the gate runs it.
pub(super) struct FileExecutor(pub(super) &'static FileTool);

#[async_trait]
impl Executor for FileExecutor {
    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult> {
        let tool = self.0;
        let path = context.paths().first().map_or(context.workspace(), PathBuf::as_path).into();
        let request = FileToolRequest { workspace: context.files().clone(), path, arguments };
        let done = if tool.is_quick(&request.path) {
            tool.carry_out(request, &context)
        } else if context.manifest().in_process {
            let context = context.clone();
            let work = move || tool.carry_out(request, &context);
            tokio::task::spawn_blocking(work).await.map_err(|error| failed(tool.name, error))?
        } else {
            let request = FileToolRequest {
                workspace: request.workspace.for_worker(&request.path),
                ..request
            };
            let request = serde_json::to_value((request, context.expected_file()))
                .map_err(|error| failed(tool.name, error))?;
            let done: Result<(String, Option<FileUse>), _> =
                worker::call(&context, format!("{IN_WORKER}{}", tool.name), request).await?;
            done.map(|(text, used)| {
                used.into_iter().for_each(|used| context.used_file(used));
                text
            })
        };
        done.map(Value::from).map_err(|FileToolError { text, violation }| {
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

    fn fingerprint(&self, workspace: &Workspace, paths: &[PathBuf]) -> Option<Hash> {
        self.0.preview.and(paths.first()).map(|path| version::fingerprint(workspace, path))
    }

    fn changes_only_its_paths(&self) -> bool {
        true
    }

    fn placeholder_use(&self) -> Option<PlaceholderUse> {
        (self.0.name == "search").then_some(PlaceholderUse::Pattern("pattern"))
    }

    fn file_write(&self) -> Option<FileWrite> {
        self.0.write
    }

    fn path_use(&self) -> Option<(Follow, Access)> {
        Some(self.0.path_use)
    }
}
