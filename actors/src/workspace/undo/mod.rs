//! Captures what calls change in a workspace, shows it as a patch, and takes it back. This folder
//! knows nothing of jobs or the journal, and stores content through [`ObjectStore`].
//!
//! At the level `full`, the `log` keeps each path's old state just before the job changes it. Where
//! the kernel cannot tell of changes, two captures of the whole workspace are compared instead. A capture
//! is a tree of listings and contents, each kept once under its hash. Everything here blocks, and
//! follows no link.

mod capture;
mod changes;
mod ignored;
mod log;
mod objects;
mod open_folder;
mod patch;
mod restore;
mod selection;
mod stamp;
mod state;
#[cfg(test)]
mod tests;
mod tree;
mod walk;

pub use capture::{Capturer, Differences};
pub use changes::{Doubt, Net};
pub use log::{ChangeLog, Collected, Moment};
pub(crate) use log::{Effect, Probes, Recorder};
pub use objects::{ObjectStore, Objects};
pub use patch::patch;
pub use restore::{ConflictCause, Leftover, Restore, RestoreScope};
pub use state::{Change, Omission, PathState};
pub use tree::{CaptureLimits, ignored_folders, reachable};
