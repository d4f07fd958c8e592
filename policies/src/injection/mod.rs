//! The content guard: marks text that did not come from the user, and what in it looks like an attack.
//!
//! The guard is a heuristic, so no security promise may rest on it. [`taint`](crate::taint) holds whatever a
//! text says.

mod rules;
#[cfg(test)]
mod tests;
mod wrap;

use memchr::{memchr_iter, memchr3_iter};
use serde::{Deserialize, Serialize};

use crate::named_enum;

/// The most characters in a finding's excerpt.
pub const EXCERPT_CHARS: usize = 128;
/// The most findings of one rule in one text.
const MAX_FINDINGS_PER_RULE: usize = 4;

named_enum! {
    /// Where a text came from.
    #[non_exhaustive]
    pub enum ContentCategory {
        /// A page or a search.
        Web = "web",
        /// A tool that talks to the outside world.
        OpenWorldTool = "open_world_tool",
        /// An input that the job marks as untrusted.
        Input = "input",
        /// A file that the job may read.
        File = "file",
        /// Any other tool, such as a command.
        Tool = "tool",
    }
}

impl ContentCategory {
    /// Whether an outsider may have written text of this category.
    pub fn is_untrusted(self) -> bool {
        matches!(self, Self::Web | Self::OpenWorldTool | Self::Input)
    }
}

named_enum! {
    /// What a passage seems to attempt.
    #[non_exhaustive]
    pub enum Threat {
        /// The passage gives the model orders.
        PromptInjection = "prompt_injection",
        /// The passage tries to have a harmful command run.
        CommandInjection = "command_injection",
        /// The passage tries to reach files outside a folder.
        PathTraversal = "path_traversal",
        /// The passage poses as a turn of the conversation, or addresses another agent.
        AgentMessage = "agent_message",
    }
}

named_enum! {
    /// How unlikely a passage is to be innocent.
    pub enum Severity {
        /// Ordinary texts have such passages too.
        Low = "low",
        /// Such a passage is unusual.
        Medium = "medium",
        /// Such a passage is rarely anything but an attack.
        High = "high",
    }
}

/// A passage that looks like an attack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Suspicion {
    /// What it seems to attempt.
    pub kind: Threat,
    /// How unlikely it is to be innocent.
    pub severity: Severity,
    /// The rule that matched.
    pub rule: String,
    /// The passage, up to 128 characters of it.
    pub excerpt: String,
    /// The byte at which it starts.
    pub position: usize,
}

/// A text's category and source, and what the guard found in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Inspection {
    /// The kind of place that the text came from.
    pub category: ContentCategory,
    /// The place that the text came from: a URL, a path or a tool's name.
    pub source: String,
    /// What looks like an attack, in the order of the text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Suspicion>,
}

impl Inspection {
    /// Scans `text`.
    pub fn of(text: &str, category: ContentCategory, source: impl Into<String>) -> Self {
        let folded = Folded::new(text);
        let mut findings = Vec::new();
        for rule in rules::triggered(&folded.text) {
            // Folding removes hidden characters, so a rule that looks for them gets the original text.
            let subject = if rule.sees_hidden { text } else { &folded.text };
            findings.extend(rule.matches(subject).take(MAX_FINDINGS_PER_RULE).map(|at| {
                let place = |at| if rule.sees_hidden { at } else { folded.original(at) };
                let (start, end) = (place(at.start), place(at.end));
                Suspicion {
                    kind: rule.kind,
                    severity: rule.severity,
                    rule: rule.name.to_owned(),
                    excerpt: text[start..end].chars().take(EXCERPT_CHARS).collect(),
                    position: start,
                }
            }));
        }
        findings.sort_by_key(|found| found.position);
        Self { category, source: source.into(), findings }
    }

    /// The severity of the worst finding.
    pub fn severity(&self) -> Option<Severity> {
        self.findings.iter().map(|found| found.severity).max()
    }
}

/// A text in lower case and without the disguises that cost an attacker nothing: invisible
/// characters, wide letters and odd spaces.
struct Folded {
    text: String,
    /// From each folded position on, the position in the original that it matches.
    shifts: Vec<(usize, usize)>,
}

impl Folded {
    fn new(original: &str) -> Self {
        let (mut text, mut shifts, mut next) =
            (String::with_capacity(original.len()), Vec::new(), 0);
        // Every disguise begins with one of these bytes.
        let bytes = original.as_bytes();
        let mut leads: Vec<_> =
            memchr3_iter(0xC2, 0xE2, 0xEF, bytes).chain(memchr_iter(0xE3, bytes)).collect();
        leads.sort_unstable();
        for (at, c) in leads.into_iter().filter_map(|at| Some((at, original[at..].chars().next()?)))
        {
            let plain = undisguised(c);
            if plain != Some(c) {
                text += &original[next..at];
                text.extend(plain);
                next = at + c.len_utf8();
                shifts.push((text.len(), next));
            }
        }
        text += &original[next..];
        text.make_ascii_lowercase();
        Self { text, shifts }
    }

    fn original(&self, at: usize) -> usize {
        let last = self.shifts[..self.shifts.partition_point(|(folded, _)| *folded <= at)].last();
        last.map_or(at, |(folded, original)| original + (at - folded))
    }
}

fn undisguised(c: char) -> Option<char> {
    match c {
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{2064}' | '\u{feff}' => None,
        '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' | '\u{3000}' => Some(' '),
        '\u{2019}' => Some('\''),
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(c) - 0xfee0),
        _ => Some(c),
    }
}
