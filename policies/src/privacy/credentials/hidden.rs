//! Learns the lines of a file that is hidden, but of which git can print a copy.

use super::{Credentials, lines, secrecy};
use crate::scan::{MatchContext, generated_parts};

/// A shorter run of printable bytes in a binary file is mostly chance.
const SHORTEST_RUN: usize = 6;

/// The trimmed lines of a text file, or the runs of printable bytes that `strings` finds in a binary one.
pub fn lines_of(content: &[u8]) -> Vec<String> {
    let mut found = Vec::new();
    for text in lines::decodings(content) {
        let pieces: Vec<_> = if text.contains('\0') {
            let runs = text.split(|it: char| it.is_control() || it == char::REPLACEMENT_CHARACTER);
            runs.filter(|it| it.len() >= SHORTEST_RUN).collect()
        } else {
            text.lines().collect()
        };
        let pieces = pieces.into_iter().map(str::trim);
        found.extend(pieces.filter(|it| it.contains(char::is_alphanumeric)).map(str::to_owned));
    }
    found
}

impl Credentials {
    /// Adds one of the [`lines_of`] a hidden file. A short line is hidden only where it ends a line.
    pub fn add_hidden_line(&mut self, line: &str) {
        let context = match line.len() {
            _ if secrecy::is_common(line) => return,
            ..4 => MatchContext::Alone,
            4..24 => MatchContext::Line(String::new()),
            _ => MatchContext::Anywhere,
        };
        self.insert(line, context);
        generated_parts(line).for_each(|part| self.add_secret(part));
    }
}
