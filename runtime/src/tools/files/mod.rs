//! The built-in file tools, as blocking functions.
//!
//! Each takes the path that the gate resolved and checked, beside the model's own arguments. It acts
//! on the former and speaks of the latter.

mod cut;
pub mod delete;
pub mod edit;
mod error;
mod hits;
mod ignored;
pub mod list;
mod preview;
pub mod read;
pub mod search;
#[cfg(test)]
mod tests;
mod text;
pub mod write;

pub use error::FileError;
