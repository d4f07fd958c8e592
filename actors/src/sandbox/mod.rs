//! Worker processes, and the limits that the kernel keeps on them.
//!
//! A [`Worker`] is one job's machine: its calls share `/tmp`, a loopback and their background
//! processes. Whatever must not share those, such as a server with its own keys, gets its own.
//!
//! All that depends on the operating system is in `linux`, behind the few names imported from it
//! here as `os`. Only Linux is done.

mod call;
mod confinement;
mod diagnosis;
mod environment;
mod hint;
mod linux;
mod notice;
mod output;
mod probe;
mod program;
mod proxy;
mod resident;
mod worker;

pub use call::{Exit, Finished, Limit, Limits, Task, WorkerLost};
pub use confinement::{Confinement, Mechanism, Protection, StartError};
pub use diagnosis::{Diagnosis, Trial, diagnose};
pub use flyball_policies::isolation::Level;
use linux as os;
pub use notice::{Notice, Notices};
pub(crate) use output::UNCUT_BYTES;
pub use program::{Program, worker_main};
pub use resident::{Launch, Pipes, Resident};
pub use worker::{Worker, check};
