//! The errors of commands, and the exit status that each outcome has.

use std::process::ExitCode;
use std::{fmt, io};

use flyball::{Error, Outcome, Status};

use crate::output::tell;

pub(crate) type Done = Result<ExitCode, CommandError>;

const FAILED: u8 = 1;
const NOTHING_RAN: u8 = 2;
/// What a shell reports for a program that SIGPIPE ended.
const BROKEN_PIPE_STATUS: u8 = 141;
pub(crate) const INTERRUPTED: u8 = 130;

/// Why a command did not do what it was asked.
#[derive(Debug)]
pub(crate) struct CommandError {
    code: u8,
    message: String,
}

impl CommandError {
    /// An error in how the command was called. Nothing was changed.
    pub(crate) fn usage(message: impl fmt::Display) -> Self {
        Self { code: NOTHING_RAN, message: message.to_string() }
    }

    pub(crate) fn failed(message: impl fmt::Display) -> Self {
        Self { code: FAILED, message: message.to_string() }
    }

    pub(crate) fn report(self) -> ExitCode {
        if self.code != BROKEN_PIPE_STATUS {
            tell(&format!("error: {}", self.message));
        }
        self.code.into()
    }
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        match error {
            Error::Conflicts(_) | Error::Workspace(_) => Self::failed(error),
            Error::Store(_) | Error::Ended { .. } => Self::failed(error),
            Error::NotOpen(_) => {
                Self::failed(format!("{error}; `flyball approvals` lists the open ones"))
            }
            Error::NoSuchJob(_) => Self::usage(format!("{error}; `flyball jobs` lists them")),
            Error::Provenance(_) | Error::Mcp(_) => Self::failed(error),
            _ => Self::usage(error),
        }
    }
}

impl From<io::Error> for CommandError {
    fn from(error: io::Error) -> Self {
        let code =
            if error.kind() == io::ErrorKind::BrokenPipe { BROKEN_PIPE_STATUS } else { FAILED };
        Self { code, message: error.to_string() }
    }
}

/// How a command that has run a job to this outcome ends.
pub(crate) fn done(outcome: &Outcome) -> Done {
    let failed =
        |error| CommandError::failed(format!("the job has completed, but Flyball {error}"));
    outcome.error.as_ref().map_or(Ok(exit_code(outcome.status)), |error| Err(failed(error)))
}

/// The exit status that tells how a job ended.
pub(crate) fn exit_code(status: Status) -> ExitCode {
    ExitCode::from(match status {
        Status::Completed => 0,
        Status::Stopped => 3,
        Status::Parked => 4,
        Status::Interrupted => INTERRUPTED,
        _ => FAILED,
    })
}
