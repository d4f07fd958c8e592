//! Secrets in a column of a table, which only its header names: CSV, TSV, and what SQL clients print.

use std::ops::Range;

use super::name::{NameStrength, strength_of};
use super::setting::column_secret;
use super::shape::{has_digit, has_letter};
use crate::scan::kind::Finding;
use crate::scan::text::{ScanText, is_base64_url};

const DELIMITERS: &[u8] = b",;\t|";
/// How far the start of a header may lie before the secret's name.
const HEADER_REACH: usize = 480;
const LONGEST_ROW: usize = 8192;
const LONGEST_TITLE: usize = 64;
/// How many lines in a row may be something else, such as a diff's hunk header or the note on a cut.
pub(super) const MAX_STRAYS: usize = 3;

/// A table whose rows are being read.
#[derive(Debug)]
pub(in crate::scan) struct Table {
    /// Where the next row starts.
    pub(in crate::scan) next: usize,
    delimiter: u8,
    width: usize,
    secrets: Vec<(usize, NameStrength)>,
    prefix: Prefix,
    /// Whether the table is the content of a JSON string, so that its line breaks are escaped.
    escaped: bool,
    strays: usize,
    /// Whether the last line had as many cells as the header.
    was_whole: bool,
}

/// A line below a table's header.
pub(in crate::scan) struct Row {
    pub(in crate::scan) found: Vec<Finding>,
    is_whole: bool,
    next: usize,
}

/// What `grep -n`, `cat -n`, `git blame` or a diff has put before each line.
#[derive(Clone, Copy, Debug, Default)]
struct Prefix {
    /// The byte that ends it, and how often it has that byte.
    stop: u8,
    stops: usize,
    /// Whether a diff's sign or a space follows.
    has_sign: bool,
}

impl Prefix {
    fn of(first_cell: &[u8]) -> Self {
        let numbered =
            first_cell.windows(2).rposition(|it| it[0].is_ascii_digit() && it[1] == b'-');
        let last = first_cell.iter().rposition(|byte| b":\t>)]|".contains(byte));
        let (prefix, title) =
            first_cell.split_at(last.max(numbered.map(|at| at + 1)).map_or(0, |at| at + 1));
        let stop = prefix.last().copied().unwrap_or_default();
        let stops = memchr::memchr_iter(stop, prefix).count();
        Self { stop, stops, has_sign: matches!(title, [b'+' | b'-' | b' ', ..]) }
    }

    fn length_in(self, cell: &[u8]) -> usize {
        let rest =
            cell.splitn(self.stops + 1, |byte| *byte == self.stop).last().unwrap_or_default();
        let sign = self.has_sign && matches!(rest, [b'+' | b'-' | b' ', ..]);
        cell.len() - rest.len() + usize::from(sign)
    }
}

impl Table {
    /// The table in whose header a word starts at `at`, if one of its columns holds secrets.
    pub(in crate::scan) fn headed_at(text: &ScanText, at: usize) -> Option<Self> {
        let delimiter = delimiter_beside(text, at)?;
        let line = text.run_back(at, HEADER_REACH, |byte| byte != b'\n');
        let before = text.slice(line, at);
        let opening = [&b"\\n"[..], b":\"", b": \""].into_iter().filter_map(|mark| {
            memchr::memmem::rfind(before, mark).map(|found| line + found + mark.len())
        });
        let in_string = opening.max().and_then(|start| Self::read(text, start, delimiter, true));
        in_string.or_else(|| Self::read(text, line, delimiter, false)).or_else(|| {
            // Git repeats a table's header at the end of a hunk's own, where no row starts with a letter.
            let mark = memchr::memmem::rfind(before, b" @@ ")?;
            let start = line + mark + " @@ ".len();
            let table = Self::read(text, start, delimiter, true)
                .or_else(|| Self::read(text, start, delimiter, false))?;
            Some(Self { prefix: Prefix { has_sign: true, ..table.prefix }, ..table })
        })
    }

    fn read(text: &ScanText, start: usize, delimiter: u8, escaped: bool) -> Option<Self> {
        let (mut titles, mut prefix) = (Vec::new(), Prefix::default());
        let (mut at, mut is_indented, mut is_spaced) = (start, false, false);
        let next = loop {
            let (mut cell, next_row) = cell(text, at, delimiter, escaped, at + HEADER_REACH);
            at = cell.end + 1 + usize::from(text.at(cell.end) == b'\\');
            if titles.is_empty() {
                prefix = Prefix::of(text.slice(cell.start, cell.end));
                cell.start += prefix.length_in(text.slice(cell.start, cell.end));
                is_indented = text.at(cell.start) == b' ' || text.at(start) == b'\t';
            } else if delimiter != b'|' {
                // A list in a program is indented and has a space after each comma, or a comma at its end.
                let has_space = text.at(cell.start) == b' ';
                is_spaced |= has_space;
                let is_unnamed = content(text, cell.clone()).is_empty();
                let has_word = || {
                    titles.iter().any(|it: &Range<usize>| has_letter(text.slice(it.start, it.end)))
                };
                if (is_indented && has_space)
                    || (is_unnamed && (is_indented || is_spaced || !has_word()))
                {
                    return None;
                }
            }
            let title = content(text, cell);
            if title.len() > LONGEST_TITLE
                || at - start > LONGEST_ROW
                || !is_title(text.slice(title.start, title.end))
            {
                return None;
            }
            titles.push(title);
            if let Some(next) = next_row {
                break next;
            }
        };
        if escaped && text.back(next, 1) != b'n' {
            return None;
        }
        // With padding, only a rule below it tells a header from a row, or from an expression.
        if delimiter == b'|' && text.slice(start, next).windows(2).any(|pair| pair == b" |") {
            let below = text.slice(next, text.run(next, 200, |byte| byte != b'\n'));
            memchr::memmem::find(below, b"---")?;
        }
        let width = titles.len();
        // One word after a tab is an indented line.
        let words = titles.iter().filter(|it| has_letter(text.slice(it.start, it.end))).count();
        if delimiter == b'\t' && words < 2 {
            return None;
        }
        let strengths = titles.into_iter().map(|title| strength_of(text, title)).enumerate();
        let secrets: Vec<_> = strengths.filter_map(|(at, it)| Some((at, it?))).collect();
        let table =
            Self { next, delimiter, width, secrets, prefix, escaped, strays: 0, was_whole: true };
        (width > 1 && !table.secrets.is_empty()).then_some(table)
    }

    /// Reads the next line.
    pub(in crate::scan) fn row(&self, text: &ScanText) -> Row {
        let (mut found, mut at, mut column) = (Vec::new(), self.next, 0);
        loop {
            let (mut cell, next) =
                cell(text, at, self.delimiter, self.escaped, self.next + LONGEST_ROW);
            at = cell.end + 1 + usize::from(text.at(cell.end) == b'\\');
            if let Some(&(_, name)) = self.secrets.iter().find(|(it, _)| *it == column) {
                if column == 0 {
                    cell.start += self.prefix.length_in(text.slice(cell.start, cell.end));
                }
                found.extend(column_secret(text, name, content(text, cell)));
            }
            column += 1;
            if let Some(next) = next {
                // A tool's note in brackets may have as many commas as a row.
                let line = text.slice(self.next, next).trim_ascii_end();
                let is_note = line.starts_with(b"[") && line.ends_with(b"]");
                let is_whole = column == self.width && !is_note;
                // A row may leave out its last cells. Such a line may also be prose, so only a clear secret counts.
                let may_be_short =
                    (2..self.width).contains(&column) && self.strays == 0 && !is_note;
                let is_clear = |it: &Finding| {
                    let value = text.slice(it.start, it.end);
                    has_digit(value) && has_letter(value) && !value.contains(&b' ')
                };
                found.retain(|it| is_whole || (may_be_short && is_clear(it)));
                return Row { found, is_whole, next };
            }
        }
    }

    /// Whether the last line that was read is a whole row, and so no header of another table.
    pub(in crate::scan) fn was_in_row(&self) -> bool {
        self.was_whole
    }

    /// Moves past `row`. Returns whether the table may go on there.
    pub(in crate::scan) fn pass(&mut self, row: &Row) -> bool {
        let has_moved = row.next > self.next;
        self.strays = if row.is_whole || !row.found.is_empty() { 0 } else { self.strays + 1 };
        (self.next, self.was_whole) = (row.next, row.is_whole);
        has_moved && self.strays <= MAX_STRAYS
    }
}

/// Whether `title` is words, such as `Cost ($)`, and no piece of a program.
fn is_title(title: &[u8]) -> bool {
    let count = |wanted| memchr::memchr_iter(wanted, title).count();
    title.iter().all(|byte| is_base64_url(*byte) || b" ./()#$%?&'".contains(byte) || *byte > 127)
        && count(b'(') == count(b')')
        && count(b'(') == memchr::memmem::find_iter(title, b" (").count()
        && !matches!(title, [b'$' | b'&' | b'\'' | b'%', b'A'..=b'z', ..] | [b'#', b' ', ..])
}

/// The delimiter after the title that holds `at`, or before it if it is the last of its line.
fn delimiter_beside(text: &ScanText, at: usize) -> Option<u8> {
    let is_filler = |byte| b"\" ".contains(&byte);
    let end = text.run(at, LONGEST_TITLE, is_base64_url);
    let end = text.run(text.after(end, "\\\"").unwrap_or(end), LONGEST_TITLE, is_filler);
    let delimiter = match text.at(end) {
        b'\\' if text.at(end + 1) == b't' => b'\t',
        b'\n' | b'\r' | b'\\' => {
            let in_title = |byte| is_base64_url(byte) || is_filler(byte);
            let start = text.run_back(at, LONGEST_TITLE, in_title);
            match (text.back(start, 1), text.at(start)) {
                (b'\\', b't') => b'\t',
                (b'\\', b'"') => text.back(start, 2),
                (byte, _) => byte,
            }
        }
        byte @ (b',' | b';') if text.at(end + 1) < b' ' => {
            let start = text.run_back(at, LONGEST_TITLE, |it| is_base64_url(it) || it == b'"');
            Some(byte).filter(|it| text.back(start, 1) == *it)?
        }
        byte => byte,
    };
    DELIMITERS.contains(&delimiter).then_some(delimiter)
}

/// The cell at `start`, and where the next line starts if the cell is the last of its own.
fn cell(
    text: &ScanText,
    start: usize,
    delimiter: u8,
    escaped: bool,
    most: usize,
) -> (Range<usize>, Option<usize>) {
    let (mut end, mut quoted) = (start, false);
    loop {
        let next = match text.at(end) {
            _ if text.ends_at(end) => end,
            b'\n' => end + 1,
            byte if end >= most && byte & 0xC0 != 0x80 => end,
            b'\\' if escaped && text.at(end + 1) == b'n' => end + 2,
            b'\\' if escaped && delimiter == b'\t' && text.at(end + 1) == b't' => {
                return (start..end, None);
            }
            b'"' if escaped && text.back(end, 1) != b'\\' => end + 1,
            byte if byte == delimiter && !quoted => return (start..end, None),
            byte => {
                quoted ^= byte == b'"'
                    && (quoted || b"\"\\:\t+- ".contains(&text.back(end, 1)) || end == start);
                end += 1;
                continue;
            }
        };
        return (start..end, Some(next));
    }
}

/// `cell` without its padding and its quotes.
fn content(text: &ScanText, cell: Range<usize>) -> Range<usize> {
    let whole = text.slice(cell.start, cell.end);
    let padded = whole.strip_suffix(b"\\r").unwrap_or(whole).trim_ascii_end();
    let bare = padded.trim_ascii_start();
    let start = cell.start + padded.len() - bare.len();
    let quote = match bare {
        [b'"', .., b'"'] => 1,
        [b'\\', b'"', .., b'\\', b'"'] => 2,
        _ => 0,
    };
    start + quote..start + bare.len() - quote
}
