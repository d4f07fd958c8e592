//! A job's choice of rules, and the merging of what they find.

use std::cmp::Reverse;
use std::sync::Arc;

use super::builtin::{Claim, Walk};
use super::kind::{Finding, Kind};
use super::pattern::{LONGEST_MATCH, Pattern, Search};

/// Shorter exact values, such as the `ollama` or `none` that local servers take for a key, are words.
pub(crate) const SHORTEST_EXACT: usize = 8;

/// What a [`Scanner`] looks for. The default is every built-in rule.
#[derive(Clone, Default)]
pub struct Options {
    /// The built-in kinds to report; `None` is all. Patterns and exact values are always reported.
    pub kinds: Option<Vec<Kind>>,
    /// Values that are never reported, compared whole. An e-mail address is compared in any case.
    pub exempt: Vec<String>,
    /// Regular expressions whose matches are secrets of the kind `custom`.
    pub patterns: Vec<String>,
    /// Secrets known by value, such as the job's own key. Those under eight bytes are ignored.
    pub exact: Vec<String>,
}

/// Why [`Options`] cannot be used.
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
pub struct Scanner(Arc<Rules>);

#[derive(Default)]
struct Rules {
    kinds: Option<Vec<Kind>>,
    exempt: Vec<String>,
    patterns: Vec<Pattern>,
}

impl std::fmt::Debug for Scanner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scanner").field("kinds", &self.0.kinds).finish_non_exhaustive()
    }
}

impl Scanner {
    pub fn new(options: Options) -> Result<Self, OptionsError> {
        let mut patterns = Vec::new();
        for value in options
            .exact
            .iter()
            .map(|value| value.trim())
            .filter(|value| value.len() >= SHORTEST_EXACT)
        {
            // The compiler's own message would quote the value.
            let pattern = (value.len() <= LONGEST_MATCH)
                .then(|| Pattern::new(Kind::KnownSecret, &regex::escape(value)));
            patterns.push(pattern.and_then(Result::ok).ok_or(OptionsError::ExactTooLong)?);
        }
        for pattern in options.patterns {
            let compiled = Pattern::new(Kind::Custom, &pattern);
            patterns.push(compiled.map_err(|reason| OptionsError::Pattern { pattern, reason })?);
        }
        Ok(Self(Arc::new(Rules { kinds: options.kinds, exempt: options.exempt, patterns })))
    }

    /// The findings in `text`, in order and without overlap.
    pub fn find(&self, text: &str) -> Vec<Finding> {
        Progress::new(self.clone()).advance(text, true).1
    }

    fn reports(&self, kind: Kind, value: &str) -> bool {
        let Rules { kinds, exempt, .. } = &*self.0;
        let is_value = |exempt: &String| {
            exempt == value || (kind == Kind::Email && exempt.eq_ignore_ascii_case(value))
        };
        let chosen =
            kind == Kind::Custom || kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind));
        kind == Kind::KnownSecret || (chosen && !exempt.iter().any(is_value))
    }
}

/// How far each source of findings has got in one text, which may still be growing.
pub(super) struct Progress {
    scanner: Scanner,
    walk: Walk,
    searches: Vec<Search>,
    /// Claims, with their source's rank, that wait for a slower source to pass them.
    waiting: Vec<(Claim, usize)>,
    settled: usize,
}

impl Progress {
    pub(super) fn new(scanner: Scanner) -> Self {
        let searches = scanner.0.patterns.iter().map(|_| Search::new()).collect();
        Self { scanner, walk: Walk::default(), searches, waiting: Vec::new(), settled: 0 }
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
            .chain(waiting)
            .fold(self.walk.next.min(self.settled), usize::min)
    }

    /// The text has lost its first `bytes`, which lie before [`Self::oldest`].
    pub(super) fn shift(&mut self, bytes: usize) {
        self.walk.shift(bytes);
        self.searches.iter_mut().for_each(|search| search.shift(bytes));
        for position in self
            .waiting
            .iter_mut()
            .flat_map(|(claim, _)| claim.span_mut())
            .chain([&mut self.settled])
        {
            *position -= bytes;
        }
    }
}
