//! Why a path could not be used.

use std::io;
use std::path::Path;

use flyball_policies::boundary::Violation;

use super::handle;

/// A path that was refused, or that the file system would not serve.
#[derive(Debug, thiserror::Error)]
pub enum PathError {
    /// The boundary refused the path. The caller must audit this.
    #[error(transparent)]
    Violation(#[from] Violation),
    /// The boundary allows the path, but it cannot be used.
    #[error("cannot use `{path}`: {problem}")]
    Unusable {
        /// The path at fault.
        path: String,
        /// What is wrong with the path.
        problem: PathProblem,
    },
}

impl PathError {
    /// The path at fault.
    pub fn path(&self) -> &str {
        match self {
            Self::Violation(Violation { path, .. }) | Self::Unusable { path, .. } => path,
        }
    }

    /// Gives the same error with the path as the caller wrote it.
    #[must_use]
    pub fn named(self, path: &str) -> Self {
        match self {
            Self::Violation(violation) => violation.named(path).into(),
            Self::Unusable { problem, .. } => problem.at(path),
        }
    }

    /// Whether nothing is at the path.
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Unusable { problem: PathProblem::Missing, .. })
    }
}

/// What is wrong with a path.
#[derive(Debug, thiserror::Error)]
pub enum PathProblem {
    #[error("{0}")]
    Malformed(&'static str),
    #[error("it does not exist")]
    Missing,
    #[error("it is a folder, not a file")]
    IsFolder,
    #[error("it leads through a file where a folder is needed")]
    NotFolder,
    #[error("it is a pipe, socket or device, not a regular file")]
    Special,
    #[error("its links lead round in a circle")]
    LinkLoop,
    #[error("a part of it became a link after it was checked; try again")]
    Changed,
    #[error("another program keeps it locked; try again later")]
    Locked,
    #[error("another program changed it just as it was to be written; read it, and try again")]
    Modified,
    #[error("it holds more than {0} entries, the most that can be listed")]
    TooManyEntries(usize),
    #[error(transparent)]
    Io(io::Error),
}

impl PathProblem {
    /// Makes an error of this problem and the path that has it.
    pub fn at(self, path: impl AsRef<Path>) -> PathError {
        PathError::Unusable { path: path.as_ref().to_string_lossy().into_owned(), problem: self }
    }
}

impl From<io::Error> for PathProblem {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Missing,
            _ if handle::is_link_error(&error) => Self::Changed,
            _ => Self::Io(error),
        }
    }
}
