//! The commands, each with its flags. A command calls the `flyball` library, and must not reach the store or the
//! sandbox by itself.

pub(crate) mod approvals;
pub(crate) mod artifacts;
pub(crate) mod audit;
mod backend;
pub(crate) mod backup;
pub(crate) mod calls;
pub(crate) mod chat;
#[cfg(feature = "cluster")]
pub(crate) mod cluster;
pub(crate) mod demo;
pub(crate) mod describe;
pub(crate) mod doctor;
pub(crate) mod exec;
pub(crate) mod init;
mod inputs;
pub(crate) mod job_file;
mod job_source;
pub(crate) mod jobs;
#[cfg(feature = "full")]
pub(crate) mod login;
#[cfg(feature = "full")]
pub(crate) mod mcp;
pub(crate) mod models;
pub(crate) mod privacy;
pub(crate) mod replay;
mod results;
pub(crate) mod run;
#[cfg(feature = "full")]
pub(crate) mod serve;
pub(crate) mod trust;
pub(crate) mod undo;

use std::process::ExitCode;

use clap::Args;
use flyball::Supervisor;

use crate::failure::{CommandError, Done};

const DEFAULT_FILE: &str = "job.toml";

/// The flag by which a command changes a job's settings.
#[derive(Args)]
pub(crate) struct Overrides {
    /// Change a setting, as in `--set budget.max_turns=50`. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

/// Does `work` with the user's state folder, and shuts its Supervisor down cleanly however `work` ends.
async fn with_state(work: impl AsyncFnOnce(&Supervisor) -> Done) -> Done {
    with(Supervisor::open(Supervisor::default_folder()?).await?, work).await
}

async fn with(supervisor: Supervisor, work: impl AsyncFnOnce(&Supervisor) -> Done) -> Done {
    let done = work(&supervisor).await;
    match supervisor.shutdown().await {
        Err(error) if matches!(done, Ok(ExitCode::SUCCESS)) => Err(CommandError::from(error)),
        _ => done,
    }
}

/// A Supervisor that keeps no state, but still obeys the classes in the user's state folder.
async fn temporary() -> Result<Supervisor, flyball::Error> {
    // A user without a home folder has no state folder, and so no classes.
    let folder = Supervisor::default_folder().ok();
    folder
        .into_iter()
        .fold(Supervisor::builder(), |it, folder| it.classes_from(folder))
        .start()
        .await
}
