//! A job's choice of rules, and the merging of what they find.

use std::cmp::Reverse;
use std::sync::Arc;

use super::builtin::{BuiltinSearch, Claim};
use super::kind::{Finding, FindingKind};
use super::known::{KnownValues, Values};
use super::pattern::{CustomPattern, LONGEST_MATCH, PatternSearch};

/// The shortest exact value that is searched for. Shorter ones are ordinary words, such as the `ollama` or
/// `none` that local servers take for a key.
pub const SHORTEST_EXACT: usize = 8;

/// What a [`Scanner`] looks for. The default is every built-in rule.
#[derive(Clone, Default)]
pub struct ScanOptions {
    /// The built-in kinds to report; `None` is all. Patterns and exact values are always reported.
    pub kinds: Option<Vec<FindingKind>>,
    /// Values that are never reported, compared whole. An e-mail address is compared in any case.
    pub exempt: Vec<String>,
    /// Regular expressions whose matches are secrets of the kind `custom`.
    pub patterns: Vec<String>,
    /// Secrets known by value, such as the job's own key. Those under eight bytes are ignored.
    pub exact: Vec<String>,
}

/// Why [`ScanOptions`] cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OptionsError {
    #[error("the secret pattern `{pattern}` cannot be used: {reason}")]
    Pattern { pattern: String, reason: String },
    #[error(
        "a key is longer than {LONGEST_MATCH} bytes; check that its source holds the key and nothing else"
    )]
    ExactTooLong,
}

/// Finds secrets and personal data. Cheap to make and to clone.
#[derive(Clone, Default)]
pub struct Scanner(Arc<ScanRules>);

#[derive(Clone, Default)]
struct ScanRules {
    kinds: Option<Vec<FindingKind>>,
    exempt: Vec<String>,
    patterns: Vec<CustomPattern>,
    known: Option<Arc<KnownValues>>,
}

impl std::fmt::Debug for Scanner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scanner").field("kinds", &self.0.kinds).finish_non_exhaustive()
    }
}

impl Scanner {
    pub fn new(options: ScanOptions) -> Result<Self, OptionsError> {
        let mut patterns = Vec::new();
        for value in options
            .exact
            .iter()
            .map(|value| value.trim())
            .filter(|value| value.len() >= SHORTEST_EXACT)
        {
            // The compiler's own message would quote the value.
            let pattern = (value.len() <= LONGEST_MATCH)
                .then(|| CustomPattern::new(FindingKind::KnownSecret, &regex::escape(value)));
            patterns.push(pattern.and_then(Result::ok).ok_or(OptionsError::ExactTooLong)?);
        }
        for pattern in options.patterns {
            let compiled = CustomPattern::new(FindingKind::Custom, &pattern);
            patterns.push(compiled.map_err(|reason| OptionsError::Pattern { pattern, reason })?);
        }
        let (kinds, exempt) = (options.kinds, options.exempt);
        Ok(Self(Arc::new(ScanRules { kinds, exempt, patterns, known: None })))
    }

    /// This scanner, which also finds `values`.
    pub(crate) fn knowing(&self, values: Values) -> Self {
        let known = KnownValues::new(values, self.0.known.as_deref());
        Self(Arc::new(ScanRules { known: Some(Arc::new(known)), ..ScanRules::clone(&self.0) }))
    }

    /// Finds only the known values in `text`, and applies no other rule.
    pub(crate) fn find_known(&self, text: &str) -> Vec<Finding> {
        let mut claims = Vec::new();
        self.0.known.iter().for_each(|known| known.advance(text, &mut 0, true, &mut claims));
        let found = claims.into_iter().filter_map(|claim| match claim {
            Claim::Found(found) => Some(found),
            Claim::Placeholder { .. } => None,
        });
        found.filter(|it| self.reports(it.kind, &text[it.range()])).collect()
    }

    /// The findings in `text`, in order and without overlap.
    pub fn find(&self, text: &str) -> Vec<Finding> {
        ScanProgress::new(self.clone()).advance(text, true).1
    }

    fn reports(&self, kind: FindingKind, value: &str) -> bool {
        let ScanRules { kinds, exempt, .. } = &*self.0;
        let is_value = |exempt: &String| {
            exempt == value || (kind == FindingKind::Email && exempt.eq_ignore_ascii_case(value))
        };
        let chosen = matches!(kind, FindingKind::Custom | FindingKind::Credential)
            || kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind));
        kind == FindingKind::KnownSecret || (chosen && !exempt.iter().any(is_value))
    }
}

/// How far each source of findings has got in one text, which may still be growing.
pub(super) struct ScanProgress {
    scanner: Scanner,
    walk: BuiltinSearch,
    searches: Vec<PatternSearch>,
    /// Where the search for known values goes on, if there are any.
    next_known: Option<usize>,
    /// Claims, with their source's rank, that wait for a slower source to pass them.
    waiting: Vec<(Claim, usize)>,
    settled: usize,
}

impl ScanProgress {
    pub(super) fn new(scanner: Scanner) -> Self {
        let searches = scanner.0.patterns.iter().map(|_| PatternSearch::new()).collect();
        let next_known = scanner.0.known.as_ref().map(|_| 0);
        Self {
            scanner,
            walk: BuiltinSearch::default(),
            searches,
            next_known,
            waiting: Vec::new(),
            settled: 0,
        }
    }

    /// Returns the position up to which `text` is settled, and the new findings before it.
    pub(super) fn advance(&mut self, text: &str, complete: bool) -> (usize, Vec<Finding>) {
        let reported = |claim: &Claim| match claim {
            Claim::Found(found) => self.scanner.reports(found.kind, &text[found.range()]),
            Claim::Placeholder { .. } => true,
        };
        let mut claims = Vec::new();
        let mut frontier = self.walk.advance(text, complete, &mut claims);
        self.waiting.extend(claims.drain(..).filter(reported).map(|claim| (claim, 0)));
        for (rank, (search, pattern)) in
            self.searches.iter_mut().zip(&self.scanner.0.patterns).enumerate()
        {
            frontier = frontier.min(search.advance(pattern, text, complete, &mut claims));
            self.waiting.extend(claims.drain(..).filter(reported).map(|claim| (claim, rank + 1)));
        }
        if let Some((known, next)) = self.scanner.0.known.as_ref().zip(self.next_known.as_mut()) {
            known.advance(text, next, complete, &mut claims);
            frontier = frontier.min(*next);
            self.waiting.extend(claims.drain(..).filter(reported).map(|claim| (claim, usize::MAX)));
        }
        let frontier = text.floor_char_boundary(frontier);

        self.waiting.sort_by_key(|(claim, rank)| (claim.span().0, Reverse(claim.span().1), *rank));
        let ready = self.waiting.partition_point(|(claim, _)| claim.span().0 < frontier);
        let mut findings = Vec::new();
        for (claim, _) in self.waiting.drain(..ready) {
            // Of two claims that overlap, the later keeps what the earlier does not cover.
            let (start, end) = (claim.span().0.max(self.settled), claim.span().1);
            if start < end {
                self.settled = end;
                if let Claim::Found(found) = claim {
                    findings.push(Finding::new(found.kind, start, end));
                }
            }
        }
        self.settled = self.settled.max(frontier);
        (self.settled, findings)
    }

    /// The first position that any source will come back to.
    pub(super) fn oldest(&self) -> usize {
        let waiting = self.waiting.iter().map(|(claim, _)| claim.span().0);
        self.searches
            .iter()
            .map(|search| search.next)
            .chain(self.next_known)
            .chain(waiting)
            .fold(self.walk.next.min(self.settled), usize::min)
    }

    /// Adjusts the positions after the first `bytes` of the text were dropped. Those lie before
    /// [`Self::oldest`].
    pub(super) fn shift(&mut self, bytes: usize) {
        self.walk.shift(bytes);
        self.searches.iter_mut().for_each(|search| search.shift(bytes));
        for position in self
            .waiting
            .iter_mut()
            .flat_map(|(claim, _)| claim.span_mut())
            .chain([&mut self.settled])
            .chain(&mut self.next_known)
        {
            *position -= bytes;
        }
    }
}
