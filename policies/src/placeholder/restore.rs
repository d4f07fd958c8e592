//! Where a placeholder may turn back into its value.

use std::borrow::Cow;

use super::{Held, Placeholders};
use crate::scan::{Category, Kind};

/// The file that a file tool is about to write.
#[derive(Clone, Copy, Debug)]
pub struct Destination<'a> {
    /// Its name, as [`Placeholders::redact`] would be given it.
    pub file: &'a str,
    /// What it holds now; empty if it is new.
    pub content: &'a str,
    pub in_workspace: bool,
}

/// Why a call that holds a placeholder may not run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "`{0}` is a placeholder for a value that you have not seen, and here it would be taken \
         literally. Only `write_file` and `edit_file` put the value back, in a file's text, and \
         the arguments that `privacy.reveal` names. Work without the value, or have the command read it from its file"
    )]
    NotAFileTool(String),
    #[error(
        "`{0}` stands for a secret that did not come from this file, and a secret is written back \
         only where it came from. Leave it out, or have the file refer to the original"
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
}

impl Placeholders {
    /// `text` with the real value for each placeholder of `kinds`, whose names are added to `used`.
    pub(crate) fn reveal(
        &self,
        text: &str,
        kinds: &[Kind],
        used: &mut Vec<String>,
    ) -> Result<String, Refusal> {
        let (mut revealed, mut next) = (String::new(), 0);
        for (at, held) in self.all_in(text).filter(|(_, held)| kinds.contains(&held.kind)) {
            revealed += &text[next..at.start];
            revealed +=
                held.value.as_deref().ok_or_else(|| Refusal::Lost(held.placeholder.clone()))?;
            used.extend((!used.contains(&held.placeholder)).then(|| held.placeholder.clone()));
            next = at.end;
        }
        Ok(revealed + &text[next..])
    }

    /// `text` with the real value for each of this job's placeholders.
    pub fn restore<'a>(&self, text: &'a str, to: Destination<'_>) -> Result<Cow<'a, str>, Refusal> {
        let (mut restored, mut next) = (String::new(), 0);
        for (at, held) in self.all_in(text) {
            restored += &text[next..at.start];
            restored += held.text_for(to)?;
            next = at.end;
        }
        Ok(if next == 0 { Cow::Borrowed(text) } else { Cow::Owned(restored + &text[next..]) })
    }
}

impl Held {
    fn text_for(&self, to: Destination<'_>) -> Result<&str, Refusal> {
        let name = || self.placeholder.clone();
        let holds_value = self.value.as_deref().is_some_and(|value| to.content.contains(value));
        if to.content.contains(&self.placeholder) {
            // The model may have seen it there as it stands, in a test or a manual.
            return if holds_value {
                Err(Refusal::Ambiguous(name()))
            } else {
                Ok(&self.placeholder)
            };
        }
        let value = self.value.as_deref().ok_or_else(|| Refusal::Lost(name()))?;
        match self.kind.category() {
            _ if holds_value => Ok(value),
            Category::Secret if self.files.iter().any(|file| file == to.file) => Ok(value),
            Category::Secret => Err(Refusal::OtherFile(name())),
            Category::Personal if to.in_workspace => Ok(value),
            Category::Personal => Err(Refusal::OutsideWorkspace(name())),
        }
    }
}
