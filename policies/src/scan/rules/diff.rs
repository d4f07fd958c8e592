//! Secrets in a diff, where a removed line stands between a value and the words that give it away.

use super::margin::{line_break, line_end, line_start};
use super::name::NameStrength;
use super::setting::fits_column;
use crate::scan::kind::{Finding, FindingKind};
use crate::scan::text::ScanText;

/// How many lines of one change are read.
const MAX_LINES: usize = 24;

/// Whether `at` lies in a line that a diff marks with `sign`.
pub(super) fn is_marked(text: &ScanText, at: usize, sign: u8) -> bool {
    line_start(text, at).is_some_and(|start| text.at(start) == sign)
}

/// If `old` is in a removed line, adds the values of the added lines that differ from that line only in it.
pub(in crate::scan) fn replacements(text: &ScanText, old: Finding, found: &mut Vec<Finding>) {
    let is_secret =
        matches!(old.kind, FindingKind::Password | FindingKind::ApiKey | FindingKind::AwsSecret);
    let start = is_secret.then(|| line_start(text, old.start)).flatten();
    let Some(start) = start.filter(|&it| it < old.start && text.at(it) == b'-') else { return };
    let mut end = line_end(text, old.end);
    let (before, after) = (text.slice(start + 1, old.start), text.slice(old.end, end));
    for _ in 0..MAX_LINES {
        let Some(line) = line_break(text, end).filter(|&it| b"+-\\".contains(&text.at(it))) else {
            return;
        };
        end = line_end(text, line);
        let added = text.slice(line, end).strip_prefix(b"+");
        let value = added.and_then(|it| it.strip_prefix(before)?.strip_suffix(after));
        let is_alike = |value: &&[u8]| {
            !value.contains(&b' ') || text.slice(old.start, old.end).contains(&b' ')
        };
        if value.filter(is_alike).is_some_and(|it| fits_column(NameStrength::Password, it)) {
            found.push(Finding::new(old.kind, line + 1 + before.len(), end - after.len()));
        }
    }
}
