//! The placeholders that stand for a job's secrets and personal data, and the way back to the values. This
//! folder must not store anything: the journal does.

mod restore;
#[cfg(test)]
mod tests;
mod unnamed;
mod watch;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use memchr::memmem::Finder;
pub use restore::{Destination, RestoreRefusal};
use serde::{Deserialize, Serialize};
pub use unnamed::unnamed_secrets;
pub(crate) use watch::drop_within_placeholders;

use crate::scan::{Category, Finding, FindingKind, PLACEHOLDER_OPENING};

/// A placeholder with what it stands for. The journal keeps these, and a resume takes them back.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldValue {
    /// The placeholder, such as `[REDACTED:openai_key:2]`.
    pub placeholder: String,
    pub kind: FindingKind,
    /// The value. It is absent where it may not be stored, or was not exported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// The files that the job read it from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
}

impl std::fmt::Debug for HeldValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Held").field("placeholder", &self.placeholder).finish_non_exhaustive()
    }
}

/// One job's placeholders. The same value always gets the same one.
#[derive(Default)]
pub struct Placeholders {
    held: Vec<HeldValue>,
    by_value: HashMap<String, usize>,
    by_name: HashMap<String, usize>,
    /// The last number given to each kind.
    numbers: BTreeMap<FindingKind, u64>,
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
    /// Restores a placeholder that [`take_unsaved`](Self::take_unsaved) returned earlier.
    pub fn recall(&mut self, held: HeldValue) {
        let index = *self.by_name.entry(held.placeholder.clone()).or_insert(self.held.len());
        if let Some(value) = &held.value
            && self.by_value.insert(value.clone(), index).is_none()
        {
            self.watch(index, held.kind, value);
        }
        match self.held.get_mut(index) {
            Some(known) => *known = HeldValue { value: held.value.or(known.value.take()), ..held },
            None => self.held.push(held),
        }
    }

    /// The placeholders that are new, or have a new file, since the last call.
    pub fn take_unsaved(&mut self) -> Vec<HeldValue> {
        self.unsaved.sort_unstable();
        self.unsaved.dedup();
        self.unsaved.drain(..).map(|index| self.held[index].clone()).collect()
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

    /// Ensures that no placeholder that already occurs in `text` is given out later.
    pub fn avoid(&mut self, text: &str) {
        let names = names_in(text).map(|at| &text[at]);
        self.foreign.extend(names.filter(|it| !self.by_name.contains_key(*it)).map(str::to_owned));
    }

    /// The first of this job's placeholders in `text`.
    pub fn first_in(&self, text: &str) -> Option<&HeldValue> {
        self.all_in(text).next().map(|(_, held)| held)
    }

    fn all_in(&self, text: &str) -> impl Iterator<Item = (Range<usize>, &HeldValue)> {
        names_in(text)
            .filter_map(|at| Some((at.clone(), &self.held[*self.by_name.get(&text[at])?])))
    }

    /// Gives each of `values` a placeholder, so that it is known in every later text.
    pub fn hold_all(&mut self, values: &[(FindingKind, String)]) {
        for (kind, value) in values {
            self.hold(*kind, value);
        }
    }

    fn hold(&mut self, kind: FindingKind, value: &str) -> usize {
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
        self.recall(HeldValue {
            placeholder,
            kind,
            value: Some(value.to_owned()),
            files: Vec::new(),
        });
        self.unsaved.push(index);
        index
    }
}

/// Where `text` ends in what may be the start of a placeholder, or else its length.
pub fn open_placeholder(text: &str) -> usize {
    let is_open = |&at: &usize| {
        let rest = &text[at..];
        PLACEHOLDER_OPENING.starts_with(rest)
            || (rest.starts_with(PLACEHOLDER_OPENING) && rest.len() < 48 && !rest.contains(']'))
    };
    text.rfind('[').filter(is_open).unwrap_or(text.len())
}

/// Whether `text` holds something in a placeholder's form.
pub fn has_placeholder(text: &str) -> bool {
    names_in(text).next().is_some()
}

/// The positions of everything in `text` that has a placeholder's form.
fn names_in(text: &str) -> impl Iterator<Item = Range<usize>> {
    static OPENING: LazyLock<Finder> = LazyLock::new(|| Finder::new(PLACEHOLDER_OPENING));
    OPENING.find_iter(text.as_bytes()).filter_map(|start| {
        let length = text.as_bytes()[start..].iter().take(48).position(|byte| *byte == b']')?;
        Some(start..start + length + 1)
    })
}
