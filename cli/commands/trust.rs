//! The command `trust`, by which a person consents to a job's MCP servers and plugins.

use std::io::{self, BufRead, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use flyball::{ArtifactKind, Job, Manifest, Proposal};

use super::{Overrides, with_state};
use crate::failure::{CommandError, Done};
use crate::output::{Output, one_line, tell};

/// The most pinned files that are listed one by one.
const MAX_SHOWN: usize = 30;

#[derive(Args)]
pub(crate) struct Trust {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    file: PathBuf,
    /// Consent without being asked
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    overrides: Overrides,
}

impl Trust {
    pub(crate) async fn run(self, out: Output) -> Done {
        let job = Job::from_file(&self.file)?.set(&self.overrides.set)?;
        with_state(async |supervisor| {
            let proposals = supervisor.proposals(&job).await?;
            if proposals.is_empty() {
                tell("The job names no MCP server or plugin, so it needs no consent.");
            }
            let mut code = ExitCode::SUCCESS;
            for proposal in proposals {
                if let Err(failure) = self.review(proposal, out).await {
                    code = failure.report();
                }
            }
            Ok(code)
        })
        .await
    }

    /// Asks for consent to one proposal. A server is started, to list its tools, only after a yes or with an
    /// earlier consent that still holds.
    async fn review(&self, mut proposal: Proposal, out: Output) -> Result<(), CommandError> {
        let changes = proposal.changes();
        describe(&proposal);
        changes
            .iter()
            .flatten()
            .for_each(|change| tell(&format!("  changed: {}", one_line(change))));
        if changes.is_none_or(|changes| !changes.is_empty()) {
            self.ask(&proposal, "Let it run?").await?;
        }
        let tools = proposal.tools().await;
        proposal.take_warnings().iter().for_each(|warning| tell(&format!("warning: {warning}")));
        tools?.iter().for_each(show_tool);
        proposal
            .instructions()
            .iter()
            .for_each(|it| tell(&format!("  instructions: {}", one_line(it))));
        let changes = proposal.tool_changes();
        changes.iter().for_each(|change| tell(&format!("  changed: {}", one_line(change))));
        if !changes.is_empty() {
            self.ask(&proposal, "Trust its tools as they are now?").await?;
        }
        let record = proposal.accept().await?;
        Ok(out.item(&record, &format!("Trusted {}.", record.id))?)
    }

    async fn ask(&self, proposal: &Proposal, question: &str) -> Result<(), CommandError> {
        if self.yes {
            return Ok(());
        }
        write!(io::stderr(), "{question} [y/N] ")?;
        let reading = tokio::task::spawn_blocking(|| {
            let mut line = String::new();
            io::stdin().lock().take(1024).read_line(&mut line).map(|_| line)
        });
        let (line, name) = (reading.await.map_err(CommandError::failed)??, proposal.name());
        match line.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ if line.is_empty() => {
                tell("");
                Err(CommandError::usage(format!(
                    "nobody answered for `{name}`; ask at a terminal, or pass --yes"
                )))
            }
            _ => Err(CommandError::usage(format!("`{name}` was not given consent"))),
        }
    }
}

fn describe(proposal: &Proposal) {
    let kind = if proposal.kind() == ArtifactKind::Plugin { "Plugin" } else { "MCP server" };
    tell(&format!("{kind} `{}`", proposal.name()));
    let pin = proposal.pin();
    for (key, values) in &pin.terms {
        let words: Vec<_> = values.iter().map(|it| quoted(it)).collect();
        tell(&format!("  {key}: {}", words.join(" ")));
    }
    for (path, checksum) in pin.files.iter().take(MAX_SHOWN) {
        tell(&format!("  pins: {} (SHA-256 {checksum:.12}…)", one_line(&path.to_string_lossy())));
    }
    if pin.files.len() > MAX_SHOWN {
        tell(&format!("  pins: {} more files", pin.files.len() - MAX_SHOWN));
    }
}

/// Quotes a word where that is needed to show where it ends.
fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_graphic() && c != '"';
    if !word.is_empty() && word.chars().all(is_plain) { word.into() } else { format!("{word:?}") }
}

/// Prints a tool with its whole description, since a model will read all of it.
fn show_tool(tool: &Manifest) {
    let world = if tool.open_world { ", open-world" } else { "" };
    tell(&format!(
        "  tool {} ({}{world}): {}",
        tool.name,
        tool.side_effect,
        one_line(&tool.description)
    ));
}
