//! The text of a PDF.

use lopdf::{Document, LoadOptions};
use tokio_util::sync::CancellationToken;

use super::pdf_page::{self, MAX_STREAM_BYTES};
use crate::tools::web::MAX_TEXT_BYTES;

/// Extracts each page's text, headed by its page number.
pub(in crate::tools::web) fn text(
    bytes: &[u8],
    cancel: &CancellationToken,
) -> Result<String, String> {
    let options = LoadOptions::with_max_decompressed_size(MAX_STREAM_BYTES);
    let document = Document::load_mem_with_options(bytes, options)
        .map_err(|error| format!("it is a PDF that cannot be opened ({error})"))?;
    let (mut text, mut has_words) = (String::new(), false);
    for (number, page) in document.get_pages() {
        if text.len() > MAX_TEXT_BYTES || cancel.is_cancelled() {
            break;
        }
        text += &format!("[Page {number}]\n");
        let (words, whole) = pdf_page::text(&document, page).unwrap_or_default();
        has_words |= !words.trim().is_empty();
        text += &words;
        text.truncate(text.trim_end().len());
        text += if whole { "\n\n" } else { "\n[Some of this page could not be read.]\n\n" };
    }
    if has_words {
        Ok(text)
    } else {
        Err("it is a PDF with no text to extract; it may be a scan, or locked".into())
    }
}
