//! Moves from line to line in a text whose lines another program may have numbered or marked.

use crate::scan::text::{ScanText, is_digit};

const LONGEST_MARGIN: usize = 200;
/// The most bytes of blanks, line breaks and comments between two words.
const LONGEST_GAP: usize = 1024;

/// What stands before each line of a text. A diff's sign counts as indentation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Margin {
    None,
    /// `git blame`
    Blame,
    /// `cat -n`
    Count,
    /// `grep -n`, with or without a path
    Number,
    /// `grep -H`, with the length of the path and its colon
    Path(usize),
    /// This many signs and spaces, where they must not count as indentation
    Signs(usize),
}

/// Where the words of a line start, and how far they are indented.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub(super) start: usize,
    pub(super) indent: usize,
}

impl Margin {
    /// The margin of the line that holds `at`, and that line.
    pub(super) fn of(text: &ScanText, at: usize) -> (Self, Line) {
        let start = line_start(text, at).unwrap_or(at.saturating_sub(2 * LONGEST_MARGIN));
        let word = text.slice(start, text.run(start, at - start, |it| it > b' ' && it != b':'));
        let is_path = start + word.len() < at
            && text.at(start + word.len()) == b':'
            && !word.iter().any(|byte| b"\"'".contains(byte));
        let stands = |it: &Self| it.end(text, start, at - start).is_some();
        let margin = [Self::Blame, Self::Count, Self::Number].into_iter().find(stands);
        let margin =
            margin.unwrap_or(if is_path { Self::Path(word.len() + 1) } else { Self::None });
        (margin, margin.line(text, start))
    }

    /// The end of this margin in the line at `start`, if the first `most` bytes hold it.
    fn end(self, text: &ScanText, start: usize, most: usize) -> Option<usize> {
        let most = most.min(LONGEST_MARGIN);
        match self {
            Self::None => Some(start),
            Self::Signs(length) => Some(text.run(start, length, |byte| b"+-> ".contains(&byte))),
            Self::Path(length) => {
                let end = text.run(start, length, |byte| byte > b' ');
                (end == start + length && b":-".contains(&text.at(end - 1))).then_some(end)
            }
            Self::Count => {
                let number = text.run(start, most.min(8), |byte| byte == b' ');
                let end = text.run(number, most.min(12), is_digit);
                text.after_any(end, &["\t", "\\t"]).filter(|_| end > number)
            }
            Self::Number => {
                let is_joint = |byte| b":-".contains(&byte);
                let word = start..text.run(start, most, |byte| byte > b' ' && byte != b'\\');
                let ends_number = |&at: &usize| {
                    let number = text.run_back(at, at - start, is_digit);
                    number < at
                        && is_joint(text.at(at))
                        && (number == start || text.back(number, 1) == text.at(at))
                };
                // A path may hold `-12-` too, so a number between colons comes first.
                let mut ends = word.filter(ends_number);
                let end = ends.clone().find(|&at| text.at(at) == b':').or_else(|| ends.next());
                end.map(|at| at + 1)
            }
            Self::Blame => {
                let id = text.run(start, most, |byte| byte.is_ascii_hexdigit() || byte == b'^');
                if id < start + 7 || text.at(id) != b' ' {
                    return None;
                }
                let line = id..text.run(id, most - (id - start), |byte| byte != b'\n');
                let mut ends = line.filter(|&at| is_digit(text.back(at, 1)));
                ends.find_map(|at| text.after(at, ") "))
            }
        }
    }

    /// Where the line at `start` goes on after its margin, if it has one.
    pub(super) fn skip(self, text: &ScanText, start: usize) -> usize {
        self.end(text, start, LONGEST_MARGIN).unwrap_or(start)
    }

    fn line(self, text: &ScanText, start: usize) -> Line {
        let own = self.skip(text, start);
        let mut start = text.run(own, 1, |byte| b"+->".contains(&byte));
        start = text.run(start, LONGEST_MARGIN, |byte| b" \t".contains(&byte));
        start = text.after(start, "- ").unwrap_or(start);
        Line { start, indent: start - own }
    }

    /// The next line below `at` that is neither empty nor a comment.
    pub(super) fn next_line(self, text: &ScanText, at: usize) -> Option<Line> {
        let mut end = at;
        while end - at < LONGEST_GAP {
            let line = self.line(text, line_break(text, line_end(text, end))?);
            end = line.start;
            if text.at(end) != b'#' && line_break(text, end).is_none() {
                return Some(line);
            }
        }
        None
    }

    /// The start of the next word from `at` on, past blanks, line breaks and comments.
    pub(super) fn next_word(self, text: &ScanText, at: usize) -> usize {
        let mut end = text.skip_blanks(at);
        while end - at < LONGEST_GAP {
            if text.after_any(end, &["-- ", "# ", "// "]).is_some() {
                end = line_end(text, end);
            }
            let Some(start) = line_break(text, end) else { break };
            let own = self.skip(text, start);
            end = text.after(own, "-- ").map_or_else(|| self.line(text, start).start, |_| own);
        }
        end
    }
}

/// The start of the line that holds `at`, if that is near.
pub(super) fn line_start(text: &ScanText, at: usize) -> Option<usize> {
    let starts_line = |&at: &usize| text.back(at, 1) == b'\n' || text.before(at, 2) == b"\\n";
    (at.saturating_sub(2 * LONGEST_MARGIN)..=at).rfind(starts_line)
}

/// The end of the line above, if the first word of its own line starts at `at`.
pub(super) fn end_above(text: &ScanText, at: usize) -> Option<usize> {
    let start = line_start(text, at).filter(|_| Margin::of(text, at).1.start == at)?;
    (start.saturating_sub(4)..start).find(|&end| line_break(text, end) == Some(start))
}

/// The end of the line break at `at`, which may be escaped as in a JSON string.
pub(super) fn line_break(text: &ScanText, at: usize) -> Option<usize> {
    text.after_any(at, &["\n", "\r\n", "\\n", "\\r\\n"])
}

/// The end of the line that holds `at`, or of as much of it as is read.
pub(super) fn line_end(text: &ScanText, at: usize) -> usize {
    let ends = |&end: &usize| text.ends_at(end) || line_break(text, end).is_some();
    (at..at + LONGEST_GAP).find(ends).unwrap_or(at + LONGEST_GAP)
}
