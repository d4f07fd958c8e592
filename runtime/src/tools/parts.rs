//! Cuts a long text into parts that are read one by one.

use std::ops::Range;

use flyball_policies::scan::{Cuts, Scanner};

/// The most text in one result. It leaves room for notes and for the marks around untrusted text.
const PART_BYTES: usize = 40_000;

/// Splits `text` into parts. Only the text decides where, so no arguments can cut a secret in two.
pub(super) fn parts(scanner: &Scanner, text: &str) -> Vec<Range<usize>> {
    let from =
        |start| (start < text.len()).then(|| start..part_end(scanner, text, start, PART_BYTES));
    std::iter::successors(from(0), |last| from(last.end)).collect()
}

/// What is shown of `part`. A value that only an earlier part gives away, as a table's header does, is left out.
pub(super) fn part_text(scanner: &Scanner, text: &str, part: Range<usize>) -> String {
    Cuts::new(scanner, text, 0..part.end).excerpt(part)
}

/// Finds the end of a part of up to `size` bytes from `start`, preferably after a line or a word.
pub(super) fn part_end(scanner: &Scanner, text: &str, start: usize, size: usize) -> usize {
    let most = text.floor_char_boundary(start + size);
    if most == text.len() {
        return most;
    }
    let half = text.floor_char_boundary(start + size / 2);
    let gap = ['\n', ' '].into_iter().find_map(|gap| text[half..most].rfind(gap));
    let end = gap.map_or(most, |at| half + at + 1);
    let cuts = Cuts::new(scanner, text, half..end);
    // A value that fills the whole part is better given whole than cut.
    cuts.before(end, start).or_else(|| cuts.after(end, text.len())).unwrap_or(text.len())
}
