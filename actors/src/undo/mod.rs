//! What calls change in a workspace: captured, compared, shown as a patch and taken back.
//!
//! A capture is a tree of listings and contents, each kept once under its hash, so that two
//! captures share all that did not change. Everything here blocks, opens files by name from a
//! folder's descriptor, and follows no link.

mod capture;
mod changes;
mod disk;
mod ignored;
mod objects;
mod patch;
mod restore;
mod state;
#[cfg(test)]
mod tests;
mod tree;
mod walk;

pub use capture::Capturer;
pub use changes::{Doubt, Net};
pub use objects::{Hash, Objects, Vault};
pub use patch::patch;
pub use restore::{Conflict, Leftover, Restore};
pub use state::{Change, Omission, State};
pub use tree::{Limits, ignored_folders, reachable};
