//! What a file tool that reads needs of the call that it serves.

use std::path::Path;

use flyball_policies::document::Fault;
use flyball_policies::scan::Scanner;

/// The tools that run in a worker only write, and get the defaults.
pub(crate) trait Caller {
    fn is_cancelled(&self) -> bool {
        false
    }

    /// Knows the values that a cut must not split.
    fn scanner(&self) -> Scanner {
        Scanner::default()
    }

    /// Adds the picture that has these bytes to the result. `None` if no model would be sent it.
    fn attach(&self, _bytes: &[u8]) -> Option<Result<(), Fault>> {
        None
    }

    /// Takes note that the result shows content of `file`.
    fn shows(&self, _file: &Path) {}
}

impl Caller for () {}
