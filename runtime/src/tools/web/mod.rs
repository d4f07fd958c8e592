//! The built-in web tools. They run in process, and reach a host only through [`download`].

mod decode;
mod download;
mod error;
pub mod fetch;
mod html;
mod pdf;
pub mod search;
#[cfg(test)]
mod tests;
mod writer;

pub use download::Reach;
pub use error::WebError;
