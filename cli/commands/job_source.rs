//! The arguments by which a command is given its job: a file, a task, or both.

use std::path::PathBuf;

use clap::Args;
use flyball::Job;

use super::{Overrides, init};
use crate::failure::CommandError;

#[derive(Args)]
pub(super) struct JobSource {
    /// The job file
    #[arg(value_name = "JOB.toml", required_unless_present = "task")]
    pub(super) file: Option<PathBuf>,
    /// What to do. With no job file, the job is the one that `init` would write for this folder
    #[arg(long, allow_hyphen_values = true)]
    task: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
}

impl JobSource {
    pub(super) fn job(&self) -> Result<Job, CommandError> {
        let mut job = match &self.file {
            Some(file) => Job::from_file(file)?,
            None => init::job_here(self.overrides.set.iter().any(|it| it.starts_with("model.")))?,
        };
        if let Some(task) = &self.task {
            job.settings.task.clone_from(task);
        }
        Ok(job.set(&self.overrides.set)?)
    }
}
