//! The executable that acts as a worker, and its entry point.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{StartError, os, probe};

static HAS_ENTRY_POINT: AtomicBool = AtomicBool::new(false);

/// An executable that calls [`worker_main`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    /// The executable's path.
    pub path: PathBuf,
}

impl Program {
    /// The running executable. On Linux, that holds even if its file has since been replaced.
    pub fn current() -> Result<Self, StartError> {
        let called = HAS_ENTRY_POINT.load(Ordering::Relaxed);
        Ok(Self { path: called.then(os::this_program).ok_or(StartError::NoEntryPoint)?? })
    }
}

/// Lets this program act as a worker. Call it at the start of `main`, which may be
/// `#[tokio::main]`.
///
/// It returns at once, unless this process was started as a worker: then it serves its job and
/// exits. Each [`Task::Tool`](super::Task::Tool) calls `run_tool` in a fresh, confined process,
/// on a thread that belongs to no async runtime.
pub fn worker_main(run_tool: impl Fn(&str, serde_json::Value) -> Result<String, String> + Sync) {
    HAS_ENTRY_POINT.store(true, Ordering::Relaxed);
    os::serve_if_worker(&|name, input| match name {
        probe::NAME => probe::run(input).map(|()| String::new()).map_err(|error| error.to_string()),
        _ => run_tool(name, input),
    });
}
