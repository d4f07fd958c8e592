//! What a file tool tells the model when it cannot do as asked.

use flyball_actors::workspace::PathError;

/// A file tool's failure. Nothing was changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub(crate) enum FileError {
    /// The path was refused or could not be used.
    #[error(transparent)]
    Path(#[from] PathError),
    /// The file is larger than the file tools take.
    #[error("`{0}` is over the file tools' limit of 32 MiB; use a command for it")]
    TooLarge(String),
    /// The file is not text.
    #[error("`{0}` is a binary file, and the file tools work on text; use a command for it")]
    Binary(String),
    /// An argument does not fit, or does not fit the file.
    #[error("{0}")]
    Argument(String),
    /// The call was cancelled.
    #[error("the search was cancelled")]
    Cancelled,
}

/// Gives a path's error the name that the model used.
pub(super) fn as_given(path: &str) -> impl Fn(PathError) -> FileError {
    move |error| error.named(path).into()
}

/// Refuses to change the file that the model calls `path`.
pub(super) fn not_changed(path: &str, why: impl std::fmt::Display) -> FileError {
    FileError::Argument(format!("`{path}` was not changed: {why}"))
}
