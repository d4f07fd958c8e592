//! The command `chat`, in which a person types each turn.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use flyball::{Error, Job, OnTimeout, Settings, Status, Supervisor};

use super::{DEFAULT_FILE, Overrides, with_state};
use crate::failure::{CommandError, Done, done};
use crate::output::{Output, tell};
use crate::terminal::Watcher;

#[derive(Args)]
pub(crate) struct ChatArgs {
    /// The job file, whose task is not sent. By default job.toml, if it is here
    #[arg(value_name = "JOB.toml")]
    file: Option<PathBuf>,
    /// The conversation to go on with, or the id to give a new one
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
}

impl ChatArgs {
    pub(crate) async fn run(self, out: Output) -> Done {
        with_state(async |supervisor| {
            let job = self.job(supervisor).await?.set(&self.overrides.set)?;
            let mut job = self.id.iter().fold(job, Job::id);
            // The settings are checked before the person types anything, which needs a task. `send` ignores this
            // one.
            job.settings.task = "chat".into();
            supervisor.check(&job).await?;
            let mut watcher = Watcher::new(out, &job)?;
            let (mut job, mut last) = (watcher.attend(job), None);
            while let Some(message) = watcher.next_message().await? {
                let outcome = watcher.follow(supervisor.send(job.clone(), message).await?).await?;
                job = job.id(&outcome.job);
                let has_answered = outcome.status == Status::Completed
                    || (outcome.status == Status::Parked
                        && job.settings.approval.on_timeout == OnTimeout::Defer
                        && outcome.reason == "approval");
                let goes_on = has_answered || watcher.is_attended();
                if !goes_on || outcome.error.is_some() || watcher.is_terminated() {
                    return done(&outcome);
                }
                last = Some(outcome);
            }
            match last {
                Some(last) if !watcher.is_attended() => return done(&last),
                Some(last) => tell(&format!("\nTo go on: flyball chat --id {}", last.job)),
                None => {}
            }
            Ok(ExitCode::SUCCESS)
        })
        .await
    }

    async fn job(&self, supervisor: &Supervisor) -> Result<Job, CommandError> {
        if let (None, Some(id)) = (&self.file, &self.id) {
            match supervisor.load(id).await {
                Err(Error::NoSuchJob(_)) => {}
                stored => return Ok(stored?),
            }
        }
        let here = Some(Path::new(DEFAULT_FILE)).filter(|file| file.exists());
        if let Some(file) = self.file.as_deref().or(here) {
            let mut job = Job::from_file(file)?;
            // These settings decide when the file's task is done, and a chat does not send that task.
            (job.settings.until, job.settings.auto_chat, job.settings.output) = Default::default();
            return Ok(job);
        } else if self.overrides.set.is_empty() {
            return Err(CommandError::usage(
                "chat needs a model: give a job file (`flyball init` writes one), \
                 or `--set model.provider=ollama --set model.name=qwen3`",
            ));
        }
        let mut settings = Settings::default();
        settings.name = "chat".into();
        Ok(settings.into())
    }
}
