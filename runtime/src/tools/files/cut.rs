//! Finds safe places to cut a result. Half a secret would not be recognised, and so not redacted.

use std::ffi::OsStr;

/// The most text in one result. With its closing notes, which name no long path, a result stays
/// under 50,000 bytes.
pub(super) const PAGE_BYTES: usize = 48_000;

/// How far a cut moves in search of a gap. Tokens with many claims run to a few kilobytes.
const REACH: usize = 4096;

/// The nearest gap in a line at or before `at`, or failing that the nearest character.
pub(super) fn gap_before(line: &str, at: usize) -> usize {
    let at = line.floor_char_boundary(at);
    nearest_gap(line, (at.saturating_sub(REACH)..=at).rev()).unwrap_or(at)
}

/// The nearest gap in a line at or after `at`, or failing that the nearest character.
pub(super) fn gap_after(line: &str, at: usize) -> usize {
    let at = line.floor_char_boundary(at);
    nearest_gap(line, at..=line.len().min(at + REACH)).unwrap_or(at)
}

/// Whether a line can be cut here without splitting a word.
pub(super) fn is_gap(line: &str, at: usize) -> bool {
    is_space(line, at) || follows_punctuation(line, at)
}

fn nearest_gap(line: &str, places: impl Iterator<Item = usize> + Clone) -> Option<usize> {
    // A password may hold a comma, so a space close by is the better gap.
    let close = places.clone().take(200).find(|&at| is_space(line, at));
    close.or_else(|| places.clone().find(|&at| is_gap(line, at)))
}

/// Whether a word starts here, other than the value of a setting or a further group of digits.
fn is_space(line: &str, at: usize) -> bool {
    let (before, after) = line.as_bytes().split_at(at);
    let (Some(last), Some(next)) = (before.last(), after.first()) else { return true };
    if !last.is_ascii_whitespace() || next.is_ascii_whitespace() {
        return false;
    }
    let word = before.trim_ascii_end();
    let joined = |end: &u8| {
        b"=:".contains(end) || (next.is_ascii_digit() && (end.is_ascii_digit() || *end == b')'))
    };
    !(b"=:".contains(next) || word.last().is_some_and(joined) || word.ends_with(b"earer"))
}

fn follows_punctuation(line: &str, at: usize) -> bool {
    line.as_bytes()[..at].last().is_some_and(|last| b",;{}<>".contains(last))
}

/// Puts a name on one line, so that it cannot pass for further lines of a result.
pub(super) fn one_line(name: &OsStr) -> String {
    let name = flyball_actors::os::with_slashes(name.as_ref());
    if name.contains(char::is_control) { format!("{name:?}") } else { name }
}
