//! Finds values that are known beforehand, each in the contexts in which it is private.
//!
//! The values are sorted, so one walk from a position finds the longest value that starts there, a
//! value whose end was cut off, and a value that a stream has yet to complete.

use std::collections::{BTreeMap, BTreeSet};

use super::builtin::Claim;
use super::kind::{Finding, FindingKind};
use super::rules::{looks_generated, placeholder};
use super::text::{ScanText, is_alnum, is_word};

/// The most bytes in one value. This bounds the work at each position of a text.
pub(crate) const LONGEST_KNOWN: usize = 512;
/// The most bytes in a name, or in the start of a line. A stream keeps only so much earlier text.
pub(crate) const LONGEST_LEAD: usize = 200;
/// A value of this length is also found inside a longer word.
const UNMISTAKABLE: usize = 12;
/// How many bytes of a value the filter looks at, which is also the least that a cut value must keep.
const FILTERED: usize = 4;
const FILTER_BITS: u32 = 18;
/// How many values with the same start are compared with a cut one.
const MAX_CUT: usize = 16;

/// Where a known value is a finding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MatchContext {
    /// Wherever it stands.
    Anywhere,
    /// On a line of its own, as `echo $NAME` prints it.
    Alone,
    /// After this name, in any syntax: `NAME=value`, `"NAME": "value"`.
    Named(String),
    /// After exactly this text, and at the end of a line.
    Line(String),
}

/// Values, each with the contexts in which it is a finding.
pub(crate) type Values = BTreeMap<String, BTreeSet<MatchContext>>;

/// Known values, ready to be searched for.
pub(super) struct KnownValues {
    values: Vec<(String, BTreeSet<MatchContext>)>,
    /// A bit for the hash of the first bytes of each value.
    filter: Vec<u64>,
    /// The first bytes of the values that are too short for the filter.
    short: [bool; 256],
}

impl KnownValues {
    /// All of `values`, and all that `earlier` knows.
    pub(super) fn new(mut values: Values, earlier: Option<&Self>) -> Self {
        for (value, contexts) in earlier.iter().flat_map(|it| &it.values) {
            values.entry(value.clone()).or_default().extend(contexts.iter().cloned());
        }
        let (mut filter, mut short) = (vec![0; 1 << (FILTER_BITS - 6)], [false; 256]);
        for value in values.keys().map(String::as_bytes) {
            if let Some(start) = value.first_chunk() {
                filter[hash(start) / 64] |= 1 << (hash(start) % 64);
            } else if let Some(&first) = value.first() {
                short[usize::from(first)] = true;
            }
        }
        Self { values: values.into_iter().collect(), filter, short }
    }

    /// Adds what can be decided from `next` on to `claims`, and moves `next` past it.
    pub(super) fn advance(
        &self,
        source: &str,
        next: &mut usize,
        complete: bool,
        claims: &mut Vec<Claim>,
    ) {
        while let Some(rest @ [first, ..]) = source.as_bytes().get(*next..) {
            // Text that was redacted before is scanned again, and must stay as it is.
            if *first == b'['
                && let Some(end) = placeholder(&ScanText::new(source), *next)
            {
                *next = end;
                continue;
            }
            let passes = |start| self.filter[hash(start) / 64] >> (hash(start) % 64) & 1 == 1;
            if !self.short[usize::from(*first)] && !rest.first_chunk().is_none_or(passes) {
                *next += 1;
                continue;
            }
            let text = ScanText::new(source);
            let end = self.end_of_value(&text, *next);
            if text.ran_out() && !complete {
                return;
            }
            claims.extend(
                end.map(|end| Claim::Found(Finding::new(FindingKind::Credential, *next, end))),
            );
            *next = end.unwrap_or(*next + 1);
        }
    }

    /// The end of the longest finding that starts at `start`.
    fn end_of_value(&self, text: &ScanText, start: usize) -> Option<usize> {
        let (mut left, mut found, mut end) = (&self.values[..], None, start);
        loop {
            let length = end - start;
            if let Some(((_, contexts), longer)) =
                left.split_first().filter(|(first, _)| first.0.len() == length)
            {
                if length > 0 && contexts.iter().any(|it| it.holds(text, start, end)) {
                    found = Some(end);
                }
                left = longer;
            }
            if left.is_empty() {
                return found;
            }
            let byte = (!text.ends_at(end)).then(|| text.at(end));
            let own = |(value, _): &(String, _)| value.as_bytes().get(length).copied();
            let from = &left[left.partition_point(|it| own(it) < byte)..];
            let matching = &from[..from.partition_point(|it| own(it) == byte)];
            if matching.is_empty() {
                let mut contexts = left.iter().take(MAX_CUT).flat_map(|(_, contexts)| contexts);
                let is_cut =
                    length >= FILTERED && contexts.any(|it| it.holds_cut(text, start, end));
                return if is_cut { Some(end) } else { found };
            }
            (left, end) = (matching, end + 1);
        }
    }
}

impl MatchContext {
    fn holds(&self, text: &ScanText, start: usize, end: usize) -> bool {
        match self {
            Self::Anywhere => {
                end - start >= UNMISTAKABLE || (text.starts_word(start) && !is_alnum(text.at(end)))
            }
            Self::Alone => text.back(start, 1) == b'\n' && matches!(text.at(end), b'\n' | b'\r'),
            Self::Named(name) => follows_name(text, start, name) && !is_word(text.at(end)),
            Self::Line(lead) => follows(text, start, lead) && ends_line(text, end),
        }
    }

    /// Whether the first part of a value is a finding, as `head -c` and a diff's hunk header leave it.
    fn holds_cut(&self, text: &ScanText, start: usize, end: usize) -> bool {
        let next = text.at(end);
        match self {
            Self::Anywhere => {
                next.is_ascii() && !is_alnum(next) && looks_generated(text.slice(start, end))
            }
            Self::Named(name) => {
                matches!(next, 0 | b'\n' | b'\r') && follows_name(text, start, name)
            }
            Self::Alone | Self::Line(_) => false,
        }
    }
}

fn hash(start: &[u8; FILTERED]) -> usize {
    (u32::from_le_bytes(*start).wrapping_mul(0x9e37_79b1) >> (32 - FILTER_BITS)) as usize
}

/// Whether `lead` starts a word and ends at `at`.
fn follows(text: &ScanText, at: usize, lead: &str) -> bool {
    text.before(at, lead.len()) == lead.as_bytes() && text.starts_word(at - lead.len())
}

fn follows_name(text: &ScanText, at: usize, name: &str) -> bool {
    let name_end = text.run_back(at, 64, |byte| b" \t\"'`\\=:>,]|".contains(&byte));
    name_end < at && follows(text, name_end, name)
}

/// A line may also end in a quote, a comment, an escape, a colour code or a mark of `cat -A`.
fn ends_line(text: &ScanText, at: usize) -> bool {
    b"\0\n\r\"'#\\\x1b$^".contains(&text.at(text.skip_blanks(at)))
}
