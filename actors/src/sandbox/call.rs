//! What a worker is asked to do, and what comes of it.

use std::fmt;
use std::time::Duration;

use flyball_policies::network::Domains;
use flyball_policies::scan::Scanner;
use serde::{Deserialize, Serialize};

/// A command or tool call for a worker to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    /// A line for the shell, run in the workspace with empty input.
    Command {
        /// The shell text.
        line: String,
        /// Variables for this call alone, on top of the worker's.
        env: Vec<(String, String)>,
    },
    /// A call of the function given to [`worker_main`](super::worker_main). Its text is the
    /// output, and its exit code is 0 for `Ok`, 1 for `Err` and 101 for a panic.
    Tool {
        /// The tool's name.
        name: String,
        /// The tool's arguments.
        input: serde_json::Value,
    },
}

/// The limits of one call.
#[derive(Clone, Debug)]
pub struct CallLimits {
    /// When the call, and all that it started, is killed.
    pub timeout: Duration,
    /// The most bytes of output, the note on what was cut included.
    pub max_output_bytes: usize,
    /// The hosts that the call may reach. A command's list also binds the background processes
    /// of earlier commands, until the next command.
    pub allowed_domains: Domains,
    /// A manifest's paths or globs, which narrow the job's boundary. Empty narrows nothing.
    pub allowed_paths: Vec<String>,
    /// Knows the values that a cut of the output must not split.
    pub scanner: Scanner,
    /// Variables with which the call's programs can join the job's trace.
    pub trace: Vec<(String, String)>,
}

impl Default for CallLimits {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(120),
            max_output_bytes: 50_000,
            allowed_domains: Domains::default(),
            allowed_paths: Vec::new(),
            scanner: Scanner::default(),
            trace: Vec::new(),
        }
    }
}

/// The outcome of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finished {
    /// How the call ended.
    pub exit: Exit,
    /// Standard output and error as they came: the head and tail, if there was too much.
    pub output: String,
    /// The start of the output, up to a few MiB, if `output` had to be cut.
    pub uncut: Option<String>,
    /// What the sandbox did, or probably did, to the call, and which setting would change that.
    pub hint: Option<String>,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// The call exited with this status.
    Code(i32),
    /// This signal killed the call.
    Signal(i32),
    /// The call was killed at its timeout.
    TimedOut,
    /// The call was killed on request.
    Cancelled,
    /// The call was killed for going over this limit.
    OverLimit(ResourceLimit),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit status {code}"),
            Self::Signal(signal) => write!(f, "killed by signal {signal}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Cancelled => f.write_str("cancelled"),
            Self::OverLimit(limit) => write!(f, "killed for going over `sandbox.{limit}`"),
        }
    }
}

flyball_policies::named_enum! {
    /// A resource that the sandbox limits, named as its setting is.
    pub enum ResourceLimit {
        Memory = "memory",
        Processes = "max_processes",
        FileSize = "max_file_size",
    }
}

/// The worker died or hung, and has been killed with all that it ran. Start another.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the worker was lost: {0}")]
pub struct WorkerLost(pub(super) String);

impl From<std::io::Error> for WorkerLost {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}
