//! The built-in file tools, as blocking functions.
//!
//! Each tool takes the path that the gate resolved and checked, beside the model's own arguments. It
//! acts on the resolved path, and its messages use the path as the model wrote it.

mod caller;
mod cut;
pub(super) mod delete;
pub(super) mod edit;
mod error;
mod hits;
mod line_endings;
pub(super) mod list;
pub(super) mod near_miss;
mod preview;
pub(super) mod read;
pub(super) mod search;
#[cfg(test)]
mod tests;
mod text;
pub(super) mod version;
pub(super) mod write;

pub(crate) use caller::Caller;
pub(super) use error::FileError;
pub(crate) use text::decode_text;
