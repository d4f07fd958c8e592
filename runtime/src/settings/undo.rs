//! The `[undo]` table.

use flyball_actors::workspace::undo::CaptureLimits;
use flyball_policies::size;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Settings;

/// How much of the workspace is kept, so that a job's changes can be shown and taken back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct UndoSettings {
    /// Whether to capture at all. By default a job does if it has the built-in tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capture: Option<bool>,
    /// Bytes in the largest file that is captured. 0 means no limit.
    #[serde(with = "size")]
    #[schemars(schema_with = "size::schema")]
    pub max_file_size: u64,
    /// Bytes that one capture reads of files that it has not seen before. 0 means no limit.
    #[serde(with = "size")]
    #[schemars(schema_with = "size::schema")]
    pub max_new_size: u64,
    /// The most files and folders in one capture. 0 means no limit.
    pub max_files: u64,
}

impl Default for UndoSettings {
    fn default() -> Self {
        let CaptureLimits { file_bytes, read_bytes, items } = CaptureLimits::default();
        Self {
            capture: None,
            max_file_size: file_bytes,
            max_new_size: read_bytes,
            max_files: items as u64,
        }
    }
}

impl UndoSettings {
    pub(crate) fn limits(&self) -> CaptureLimits {
        let most = |limit| if limit == 0 { u64::MAX } else { limit };
        CaptureLimits {
            file_bytes: most(self.max_file_size),
            read_bytes: most(self.max_new_size),
            items: most(self.max_files).try_into().unwrap_or(usize::MAX),
        }
    }
}

impl Settings {
    pub(crate) fn capture(&self) -> Option<CaptureLimits> {
        self.undo
            .capture
            .unwrap_or(self.builtin_tools)
            .then(|| self.undo.limits())
            .filter(|_| !self.is_gateway())
    }
}
