//! Secrets in the rows of SQL's `INSERT` and `COPY`, whose columns the statement or an earlier
//! `CREATE TABLE` names.

use std::collections::VecDeque;
use std::ops::Range;

use super::margin::{Margin, line_break};
use super::name::{NameStrength, strength_of};
use super::setting::column_secret;
use super::shape::{is_among, mentions};
use super::table::MAX_STRAYS;
use crate::scan::kind::Finding;
use crate::scan::text::{ScanText, is_digit, is_word};

/// The most bytes in a list of columns, and in one cell.
const LONGEST: usize = 16 * 1024;
const DEEPEST: usize = 4;
/// How many of the latest tables with a column of secrets are remembered.
const MAX_TABLES: usize = 256;
/// These start an item of `CREATE TABLE` that is no column.
const CONSTRAINTS: &str = "constraint primary foreign unique check index fulltext";

/// The place of each column that holds secrets, and the strength of its name.
type Columns = Vec<(usize, NameStrength)>;

/// What a statement says of the text that follows it.
pub(in crate::scan) enum Statement {
    Table(Vec<u8>, Columns),
    Rows(Rows),
}

/// The rows of one statement, which are read a cell at a time.
#[derive(Clone, Debug)]
pub(in crate::scan) struct Rows {
    /// Where the next cell starts.
    pub(in crate::scan) next: usize,
    column: usize,
    secrets: Columns,
    margin: Margin,
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// The tuples of an `INSERT`.
    Tuples,
    /// The lines of a `COPY`.
    Lines,
    /// Such lines in a JSON string, where their ends and their tabs are escaped.
    EscapedLines,
}

/// The tables that a text has defined so far.
#[derive(Debug, Default)]
pub(in crate::scan) struct Tables(VecDeque<(Vec<u8>, Columns)>);

impl Tables {
    pub(in crate::scan) fn define(&mut self, name: Vec<u8>, secrets: Columns) {
        self.0.retain(|(known, _)| *known != name);
        self.0.truncate(MAX_TABLES - 1);
        self.0.push_front((name, secrets));
    }

    /// The statement whose `INSERT`, `INTO`, `TABLE` or `COPY` is at `at`, if it has a column of secrets.
    pub(in crate::scan) fn statement(&self, text: &ScanText, at: usize) -> Option<Statement> {
        let follows = |most, words| mentions(text.before(at, most), words);
        if let Some(end) = text.after_any(at, &["into"]) {
            follows(18, "insert replace").then(|| self.insert(text, end))?
        } else if let Some(end) = text.after(at, "INSERT [") {
            // SQL Server's scripts leave out `INTO`.
            self.insert(text, end - 1)
        } else if let Some(end) = text.after_any(at, &["table"]) {
            follows(24, "create").then(|| create(text, end))?
        } else {
            copy(text, text.after(at, "COPY ")?)
        }
    }

    fn insert(&self, text: &ScanText, at: usize) -> Option<Statement> {
        let margin = Margin::of(text, at).0;
        let (table, mut at) = name(text, margin, at)?;
        let secrets = if text.at(at) == b'(' {
            let (secrets, end) = columns(text, margin, at)?;
            at = end;
            secrets
        } else {
            self.0
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(text.slice(table.start, table.end)))?
                .1
                .clone()
        };
        // A program may join the statement from several strings.
        for _ in 0..2 {
            let is_glue = |byte| b"\"'+. ".contains(&byte);
            at = margin.next_word(text, text.run(at, 16, is_glue));
        }
        at = text.run(at, 1, |byte| byte == b'"');
        at = text.after_any(at, &["overriding system value "]).unwrap_or(at);
        let open = margin.next_word(text, text.after_any(at, &["values", "value"])?);
        let next = text.after(open, "(")?;
        Some(Statement::Rows(Rows { next, column: 0, secrets, margin, form: Form::Tuples }))
    }
}

fn create(text: &ScanText, at: usize) -> Option<Statement> {
    let margin = Margin::of(text, at).0;
    let (table, open) = name(text, margin, text.after_any(at, &[" if not exists"]).unwrap_or(at))?;
    let (secrets, _) = columns(text, margin, open)?;
    Some(Statement::Table(text.slice(table.start, table.end).to_ascii_lowercase(), secrets))
}

fn copy(text: &ScanText, at: usize) -> Option<Statement> {
    let (margin, first) = Margin::of(text, at);
    let (secrets, end) = columns(text, margin, name(text, margin, at)?.1)?;
    let end = text.after_any(end, &[" from stdin;"])?;
    let line = line_break(text, end)?;
    let form = if text.at(end) == b'\\' { Form::EscapedLines } else { Form::Lines };
    // A diff's sign stands before each row as it does before the statement.
    let has_sign = margin == Margin::None && first.indent > 0;
    let margin = if has_sign { Margin::Signs(first.indent) } else { margin };
    let next = margin.skip(text, line);
    Some(Statement::Rows(Rows { next, column: 0, secrets, margin, form }))
}

/// The last part of the name that follows `at`, and the start of the word after it.
fn name(text: &ScanText, margin: Margin, at: usize) -> Option<(Range<usize>, usize)> {
    let is_quote = |byte| b"\"`[]".contains(&byte);
    let start = margin.next_word(text, at);
    let mut end = start;
    while end - start < 200 {
        end += match text.at(end) {
            b'\\' if text.at(end + 1) == b'"' => 2,
            byte if is_word(byte) || is_quote(byte) || byte == b'.' || byte > 127 => 1,
            _ => break,
        };
    }
    let last = text.run_back(end, end - start, |byte| is_quote(byte) || byte == b'\\');
    let first = text.run_back(last, last - start, |byte| is_word(byte) || byte > 127);
    (first < last).then(|| (first..last, margin.next_word(text, end)))
}

/// The columns of secrets in the list that opens at `open`, if there are any, and the list's end.
fn columns(text: &ScanText, margin: Margin, open: usize) -> Option<(Columns, usize)> {
    let (mut secrets, mut column, mut at) = (Vec::new(), 0, text.after(open, "(")?);
    while at - open < LONGEST {
        let (title, rest) = name(text, margin, at)?;
        if !is_among(text.slice(title.start, title.end), CONSTRAINTS) {
            let strength = strength_of(text, title).filter(|it| *it != NameStrength::Weak);
            secrets.extend(strength.map(|it| (column, it)));
            column += 1;
        }
        let (_, end) = cell(text, margin, rest, 512)?;
        at = end + 1;
        if text.at(end) == b')' {
            return (!secrets.is_empty()).then_some((secrets, at));
        }
    }
    None
}

/// The first literal in the cell at `start`, and the comma or bracket that ends the cell within `most` bytes.
fn cell(
    text: &ScanText,
    margin: Margin,
    start: usize,
    most: usize,
) -> Option<(Option<Range<usize>>, usize)> {
    let first = margin.next_word(text, start);
    let (mut literal, mut depth, mut at) = (None, 0, first);
    while at - start < most {
        match text.at(at) {
            b',' | b')' if depth == 0 => {
                let is_number = text.run(first, at - first, is_digit) == at;
                return Some((literal.or(is_number.then_some(first..at)), at));
            }
            b'(' | b'[' if depth < DEEPEST => depth += 1,
            b')' | b']' => depth = depth.checked_sub(1)?,
            b'(' | b'[' | b';' | 0 => break,
            b'\'' | b'"' => {
                let content;
                (content, at) = string(text, at, start + most)?;
                literal.get_or_insert(content);
            }
            _ => {}
        }
        at = margin.next_word(text, at + 1);
    }
    None
}

/// The content of the string whose quote is at `open`, and its closing quote.
fn string(text: &ScanText, open: usize, most: usize) -> Option<(Range<usize>, usize)> {
    let (quote, is_escaped) = (text.at(open), text.back(open, 1) == b'\\');
    let mut at = open + 1;
    while at < most && !text.ends_at(at) {
        at += match text.at(at) {
            // Only some databases take a backslash for an escape, so `'C:\',` ends its cell.
            b'\\' if !is_escaped && text.after_any(at + 1, &["',", "')"]).is_none() => 2,
            byte if byte == quote && text.at(at + 1) == quote => 2,
            byte if byte == quote => {
                let escape = usize::from(is_escaped && text.back(at, 1) == b'\\');
                return Some((open + 1..at - escape, at));
            }
            _ => 1,
        };
    }
    None
}

impl Rows {
    /// Reads the next cell. Returns its secret, and where the cell after it starts with its column.
    pub(in crate::scan) fn cell(
        &self,
        text: &ScanText,
    ) -> (Option<Finding>, Option<(usize, usize)>) {
        let is_tuple = self.form == Form::Tuples;
        let read = if is_tuple { self.in_tuple(text) } else { self.in_line(text) };
        let (content, next) = read.unwrap_or_default();
        let name = self.secrets.iter().find(|(column, _)| *column == self.column);
        // In `'" + password + "'` a program puts the value in.
        let content = content.filter(|it| !is_tuple || !b"\"'".contains(&text.at(it.start)));
        (name.zip(content).and_then(|(&(_, name), it)| column_secret(text, name, it)), next)
    }

    /// Moves on to the cell that [`Self::cell`] gave.
    pub(in crate::scan) fn pass(&mut self, next: (usize, usize)) {
        (self.next, self.column) = next;
    }

    fn in_tuple(&self, text: &ScanText) -> Option<Cell> {
        let (content, end) = cell(text, self.margin, self.next, LONGEST)?;
        if text.at(end) == b',' {
            return Some((content, Some((end + 1, self.column + 1))));
        }
        let comma = text.after(self.margin.next_word(text, end + 1), ",");
        let first = comma.map(|end| self.margin.next_word(text, end));
        let below = |&at: &usize| Some(self.margin.next_line(text, at)?.start);
        let mut lines = std::iter::successors(first, below).take(1 + MAX_STRAYS);
        let open = lines.find_map(|at| text.after(at, "("));
        Some((content, open.map(|next| (next, 0))))
    }

    fn in_line(&self, text: &ScanText) -> Option<Cell> {
        if text.after_any(self.next, &["\\.", "\\\\."]).is_some() {
            return None;
        }
        let is_escaped = self.form == Form::EscapedLines;
        let mut end = self.next;
        while end - self.next < LONGEST {
            let next = match text.at(end) {
                _ if text.ends_at(end) => None,
                b'\t' => Some((end + 1, self.column + 1)),
                b'\\' if is_escaped && text.at(end + 1) == b't' => Some((end + 2, self.column + 1)),
                b'\\' if !is_escaped || text.at(end + 1) == b'\\' => {
                    end += 1 + usize::from(text.at(end + 1) == b'\\');
                    continue;
                }
                _ => match line_break(text, end) {
                    Some(line) => Some((self.margin.skip(text, line), 0)),
                    None => {
                        end += 1;
                        continue;
                    }
                },
            };
            return Some((Some(self.next..end), next));
        }
        None
    }
}

/// The content of a cell, and where the next starts with its column.
type Cell = (Option<Range<usize>>, Option<(usize, usize)>);
