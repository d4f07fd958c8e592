//! Knows the values that a job has met where nothing else gives them away, as in the output of `cut`.

use std::collections::BTreeMap;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::{HeldValue, Placeholders, names_in};
use crate::scan::{Category, Finding, FindingKind, is_among, looks_generated};

/// How many of the latest values are looked for. Personal data gives way to secrets.
pub(super) const MAX_WATCHED: usize = 4096;
const LONGEST_WATCHED: usize = 512;
/// Stock passwords that are also the names of other things. `postgres` must not take that word out of every text.
const EVERYDAY: &str = "postgres postgresql mariadb mongodb rabbitmq keycloak grafana elastic oracle docker ubuntu \
    debian vagrant jenkins tomcat minioadmin airflow wordpress django laravel symfony password passwd secret secrets \
    changeme changeit default example sample testing development production staging localhost database master \
    system manager public private administrator username anonymous something foobar sha256 sha512 base64 bcrypt";

impl Placeholders {
    pub(super) fn watch(&mut self, index: usize, kind: FindingKind, value: &str) {
        if !is_watchable(kind, value) {
            return;
        }
        if self.watched.len() == MAX_WATCHED {
            let is_personal = |&it: &usize| self.held[it].kind.category() == Category::Personal;
            match self.watched.iter().position(is_personal) {
                Some(oldest) => self.watched.remove(oldest),
                None if kind.category() == Category::Personal => return,
                None => self.watched.remove(0),
            };
        }
        self.watched.push(index);
        self.watcher = None;
    }

    /// Adds to `findings` the values of this job that stand in `text` with nothing to give them away.
    pub fn add_known(&mut self, text: &str, findings: &mut Vec<Finding>) {
        self.add_known_after(None, text, findings);
    }

    /// Does what [`add_known`](Self::add_known) does, for a text that goes on after the character `last`.
    pub(crate) fn add_known_after(
        &mut self,
        last: Option<char>,
        text: &str,
        findings: &mut Vec<Finding>,
    ) {
        if self.watcher.is_none() && !self.watched.is_empty() {
            self.watcher = searcher(self.watched());
        }
        if let Some(watcher) = &self.watcher {
            add_matches(watcher, |at| self.held[self.watched[at]].kind, last, text, findings);
        }
    }

    /// Adds to `findings` the other places in `text` of the values that they are the first to show.
    pub(crate) fn add_repeats(&self, text: &str, findings: &mut Vec<Finding>) {
        let values = findings.iter().map(|found| (&text[found.range()], found.kind));
        let values: BTreeMap<_, _> = values
            .filter(|(value, kind)| {
                is_watchable(*kind, value) && !self.by_value.contains_key(*value)
            })
            .collect();
        if !values.is_empty()
            && let Some(searcher) = searcher(values.keys().copied())
        {
            let kinds: Vec<_> = values.into_values().collect();
            add_matches(&searcher, |at| kinds[at], None, text, findings);
        }
    }

    /// The values that [`add_known`](Self::add_known) looks for.
    pub(crate) fn watched(&self) -> impl Iterator<Item = &str> {
        self.watched.iter().filter_map(|&index| self.held[index].value.as_deref())
    }

    /// This job's placeholders in `text` whose values are at hand.
    pub fn held_in(&self, text: &str) -> Vec<HeldValue> {
        self.all_in(text).map(|(_, held)| held).filter(|it| it.value.is_some()).cloned().collect()
    }
}

/// The build fails only past billions of states, and the values are bounded far below that.
fn searcher<'a>(values: impl Iterator<Item = &'a str>) -> Option<AhoCorasick> {
    let mut builder = AhoCorasick::builder();
    builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::ContiguousNFA));
    builder.build(values).ok()
}

/// Adds what `searcher` finds between `findings`, outside of placeholders.
fn add_matches(
    searcher: &AhoCorasick,
    kind_of: impl Fn(usize) -> FindingKind,
    last: Option<char>,
    text: &str,
    findings: &mut Vec<Finding>,
) {
    let (mut known, mut gap) = (Vec::new(), 0);
    for next in findings.iter().map(Finding::range).chain([Range { start: text.len(), end: 0 }]) {
        let matches = searcher.find_iter(&text[gap..next.start]);
        known.extend(matches.map(|it| {
            Finding::new(kind_of(it.pattern().as_usize()), gap + it.start(), gap + it.end())
        }));
        gap = next.end;
    }
    known.retain(|it| is_unmistakable(&text[it.range()]) || stands_alone(last, text, it.range()));
    drop_within_placeholders(text, &mut known);
    findings.extend(known);
    findings.sort_by_key(|found| found.start);
}

/// Drops the `findings` that touch a placeholder, since text that was redacted must stay as it is.
pub(crate) fn drop_within_placeholders(text: &str, findings: &mut Vec<Finding>) {
    if findings.is_empty() {
        return;
    }
    let is_real = |name: &Range<usize>| {
        let mut parts = text[name.start..name.end - 1].split(':').skip(1);
        parts.next().is_some_and(|kind| FindingKind::ALL.iter().any(|it| it.as_str() == kind))
            && parts.all(|number| number.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let names: Vec<_> = names_in(text).filter(is_real).collect();
    findings.retain(|found| {
        let next = names.get(names.partition_point(|name| name.end <= found.start));
        next.is_none_or(|name| found.start < name.start || found.end > name.end)
    });
}

fn stands_alone(last: Option<char>, text: &str, Range { start, end }: Range<usize>) -> bool {
    let mut before = text[..start].chars().rev().chain(last);
    let opens = match before.next() {
        // These end an escape such as `\n`, or a colour code.
        Some('n' | 'r' | 't') => before.next() == Some('\\'),
        Some('m') => before.next().is_some_and(|it| it.is_ascii_digit() || it == '['),
        Some('K') => before.next() == Some('['),
        other => !other.is_some_and(|it| it.is_ascii_alphanumeric()),
    };
    opens && !text[end..].starts_with(|it: char| it.is_ascii_alphanumeric())
}

/// Whether a value is known also inside a longer word.
pub(super) fn is_unmistakable(value: &str) -> bool {
    let is_wordy = |it: char| it.is_alphabetic() || " _-.".contains(it);
    let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
    let is_mixed = !value.chars().all(is_wordy) && !is_number;
    (value.len() >= 12 && !is_number) || (value.len() >= 8 && is_mixed)
}

pub(super) fn is_watchable(kind: FindingKind, value: &str) -> bool {
    let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
    value.len() <= LONGEST_WATCHED
        && match kind {
            // An address gives itself away.
            FindingKind::Email => false,
            FindingKind::Personal => value.len() >= if is_number { 6 } else { 3 },
            // The scanner knows where the other values of a credential file are private.
            FindingKind::Credential => value.len() >= 8 && looks_generated(value.as_bytes()),
            _ => {
                value.len() >= if is_number { 8 } else { 6 }
                    && !is_among(value.as_bytes(), EVERYDAY)
            }
        }
}
