//! The built-in web tools. They run in process, and reach a host only through `download`.

mod decode;
mod download;
mod error;
mod executors;
pub(crate) mod fetch;
mod html;
mod pdf;
pub(crate) mod search;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use executors::{Fetcher, Searcher};
