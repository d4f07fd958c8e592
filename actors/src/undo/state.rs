//! What is at a path, as far as a capture knows.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::objects::Hash;

/// What is at a path. Its shape is part of the store's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Absent,
    File {
        mode: u32,
        size: u64,
        content: Hash,
    },
    Link {
        target: OsString,
    },
    Folder {
        mode: u32,
    },
    /// It was not captured. `mark` only tells whether it has been touched.
    Omitted {
        why: Omission,
        is_folder: bool,
        mark: i64,
    },
}

impl State {
    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. } | Self::Omitted { is_folder: true, .. })
    }

    /// Why it was not captured, if it was not.
    pub fn omission(&self) -> Option<Omission> {
        match self {
            Self::Omitted { why, .. } => Some(*why),
            _ => None,
        }
    }
}

/// Why a file or folder was not captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Omission {
    /// An ignore file lists it.
    #[error("an ignore file lists it")]
    Ignored,
    /// It is git's own.
    #[error("it is a git repository's own data")]
    Repository,
    /// The job may not read it.
    #[error("it is hidden from the job")]
    Hidden,
    /// It is larger than a captured file may be.
    #[error("it is larger than `undo.max_file_size`")]
    TooLarge,
    /// The workspace holds more than a capture takes.
    #[error("it is past `undo.max_new_size` or `undo.max_files`, or lies too deep")]
    OverLimit,
    /// The system would not let it be read.
    #[error("it could not be read")]
    Unreadable,
    /// It has no content to keep.
    #[error("it is a pipe, socket or device")]
    Special,
}

/// A path that went from one state to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// From the workspace. It is empty for the workspace itself.
    #[serde(serialize_with = "any_path", deserialize_with = "from_any_path")]
    pub path: PathBuf,
    pub before: State,
    pub after: State,
}

impl Change {
    /// Why one of its sides is not known, if one is not.
    pub fn omission(&self) -> Option<Omission> {
        self.before.omission().or(self.after.omission())
    }
}

/// serde refuses a path that is not UTF-8, but takes any `OsStr`.
fn any_path<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    path.as_os_str().serialize(to)
}

fn from_any_path<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    OsString::deserialize(from).map(PathBuf::from)
}
