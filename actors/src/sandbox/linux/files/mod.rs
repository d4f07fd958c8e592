//! A job's view of the files.
//!
//! The `Layout` decides which folders show, and `root` mounts just those. Landlock cannot hide an entry
//! inside a folder that it allows, so before and after each call the `guard` has the `survey` find
//! what has changed, puts `masks` on what must be hidden or read-only, and puts new hooks in `quarantine`.
//! During a call, `operations` sees each write first, and does for the job what a mask would refuse.

mod guard;
mod index_mask;
mod masks;
mod mounts;
mod narrow;
mod operations;
mod root;
mod settings_writer;
mod survey;

pub(super) use guard::Guard;
pub(super) use masks::IGNORE_FILE;
pub(super) use narrow::narrow;
pub(super) use operations::Operations;
pub(super) use root::{build_root, close_parents, leave_host};
