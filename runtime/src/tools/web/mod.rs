//! The built-in web tools. They run in process, and reach a host only through `download`.

mod decode;
#[cfg(feature = "documents")]
mod documents;
mod download;
mod error;
mod executors;
pub(crate) mod fetch;
pub(crate) mod search;
#[cfg(test)]
#[cfg(feature = "documents")]
mod tests;

/// The most text that is made of one download.
const MAX_TEXT_BYTES: usize = 4 << 20;

pub(crate) use executors::{Fetcher, Searcher};
