//! The error of every store operation.

use std::io;

use serde::{Deserialize, Serialize};

use crate::record::ending::Halt;

/// Why the store could not do what it was asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The disk is full or failing, or the state folder cannot be used.
    #[error("the store failed: {0}")]
    Io(String),
    /// The store is in a format that this version does not know.
    #[error(
        "{what} has format {found}, and this flyball reads format {known}; use a newer flyball"
    )]
    Format {
        /// The folder or file.
        what: String,
        /// The format that the folder or file has.
        found: String,
        /// The newest format that is known.
        known: u32,
    },
    /// The stored data is inconsistent or cannot be parsed.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// An import needs a store with no entries.
    #[error("this store already has entries; import into an empty state folder")]
    NotEmpty,
    /// The runtime was shut down.
    #[error("the store is closed")]
    Closed,
    /// The actor that was asked is not there to answer.
    #[error("{0}")]
    Down(String),
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::Io(error.to_string()))
    }
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        Self { is_of_disk: matches!(error, StoreError::Io(_)), ..Self::failed(error) }
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
