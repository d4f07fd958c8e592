//! Why something that was asked of Flyball did not happen.

use std::path::PathBuf;

use flyball_actors::journal::AnswerError;
use flyball_actors::record::ending::{Halt, Status};
use flyball_actors::sandbox::StartError;
use flyball_actors::store::StoreError;
use flyball_policies::document::Fault;

/// A path whose restoring would replace what someone else did.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, thiserror::Error)]
#[error("{path:?}: {cause}")]
#[non_exhaustive]
pub struct Conflict {
    /// The path, relative to the workspace.
    pub path: String,
    /// What happened to the path.
    pub cause: flyball_actors::workspace::undo::ConflictCause,
}

/// Why a request to Flyball was not carried out.
///
/// A job that has started never gives an error: it gives an [`Outcome`](crate::Outcome).
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A job's settings or a manifest are at fault.
    #[error("{}{fault}", file.iter().map(|it| format!("{}: ", it.display())).collect::<String>())]
    Invalid {
        /// The key, and what is wrong with it.
        fault: Box<Fault>,
        /// The job file, if the fault is in one.
        file: Option<PathBuf>,
    },
    /// This machine or program cannot give the sandbox that the job asks for.
    #[error("{0}")]
    Sandbox(String),
    /// No job has this id.
    #[error("there is no job `{0}`")]
    NoSuchJob(String),
    /// A new job was given the id of a stored one.
    #[error("the job `{0}` already exists; resume it, or choose another id")]
    IdInUse(String),
    /// The job is being driven, here or in another process.
    #[error("the job `{0}` is already running")]
    Running(String),
    /// The Supervisor runs as many jobs as it may.
    #[error("{0} jobs are running, which is the limit; try again when one has ended")]
    TooManyJobs(usize),
    /// The job's run is over.
    #[error("the job is no longer running: {status} {reason}")]
    Ended {
        /// How the run ended.
        status: Status,
        /// Why the run ended.
        reason: String,
    },
    /// There is no such approval request, or it has had its answer.
    #[error("{0}")]
    NotOpen(String),
    /// What was asked does not fit the job's record, such as a step that it never made.
    #[error("{0}")]
    Unfit(String),
    /// An undo changed nothing, because it would have replaced someone else's work.
    #[error(
        "nothing was changed, since the undo would replace someone else's work:{}\nforce it to replace these too",
        .0.iter().map(|it| format!("\n  {it}")).collect::<String>()
    )]
    Conflicts(Vec<Conflict>),
    /// The workspace, or what was captured of it, could not be read or restored.
    #[error("{0}")]
    Workspace(String),
    /// A download failed, a file has the wrong checksum, or a server could not be pinned.
    #[error("{0}")]
    Provenance(String),
    /// The client of a gate that is served over MCP broke the protocol.
    #[error("the MCP client cannot be served: {0}")]
    Mcp(String),
    /// The store cannot be read or written, or the Supervisor has stopped.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Invalid { fault: Box::new(fault), file: None }
    }
}

impl From<Halt> for Error {
    fn from(Halt { status, reason, .. }: Halt) -> Self {
        Self::Ended { status, reason }
    }
}

impl From<StartError> for Error {
    fn from(error: StartError) -> Self {
        Self::Sandbox(error.to_string())
    }
}

impl From<AnswerError> for Error {
    fn from(error: AnswerError) -> Self {
        match error {
            AnswerError::Store(error) => Self::Store(error),
            other @ AnswerError::NoObject => Fault::new("arguments", other).into(),
            other => Self::NotOpen(other.to_string()),
        }
    }
}
