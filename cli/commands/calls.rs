//! The commands `calls` and `reply`.

use std::io;
use std::process::ExitCode;

use clap::Args;
use flyball::Status;
use serde_json::json;

use super::with_state;
use crate::failure::Done;
use crate::output::Output;

/// More than a reply may have, so that a longer one is refused and not cut.
const MAX_READ_BYTES: u64 = 2 << 20;

#[derive(Args)]
pub(crate) struct Calls {
    /// List only the calls of this job
    #[arg(long)]
    job: Option<String>,
}

impl Calls {
    pub(crate) async fn run(self, out: Output) -> Done {
        with_state(async |supervisor| {
            let calls = supervisor.waiting_calls(self.job.as_deref()).await?;
            out.table(&calls, "No call waits for a reply.", ["ID", "TOOL", "ARGUMENTS"], |it| {
                [it.id.clone(), it.tool.clone(), it.arguments.to_string()]
            })?;
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}

#[derive(Args)]
pub(crate) struct Reply {
    /// The call's id
    id: String,
    /// The result. Without it, the result is read from standard input
    #[arg(allow_hyphen_values = true)]
    text: Option<String>,
    /// The call has failed, and the text says why
    #[arg(long)]
    error: bool,
}

impl Reply {
    pub(crate) async fn run(self, out: Output) -> Done {
        let text = self
            .text
            .map_or_else(|| io::read_to_string(io::Read::take(io::stdin(), MAX_READ_BYTES)), Ok)?;
        with_state(async |supervisor| {
            let call = match self.error {
                true => supervisor.reply_error(&self.id, text).await?,
                false => supervisor.reply(&self.id, text).await?,
            };
            let (id, job, mut said) = (&call.id, &call.job, format!("{}: answered", call.id));
            if matches!(supervisor.job(job).await?.status, Status::Parked | Status::Interrupted) {
                said += &format!(". To go on: flyball resume {job}");
            }
            out.item(&json!({ "id": id, "job": job, "tool": call.tool }), &said)?;
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}
