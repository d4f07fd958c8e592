//! The commands `run` and `resume`.

use clap::Args;
use flyball::{Job, Supervisor};

use super::inputs::Inputs;
use super::job_source::JobSource;
use super::results::ResultFiles;
use super::{Overrides, temporary, with, with_state};
use crate::failure::{Done, done};
use crate::output::Output;
use crate::terminal::Watcher;

#[derive(Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    source: JobSource,
    /// The id to give the job, in the place of a random one
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    results: ResultFiles,
    /// Keep no state: the job cannot be resumed, shown or answered from elsewhere
    #[arg(long)]
    #[cfg_attr(feature = "cluster", arg(conflicts_with = "address"))]
    temporary: bool,
    #[cfg(feature = "cluster")]
    #[command(flatten)]
    temporal: super::cluster::TemporalArgs,
}

impl RunArgs {
    pub(crate) async fn run(self, out: Output) -> Done {
        let job = self.source.job()?;
        let mut job = self.id.into_iter().fold(self.inputs.give(job)?, Job::id);
        self.source.file.iter().try_for_each(|file| self.results.spare(file))?;
        let (results, mut watcher) = (self.results.open(&mut job)?, Watcher::new(out, &job)?);
        if self.temporary {
            watcher.temporary(&mut job);
        }
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.temporal.connect().await? {
            let id = cluster.submit(&job).await?;
            let work = async |store: &Supervisor| match watcher.relay(&cluster, store, &id).await? {
                Some(outcome) => results.write(store, &outcome).await.map(|()| outcome.status),
                None => Ok(flyball::Status::Interrupted),
            };
            return with(cluster.open(&id).await?, async |it| {
                work(it).await.map(crate::failure::exit_code)
            })
            .await;
        }
        let work = async |supervisor: &Supervisor| {
            let outcome = watcher.follow(supervisor.start(watcher.attend(job)).await?).await?;
            results.write(supervisor, &outcome).await?;
            done(&outcome)
        };
        match self.temporary {
            true => with(temporary().await?, work).await,
            false => with_state(work).await,
        }
    }
}

#[derive(Args)]
pub(crate) struct Resume {
    /// The job's id
    id: String,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    results: ResultFiles,
}

impl Resume {
    pub(crate) async fn run(self, out: Output) -> Done {
        with_state(async |supervisor| {
            let mut job = supervisor.load(&self.id).await?.set(&self.overrides.set)?;
            let (results, mut watcher) = (self.results.open(&mut job)?, Watcher::new(out, &job)?);
            // An agent that has a task reads that, and needs no terminal.
            let job = match job.settings.exec.is_some() && job.settings.task.is_empty() {
                true => watcher.lend_terminal(job)?,
                false => watcher.attend(job),
            };
            let outcome = watcher.follow(supervisor.resume(job).await?).await?;
            results.write(supervisor, &outcome).await?;
            done(&outcome)
        })
        .await
    }
}
