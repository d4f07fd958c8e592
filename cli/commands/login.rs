//! The command `login`, by which a person logs in to a hosted MCP server.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use flyball::{Job, LoginOptions};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::with_state;
use crate::failure::Done;
use crate::output::{Output, tell};

const MAX_PASTED_BYTES: u64 = 64 << 10;

#[derive(Args)]
pub(crate) struct Login {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    file: PathBuf,
    /// The server's name in that file
    server: String,
    /// The id under which you have registered Flyball, if the server lets no client register itself
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Where that registration's secret is, as in `env:NAME`
    #[arg(long, value_name = "SOURCE", requires = "client_id")]
    client_secret: Option<String>,
    /// The port of the redirect address, http://127.0.0.1:PORT/callback. By default, any free one
    #[arg(long, default_value_t, hide_default_value = true)]
    port: u16,
    /// Remove the server's tokens instead
    #[arg(long)]
    forget: bool,
}

impl Login {
    pub(crate) async fn run(self, out: Output) -> Done {
        let (job, name) = (Job::from_file(&self.file)?, &self.server);
        with_state(async |supervisor| {
            let text = if !self.forget {
                let mut options = LoginOptions::default();
                (options.client_id, options.client_secret) = (self.client_id, self.client_secret.map(Into::into));
                options.port = self.port;
                let login = supervisor.login(&job, name, options).await?;
                tell(&format!("Open this page to log in:\n\n  {}\n", login.address()));
                tell("If the browser is on another machine, paste here the address at which it ends.");
                let mut typed = BufReader::new(tokio::io::stdin().take(MAX_PASTED_BYTES)).lines();
                let redirected = tokio::select! {
                    redirected = login.redirected() => redirected?,
                    Some(pasted) = async { loop {
                        match typed.next_line().await.ok()?? {
                            line if line.trim().is_empty() => {}
                            line => return Some(line),
                        }
                    } } => pasted,
                };
                login.finish(&redirected).await?;
                format!("Logged in to `{name}`.")
            } else if supervisor.logout(&job, name).await? {
                format!("Removed the tokens of `{name}`.")
            } else {
                format!("`{name}` had no tokens.")
            };
            out.item(&json!({ "server": name, "logged_in": !self.forget }), &text)?;
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}
