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
#[allow(unsafe_code, reason = "these system calls have no safe wrapper")]
mod sys;
mod tree;
mod wire;

use std::io;
use std::path::{Path, PathBuf};

pub(super) use intercept::can_observe_changes;
pub(super) use process::{CallHandle, WorkerProcess, input_file};
pub(super) use reaper::serve_if_worker;
pub(crate) use sys::is_open_for_writing;

use super::SandboxLevel;
pub(super) use super::posix::{read_signs, start_idle};
use super::protocol::Abilities;
use crate::record::protection::Mechanism;

pub(super) fn abilities() -> Abilities {
    Abilities {
        level: SandboxLevel::Full,
        mechanisms: &[Mechanism::Namespaces, Mechanism::Landlock, Mechanism::Seccomp],
        trials: "reading writing secrets job_file state network proxy system_calls memory processes file_size",
        needs_proof: false,
    }
}

/// Names the running executable itself, so a job that rebuilds its file cannot become the worker.
pub(super) fn this_program() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// A command that leaves a process behind, which prints a line and is in a session of its own.
pub(super) fn detaching_command(_: &Path) -> Vec<String> {
    let line = "$(command -v setsid) sh -c 'echo; exec sleep 20' & wait; sleep 20";
    ["/bin/sh", "-c", line].map(str::to_owned).into()
}

/// Tries to make a namespace, in which a process could mount.
pub(super) fn try_escape(_: u32) -> io::Result<()> {
    confine::namespaces::try_new_namespace()
}
