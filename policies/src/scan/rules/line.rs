//! Finds the ends of a line that another program has numbered, marked or quoted.

use crate::scan::text::{ScanText, is_base64_url, is_digit};

/// Where the name starts that has a secret word at `at`. The `file-12-` of `grep -C` is no part of it.
pub(super) fn name_start(text: &ScanText, at: usize) -> usize {
    let start = text.run_back(at, 64, |byte| is_base64_url(byte) || byte == b'.');
    let ends_number = |&dash: &usize| {
        let number = text.run_back(dash, dash - start, is_digit);
        text.at(dash) == b'-' && number < dash && (number == start || text.back(number, 1) == b'-')
    };
    match (start..at).find(ends_number) {
        Some(dash) => dash + 1,
        None if start < at && is_escape(text, start + 1) => start + 1,
        None => start,
    }
}

/// Whether an escaped line break or tab ends at `at`.
fn is_escape(text: &ScanText, at: usize) -> bool {
    matches!(text.before(at, 2), [b'\\', b'n' | b't'])
}

/// How far the line is indented whose first word starts at `at`, or `None` if words or code stand before it.
///
/// What `grep -n`, `cat -n`, a diff, `git blame` or a log puts before a line counts for nothing.
pub(super) fn indent(text: &ScanText, at: usize) -> Option<usize> {
    let margin = text.run_back(at, 40, |byte| b" \t-".contains(&byte));
    let (gap, last) = (text.slice(margin, at), text.back(margin, 1));
    let own = match gap {
        [b'\t' | b'-', own @ ..] if is_digit(last) => own,
        [b' ', own @ ..] if last != b':' => own,
        _ => gap,
    };
    let is_prefix = b"\n:+<>|])#!".contains(&last)
        || is_digit(last)
        || ends_log_prefix(text, margin)
        || (last.is_ascii_alphabetic() && text.starts_word(margin))
        || (last == b'"' && text.back(margin, 2) != b'"')
        || (last != b',' && (gap.starts_with(b"\t") || gap.starts_with(b"  ")));
    is_prefix.then_some(own.len())
}

/// Whether a time in UTC or a log's level ends at `at`.
fn ends_log_prefix(text: &ScanText, at: usize) -> bool {
    let word = text.slice(text.run_back(at, 8, |byte| byte.is_ascii_alphanumeric()), at);
    matches!(
        word,
        [.., b'0'..=b'9', b'Z'] | b"TRACE" | b"DEBUG" | b"INFO" | b"WARN" | b"WARNING" | b"ERROR"
    )
}

/// Whether only blanks or a comment follow `at` in its line, which may be part of a JSON string.
pub(super) fn ends_line(text: &ScanText, at: usize) -> bool {
    match text.at(text.skip_blanks(at)) {
        0 | b'\n' | b'\r' | b'#' | 0x1b => true,
        b'\\' => matches!(text.at(text.skip_blanks(at) + 1), b'n' | b'r'),
        b'"' => text.at(at) == b'"' && matches!(text.at(at + 1), b'}' | b']' | b','),
        _ => false,
    }
}

/// The part of its line that stands before `at`, up to `most` bytes.
pub(super) fn line_before<'a>(text: &ScanText<'a>, at: usize, most: usize) -> &'a [u8] {
    text.slice(text.run_back(at, most, |byte| byte != b'\n'), at)
}
