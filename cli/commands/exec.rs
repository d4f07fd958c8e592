//! The commands `exec` and `gateway`, which put another agent behind a job's guards.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use flyball::Job;
use serde_json::json;

use super::inputs::Inputs;
use super::results::ResultFiles;
use super::{Overrides, with_state};
use crate::failure::{CommandError, Done, done};
use crate::output::{Output, json_line, tell};
use crate::terminal::Watcher;

const TOKEN_VARIABLE: &str = "FLYBALL_GATEWAY_TOKEN";

#[derive(Args)]
pub(crate) struct Exec {
    /// The job file. It needs no task
    #[arg(value_name = "JOB.toml")]
    file: PathBuf,
    /// The id to give the job, in the place of a random one
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    results: ResultFiles,
    /// The agent and its arguments. By default, the job's `exec.command`
    #[arg(last = true)]
    command: Vec<String>,
}

impl Exec {
    pub(crate) async fn run(self, out: Output) -> Done {
        let job = self.inputs.give(Job::from_file(&self.file)?.set(&self.overrides.set)?)?;
        let mut job = self.id.into_iter().fold(job, Job::id);
        if !self.command.is_empty() {
            job = job.exec(self.command);
        } else if job.settings.exec.is_none() {
            return Err(CommandError::usage(
                "name the agent after `--`, or in the job's `exec.command`",
            ));
        }
        self.results.spare(&self.file)?;
        let (results, mut watcher) = (self.results.open(&mut job)?, Watcher::new(out, &job)?);
        let job = watcher.lend_terminal(job)?;
        with_state(async |supervisor| {
            let outcome = watcher.follow(supervisor.start(job).await?).await?;
            results.write(supervisor, &outcome).await?;
            done(&outcome)
        })
        .await
    }
}

#[derive(Args)]
pub(crate) struct GatewayArgs {
    /// The job file. It needs no task
    #[arg(value_name = "JOB.toml")]
    file: PathBuf,
    /// The job's id. A stored job with this id goes on, with what it has spent
    #[arg(long)]
    id: Option<String>,
    /// The loopback address to listen at. Port 0 is any free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    #[command(flatten)]
    overrides: Overrides,
}

impl GatewayArgs {
    pub(crate) async fn run(self, out: Output) -> Done {
        let job = self
            .id
            .into_iter()
            .fold(Job::from_file(&self.file)?.set(&self.overrides.set)?, Job::id);
        let token = std::env::var_os(TOKEN_VARIABLE).map(|it| it.to_string_lossy().into_owned());
        let mut watcher = Watcher::new(out, &job)?;
        with_state(async |supervisor| {
            let gateway = supervisor.gateway(watcher.attend(job), self.listen, token).await?;
            let (id, url) = (gateway.running.id(), &gateway.url);
            if out.json {
                let variables = serde_json::Value::from_iter(gateway.variables.clone());
                json_line(
                    &json!({ "type": "gateway", "job": id, "url": url, "variables": variables }),
                )?;
            } else {
                tell(&format!(
                    "Job {id} serves its model until Ctrl-C. Give an SDK this as its base URL:"
                ));
                io::Write::write_all(&mut io::stdout(), format!("{url}\n").as_bytes())?;
            }
            done(&watcher.follow_gateway(gateway).await?)
        })
        .await
    }
}
