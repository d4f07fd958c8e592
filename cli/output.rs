//! Writes to standard output and error. Control characters in text from a model or a tool are escaped here.

use std::fmt::Write as _;
use std::io::{self, Write};

use serde::Serialize;

/// Standard output, as JSON lines or for people.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    /// Prints `value` under `--json`, and otherwise `text`.
    pub(crate) fn item(self, value: &impl Serialize, text: &str) -> io::Result<()> {
        if self.json { json_line(value) } else { writeln!(io::stdout(), "{}", inert(text)) }
    }

    /// Prints one line for each of `items`. Without `--json` the columns are aligned, and an empty list prints a
    /// message.
    pub(crate) fn table<T: Serialize, const N: usize>(
        self,
        items: &[T],
        none: &str,
        header: [&str; N],
        cells: impl Fn(&T) -> [String; N],
    ) -> io::Result<()> {
        if self.json {
            return items.iter().try_for_each(json_line);
        } else if items.is_empty() {
            tell(none);
            return Ok(());
        }
        let body = items.iter().map(|item| cells(item).map(|cell| one_line(&cell)));
        let rows: Vec<_> = std::iter::once(header.map(str::to_owned)).chain(body).collect();
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(200)
        });
        rows.iter().try_for_each(|row| {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
            writeln!(io::stdout(), "{}", cells.collect::<String>().trim_end())
        })
    }
}

pub(crate) fn json_line(value: &impl Serialize) -> io::Result<()> {
    // JSON escapes only the first 32 control characters. The others can occur only in strings, so escaping them
    // is safe.
    let line = escaped(&serde_json::to_string(value)?, |c, to| write!(to, "\\u{:04x}", c as u32));
    writeln!(io::stdout(), "{line}")
}

/// Prints a line on standard error.
pub(crate) fn tell(text: &str) {
    // If standard error is closed, there is nowhere left to say so.
    _ = writeln!(io::stderr(), "{}", inert(text));
}

/// Escapes each character of `text` that could control a terminal, or reorder what it shows.
pub(crate) fn inert(text: &str) -> String {
    escaped(text, |c, to| write!(to, "{}", c.escape_default()))
}

/// Escapes `text` as [`inert`] does, and puts it on one line.
pub(crate) fn one_line(text: &str) -> String {
    inert(text).replace('\n', "\\n").replace('\t', " ")
}

/// The start of `text`, escaped and on one line.
pub(crate) fn brief(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((cut, _)) => one_line(&text[..cut]) + "…",
        None => one_line(text),
    }
}

fn escaped(text: &str, escape: impl Fn(char, &mut String) -> std::fmt::Result) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && !matches!(c, '\n' | '\t') || reorders(c) {
            // Writing to a `String` cannot fail.
            _ = escape(c, &mut safe);
        } else {
            safe.push(c);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_could_steer_a_terminal_is_written_out() {
        assert_eq!(inert("a\x1b[2J\r\u{9b}\u{202e}ü\n\tb"), "a\\u{1b}[2J\\r\\u{9b}\\u{202e}ü\n\tb");
        assert_eq!(brief("文\n文文文", 3), "文\\n文…");
    }
}
