//! Private keys, whole or as much of one as a page shows.

use super::shape::{has_both_cases, is_random, mentions};
use crate::scan::kind::{Finding, FindingKind};
use crate::scan::text::{ScanText, is_base64};

/// A run of base64 this long may be a line of a key.
pub(in crate::scan) const KEY_LINE: usize = 40;
/// More than an RSA key of 16,384 bits takes. A longer key is found in several parts.
const LONGEST: usize = 16 * 1024;
/// What may stand between two lines: quotes, escapes, indentation, a file name and line number.
const GAP: usize = 120;

enum BlockEnd {
    /// The end of a private key's last marker.
    Marker(usize),
    EndOfText,
    TooLong,
    OtherText,
}

struct Lines {
    /// The end of the last long run.
    end: usize,
    count: usize,
    /// How many are as wide as OpenSSL and OpenSSH write them.
    standard: usize,
    stop: BlockEnd,
}

/// A key whose `-BEGIN` is at `at`.
pub(in crate::scan) fn private_key(text: &ScanText, at: usize) -> Option<Finding> {
    let body = marker(text, at, "-BEGIN ")?;
    // Headers such as `DEK-Info` come before the first line.
    let lines = follow(text, body, 2 * GAP);
    let end = match lines.stop {
        BlockEnd::Marker(end) if lines.count > 0 || is_abridged(text, body) => end,
        _ => last_line(text, lines.end),
    };
    let start = text.run_back(at, 4, |byte| byte == b'-');
    (end > body).then_some(Finding::new(FindingKind::PrivateKey, start, end))
}

/// Lines of base64 from `start` that belong to a key whose first marker is not on the page.
pub(in crate::scan) fn key_lines(
    text: &ScanText,
    start: usize,
    followed: &mut usize,
) -> Option<Finding> {
    let start = start + usize::from(text.back(start, 1) == b'\\');
    let opening = text.slice(start, start + KEY_LINE - 1);
    // In DER, PKCS #1 and #8 begin with the version 0, unlike certificates and public keys.
    let announced =
        matches!(opening, [b'M', b'I', b'I', _, _, _, b'I', b'B', b'A', b'A' | b'D', ..])
            || opening.starts_with(b"b3BlbnNzaC1rZXktdjE");
    if !announced && !(has_both_cases(opening) && (is_random(opening) || mentions(opening, "AAAA")))
    {
        return None;
    }
    let lines = follow(text, start, GAP);
    *followed = lines.end;
    let end = match lines.stop {
        BlockEnd::Marker(end) => end,
        _ if announced => last_line(text, lines.end),
        // With neither marker in sight, a page of nothing but such lines is taken for a key.
        BlockEnd::EndOfText if start < GAP && lines.standard >= 2 => last_line(text, lines.end),
        _ => return None,
    };
    Some(Finding::new(FindingKind::PrivateKey, start, end))
}

/// A short line at `at`: the last of a key, or the rest of the one in which a page begins.
pub(in crate::scan) fn key_fragment(text: &ScanText, at: usize) -> Option<Finding> {
    let end = text.run(at, KEY_LINE, is_base64);
    let next = line_break(text, end).filter(|_| end > at && end - at < KEY_LINE)?;
    let end = match marker(text, text.run(next, 4, |byte| byte == b'-'), "-END ") {
        Some(end) => end,
        None if at == 0 && text.run(next, 64, is_base64) == next + 64 => {
            key_lines(text, next, &mut 0)?.end
        }
        None if at == 0 && text.run(next, 64, is_base64) > next => {
            let last = line_break(text, text.run(next, 64, is_base64))?;
            marker(text, text.run(last, 4, |byte| byte == b'-'), "-END ")?
        }
        None => return None,
    };
    Some(Finding::new(FindingKind::PrivateKey, at, end))
}

/// The end of a private key's marker, if `opening` at `at` begins one.
fn marker(text: &ScanText, at: usize, opening: &str) -> Option<usize> {
    let start = text.after(at, opening)?;
    let end = text
        .run(start, 40, |byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b' ');
    let private = text.slice(start, end).windows(11).any(|words| words == b"PRIVATE KEY");
    private.then(|| text.run(end, 5, |byte| byte == b'-'))
}

fn follow(text: &ScanText, start: usize, first_gap: usize) -> Lines {
    let mut lines = Lines { end: start, count: 0, standard: 0, stop: BlockEnd::OtherText };
    let mut at = start;
    while at - lines.end <= if lines.count == 0 { first_gap } else { GAP } {
        if at - start >= LONGEST {
            return Lines { stop: BlockEnd::TooLong, ..lines };
        }
        if text.ends_at(at) {
            return Lines { stop: BlockEnd::EndOfText, ..lines };
        }
        if text.after(at, "-END ").or_else(|| text.after(at, "-BEGIN ")).is_some() {
            return Lines {
                stop: marker(text, at, "-END ").map_or(BlockEnd::OtherText, BlockEnd::Marker),
                ..lines
            };
        }
        let end = text.run(at, LONGEST - (at - start), is_base64);
        if end - at >= KEY_LINE {
            lines.standard += usize::from(matches!(end - at, 64 | 70));
            (lines.end, lines.count) = (end, lines.count + 1);
        }
        at = end.max(at + 1);
    }
    lines
}

/// The start of the next line, if one ends at `at`, plainly or as an escape.
fn line_break(text: &ScanText, at: usize) -> Option<usize> {
    ["\n", "\r\n", "\\n", "\\r\\n"]
        .iter()
        .find_map(|end| text.after(at, end))
        .map(|next| text.skip_blanks(next))
}

/// Takes in a short line after `end`, which the end of a page or of the key has cut.
fn last_line(text: &ScanText, end: usize) -> usize {
    let Some(start) = line_break(text, end) else { return end };
    let last = text.run(start, KEY_LINE, is_base64);
    let alone = text.ends_at(last) || matches!(text.at(last), b'\n' | b'\r' | b'\\' | b'"' | b'.');
    if last > start && alone { last } else { end }
}

/// Whether only a little base64 stands between the markers, rather than code that mentions both.
fn is_abridged(text: &ScanText, body: usize) -> bool {
    let end = text.run(body, 2 * GAP, |byte| {
        is_base64(byte) || byte.is_ascii_whitespace() || b"\\.".contains(&byte)
    });
    text.after(end, "--").is_some()
        && text.slice(body, end).split(|&byte| !is_base64(byte)).any(|run| run.len() >= 4)
}
