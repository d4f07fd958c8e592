//! The commands `privacy` and `scan`.

use std::io::{self, Read};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use flyball::{Job, PrivacyClass, Status};
use serde_json::json;

use super::with_state;
use crate::failure::{CommandError, Done};
use crate::output::{Output, tell};
use crate::terminal::format;

const MAX_SCAN_BYTES: u64 = 1 << 30;

#[derive(Args)]
pub(crate) struct PrivacyArgs {
    #[command(subcommand)]
    action: PrivacyAction,
}

#[derive(Subcommand)]
enum PrivacyAction {
    /// Give a folder a class in every job
    Set {
        /// The folder, or a single file
        dir: PathBuf,
        /// `sensitive` (a cloud model sees names only), `restricted` (nothing) or `standard`
        level: PrivacyClass,
    },
    /// List the folders that have a class
    List,
    /// List the requests to models, oldest first
    Log {
        /// List only the requests of this job
        #[arg(long)]
        job: Option<String>,
    },
}

impl PrivacyArgs {
    pub(crate) async fn run(self, out: Output) -> Done {
        with_state(async |supervisor| {
            match self.action {
                PrivacyAction::Set { dir, level } => {
                    let set = supervisor.set_class(dir, level).await?;
                    let mut text = format!("{}: {level}", set.path.display());
                    let classes = supervisor.classes().await?;
                    let stricter = classes
                        .iter()
                        .filter(|it| it.class > level && set.path.starts_with(&it.path));
                    if let Some(above) = stricter.max_by_key(|it| it.class) {
                        text += &format!(
                            ", but it lies in {}, which is {}",
                            above.path.display(),
                            above.class
                        );
                    }
                    out.item(&set, &text)?;
                    let running = supervisor.jobs().await?.into_iter();
                    for job in running.filter(|it| it.status == Status::Running) {
                        let remedy = "interrupt and resume it for that";
                        tell(&format!(
                            "warning: the running job {} is not bound; {remedy}",
                            job.id
                        ));
                    }
                }
                PrivacyAction::List => {
                    let (classes, none) = (supervisor.classes().await?, "No folder has a class.");
                    out.table(&classes, none, ["CLASS", "FOLDER"], |it| {
                        [it.class.to_string(), it.path.display().to_string()]
                    })?;
                }
                PrivacyAction::Log { job } => {
                    let log = supervisor.transmissions(job.as_deref()).await?;
                    let header = [
                        "ID", "TIME", "JOB", "MODEL", "PURPOSE", "STATUS", "BYTES", "FILES",
                        "REDACTED", "NOTE",
                    ];
                    out.table(&log, "No request was made.", header, |it| {
                        [
                            it.id.to_string(),
                            format::time(it.time),
                            it.job.clone(),
                            format!("{} {}", it.provider, it.model),
                            it.purpose.clone(),
                            it.status.to_string(),
                            it.request_bytes.to_string(),
                            it.source_files.len().to_string(),
                            it.redactions.to_string(),
                            it.reason.clone().unwrap_or_else(|| it.secrets_found.to_string()),
                        ]
                    })?;
                }
            }
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}

#[derive(Args)]
pub(crate) struct Scan {
    /// The file; without one, or with `-`, standard input
    file: Option<PathBuf>,
    /// Use the patterns, kinds and exemptions of this job file
    #[arg(long, value_name = "JOB.toml")]
    job: Option<PathBuf>,
}

impl Scan {
    pub(crate) fn run(self, out: Output) -> Done {
        let job = self.job.as_ref().map_or_else(|| Ok(Job::new("")), Job::from_file)?;
        let bytes = self.read()?;
        // Each byte that is not UTF-8 is replaced by one byte, so that positions stay those of the file.
        let chunks = bytes
            .utf8_chunks()
            .map(|it| it.valid().to_owned() + &"\u{1a}".repeat(it.invalid().len()));
        let text: String = chunks.collect();
        let (mut line, mut counted) = (1, 0);
        let rows = job.scan(&text)?.into_iter().map(|found| {
            line += text[counted..found.start].matches('\n').count();
            counted = found.start;
            let (kind, category) = (found.kind, found.kind.category());
            json!({ "kind": kind, "category": category, "start": found.start, "end": found.end, "line": line })
        });
        let cell = |value: &serde_json::Value| {
            value.as_str().map_or_else(|| value.to_string(), str::to_owned)
        };
        out.table(
            &rows.collect::<Vec<_>>(),
            "Nothing was found.",
            ["LINE", "KIND", "START", "END"],
            |row| ["line", "kind", "start", "end"].map(|name| cell(&row[name])),
        )?;
        Ok(ExitCode::SUCCESS)
    }

    fn read(&self) -> Result<Vec<u8>, CommandError> {
        let file = self.file.as_ref().filter(|file| file.as_os_str() != "-");
        let name = file.map_or("standard input".into(), |file| file.display().to_string());
        let unreadable = |error| CommandError::usage(format!("cannot read {name}: {error}"));
        let input: Box<dyn Read> = match file {
            Some(file) => Box::new(std::fs::File::open(file).map_err(unreadable)?),
            None => Box::new(io::stdin()),
        };
        let mut bytes = Vec::new();
        match input.take(MAX_SCAN_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 {
            _ if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") => Err(
                CommandError::usage(format!("{name} is UTF-16; scan it through `iconv -f utf-16`")),
            ),
            ..=MAX_SCAN_BYTES => Ok(bytes),
            _ => Err(CommandError::usage(format!("{name} is larger than 1 GiB"))),
        }
    }
}
