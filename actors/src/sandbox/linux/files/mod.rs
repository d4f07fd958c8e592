//! A job's view of the files.
//!
//! `layout` decides which folders show, and `root` mounts just those. Landlock cannot hide an entry
//! inside a folder that it allows, so before and after each call the `guard` has the `survey` find
//! what has changed, puts `covers` on what must be hidden or kept, and disarms what was `planted`.

mod covers;
mod guard;
mod home;
mod layout;
mod mounts;
mod narrow;
mod planted;
mod root;
mod survey;
mod system;

pub(super) use guard::Guard;
pub(super) use home::furnish;
pub(in crate::sandbox) use layout::{Layout, Showing};
pub(super) use narrow::narrow;
pub(super) use root::{build_root, leave_host};
