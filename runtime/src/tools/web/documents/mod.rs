//! Turns HTML and PDF into text. It is behind the feature `documents`, since its parsers bring many crates.

pub(super) mod html;
pub(super) mod pdf;
mod pdf_lines;
mod pdf_page;
mod writer;
