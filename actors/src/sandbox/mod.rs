//! Worker processes, and the limits that the kernel keeps on them.
//!
//! A [`Worker`] is one job's machine: its calls share `/tmp`, a loopback and their background
//! processes. Whatever must not share those, such as a server with its own keys, gets its own.
//!
//! All that depends on the operating system is behind the few names of `os`. On any system but Linux,
//! no worker starts. This folder knows no job, tool, journal or store.

mod call;
mod confinement;
mod daemon;
mod diagnosis;
pub mod egress;
mod environment;
mod git_settings;
mod hint;
#[cfg(target_os = "linux")]
mod linux;
mod mirrors;
mod notice;
mod output;
mod probe;
mod program;
mod protocol;
mod proxy;
mod shell;
mod toolchains;
#[cfg(not(target_os = "linux"))]
mod unsupported;
mod worker;

pub use call::{CallLimits, Exit, Finished, ResourceLimit, Task, WorkerLost};
pub use confinement::{Confinement, MAX_PORTS, StartError};
pub use daemon::{Daemon, DaemonLaunch, Pipes};
pub use diagnosis::{Diagnosis, Trial, diagnose};
pub use flyball_policies::isolation::SandboxLevel;
#[cfg(target_os = "linux")]
use linux as os;
pub use mirrors::package_mirrors;
pub use notice::Notices;
pub use os::can_observe_changes;
pub(crate) use os::is_open_for_writing;
pub(crate) use output::UNCUT_BYTES;
pub use program::{Program, worker_main};
pub(crate) use shell::shell_command;
pub use shell::shell_name;
pub use toolchains::TOOLCHAINS;
#[cfg(not(target_os = "linux"))]
use unsupported as os;
pub use worker::{Worker, check};
