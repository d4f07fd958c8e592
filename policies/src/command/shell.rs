//! The shells whose lines can be read.

use crate::spelling::Spelling;

/// The shell that runs a line. A line that is read for another shell can hide a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shell {
    /// Bash, or `sh` on a machine without it.
    Posix,
    /// `cmd.exe /d /s /c "LINE"`, with `NoDefaultCurrentDirectoryInExePath` set.
    Cmd,
}

impl Shell {
    /// The shell that runs a job's commands on this system.
    pub const HOST: Self = match Spelling::HOST {
        Spelling::Windows => Self::Cmd,
        Spelling::Exact | Spelling::Caseless => Self::Posix,
    };
}
