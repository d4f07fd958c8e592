//! The built-in file tools, as blocking functions.
//!
//! Each takes the path that the gate resolved and checked, beside the model's own arguments. It acts
//! on the former and speaks of the latter.

mod caller;
mod cut;
pub(super) mod delete;
pub(super) mod edit;
mod error;
mod hits;
mod ignored;
pub(super) mod list;
mod preview;
pub(super) mod read;
pub(super) mod search;
#[cfg(test)]
mod tests;
mod text;
pub(super) mod write;

pub(crate) use caller::Caller;
pub(super) use error::FileError;
