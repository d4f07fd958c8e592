//! One job's way from a text to what may be sent, shown or stored of it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Mode, PrivacySettings};
use crate::document::Fault;
use crate::placeholder::{Held, Placeholders};
use crate::scan::{Category, Finding, Kind, Options, OptionsError, SHORTEST_EXACT, Scanner};

/// How many values of each kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tally(pub BTreeMap<Kind, u64>);

impl Tally {
    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many there are in all.
    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// Those of one category.
    #[must_use]
    pub fn only(&self, category: Category) -> Self {
        let mut only = self.clone();
        only.0.retain(|kind, _| kind.category() == category);
        only
    }

    /// Adds those of `other`.
    #[doc(hidden)]
    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(kind, count)| *self.0.entry(*kind).or_default() += count);
    }

    pub(super) fn count(&mut self, findings: &[Finding]) {
        findings.iter().for_each(|found| *self.0.entry(found.kind).or_default() += 1);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds: Vec<_> = self.0.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        f.pad(&kinds.join(", "))
    }
}

/// What was found in the texts of a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Screened {
    /// The values that placeholders stand for.
    pub redacted: Tally,
    /// Those that are sent as they are, in `warn` mode.
    pub passed: Tally,
}

impl Screened {
    pub fn add(&mut self, other: &Self) {
        self.redacted.add(&other.redacted);
        self.passed.add(&other.passed);
    }
}

/// A job's mode, scanner and placeholders. The default redacts every built-in kind.
///
/// The job's own keys are replaced whatever the settings say, and are never given out to be stored.
pub struct Redactor {
    pub(super) mode: Mode,
    scan_input: bool,
    pub(super) scan_output: bool,
    pub(super) scanner: Scanner,
    pub(super) keys: Vec<String>,
    pub(super) placeholders: Placeholders,
    /// The model's last text, as it was written and as it was shown.
    pub(super) last_output: (String, String),
}

impl Default for Redactor {
    fn default() -> Self {
        Self {
            mode: Mode::Redact,
            scan_input: true,
            scan_output: true,
            scanner: Scanner::default(),
            keys: Vec::new(),
            placeholders: Placeholders::default(),
            last_output: Default::default(),
        }
    }
}

impl Redactor {
    /// The redactor of a job that reaches its models with `keys`.
    pub fn new(settings: &PrivacySettings, keys: &[String]) -> Result<Self, Fault> {
        let keys = keys.iter().map(|key| key.trim().to_owned());
        let keys: Vec<_> = keys.filter(|key| key.len() >= SHORTEST_EXACT).collect();
        let options = Options {
            kinds: settings.kinds.clone(),
            exempt: settings.exempt.clone(),
            patterns: settings.secret_patterns.clone(),
            exact: keys.clone(),
        };
        let scanner = Scanner::new(options).map_err(|error| match error {
            OptionsError::Pattern { .. } => Fault::new("privacy.secret_patterns", error),
            OptionsError::ExactTooLong => Fault::new("model.api_key", error),
        })?;
        let PrivacySettings { mode, scan_input, scan_output, .. } = *settings;
        Ok(Self { mode, scan_input, scan_output, scanner, keys, ..Self::default() })
    }

    pub fn scanner(&self) -> &Scanner {
        &self.scanner
    }

    pub fn placeholders(&mut self) -> &mut Placeholders {
        &mut self.placeholders
    }

    /// Whether a request in which something was found may not be sent.
    pub fn blocks(&self) -> bool {
        self.mode == Mode::Block && self.scan_input
    }

    /// Whether what is fit for the model is also fit for the journal.
    pub fn sends_what_it_stores(&self) -> bool {
        self.scan_input || self.mode == Mode::Warn
    }

    /// The placeholders that the journal has yet to be told of.
    pub fn take_unsaved(&mut self) -> Vec<Held> {
        let mut unsaved = self.placeholders.take_unsaved();
        for held in &mut unsaved {
            let is_key = held.kind == Kind::KnownSecret;
            held.value.take_if(|value| is_key || self.keys.iter().any(|key| value.contains(key)));
        }
        unsaved
    }

    /// All that is found in `text`, with the job's earlier secrets wherever they stand.
    pub fn find(&mut self, text: &str) -> Vec<Finding> {
        let mut findings = self.scanner.find(text);
        self.placeholders.add_known(text, &mut findings);
        findings
    }

    /// `text` as a model may be given it. `findings` are its own, and `file` is where it was read.
    pub fn for_model<'a>(
        &mut self,
        text: &'a str,
        findings: &[Finding],
        file: Option<&str>,
        screened: &mut Screened,
    ) -> Cow<'a, str> {
        if self.scan_input && self.mode != Mode::Warn {
            screened.redacted.count(findings);
            return self.placeholders.redact(text, findings, file);
        }
        let keys = self.keys_in(text);
        screened.redacted.count(&keys);
        if self.scan_input {
            let is_key =
                |it: &Finding| keys.iter().any(|key| key.start < it.end && it.start < key.end);
            let others: Vec<_> = findings.iter().copied().filter(|it| !is_key(it)).collect();
            screened.passed.count(&others);
        }
        self.placeholders.redact(text, &keys, file)
    }

    /// `text` as events, the audit trail and the default export may hold it.
    pub fn for_record<'a>(&mut self, text: &'a str) -> Cow<'a, str> {
        if self.mode == Mode::Warn {
            return self.without_keys(text);
        }
        let findings = self.find(text);
        self.placeholders.redact(text, &findings, None)
    }

    /// `text` as it may be kept among the raw values.
    pub fn without_keys<'a>(&mut self, text: &'a str) -> Cow<'a, str> {
        let keys = self.keys_in(text);
        self.placeholders.redact(text, &keys, None)
    }

    /// Moves all of `texts`, which are read as one, into the first if a value is known only in the whole.
    pub fn join_split_values(&self, texts: &mut [&mut String]) {
        if texts.len() < 2 {
            return;
        }
        let (mut whole, mut alone) = (String::new(), Vec::new());
        for text in &*texts {
            let found = self.scanner.find(text).into_iter();
            alone.extend(found.map(|it| (whole.len() + it.start, whole.len() + it.end)));
            whole += text;
        }
        if self
            .scanner
            .find(&whole)
            .iter()
            .any(|it| alone.binary_search(&(it.start, it.end)).is_err())
        {
            texts.iter_mut().for_each(|text| text.clear());
            *texts[0] = whole;
        }
    }

    pub(super) fn keys_in(&self, text: &str) -> Vec<Finding> {
        let found = self.keys.iter().flat_map(|key| text.match_indices(key.as_str()));
        let mut found: Vec<_> =
            found.map(|(at, key)| Finding::new(Kind::KnownSecret, at, at + key.len())).collect();
        found.sort_by_key(|key| key.start);
        found.dedup_by(|later, earlier| {
            let overlaps = later.start < earlier.end;
            earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
            overlaps
        });
        found
    }
}
