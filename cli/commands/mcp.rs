//! The command `mcp`, which serves a job's tools. Standard output carries the protocol and nothing else.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use flyball::{EventKind, Events, Job, Locality, OnTimeout, Status};

use super::{Overrides, with_state};
use crate::failure::{Done, exit_code};
use crate::os::{Stop, Stops};
use crate::output::tell;
use crate::terminal::format;

#[derive(Args)]
pub(crate) struct Mcp {
    /// The job file. It needs no task and no model
    #[arg(value_name = "JOB.toml")]
    file: PathBuf,
    /// The id to give the job, in the place of a random one
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
}

impl Mcp {
    pub(crate) async fn run(self) -> Done {
        let job = Job::from_file(&self.file)?.set(&self.overrides.set)?;
        let mut job = self.id.into_iter().fold(job, Job::id);
        // The MCP client's model is unknown, whatever the job file says of its own model.
        for model in job.settings.model.iter_mut() {
            (model.locality, model.pin) = (Locality::Cloud, None);
        }
        if job.settings.approval.on_timeout == OnTimeout::Park {
            tell("warning: a client's call cannot be parked, so one that nobody answers is denied");
            job.settings.approval.on_timeout = OnTimeout::Deny;
        }
        let mut stops = Stops::watch()?;
        with_state(async |supervisor| {
            let telling = tokio::spawn(report(supervisor.events()));
            let gate = Arc::new(supervisor.gate(job).await?);
            tell(&format!("Serving the tools of job {} over MCP.", gate.id()));
            // Clients end a server with a signal as often as by closing its input.
            let served = tokio::select! {
                served = gate.serve_mcp(tokio::io::stdin(), tokio::io::stdout()) => served,
                stop = stops.next() => {
                    if stop == Stop::Interrupt {
                        gate.control().interrupt();
                    }
                    Ok(())
                }
            };
            gate.finish();
            let status = telling.await.ok().flatten().unwrap_or(Status::Failed);
            served?;
            Ok(exit_code(status))
        })
        .await
    }
}

/// Prints the events that need a person's attention, and returns the status with which the job ended.
async fn report(mut events: Events) -> Option<Status> {
    loop {
        match events.next().await?.kind {
            EventKind::Warning { text, .. } => tell(&format!("warning: {text}")),
            EventKind::ApprovalRequested { request, .. } => {
                let (id, call) = (&request.id, format::call(&request.tool, &request.arguments));
                tell(&format!("Waiting for `flyball approve {id}` or `flyball deny {id}`: {call}"));
                format::because(&request).iter().for_each(|it| tell(it));
            }
            EventKind::JobEnded { status, reason, .. } => {
                tell(&format!("job {}", format::status_text(status, &reason)));
                return Some(status);
            }
            _ => {}
        }
    }
}
