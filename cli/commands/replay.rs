//! The commands `replay` and `suggest`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use flyball::{Job, Supervisor};
use serde_json::json;

use super::{Overrides, with_state};
use crate::failure::{CommandError, Done};
use crate::output::{Output, inert, json_line, one_line};
use crate::terminal::format;

/// The jobs whose records are read.
#[derive(Args)]
#[group(required = true, multiple = false)]
struct JobSelection {
    /// The ids of the jobs
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Take all the jobs of this name
    #[arg(long)]
    name: Option<String>,
}

impl JobSelection {
    async fn ids(self, supervisor: &Supervisor) -> Result<Vec<String>, CommandError> {
        let Some(name) = self.name else { return Ok(self.ids) };
        let named = supervisor.jobs().await?.into_iter().filter(|job| job.name == name);
        let ids: Vec<_> = named.map(|job| job.id).collect();
        if ids.is_empty() {
            Err(CommandError::usage(format!("no job is named `{name}`")))
        } else {
            Ok(ids)
        }
    }
}

#[derive(Args)]
pub(crate) struct Replay {
    #[command(flatten)]
    jobs: JobSelection,
    /// A job file, or one with only `[policy]` and `[sandbox]`. Without it, each job's own settings
    #[arg(long, value_name = "JOB.toml")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
}

impl Replay {
    pub(crate) async fn run(self, out: Output) -> Done {
        let given = self.policy.map(Job::from_file).transpose()?;
        with_state(async |supervisor| {
            let mut differences = Vec::new();
            for id in self.jobs.ids(supervisor).await? {
                let job = match &given {
                    Some(job) => job.clone(),
                    None => supervisor.load(&id).await?,
                };
                differences.extend(supervisor.replay(&id, &job.set(&self.overrides.set)?).await?);
            }
            let header = ["JOB", "CALL", "WAS", "NOW", "WHAT"];
            out.table(&differences, "Every call would be decided as it was.", header, |it| {
                let host = it.host.iter().map(|host| format!(" → {host}")).collect::<String>();
                [
                    it.job.clone(),
                    it.call.to_string(),
                    format!("{} ({})", it.was, it.was_rule),
                    format!("{} ({})", it.now, it.now_rule),
                    format::call(&it.tool, &it.arguments) + &host,
                ]
            })?;
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}

#[derive(Args)]
pub(crate) struct Suggest {
    #[command(flatten)]
    jobs: JobSelection,
}

impl Suggest {
    pub(crate) async fn run(self, out: Output) -> Done {
        with_state(async |supervisor| {
            let suggestion = supervisor.suggest(&self.jobs.ids(supervisor).await?).await?;
            let mut text = suggestion.to_toml()?;
            if out.json {
                let mut whole = json!(suggestion);
                whole["toml"] = text.into();
                json_line(&whole)?;
                return Ok(ExitCode::SUCCESS);
            }
            for note in &suggestion.notes {
                text += &format!("\n# {}\n", one_line(note));
            }
            for it in &suggestion.uncovered {
                let (what, why) = (format::call(&it.tool, &it.arguments), one_line(&it.reason));
                text += &format!("\n# Not covered: {what}\n");
                text += &format!(
                    "#   {} {} would get `{}`: {why}\n",
                    it.job, it.call, it.verdict.decision
                );
            }
            let text = if io::stdout().is_terminal() { inert(&text) } else { text };
            io::stdout().write_all(text.as_bytes())?;
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}
