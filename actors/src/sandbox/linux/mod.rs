//! Containment on Linux.
//!
//! ```text
//! runtime ─ reaper ─ server ─ monitor ─ the command or tool
//!                           └ monitor ─ ...
//! ```
//!
//! The reaper stays outside the sandbox and kills what is left when the runtime or the server
//! goes. The server forks a monitor for each call; it has one thread, which makes that cheap and
//! safe. A monitor confines itself, starts the task and adopts its orphans, so that one call can be
//! killed whole while the background processes of others live on.
//!
//! At level `full` the server is the first process of the job's namespaces: see `confine`.
//!
//! The runtime's death shows as a closed socket. `PDEATHSIG` would not do, as it follows the thread
//! that started the worker and not the process.

mod bootstrap;
mod call_monitor;
mod confine;
mod files;
mod fork_server;
mod intercept;
mod process;
mod reaper;
mod signs;
#[allow(unsafe_code, reason = "these system calls have no safe wrapper")]
mod sys;
mod tree;
mod wire;

pub(super) use confine::namespaces::try_new_namespace;
pub use intercept::can_observe_changes;
pub(super) use process::{CallHandle, WorkerProcess, input_file};
pub(super) use reaper::serve_if_worker;
pub(super) use signs::read_signs;
pub(crate) use sys::is_open_for_writing;

/// Names the running executable itself, so a job that rebuilds its file cannot become the worker.
pub(super) const THIS_PROGRAM: &str = "/proc/self/exe";
