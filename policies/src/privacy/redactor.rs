//! Turns a job's texts into what may be sent to a model, shown or stored.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Credentials, Mode, PrivacySettings};
use crate::document::Fault;
use crate::placeholder::{HeldValue, Placeholders, RestoreRefusal};
use crate::scan::{
    Category, Finding, FindingKind, OptionsError, SHORTEST_EXACT, ScanOptions, Scanner,
};

/// How many values of each kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tally(pub BTreeMap<FindingKind, u64>);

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
    /// The values that are sent as they are, in `warn` mode.
    pub passed: Tally,
}

impl Screened {
    pub fn add(&mut self, other: &Self) {
        self.redacted.add(&other.redacted);
        self.passed.add(&other.passed);
    }
}

/// How a job's answer is delivered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delivery {
    /// Whether the owner gets placeholders for personal data too.
    pub redacted: bool,
    /// Whether the answer is JSON.
    pub structured: bool,
}

/// Gives the byte ranges of the personal data in a text.
pub type Detector = Arc<dyn Fn(&str) -> Vec<Range<usize>> + Send + Sync>;

/// A job's mode, scanner and placeholders. The default redacts every built-in kind.
///
/// The job's own keys are replaced whatever the settings say, and are never given out to be stored.
pub struct Redactor {
    pub(super) mode: Mode,
    scan_input: bool,
    pub(super) scan_output: bool,
    pub(super) scanner: Scanner,
    pub(super) keys: Vec<String>,
    /// Whether the content of credential files is kept from the model whatever the settings say.
    withholds_credentials: bool,
    vocabulary: BTreeSet<String>,
    pub(super) placeholders: Placeholders,
    pub(super) detector: Option<Detector>,
    pub(super) delivery: Delivery,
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
            withholds_credentials: false,
            vocabulary: BTreeSet::new(),
            placeholders: Placeholders::default(),
            detector: None,
            delivery: Delivery::default(),
            last_output: Default::default(),
        }
    }
}

impl Redactor {
    /// The redactor of a job that reaches its models with `keys`.
    pub fn new(settings: &PrivacySettings, keys: &[String]) -> Result<Self, Fault> {
        let keys = keys.iter().map(|key| key.trim().to_owned());
        let keys: Vec<_> = keys.filter(|key| key.len() >= SHORTEST_EXACT).collect();
        let options = ScanOptions {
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

    /// Sets the project's ordinary words. A credential file that is learned later does not hide these
    /// everywhere.
    pub fn set_vocabulary(&mut self, words: BTreeSet<String>) {
        self.vocabulary = words;
    }

    /// Learns the content of these credential files, and finds it in every later text.
    pub fn know(&mut self, credentials: Credentials) {
        if !credentials.is_empty() {
            self.scanner = self.scanner.knowing(credentials.into_values(&self.vocabulary));
        }
    }

    /// Learns a key of the job's own that was fetched after its start.
    pub fn know_key(&mut self, key: &str) {
        if key.len() >= SHORTEST_EXACT && self.keys.iter().all(|it| it != key) {
            self.keys.push(key.into());
            let mut credentials = Credentials::default();
            credentials.add_variable("API_KEY", key);
            self.know(credentials);
        }
    }

    /// Sets whether the content of credential files is kept from the model in every mode, as it is from a cloud
    /// model.
    pub fn withhold_credentials(&mut self, withholds: bool) {
        self.withholds_credentials = withholds;
    }

    pub fn scanner(&self) -> &Scanner {
        &self.scanner
    }

    pub fn placeholders(&mut self) -> &mut Placeholders {
        &mut self.placeholders
    }

    /// Whether what is found is replaced, at least in the records.
    pub fn hides(&self) -> bool {
        self.mode != Mode::Warn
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
    pub fn take_unsaved(&mut self) -> Vec<HeldValue> {
        let mut unsaved = self.placeholders.take_unsaved();
        for held in &mut unsaved {
            let is_key = held.kind == FindingKind::KnownSecret;
            held.value.take_if(|value| is_key || self.keys.iter().any(|key| value.contains(key)));
        }
        unsaved
    }

    /// All that is found in `text`, with the job's earlier secrets wherever they stand.
    pub fn find(&mut self, text: &str) -> Vec<Finding> {
        let mut findings = self.scan(text);
        self.placeholders.add_repeats(text, &mut findings);
        self.placeholders.add_known(text, &mut findings);
        findings
    }

    /// Whether `value` is masked also where it stands by itself. Any other value would show once it is moved.
    pub fn knows_alone(&mut self, value: &str) -> bool {
        self.find(&format!(" {value} ")).iter().any(|it| it.start <= 1 && it.end > value.len())
    }

    /// The regular expression `pattern` with values for its placeholders, or `None` if it has none.
    pub fn search_pattern(&mut self, pattern: &str) -> Result<Option<String>, RestoreRefusal> {
        let mut pattern = pattern.to_owned();
        let held = self.placeholders.held_in(&pattern.replace(r"\]", "]"));
        for HeldValue { placeholder, value, .. } in held {
            if !value.is_some_and(|it| self.knows_alone(&it)) {
                return Err(RestoreRefusal::NotSearchable(placeholder));
            }
            // A model that knows regular expressions escapes the brackets.
            let inner = placeholder.trim_matches(['[', ']']);
            pattern = pattern.replace(&format!(r"\[{inner}\]"), &placeholder);
            pattern = pattern.replace(&format!(r"\[{inner}]"), &placeholder);
        }
        self.placeholders
            .first_in(&pattern)
            .map(|_| self.placeholders.in_pattern(&pattern))
            .transpose()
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
        let mut keys = self.keys_in(text);
        if self.withholds_credentials {
            keys = merged([keys, self.scanner.find_known(text)].concat());
        }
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
        merged(
            found
                .map(|(at, key)| Finding::new(FindingKind::KnownSecret, at, at + key.len()))
                .collect(),
        )
    }
}

/// `found` in order, with one finding for those that overlap.
pub(super) fn merged(mut found: Vec<Finding>) -> Vec<Finding> {
    found.sort_by_key(|it| it.start);
    found.dedup_by(|later, earlier| {
        let overlaps = later.start < earlier.end;
        earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
        overlaps
    });
    found
}
