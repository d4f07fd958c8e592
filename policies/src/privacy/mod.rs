//! What may reach a model, a screen or the store: a job's settings, its classes and its redactor. This folder
//! must not send, show or store a text itself.

mod answer;
mod class;
mod credentials;
mod json;
mod output;
mod personal;
mod redactor;
mod reveal;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use answer::FinalAnswer;
pub use class::{Class, Classed, Classes, Naming, Tracked, database_of_journal, is_template};
pub(crate) use class::{VARIABLES_ENDINGS, is_variables_file};
pub use credentials::{
    Credentials, LARGEST_BINARY_KEY, TooLarge, holds_secret, is_beyond_keys, lines_of,
};
pub use output::ReplyRedactor;
pub use redactor::{Delivery, Detector, Redactor, Screened, Tally};
pub use reveal::Reveal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::scan::FindingKind;
use crate::{named_enum, size};

named_enum! {
    /// What becomes of a secret or of personal data on its way to a model.
    #[derive(Default)]
    pub enum Mode {
        /// The value is sent, and that is audited.
        Warn = "warn",
        /// A placeholder is sent instead of the value.
        #[default]
        Redact = "redact",
        /// The job stops, and nothing is sent.
        Block = "block",
    }
}

/// The `[privacy]` table. Relative paths start at the workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PrivacySettings {
    /// What becomes of a value that is found.
    pub mode: Mode,
    /// Whether what goes to the model is scanned.
    pub scan_input: bool,
    /// Whether the model's text is scanned before it is shown.
    pub scan_output: bool,
    /// Folders of which a cloud model sees names and sizes, but no content.
    pub sensitive: Vec<PathBuf>,
    /// Folders of which a cloud model sees nothing.
    pub restricted: Vec<PathBuf>,
    /// Regular expressions whose matches are secrets.
    pub secret_patterns: Vec<String>,
    /// The built-in kinds to look for; `None` is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kinds: Option<Vec<FindingKind>>,
    /// Values that are left as they are.
    pub exempt: Vec<String>,
    /// Where a placeholder becomes its value on the way into a tool.
    pub reveal: Vec<Reveal>,
    /// The most bytes in one request to a model; 0 is no limit.
    #[serde(with = "size")]
    #[schemars(schema_with = "size::schema")]
    pub max_request_size: u64,
    /// Whether a cloud job may run although git's history holds copies of a classed folder.
    pub allow_git_history: bool,
    /// Whether the job runs only with a program's own detector. Adding one to a job sets this.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_detector: bool,
}

impl Default for PrivacySettings {
    fn default() -> Self {
        Self {
            mode: Mode::Redact,
            scan_input: true,
            scan_output: true,
            sensitive: Vec::new(),
            restricted: Vec::new(),
            secret_patterns: Vec::new(),
            kinds: None,
            exempt: Vec::new(),
            reveal: Vec::new(),
            max_request_size: 4 << 20,
            allow_git_history: false,
            needs_detector: false,
        }
    }
}
