//! The built-in web tools. They run in process, and reach a host only through `download`.

mod decode;
mod download;
mod error;
mod executors;
pub(crate) mod fetch;
mod html;
mod pdf;
mod pdf_lines;
mod pdf_page;
pub(crate) mod search;
#[cfg(test)]
mod tests;
mod writer;

/// The most text that is made of one download.
const MAX_TEXT_BYTES: usize = 4 << 20;

pub(crate) use executors::{Fetcher, Searcher};
