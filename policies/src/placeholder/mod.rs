//! The names that stand for a job's secrets and personal data, and the way back to the values.

mod restore;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use serde::{Deserialize, Serialize};

pub use restore::{Destination, Refusal};

use crate::scan::{Category, Finding, Kind, PLACEHOLDER_OPENING};

/// How many of the latest secrets are also looked for by value.
const MOST_WATCHED: usize = 256;

/// A placeholder with what it stands for. The journal keeps these, and a resume takes them back.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    /// Such as `[REDACTED:openai_key:2]`.
    pub placeholder: String,
    pub kind: Kind,
    /// Absent where it may not be stored, or was not exported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// The files that the job read it from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
}

impl std::fmt::Debug for Held {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Held").field("placeholder", &self.placeholder).finish_non_exhaustive()
    }
}

/// One job's placeholders. The same value always gets the same one.
#[derive(Default)]
pub struct Placeholders {
    held: Vec<Held>,
    by_value: HashMap<String, usize>,
    by_name: HashMap<String, usize>,
    /// The last number given to each kind.
    numbers: BTreeMap<Kind, u64>,
    /// Placeholders that stood in the job's input, such as in a log of another job. They are
    /// only text here, so they are never given out.
    foreign: HashSet<String>,
    /// Which of `held` have changed since the journal was last told.
    unsaved: Vec<usize>,
    watched: Vec<usize>,
    /// Finds the values of `watched`. It is built when it is next needed.
    watcher: Option<AhoCorasick>,
}

impl Placeholders {
    /// Takes back what [`take_unsaved`](Self::take_unsaved) once gave.
    pub fn recall(&mut self, held: Held) {
        let index = *self.by_name.entry(held.placeholder.clone()).or_insert(self.held.len());
        if let Some(value) = &held.value
            && self.by_value.insert(value.clone(), index).is_none()
            && held.kind.category() == Category::Secret
            && is_distinct(value)
        {
            self.watched.push(index);
            self.watched.drain(..self.watched.len().saturating_sub(MOST_WATCHED));
            self.watcher = None;
        }
        match self.held.get_mut(index) {
            Some(known) => *known = Held { value: held.value.or(known.value.take()), ..held },
            None => self.held.push(held),
        }
    }

    /// The placeholders that are new, or have a new file, since the last call.
    pub fn take_unsaved(&mut self) -> Vec<Held> {
        self.unsaved.sort_unstable();
        self.unsaved.dedup();
        self.unsaved.drain(..).map(|index| self.held[index].clone()).collect()
    }

    /// Adds to `findings` the secrets of this job that stand in `text` with nothing to give them
    /// away, such as a password that a program prints.
    pub fn add_known(&mut self, text: &str, findings: &mut Vec<Finding>) {
        if self.watcher.is_none() && !self.watched.is_empty() {
            let mut builder = AhoCorasick::builder();
            builder
                .match_kind(MatchKind::LeftmostLongest)
                .kind(Some(AhoCorasickKind::ContiguousNFA));
            // It fails only past millions of states, and the values are bounded far below that.
            self.watcher = builder.build(self.watched()).ok();
        }
        let Some(watcher) = &self.watcher else { return };
        let mut known = Vec::new();
        let ends = findings.iter().map(Finding::range).chain([Range { start: text.len(), end: 0 }]);
        let mut gap = 0;
        for next in ends {
            known.extend(watcher.find_iter(&text[gap..next.start]).map(|found| {
                let kind = self.held[self.watched[found.pattern()]].kind;
                Finding::new(kind, gap + found.start(), gap + found.end())
            }));
            gap = next.end;
        }
        findings.extend(known);
        findings.sort_by_key(|found| found.start);
    }

    /// The values that [`add_known`](Self::add_known) looks for.
    pub(crate) fn watched(&self) -> impl Iterator<Item = &str> {
        self.watched.iter().filter_map(|&index| self.held[index].value.as_deref())
    }

    /// `text` with a placeholder for each of its `findings`. `file` is where it was read.
    pub fn redact<'a>(
        &mut self,
        text: &'a str,
        findings: &[Finding],
        file: Option<&str>,
    ) -> Cow<'a, str> {
        self.avoid(text);
        if findings.is_empty() {
            return Cow::Borrowed(text);
        }
        let (mut redacted, mut next) = (String::with_capacity(text.len()), 0);
        for found in findings {
            let index = self.hold(found.kind, &text[found.range()]);
            let held = &mut self.held[index];
            if let Some(file) = file.filter(|_| held.kind.category() == Category::Secret)
                && !held.files.iter().any(|known| known == file)
            {
                held.files.push(file.to_owned());
                self.unsaved.push(index);
            }
            redacted += &text[next..found.start];
            redacted += &held.placeholder;
            next = found.end;
        }
        Cow::Owned(redacted + &text[next..])
    }

    /// Sees to it that no name which stands in `text` is given out later.
    pub fn avoid(&mut self, text: &str) {
        let names = names_in(text).map(|at| &text[at]);
        self.foreign.extend(names.filter(|it| !self.by_name.contains_key(*it)).map(str::to_owned));
    }

    /// The first of this job's placeholders in `text`.
    pub fn first_in(&self, text: &str) -> Option<&Held> {
        self.all_in(text).next().map(|(_, held)| held)
    }

    fn all_in(&self, text: &str) -> impl Iterator<Item = (Range<usize>, &Held)> {
        names_in(text)
            .filter_map(|at| Some((at.clone(), &self.held[*self.by_name.get(&text[at])?])))
    }

    fn hold(&mut self, kind: Kind, value: &str) -> usize {
        if let Some(&index) = self.by_value.get(value) {
            return index;
        }
        let number = self.numbers.entry(kind).or_default();
        let placeholder = loop {
            *number += 1;
            let name = match *number {
                1 => format!("{PLACEHOLDER_OPENING}{kind}]"),
                number => format!("{PLACEHOLDER_OPENING}{kind}:{number}]"),
            };
            if !self.foreign.contains(&name) && !self.by_name.contains_key(&name) {
                break name;
            }
        };
        let index = self.held.len();
        self.recall(Held { placeholder, kind, value: Some(value.to_owned()), files: Vec::new() });
        self.unsaved.push(index);
        index
    }
}

/// Whether a value is unlike a word. The password `postgres` must not take that word out of every text.
fn is_distinct(value: &str) -> bool {
    let is_wordy = |c: char| c.is_alphabetic() || " _-.".contains(c);
    let mixed = !value.chars().all(is_wordy) && !value.chars().all(|c| c.is_ascii_digit());
    value.len() <= 512 && (value.len() >= 24 || (value.len() >= 8 && mixed))
}

/// Where something of a placeholder's form stands in `text`.
fn names_in(text: &str) -> impl Iterator<Item = Range<usize>> {
    memchr::memmem::find_iter(text.as_bytes(), PLACEHOLDER_OPENING).filter_map(|start| {
        let length = text.as_bytes()[start..].iter().take(48).position(|byte| *byte == b']')?;
        Some(start..start + length + 1)
    })
}
