//! The messages that the runtime and a worker exchange, on any operating system.

use std::net::TcpListener;

use flyball_policies::boundary::Violation;
use serde::{Deserialize, Serialize};

use super::{Exit, ResourceLimit, SandboxLevel};
use crate::os::OwnedStream;
use crate::record::notice::FileVersion;
use crate::record::protection::{Mechanism, Protection};

/// The exit status that a shell gives for a command that it could not start.
pub(super) const NOT_STARTED: i32 = 126;

/// What a system's workers can do.
pub(super) struct Abilities {
    pub level: SandboxLevel,
    pub mechanisms: &'static [Mechanism],
    /// The names of the trials that show it, with spaces between them.
    pub trials: &'static str,
    /// Whether those trials must pass before the first worker starts at the level `full`.
    pub needs_proof: bool,
}

/// A worker that has just started.
pub(super) struct Started<P> {
    pub process: P,
    pub lost: Vec<Protection>,
    /// At level `full`, the one port by which its calls can reach out.
    pub proxy: Option<TcpListener>,
    /// At that level, a listener for each of the confinement's ports.
    pub listeners: Vec<TcpListener>,
}

/// Asks for a call. It comes with the call's own channel and the pipe for its output, and then
/// perhaps its input, and then perhaps a pipe for its errors.
#[derive(Serialize, Deserialize)]
pub(super) struct CallRequest {
    pub work: Work,
    pub env: Vec<(String, String)>,
    pub allowed_paths: Vec<String>,
    /// Whether the job makes other calls while this one runs.
    pub in_background: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Work {
    /// A program and its arguments.
    Program(Vec<String>),
    /// A line for the shell.
    Shell(String),
    Tool {
        name: String,
        input: serde_json::Value,
    },
}

/// What the worker has done by itself since its last report.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct WorkerNews {
    pub planted: Vec<Violation>,
    /// The limits for which background processes were killed.
    pub killed: Vec<ResourceLimit>,
    /// The operations that the server refused.
    pub refused: Vec<Violation>,
    /// The credential files that the job has made, with their paths.
    pub made: Vec<(String, FileVersion)>,
}

#[cfg(any(not(target_os = "linux"), feature = "unix-switch"))]
impl WorkerNews {
    pub(super) fn extend(&mut self, Self { planted, killed, refused, made }: Self) {
        self.planted.extend(planted);
        self.killed.extend(killed);
        self.refused.extend(refused);
        self.made.extend(made);
    }
}

/// A worker's report on one call.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// The task has ended, and with it all of the call's processes if `alone`.
    Exited { exit: Exit, alone: bool },
    /// The answer to a [`CallEnd`].
    Ended(WorkerNews),
    /// The worker has lost control of this call's processes.
    Broken(String),
}

/// The runtime's final message about a call. A channel that closes without one means `Kill`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum CallEnd {
    /// The call has no process left.
    Done,
    /// Background processes may live on.
    Release,
    Kill,
}

/// A call's standard streams.
pub(super) enum Streams {
    /// The call has no input, and its errors go to its output.
    Output(OwnedStream),
    Fed {
        output: OwnedStream,
        input: OwnedStream,
    },
    Apart {
        output: OwnedStream,
        input: OwnedStream,
        errors: OwnedStream,
    },
}
