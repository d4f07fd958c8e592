//! Worker processes, and the limits that the kernel keeps on them.
//!
//! A [`Worker`] is one job's machine: its calls share `/tmp`, a loopback and their background
//! processes. Whatever must not share those, such as a server with its own keys, gets its own.
//!
//! All that depends on the operating system is behind the few names of `os`, which is `linux` or, on
//! macOS and Windows, `spawned`. This folder knows no job, tool, journal or store.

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
#[cfg(unix)]
mod posix;
mod probe;
mod program;
mod protocol;
mod proxy;
mod shell;
#[cfg(any(not(target_os = "linux"), feature = "unix-switch"))]
mod spawned;
mod start;
#[cfg(all(target_os = "linux", feature = "unix-switch"))]
mod switch;
mod tool;
mod toolchains;
mod worker;

pub use call::{CallLimits, Exit, Finished, ResourceLimit, Task, WorkerLost};
pub use confinement::{Confinement, MAX_PORTS, StartError};
pub use daemon::{Daemon, DaemonLaunch, Pipes};
pub use diagnosis::{Diagnosis, Trial, diagnose};
pub use flyball_policies::isolation::SandboxLevel;
#[cfg(all(target_os = "linux", not(feature = "unix-switch")))]
use linux as os;
pub use mirrors::package_mirrors;
pub use notice::Notices;
pub(crate) use os::is_open_for_writing;
pub(crate) use output::UNCUT_BYTES;
pub use program::{Program, worker_main};
pub use shell::shell_name;
#[cfg(not(target_os = "linux"))]
use spawned as os;
pub use start::{best_level, can_observe_changes, check};
#[cfg(all(target_os = "linux", feature = "unix-switch"))]
use switch as os;
pub use toolchains::TOOLCHAINS;
pub use worker::Worker;
