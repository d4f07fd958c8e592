//! Where a placeholder may turn back into its value.

use std::borrow::Cow;

use super::watch::is_unmistakable;
use super::{HeldValue, Placeholders};
use crate::scan::{Category, FindingKind};

/// The file that a file tool is about to write.
#[derive(Clone, Copy, Debug)]
pub struct Destination<'a> {
    /// Its name, as [`Placeholders::redact`] would be given it.
    pub file: &'a str,
    /// What it holds now; empty if it is new.
    pub content: &'a str,
    pub in_workspace: bool,
    /// The placeholders of secrets that git tracks, which may go to any file of the workspace.
    pub tracked: &'a [String],
}

/// Why a call that holds a placeholder may not run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RestoreRefusal {
    #[error(
        "`{0}` is a placeholder for a value that you have not seen, and here it would be taken \
         literally. Only `write_file` and `edit_file` put the value back, in a file's text, and \
         the arguments that `privacy.reveal` names. Work without the value, or have the command read it from its file"
    )]
    NotAFileTool(String),
    #[error(
        "`{0}` stands for a secret that did not come from this file, and a secret is written back \
         only where it came from, unless git has committed it. Leave it out, or have the file refer to the original"
    )]
    OtherFile(String),
    #[error("`{0}` stands for personal data, which is written back only inside the workspace")]
    OutsideWorkspace(String),
    #[error(
        "this file holds both the text `{0}` and the value that it stands for, so it is not clear \
         which is meant. Use `edit_file` on text that does not include it"
    )]
    Ambiguous(String),
    #[error(
        "the value of `{0}` was not kept when the job was resumed. Read the file again, and use \
         the placeholder that it then shows"
    )]
    Lost(String),
    #[error(
        "`{0}` cannot be searched for in this way. Use it as plain text in a valid pattern, outside square \
         brackets; a short or everyday value cannot be searched for at all, so search for its name"
    )]
    NotSearchable(String),
}

impl Placeholders {
    /// `text` with the real value for each placeholder of `kinds`, whose names are added to `used`.
    pub(crate) fn reveal(
        &self,
        text: &str,
        kinds: &[FindingKind],
        used: &mut Vec<String>,
    ) -> Result<String, RestoreRefusal> {
        let (mut revealed, mut next) = (String::new(), 0);
        for (at, held) in self.all_in(text).filter(|(_, held)| kinds.contains(&held.kind)) {
            revealed += &text[next..at.start];
            revealed += held
                .value
                .as_deref()
                .ok_or_else(|| RestoreRefusal::Lost(held.placeholder.clone()))?;
            used.extend((!used.contains(&held.placeholder)).then(|| held.placeholder.clone()));
            next = at.end;
        }
        Ok(revealed + &text[next..])
    }

    /// `text` as the job's owner gets it: with personal data put back, and secrets still masked.
    pub fn with_personal_data(&self, text: &str) -> String {
        let (mut restored, mut next) = (String::new(), 0);
        for (at, held) in self.all_in(text) {
            if let (Category::Personal, Some(value)) = (held.kind.category(), &held.value) {
                restored += &text[next..at.start];
                restored += value;
                next = at.end;
            }
        }
        restored + &text[next..]
    }

    /// The regular expression `pattern`, in which each of this job's placeholders matches its value.
    pub(crate) fn in_pattern(&self, pattern: &str) -> Result<String, RestoreRefusal> {
        let (mut restored, mut next, mut groups) = (String::new(), 0, Vec::new());
        for (at, held) in self.all_in(pattern) {
            let name = held.placeholder.clone();
            let value = held.value.as_deref().ok_or_else(|| RestoreRefusal::Lost(name.clone()))?;
            // A match must be one that is masked again: in the same letter case, and a whole word if it is short.
            let edge = |it: Option<char>| match it {
                Some(it) if it.is_ascii_alphanumeric() && !is_unmistakable(value) => r"(?-u:\b)",
                _ => "",
            };
            let (first, last) = (edge(value.chars().next()), edge(value.chars().next_back()));
            let (group, value) = (format!("masked{}", groups.len()), regex::escape(value));
            restored += &pattern[next..at.start];
            restored += &format!("(?P<{group}>(?-ix:{first}{value}{last}))");
            groups.push((group, name));
            next = at.end;
        }
        restored += &pattern[next..];
        // An error would quote the value, and in a class, where a group is no group, the matches would spell it.
        let regex = regex::Regex::new(&restored).ok();
        let is_group = |group: &str| {
            restored.matches(&format!("<{group}>")).count() == 1
                && regex.iter().flat_map(regex::Regex::capture_names).any(|it| it == Some(group))
        };
        match groups.into_iter().find(|(group, _)| !is_group(group)) {
            Some((_, name)) => Err(RestoreRefusal::NotSearchable(name)),
            None => Ok(restored),
        }
    }

    /// `text` with the real value for each of this job's placeholders.
    pub fn restore<'a>(
        &self,
        text: &'a str,
        to: Destination<'_>,
    ) -> Result<Cow<'a, str>, RestoreRefusal> {
        let (mut restored, mut next) = (String::new(), 0);
        for (at, held) in self.all_in(text) {
            restored += &text[next..at.start];
            restored += held.text_for(to)?;
            next = at.end;
        }
        Ok(if next == 0 { Cow::Borrowed(text) } else { Cow::Owned(restored + &text[next..]) })
    }
}

impl HeldValue {
    fn text_for(&self, to: Destination<'_>) -> Result<&str, RestoreRefusal> {
        let name = || self.placeholder.clone();
        let holds_value = self.value.as_deref().is_some_and(|value| to.content.contains(value));
        if to.content.contains(&self.placeholder) {
            // The file may hold the placeholder's text literally, as a test or a manual does, and the model may
            // have seen it there.
            return if holds_value {
                Err(RestoreRefusal::Ambiguous(name()))
            } else {
                Ok(&self.placeholder)
            };
        }
        let value = self.value.as_deref().ok_or_else(|| RestoreRefusal::Lost(name()))?;
        match self.kind.category() {
            _ if holds_value => Ok(value),
            Category::Secret if self.files.iter().any(|file| file == to.file) => Ok(value),
            Category::Secret if to.in_workspace && to.tracked.contains(&self.placeholder) => {
                Ok(value)
            }
            Category::Secret => Err(RestoreRefusal::OtherFile(name())),
            Category::Personal if to.in_workspace => Ok(value),
            Category::Personal => Err(RestoreRefusal::OutsideWorkspace(name())),
        }
    }
}
