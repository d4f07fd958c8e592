//! The interface between a file tool and the call that it serves.

use std::path::Path;

use flyball_actors::record::file_view::{ExpectedFile, FileUse};
use flyball_policies::document::Fault;
use flyball_policies::scan::Scanner;

/// The call that a file tool serves. Tools that run in a worker only write, and need few of these.
pub(crate) trait Caller {
    fn is_cancelled(&self) -> bool {
        false
    }

    /// Gives the scanner that finds the values which a cut must not split.
    fn scanner(&self) -> Scanner {
        Scanner::default()
    }

    /// Adds the picture that has these bytes to the result. `None` if no model would be sent it.
    fn attach(&self, _bytes: &[u8]) -> Option<Result<(), Fault>> {
        None
    }

    /// Records that the result shows content of `file`.
    fn shows(&self, _file: &Path) {}

    /// What the call's file must still be, for the call to change it.
    fn expected(&self) -> ExpectedFile {
        ExpectedFile::default()
    }

    /// Records what the call did with its file.
    fn used(&self, _used: FileUse) {}
}

#[cfg(test)]
impl Caller for () {}
