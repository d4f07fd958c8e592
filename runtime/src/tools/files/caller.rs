//! What a file tool that reads needs of the call that it serves.

use std::path::Path;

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

    /// Takes note that the result shows content of `file`.
    fn shows(&self, _file: &Path) {}
}

impl Caller for () {}
