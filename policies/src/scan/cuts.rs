//! Where a text may be cut. Half a secret, or a password without its name, is not recognised, and
//! so would not be redacted.

use std::ops::Range;

use super::kind::Finding;
use super::scanner::Scanner;

/// A distance in bytes that is longer than any finding.
const WINDOW: usize = 17 * 1024;
/// The amounts of text on either side of a value that are tried, to learn how much context its detection needs.
const MARGINS: [(usize, usize); 7] =
    [(0, 0), (16, 0), (16, 16), (48, 16), (96, 48), (256, 128), (512, 512)];
const WIDEST_MARGIN: usize = 512;
const LONGEST_HEADER: usize = 2048;
const LONGEST_ESCAPE: usize = 32;

/// The findings in and around one part of a text.
pub struct Cuts<'a> {
    scanner: &'a Scanner,
    text: &'a str,
    findings: Vec<Finding>,
}

impl<'a> Cuts<'a> {
    /// Prepares for cuts within `part` of `text`. The work does not depend on the text's length.
    pub fn new(scanner: &'a Scanner, text: &'a str, part: Range<usize>) -> Self {
        let start = text.floor_char_boundary(part.start.saturating_sub(WINDOW));
        let end = text.ceil_char_boundary(part.end.saturating_add(WINDOW));
        // The first line may be the header of a table, which gives away a column however far down.
        let header = text[..text.floor_char_boundary(start.min(LONGEST_HEADER))]
            .split_inclusive('\n')
            .next();
        let header = header.filter(|line| line.ends_with('\n')).unwrap_or_default();
        let found = match header {
            "" => scanner.find(&text[start..end]),
            _ => scanner.find(&[header, &text[start..end]].concat()),
        };
        let place = |at: usize| start + at.saturating_sub(header.len());
        let inside = found.into_iter().filter(|it| it.end > header.len());
        let findings =
            inside.map(|it| Finding::new(it.kind, place(it.start), place(it.end))).collect();
        Self { scanner, text, findings }
    }

    /// What a cut at `at` would split: a value with the words that give it away.
    pub fn around(&self, at: usize) -> Option<Range<usize>> {
        let first = self.findings.partition_point(|found| found.end + WIDEST_MARGIN <= at);
        let near = self.findings[first..].iter().take_while(|it| it.start < at + WIDEST_MARGIN);
        near.map(|found| self.stretch(found, at)).find(|whole| whole.start < at && at < whole.end)
    }

    /// The evidence for `found`, with an escape before it if a cut at `at` would leave half of that:
    /// the `31m` of a colour code reads as part of the value's word.
    fn stretch(&self, found: &Finding, at: usize) -> Range<usize> {
        let whole = self.evidence(found);
        if !(at + 1..at + LONGEST_ESCAPE).contains(&whole.start) {
            return whole;
        }
        let is_known_from = |start: &usize| {
            let rest = self.text.get(*start..whole.end);
            rest.is_some_and(|rest| holds(&self.scanner.find(rest), *start, found))
        };
        let start = (at.saturating_sub(LONGEST_ESCAPE)..=at).rfind(is_known_from);
        start.unwrap_or(whole.start)..whole.end
    }

    /// The last place at or before `at`, and after `least`, where the text may be cut.
    pub fn before(&self, mut at: usize, least: usize) -> Option<usize> {
        while let Some(whole) = self.around(at).filter(|_| at > least) {
            at = whole.start;
        }
        (at > least).then_some(at)
    }

    /// The first place at or after `at`, and before `most`, where the text may be cut.
    pub fn after(&self, mut at: usize, most: usize) -> Option<usize> {
        while let Some(whole) = self.around(at).filter(|_| at < most) {
            at = whole.end;
        }
        (at < most).then_some(at)
    }

    /// `part` of the text, with each value blanked that a scan of that part alone would miss.
    ///
    /// This is for where a cut cannot move, and it holds wherever the cuts fall.
    pub fn excerpt(&self, part: Range<usize>) -> String {
        let first = self.findings.partition_point(|found| found.end <= part.start);
        let inside = self.findings[first..].iter().take_while(|found| found.start < part.end);
        let shown = &self.text[part.clone()];
        let mut alone = None;
        let (mut excerpt, mut next) = (String::new(), part.start);
        for found in inside {
            let alone = alone.get_or_insert_with(|| self.scanner.find(shown));
            if !holds(alone, part.start, found) {
                excerpt += &self.text[next..found.start.max(next)];
                excerpt += &format!("[{} left out]", found.kind);
                let end = found.end.min(part.end);
                // The lines after the value keep their numbers.
                excerpt.extend(self.text[found.start.max(next).min(end)..end].matches('\n'));
                next = end;
            }
        }
        excerpt + &self.text[next..part.end]
    }

    /// The least stretch in which `found` is still found.
    fn evidence(&self, found: &Finding) -> Range<usize> {
        let line_start = self.text[..found.start].bytes().rev().take(WIDEST_MARGIN);
        let line_start = found.start - line_start.take_while(|byte| *byte != b'\n').count();
        let line_end = self.text[found.end..].bytes().take(WIDEST_MARGIN);
        let line_end = found.end + line_end.take_while(|byte| *byte != b'\n').count();
        let widened = |(before, after): (usize, usize), line: Range<usize>| {
            let start = found.start.saturating_sub(before).max(line.start);
            let end = (found.end + after).min(line.end);
            self.text.floor_char_boundary(start)..self.text.ceil_char_boundary(end)
        };
        let in_line = MARGINS.map(|margins| widened(margins, line_start..line_end));
        let beyond = MARGINS.map(|margins| widened(margins, 0..self.text.len()));
        let mut tried = in_line.into_iter().chain(beyond);
        tried
            .find(|part| holds(&self.scanner.find(&self.text[part.clone()]), part.start, found))
            .unwrap_or_else(|| found.range())
    }
}

/// Whether one of `findings`, which count from `offset`, covers all of `wanted`.
fn holds(findings: &[Finding], offset: usize, wanted: &Finding) -> bool {
    let next = findings.get(findings.partition_point(|found| offset + found.end < wanted.end));
    next.is_some_and(|found| offset + found.start <= wanted.start)
}
