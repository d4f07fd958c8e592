//! The command `artifacts`, which manages recorded servers, plugins, models and libraries.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};

use clap::{Args, Subcommand};
use flyball::{Artifact, ArtifactKind, ArtifactStatus, Checksum, NewArtifact, Progress};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use serde_json::json;

use super::with_state;
use crate::failure::{CommandError, Done, INTERRUPTED};
use crate::os::Stops;
use crate::output::{Output, tell};

#[derive(Args)]
pub(crate) struct ArtifactsArgs {
    #[command(subcommand)]
    action: Option<ArtifactsAction>,
}

#[derive(Subcommand)]
enum ArtifactsAction {
    /// List the records; this is the default
    List,
    /// Download a file from a trusted source, or record one on this machine
    Add {
        /// model, library, plugin or mcp_server
        kind: ArtifactKind,
        /// The name to keep it under
        name: String,
        /// An address, or a path
        source: String,
        #[command(flatten)]
        facts: ArtifactFlags,
    },
    /// Replace an artifact's file, and keep the earlier one if that fails
    Update {
        /// The artifact's id or name
        id: String,
        /// An address, or a path. By default, the recorded one
        source: Option<String>,
        #[command(flatten)]
        facts: ArtifactFlags,
    },
    /// Read the files again, and exit 1 if one has changed or is gone
    Verify {
        /// Ids or names. By default, all
        ids: Vec<String>,
    },
    /// Withdraw a consent, or forget a file and delete its download
    Remove {
        /// The artifact's id or name
        id: String,
    },
    /// List or change the places that downloads may come from
    Sources {
        #[command(subcommand)]
        change: Option<SourceChange>,
    },
}

#[derive(Args)]
struct ArtifactFlags {
    /// The checksum that the file must have. A download needs one
    #[arg(long)]
    sha256: Option<Checksum>,
    /// The artifact's version
    #[arg(long)]
    version: Option<String>,
    /// Anything else to record. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    meta: Vec<(String, String)>,
}

#[derive(Subcommand)]
enum SourceChange {
    /// Trust a source, such as `https://example.com/models/` or `*.example.com`
    Add { source: String },
    /// Take a source off the list
    Remove { source: String },
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write KEY=VALUE")
}

impl ArtifactFlags {
    fn of(self, kind: ArtifactKind, name: String, source: String) -> NewArtifact {
        let mut new = NewArtifact::new(kind, name, source);
        (new.sha256, new.version) = (self.sha256, self.version);
        new.metadata.extend(self.meta);
        new
    }
}

impl ArtifactsArgs {
    pub(crate) async fn run(self, out: Output) -> Done {
        let mut stops = Stops::watch()?;
        let action = self.action.unwrap_or(ArtifactsAction::List);
        with_state(async |supervisor| {
            // Dropping the download on a signal removes its partial file.
            tokio::select! {
                done = action.run(supervisor.artifacts(), out) => done,
                _ = stops.next() => Ok(INTERRUPTED.into()),
            }
        })
        .await
    }
}

impl ArtifactsAction {
    async fn run(self, artifacts: flyball::Artifacts, out: Output) -> Done {
        match self {
            Self::List => table(&artifacts.list()?, out)?,
            Self::Add { kind, name, source, facts } => {
                installed(&artifacts.add(facts.of(kind, name, source), meter()).await?, out)?;
            }
            Self::Update { id, source, facts } => {
                let earlier = artifacts.find(&id)?;
                if earlier.consented.is_some() {
                    let why = format!("{} is a consent; renew it with `flyball trust`", earlier.id);
                    return Err(CommandError::usage(why));
                }
                let fetches_again = source.is_none() && earlier.source.contains("://");
                let mut new =
                    facts.of(earlier.kind, earlier.name, source.unwrap_or(earlier.source));
                new.sha256 = new.sha256.or(earlier.sha256.filter(|_| fetches_again));
                new.metadata = earlier.metadata.into_iter().chain(new.metadata).collect();
                installed(&artifacts.update(new, meter()).await?, out)?;
            }
            Self::Verify { mut ids } => {
                if ids.is_empty() {
                    ids.extend(artifacts.list()?.into_iter().map(|it| it.id));
                }
                let mut found = Vec::new();
                for id in ids {
                    found.push(artifacts.verify(&id).await?);
                }
                table(&found, out)?;
                let is_sound = |it: &&Artifact| {
                    matches!(it.status, ArtifactStatus::Trusted | ArtifactStatus::Verified)
                };
                let broken: Vec<_> =
                    found.iter().filter(|it| !is_sound(it)).map(|it| it.id.as_str()).collect();
                if !broken.is_empty() {
                    return Err(CommandError::failed(format!(
                        "not as recorded: {}",
                        broken.join(", ")
                    )));
                }
            }
            Self::Remove { id } => {
                let removed = artifacts.remove(&id).await?;
                out.item(&removed, &format!("Removed {}.", removed.id))?;
            }
            Self::Sources { change } => {
                match change {
                    Some(SourceChange::Add { source }) => artifacts.trust_source(&source).await?,
                    Some(SourceChange::Remove { source }) => {
                        artifacts.distrust_source(&source).await?
                    }
                    None => {}
                }
                for source in artifacts.sources()? {
                    out.item(&json!({ "source": source }), &source)?;
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn installed(artifact: &Artifact, out: Output) -> io::Result<()> {
    let path = artifact.path.clone().unwrap_or_default();
    out.item(artifact, &format!("{} is verified, at {}", artifact.id, path.display()))
}

fn table(artifacts: &[Artifact], out: Output) -> io::Result<()> {
    let header = ["ID", "STATUS", "VERSION", "SHA-256", "SOURCE"];
    out.table(artifacts, "There are no artifacts.", header, |it| {
        let checksum = it.sha256.map(|it| format!("{it:.12}")).unwrap_or_default();
        let version = it.version.clone().unwrap_or_default();
        [it.id.clone(), it.status.to_string(), version, checksum, it.source.clone()]
    })
}

/// Shows a download on standard error: as a bar at a terminal, and otherwise as a line for each tenth.
fn meter() -> impl Fn(Progress) + Send + Sync {
    let style =
        ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
    let bar =
        ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let told = AtomicU64::new(u64::MAX);
    move |Progress { received, total, .. }| {
        total.into_iter().for_each(|total| bar.set_length(total));
        bar.set_position(received);
        let stage = match total {
            Some(total) => received.saturating_mul(10) / total.max(1),
            None => received >> 26,
        };
        if !io::stderr().is_terminal() && told.swap(stage, Ordering::Relaxed) != stage {
            let of = total.map(|total| format!(" of {}", HumanBytes(total))).unwrap_or_default();
            tell(&format!("Downloaded {}{of}", HumanBytes(received)));
        }
    }
}
