//! The messages that the runtime and a worker exchange, on any operating system.

use std::os::fd::OwnedFd;

use flyball_policies::boundary::Violation;
use serde::{Deserialize, Serialize};

use super::{Exit, ResourceLimit};
use crate::record::notice::FileVersion;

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
#[derive(Serialize, Deserialize)]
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
    Output(OwnedFd),
    Fed {
        output: OwnedFd,
        input: OwnedFd,
    },
    Apart {
        output: OwnedFd,
        input: OwnedFd,
        errors: OwnedFd,
    },
}
