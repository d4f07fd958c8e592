//! The store's files: sled's, and the record of the last acknowledged commit beside them.
//!
//! sled takes damage for the torn end of its log, drops what follows, and rewrites its files as it
//! opens. So `log` and `pages` read those files without sled and without writing, and `check` lets
//! sled open only what is whole. This folder knows keys and values, and nothing of what they mean.

mod blocks;
mod check;
mod commit;
mod database;
mod disk;
mod log;
mod pages;
mod read_only;
mod salvage;
#[cfg(test)]
mod tests;
mod values;

pub(super) use blocks::Blocks;
pub(super) use commit::Acknowledged;
pub(crate) use commit::Part;
pub(super) use database::Database;
pub(super) use disk::{Disk, STAGED, remove_folder};
pub(super) use read_only::ReadOnly;
pub(crate) use salvage::Salvage;
