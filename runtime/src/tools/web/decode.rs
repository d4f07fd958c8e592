//! Turns what a server sent into text.

use std::sync::LazyLock;

use encoding_rs::Encoding;
use regex::bytes::Regex;
use tokio_util::sync::CancellationToken;

use super::MAX_TEXT_BYTES;
use super::download::Download;
use crate::tools::encoding::guess;

/// How far into a body its kind and encoding are looked for.
const SNIFF_BYTES: usize = 2048;

static DECLARED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u)<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*["']?([\w:.-]+)"#)
        .expect("the pattern is valid")
});

/// Decodes a download, and says whether the text was cut. It blocks. An error says why there is no text.
pub(super) fn text(
    download: &Download,
    cancel: &CancellationToken,
) -> Result<(String, bool), String> {
    let Download { body, kind, cut, .. } = download;
    let head = &body[..body.len().min(SNIFF_BYTES)];
    let essence = kind.as_ref().map(|kind| kind.essence_str().to_ascii_lowercase());
    let mut text = if head.starts_with(b"%PDF-") {
        if *cut {
            return Err("it is a PDF of more than 16 MiB".into());
        }
        document(download, None, cancel)?
    } else {
        let (text, ..) = encoding(download, head).decode(body);
        if text[..text.floor_char_boundary(SNIFF_BYTES)].contains('\0') {
            let kind = essence.as_deref().unwrap_or("of no stated type");
            return Err(format!("it is binary ({kind}); a command can download it"));
        }
        let start = text.trim_start().bytes().take(14).map(|it| it.to_ascii_lowercase());
        let start: Vec<u8> = start.collect();
        let is_html = match essence.as_deref() {
            Some(essence) => matches!(essence, "text/html" | "application/xhtml+xml"),
            None => start.starts_with(b"<!doctype html") || start.starts_with(b"<html"),
        };
        if is_html { document(download, Some(&text), cancel)? } else { text.into_owned() }
    };
    let cut = *cut || text.len() > MAX_TEXT_BYTES;
    if cut {
        // The last word may be half of a secret, which would not be recognised.
        let most = text.floor_char_boundary(MAX_TEXT_BYTES);
        let is_gap = |letter: char| letter.is_whitespace() || ",;<>".contains(letter);
        text.truncate(text[..most].rfind(is_gap).unwrap_or(most));
    }
    Ok((text, cut))
}

/// The text of a page whose `html` has been decoded, or else of a PDF.
#[cfg(feature = "documents")]
fn document(
    download: &Download,
    html: Option<&str>,
    cancel: &CancellationToken,
) -> Result<String, String> {
    use super::documents::{html, pdf};
    html.map_or_else(
        || pdf::text(&download.body, cancel),
        |it| Ok(html::text(it, &download.url, cancel)),
    )
}

#[cfg(not(feature = "documents"))]
fn document(_: &Download, _: Option<&str>, _: &CancellationToken) -> Result<String, String> {
    Err("it is HTML or a PDF, and this program was built without flyball's feature `documents`"
        .into())
}

/// Picks the encoding from the header, the document's declaration or its bytes. In `decode`, a byte
/// order mark overrides it.
fn encoding(download: &Download, head: &[u8]) -> &'static Encoding {
    let stated = download.kind.as_ref().and_then(|kind| kind.get_param(mime::CHARSET));
    let stated = stated.and_then(|label| Encoding::for_label(label.as_str().as_bytes()));
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    let declared = || {
        Some(Encoding::for_label(DECLARED.captures(head)?.get(1)?.as_bytes())?.output_encoding())
    };
    stated.or_else(declared).unwrap_or_else(|| guess(&download.body, download.cut))
}
