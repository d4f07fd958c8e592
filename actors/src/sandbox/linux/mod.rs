//! Containment on Linux.
//!
//! ```text
//! runtime ─ keeper ─ server ─ warden ─ the command or tool
//!                           └ warden ─ ...
//! ```
//!
//! The keeper stays outside the sandbox and kills what is left when the runtime or the server
//! goes. The server forks a warden for each call; it has one thread, which makes that cheap and
//! safe. A warden confines itself, starts the task and adopts its orphans, so that one call can be
//! killed whole while the background processes of others live on.
//!
//! At level `full` the server is the first process of the job's namespaces: see `cage`.
//!
//! The runtime's death shows as a closed socket. `PDEATHSIG` would not do, as it follows the thread
//! that started the worker and not the process.

mod cage;
mod files;
mod founder;
mod keeper;
mod process;
mod server;
#[allow(unsafe_code, reason = "these system calls have no safe wrapper")]
mod sys;
mod tree;
mod warden;
mod wire;

pub(super) use cage::namespaces::try_new_namespace;
pub(super) use files::{Layout, Showing};
pub(super) use keeper::serve_if_worker;
pub(super) use process::{Call, Process, Streams, input_file};
pub(super) use wire::{Ending, News, Report, Request, Work};

/// Names the running executable itself, so a job that rebuilds its file cannot become the worker.
pub(super) const THIS_PROGRAM: &str = "/proc/self/exe";
