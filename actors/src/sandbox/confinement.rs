//! What a worker is held to, and what it means when the kernel cannot do so.

use std::fmt;

use flyball_policies::boundary::Boundary;
use flyball_policies::isolation::Level;
use serde::{Deserialize, Serialize};

/// The rules of one worker, for as long as it lives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Confinement {
    /// Below `full`, a worker has a timeout and a filtered environment, and no other limit.
    pub level: Level,
    /// Which paths are readable, writable, hidden or protected.
    pub boundary: Boundary,
    /// Names of variables that are passed through, beside those that every program needs.
    pub env: Vec<String>,
    /// Variables that every call gets, over those of the sandbox.
    pub variables: Vec<(String, String)>,
    /// Bytes of memory for all of the worker's processes together, and as many again for its
    /// temporary files. For this and the two limits below, 0 means none.
    pub memory: u64,
    /// Processes and threads alive at once.
    pub max_processes: u64,
    /// Bytes in any one file that is written.
    pub max_file_size: u64,
    /// Whether to run without a mechanism that the kernel lacks.
    pub allow_weaker: bool,
    /// Whether the worker only shows that it can be confined. It looks for nothing to hide, and takes no call.
    pub is_trial: bool,
}

impl Confinement {
    /// The full sandbox, with its default limits.
    pub fn new(boundary: Boundary) -> Self {
        Self {
            level: Level::Full,
            boundary,
            env: Vec::new(),
            variables: Vec::new(),
            memory: 4 << 30,
            max_processes: 2048,
            max_file_size: 8 << 30,
            allow_weaker: false,
            is_trial: false,
        }
    }
}

flyball_policies::named_enum! {
    /// A feature of the kernel on which the full sandbox stands.
    #[non_exhaustive]
    pub enum Mechanism {
        Namespaces = "namespaces",
        Landlock = "landlock",
        Seccomp = "seccomp",
    }
}

impl Mechanism {
    /// What is lost without it.
    pub fn protects(self) -> &'static str {
        match self {
            Self::Namespaces => {
                "hiding and protecting files inside the job's folders, a manifest's paths for \
                 commands, file modes and times elsewhere, a private /tmp, process list and \
                 loopback, and closing the proxy's port number on other hosts"
            }
            Self::Landlock => {
                "a second barrier around the job's folders, and keeping one call from looking into \
                 the processes of another"
            }
            Self::Seccomp => {
                "refusing system calls that no job needs, such as those for new namespaces, kernel \
                 keys and sockets to a hypervisor"
            }
        }
    }

    /// How to get it.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Namespaces => {
                "use Linux 5.13 or later and allow user namespaces: on Ubuntu, give this program an \
                 AppArmor profile with `userns,` or run `sysctl \
                 kernel.apparmor_restrict_unprivileged_userns=0`; elsewhere, set \
                 `user.max_user_namespaces` above 0; in a container, allow `unshare` and `mount` \
                 and leave /proc unmasked"
            }
            Self::Landlock => {
                "use Linux 5.19 or later, with `landlock` in its `lsm=` boot parameter"
            }
            Self::Seccomp => "use a kernel built with CONFIG_SECCOMP_FILTER",
        }
    }
}

/// Whether one mechanism works on this machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Protection {
    /// What was tried.
    pub mechanism: Mechanism,
    /// Why it does not work, if it does not.
    pub fault: Option<String>,
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mechanism, fault } = self;
        match fault {
            None => write!(f, "{mechanism}: works"),
            Some(fault) => write!(f, "no {mechanism} ({fault}); lost: {}", mechanism.protects()),
        }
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
        "the sandbox needs {mechanism}, which this machine does not give ({cause}). To mend that, {}. \
         Or set `sandbox.allow_weaker = true` to run without {}",
        mechanism.remedy(),
        mechanism.protects()
    )]
    Unavailable {
        /// What is missing.
        mechanism: Mechanism,
        /// What the kernel said.
        cause: String,
    },
    /// One of the job's services did not become ready.
    #[error("{0}")]
    Service(String),
    /// Anything else.
    #[error("cannot start a worker: {0}")]
    Failed(String),
}

impl From<std::io::Error> for StartError {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
