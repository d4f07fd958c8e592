//! The rules of a worker, and the errors for a kernel that cannot enforce them.

use std::path::PathBuf;

use flyball_policies::boundary::{Boundary, PathRules};
use flyball_policies::isolation::SandboxLevel;
use serde::{Deserialize, Serialize};

use super::git_settings::GitSettings;
use super::mirrors::Mirrors;
use crate::record::protection::Mechanism;
use crate::workspace::MadeFiles;
use crate::workspace::undo::ChangeLog;

/// A message from a worker carries only so many sockets.
pub const MAX_PORTS: usize = 4;

/// The rules of one worker, for as long as it lives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Confinement {
    /// Below `full`, a worker has a timeout and a filtered environment. Only on Windows has it other limits.
    pub level: SandboxLevel,
    /// Which paths are readable, writable, hidden or protected.
    pub boundary: Boundary,
    /// The checkout that the workspace is a fresh copy of. The user's git settings are read there,
    /// before the worker starts.
    #[serde(skip)]
    pub original: Option<PathBuf>,
    /// Names of variables that are passed through, beside those that every program needs.
    pub env: Vec<String>,
    /// Folders that are added to the end of `PATH`, so that their programs run with all that they need.
    #[serde(skip)]
    pub program_folders: Vec<PathBuf>,
    /// Variables that every call gets, over those of the sandbox.
    pub variables: Vec<(String, String)>,
    /// Bytes of memory for all of the worker's processes together, and as many again for its
    /// temporary files. For this and the two limits below, 0 means none.
    pub memory: u64,
    /// Processes and threads alive at once.
    pub max_processes: u64,
    /// Bytes in any one file that is written.
    pub max_file_size: u64,
    /// Ports of the worker's loopback at which the runtime answers, [`MAX_PORTS`] at most. Each leads to the
    /// machine's port of that number, but for 0: that is a free port, which [`Worker::listener`](super::Worker::listener) gives.
    pub ports: Vec<u16>,
    /// Whether to run without a mechanism that the kernel lacks.
    pub allow_weaker: bool,
    /// Whether the worker only shows that it can be confined. It looks for nothing to hide, and takes no call.
    pub is_trial: bool,
    /// The credential files that the job has made. The boundary consults this list.
    pub made: MadeFiles,
    /// Where the old content of each file is kept before the worker's processes change it.
    pub change_log: Option<ChangeLog>,
    /// The user's git settings. They are read anew as each worker starts.
    pub git: GitSettings,
    /// The user's package mirrors and certificates, which are read then too.
    pub mirrors: Mirrors,
}

impl Confinement {
    /// The full sandbox, with its default limits.
    pub fn new(boundary: Boundary) -> Self {
        let made = MadeFiles::default();
        Self {
            level: SandboxLevel::Full,
            boundary: boundary.with_own(made.lookup()),
            made,
            original: None,
            env: Vec::new(),
            program_folders: Vec::new(),
            variables: Vec::new(),
            memory: 4 << 30,
            max_processes: 2048,
            max_file_size: 8 << 30,
            ports: Vec::new(),
            allow_weaker: false,
            is_trial: false,
            change_log: None,
            git: GitSettings::default(),
            mirrors: Mirrors::default(),
        }
    }

    /// This confinement, with the readable, writable and protected paths of `more` added.
    pub(crate) fn widened(&self, more: &PathRules) -> Result<Self, StartError> {
        fn add<T: Clone + PartialEq>(list: &mut Vec<T>, more: &[T]) {
            let new: Vec<_> = more.iter().filter(|it| !list.contains(it)).cloned().collect();
            list.extend(new);
        }
        let mut rules = self.boundary.rules().clone();
        add(&mut rules.read, &more.read);
        add(&mut rules.write, &more.write);
        add(&mut rules.protected, &more.protected);
        let boundary = Boundary::new(rules).map_err(|it| StartError::Failed(it.to_string()))?;
        Ok(Self { boundary, ports: Vec::new(), ..self.clone() })
    }
}

/// Why a worker did not start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum StartError {
    /// The program cannot act as a worker.
    #[error(
        "this program cannot start workers; call `flyball::worker_main` at the start of its `main`"
    )]
    NoEntryPoint,
    /// The kernel cannot keep a rule.
    #[error(
        "the sandbox needs {mechanism}, which this machine does not give ({cause}). To fix that, {}. \
         Or set `sandbox.allow_weaker = true` to run without {}",
        mechanism.remedy(),
        mechanism.protects()
    )]
    Unavailable {
        /// The mechanism that is missing.
        mechanism: Mechanism,
        /// The kernel's error.
        cause: String,
    },
    /// The system cannot give the level `full` at all, for this reason.
    #[error(
        "the job asks for the full sandbox, but {0}. Set `sandbox.level = \"process\"` to run without it: \
         a command can then read, change and reach all that you can"
    )]
    NoFullSandbox(String),
    /// One of the job's services did not become ready.
    #[error("{0}")]
    Service(String),
    /// Any other failure, in words.
    #[error("cannot start a worker: {0}")]
    Failed(String),
}

impl From<std::io::Error> for StartError {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
