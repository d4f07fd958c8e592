//! Where a call's result came from, and what was found in it.

use std::path::PathBuf;

use flyball_policies::injection::Inspection;
use flyball_policies::privacy::Tally;
use serde::{Deserialize, Serialize};

/// What is known about the text of a result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Provenance {
    /// The text's category and source, and the passages that look like an attack.
    #[serde(flatten)]
    pub inspection: Inspection,
    /// The files whose content the text shows. A path in the workspace is relative to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<PathBuf>,
    /// A count of the values in the text that placeholders stand for.
    #[serde(default, skip_serializing_if = "Tally::is_empty")]
    pub redacted: Tally,
}
