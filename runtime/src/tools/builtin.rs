//! The table of Flyball's own tools.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use flyball_actors::run::READ_OUTPUT;
use flyball_actors::run::tool::{Executor, FileWrite, Registered};
use flyball_actors::workspace::Follow;
use flyball_policies::boundary::Access;
use flyball_policies::document::Fault;
use flyball_policies::isolation::SandboxLevel;
use flyball_policies::manifest::{Contract, Manifest, SideEffect};
use serde_json::Value;

use super::file_tool::{FileExecutor, FileTool, typed};
use super::files::{delete, edit, list, read, search, write};
use super::read_output::{self, ReadOutput};
use super::shell::{self, Shell};
use super::typed::schema_of;
use super::web::search::{SearchEngine, Searxng};
use super::web::{self, Fetcher, Searcher};
use crate::settings::{CommandSettings, Settings};

static FILE_TOOLS: [FileTool; 6] = [
    FileTool {
        name: "read_file",
        description: read::DESCRIPTION,
        side_effect: SideEffect::Read,
        path_use: (Follow::All, Access::Read),
        write: None,
        schema: schema_of::<read::ReadFile>,
        run: |files, path, it, caller| read::read_file(files, path, typed(it)?, caller),
        preview: None,
    },
    FileTool {
        name: "list_dir",
        description: list::DESCRIPTION,
        side_effect: SideEffect::Read,
        path_use: (Follow::All, Access::List),
        write: None,
        schema: schema_of::<list::ListDir>,
        run: |files, path, it, _| list::list_dir(files, path, typed(it)?),
        preview: None,
    },
    FileTool {
        name: "search",
        description: search::DESCRIPTION,
        side_effect: SideEffect::Read,
        path_use: (Follow::All, Access::List),
        write: None,
        schema: schema_of::<search::Search>,
        run: |files, path, it, caller| search::search(files, path, typed(it)?, caller),
        preview: None,
    },
    FileTool {
        name: "write_file",
        description: write::DESCRIPTION,
        side_effect: SideEffect::Write,
        path_use: (Follow::All, Access::Write),
        write: Some(FileWrite::Whole { content: "content" }),
        schema: schema_of::<write::WriteFile>,
        run: |files, path, it, caller| write::write_file(files, path, typed(it)?, caller),
        preview: Some(|files, path, it| write::preview(files, path, &typed(it)?)),
    },
    FileTool {
        name: "edit_file",
        description: edit::DESCRIPTION,
        side_effect: SideEffect::Write,
        path_use: (Follow::All, Access::Write),
        write: Some(FileWrite::Edit { texts: &["old", "new", "edits"] }),
        schema: schema_of::<edit::EditFile>,
        run: |files, path, it, caller| edit::edit_file(files, path, typed(it)?, caller),
        preview: Some(|files, path, it| edit::preview(files, path, &typed(it)?)),
    },
    FileTool {
        name: "delete_file",
        description: delete::DESCRIPTION,
        side_effect: SideEffect::Destructive,
        path_use: (Follow::ParentOnly, Access::Write),
        write: None,
        schema: schema_of::<delete::DeleteFile>,
        run: |files, path, it, caller| delete::delete_file(files, path, typed(it)?, caller),
        preview: Some(|files, path, it| delete::preview(files, path, &typed(it)?)),
    },
];

type BuiltinTools = Result<Vec<Registered>, Fault>;

/// The built-in tools of a job with `settings`. Their schemas are compiled once for all jobs.
pub(crate) fn tools(settings: &Settings) -> BuiltinTools {
    static WITH_WORKERS: LazyLock<BuiltinTools> = LazyLock::new(|| register(true));
    static IN_PROCESS: LazyLock<BuiltinTools> = LazyLock::new(|| register(false));
    match settings.sandbox.level {
        _ if !settings.builtin_tools => Ok(Vec::new()),
        SandboxLevel::Process | SandboxLevel::Full => WITH_WORKERS.clone(),
        SandboxLevel::None | SandboxLevel::Sandboxed => IN_PROCESS.clone(),
    }
}

/// The web tools of a job: each only if it has somewhere to go.
pub(crate) fn web_tools(
    settings: &Settings,
    engine: Option<Arc<dyn SearchEngine>>,
) -> BuiltinTools {
    let reading = |name, description, schema| {
        let mut manifest = manifest(name, SideEffect::Read, description, schema);
        manifest.in_process = true;
        manifest
    };
    let fetch =
        (settings.builtin_tools && !settings.sandbox.allowed_domains.is_empty()).then(|| {
            let schema = schema_of::<web::fetch::FetchUrl>();
            registered(reading(web::fetch::NAME, web::fetch::DESCRIPTION, schema), Fetcher)
        });
    let named = settings.web_search.url()?.map(|url| Arc::new(Searxng::new(&url)) as _);
    let search = engine.or(named).map(|engine| {
        let schema = schema_of::<web::search::WebSearch>();
        registered(reading(web::search::NAME, web::search::DESCRIPTION, schema), Searcher(engine))
    });
    fetch.into_iter().chain(search).collect()
}

fn register(writes_in_worker: bool) -> BuiltinTools {
    let files = FILE_TOOLS.iter().map(|tool| {
        let mut manifest = manifest(tool.name, tool.side_effect, tool.description, (tool.schema)());
        manifest.in_process = !(writes_in_worker && tool.side_effect.changes());
        registered(manifest, FileExecutor(tool))
    });
    let schema = schema_of::<shell::Command>();
    let shell = manifest("shell", SideEffect::Destructive, shell::DESCRIPTION, schema);
    let schema = schema_of::<read_output::Arguments>();
    let mut read_on = manifest(READ_OUTPUT, SideEffect::None, read_output::DESCRIPTION, schema);
    read_on.in_process = true;
    files.chain([registered(shell, Shell(Vec::new())), registered(read_on, ReadOutput)]).collect()
}

/// Makes the tool for the commands that the job's author gives under `key`. They must be safe to
/// run twice.
pub(crate) fn command(
    key: &str,
    settings: &CommandSettings,
    default_timeout: Duration,
    env: Vec<(String, String)>,
) -> Result<Registered, Fault> {
    let schema = schema_of::<shell::Command>();
    let mut manifest =
        manifest(key, SideEffect::Destructive, "A command of the job's author.", schema);
    (manifest.idempotent, manifest.timeout) = (true, settings.timeout.or(Some(default_timeout)));
    registered(manifest, Shell(env))
}

pub(crate) fn manifest(
    name: &str,
    side_effect: SideEffect,
    description: &str,
    schema: Value,
) -> Manifest {
    let mut manifest = Manifest::new(name, side_effect, description);
    manifest.summary = description.split_inclusive(". ").next().unwrap_or_default().trim().into();
    manifest.input_schema = schema;
    manifest
}

pub(crate) fn registered(
    manifest: Manifest,
    executor: impl Executor + 'static,
) -> Result<Registered, Fault> {
    Ok(Registered { contract: Arc::new(Contract::new(manifest)?), executor: Arc::new(executor) })
}

/// Runs one call of a file tool inside a worker.
pub(super) fn serve(name: &str, order: Value) -> Option<String> {
    FILE_TOOLS.iter().find(|tool| tool.name == name).map(|tool| tool.serve(order))
}

/// The names of all built-in tools, whether or not a job has them.
pub(crate) fn names<'a>() -> impl Iterator<Item = &'a str> {
    FILE_TOOLS.iter().map(|tool| tool.name).chain([
        "shell",
        READ_OUTPUT,
        "wait",
        "delegate",
        "hand_off",
        "ask_user",
        web::fetch::NAME,
        web::search::NAME,
    ])
}

pub(crate) fn works_in_workspace(name: &str) -> bool {
    name == "shell" || FILE_TOOLS.iter().any(|tool| tool.name == name)
}

pub(crate) fn is_search(name: &str) -> bool {
    name == web::search::NAME
}

/// Whether a tool of this name is a built-in one in a job with `settings`.
pub(crate) fn is_own(settings: &Settings, name: &str) -> bool {
    match is_search(name) {
        true => settings.web_search.endpoint.is_some(),
        false => settings.builtin_tools && names().any(|it| it == name),
    }
}

/// Whether the tool runs in the sandbox, and may use files there that its arguments do not name.
pub(crate) fn is_opaque(settings: &Settings, tool: &Manifest) -> bool {
    let for_files = settings.builtin_tools && FILE_TOOLS.iter().any(|it| it.name == tool.name);
    !tool.in_process && !for_files
}
