//! `run` and `resume`.

use std::path::PathBuf;

use clap::Args;
use flyball::Job;

use super::{Overrides, with_state};
use crate::failure::{Done, exit_code};
use crate::output::Output;
use crate::terminal::Watcher;

#[derive(Args)]
pub(crate) struct Run {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    file: PathBuf,
    /// The id to give the job, in the place of a random one
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
}

impl Run {
    pub(crate) async fn run(self, out: Output) -> Done {
        let job = Job::from_file(&self.file)?.set(&self.overrides.set)?;
        let job = self.id.into_iter().fold(job, Job::id);
        let mut watcher = Watcher::new(out, &job)?;
        with_state(async |supervisor| {
            let running = supervisor.start(watcher.attend(job)).await?;
            Ok(exit_code(watcher.follow(running).await?.status))
        })
        .await
    }
}

#[derive(Args)]
pub(crate) struct Resume {
    /// The job's id
    id: String,
    #[command(flatten)]
    overrides: Overrides,
}

impl Resume {
    pub(crate) async fn run(self, out: Output) -> Done {
        with_state(async |supervisor| {
            let job = supervisor.load(&self.id).await?.set(&self.overrides.set)?;
            let mut watcher = Watcher::new(out, &job)?;
            let running = supervisor.resume(watcher.attend(job)).await?;
            Ok(exit_code(watcher.follow(running).await?.status))
        })
        .await
    }
}
