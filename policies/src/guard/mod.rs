//! The content guard: marks text that did not come from the user, and what in it looks like an attack.
//!
//! It is a heuristic. What holds whatever a text says is [`taint`](crate::taint).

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
const MOST_OF_A_RULE: usize = 4;

named_enum! {
    /// Where a text came from.
    #[non_exhaustive]
    pub enum Origin {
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

impl Origin {
    /// Whether a stranger may have written it.
    pub fn is_untrusted(self) -> bool {
        matches!(self, Self::Web | Self::OpenWorldTool | Self::Input)
    }
}

named_enum! {
    /// What a passage seems to attempt.
    #[non_exhaustive]
    pub enum Threat {
        /// To give the model orders.
        PromptInjection = "prompt_injection",
        /// To have a harmful command run.
        CommandInjection = "command_injection",
        /// To reach files outside a folder.
        PathTraversal = "path_traversal",
        /// To pass for a turn of the conversation, or to reach another agent.
        AgentMessage = "agent_message",
    }
}

named_enum! {
    /// How unlikely a passage is to be innocent.
    pub enum Severity {
        /// Ordinary texts have it too.
        Low = "low",
        /// It is unusual.
        Medium = "medium",
        /// It is rarely anything but an attack.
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
    /// What kind of place it came from.
    pub category: Origin,
    /// Which one: a URL, a path or a tool's name.
    pub source: String,
    /// What looks like an attack, in the order of the text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Suspicion>,
}

impl Inspection {
    /// Scans `text`.
    pub fn of(text: &str, category: Origin, source: impl Into<String>) -> Self {
        let folded = Folded::new(text);
        let mut findings = Vec::new();
        for rule in rules::triggered(&folded.text) {
            // Hidden characters are what folding takes out.
            let subject = if rule.sees_hidden { text } else { &folded.text };
            findings.extend(rule.matches(subject).take(MOST_OF_A_RULE).map(|at| {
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
