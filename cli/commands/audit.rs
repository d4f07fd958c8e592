//! The command `audit`, with `verify` and `prune`.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};
use flyball::{AuditEntry, AuditError, AuditFilter, AuditLevel, Error, Supervisor, Verified};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::json;

use super::backend::{Backend, Records};
use crate::failure::{CommandError, Done};
use crate::output::{Output, brief, json_line, one_line, tell};
use crate::terminal::format;

const WHOLE: &str = "`verify` and `prune` take the whole trail, and no filter";

#[derive(Args)]
pub(crate) struct Audit {
    #[command(subcommand)]
    action: Option<AuditAction>,
    /// Only the entries of this job
    #[arg(long, value_name = "ID", global = true)]
    job: Option<String>,
    /// Only the entries of this level or above: debug, info, warning, error, critical
    #[arg(long)]
    level: Option<AuditLevel>,
    /// Only the entries of this type, such as call_decided. May be repeated
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    kinds: Vec<String>,
    /// Only the entries about this tool
    #[arg(long)]
    tool: Option<String>,
    /// Only the entries about a tool with this audit label
    #[arg(long)]
    label: Option<String>,
    /// Only the entries from this time on: 2027-03-01, 2027-03-01T12:00Z, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only the entries from before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Go on printing entries as they are written
    #[arg(long, short, conflicts_with = "until")]
    follow: bool,
    #[command(flatten)]
    backend: Backend,
}

#[derive(Subcommand)]
enum AuditAction {
    /// Check the hash chains, and print their head. Exits 1 if they are broken
    Verify {
        /// An export to check in the place of the store; - is standard input
        export: Option<PathBuf>,
        /// A head that an earlier check printed, which the chain must pass through
        #[arg(long, value_name = "HASH", value_parser = head)]
        head: Option<String>,
    },
    /// Remove old jobs that have finished. The chain still verifies
    Prune {
        /// How old a job's last entry must be, such as 30d
        #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
        older_than: Duration,
    },
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let local = || text.parse::<DateTime>().ok()?.to_zoned(TimeZone::system()).ok();
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    let time = text.parse().ok().or_else(|| Some(local()?.timestamp())).or_else(ago);
    time.ok_or("give a time such as 2027-03-01 or 2027-03-01T12:00Z, or an age such as 2h")
}

pub(super) fn head(text: &str) -> Result<String, &'static str> {
    let is_hash = text.len() == 64 && text.bytes().all(|it| it.is_ascii_hexdigit());
    is_hash.then(|| text.to_owned()).ok_or("a head is 64 hex digits")
}

impl Audit {
    pub(crate) async fn run(self, out: Output) -> Done {
        let mut filter = AuditFilter::default();
        (filter.job, filter.level, filter.kinds) = (self.job, self.level, self.kinds);
        (filter.tool, filter.label) = (self.tool, self.label);
        (filter.since, filter.until) = (self.since, self.until);
        // In a cluster each job has a trail of its own.
        let is_verify = matches!(self.action, Some(AuditAction::Verify { export: None, .. }));
        let job = filter.job.take_if(|_| is_verify);
        match self.action {
            None => self.backend.with(async |it| list(it, filter, self.follow, out).await).await,
            Some(_) if self.follow || filter != AuditFilter::default() => {
                Err(CommandError::usage(WHOLE))
            }
            Some(AuditAction::Verify { export: Some(file), head }) => {
                report(flyball::Export::verify(open(&file)?, head.as_deref()), out)
            }
            Some(AuditAction::Verify { export: None, head }) => {
                self.backend.with(async |it| verify(it, job, head, out).await).await
            }
            Some(AuditAction::Prune { older_than }) => {
                self.backend.with(async |it| prune(it, older_than, out).await).await
            }
        }
    }
}

async fn list(records: Records<'_>, filter: AuditFilter, follow: bool, out: Output) -> Done {
    let (job, any) = (filter.job.as_deref(), Cell::new(false));
    if follow && job.is_none() && !records.is_here() {
        return Err(CommandError::usage("in a cluster, `--follow` needs a `--job`"));
    }
    let print = async |supervisor: &Supervisor| {
        let mut trail = supervisor.audit(filter.clone());
        loop {
            let next = if follow { trail.follow().await.map(Some) } else { trail.next().await };
            let Some(entry) = next.map_err(Error::from)? else { break };
            if out.json { json_line(&entry) } else { out.item(&(), &line(&entry)) }?;
            any.set(true);
        }
        if let Some(job) = job.filter(|_| !any.get()) {
            supervisor.job(job).await?;
        }
        Ok(ExitCode::SUCCESS)
    };
    records.each_store(job, print).await?;
    if !any.get() && !out.json {
        tell("There is no such entry.");
    }
    Ok(ExitCode::SUCCESS)
}

async fn verify(
    records: Records<'_>,
    job: Option<String>,
    head: Option<String>,
    out: Output,
) -> Done {
    if records.is_here() && job.is_some() {
        return Err(CommandError::usage(WHOLE));
    } else if !records.is_here() && job.is_none() && head.is_some() {
        return Err(CommandError::usage("in a cluster each job has its own head; add `--job`"));
    }
    let check = async |it: &Supervisor| report(it.verify(head.as_deref()).await, out);
    records.each_store(job.as_deref(), check).await
}

fn line(AuditEntry { id, time, level, correlation, kind, data, .. }: &AuditEntry) -> String {
    let (time, correlation, kind) = (format::time(*time), one_line(correlation), one_line(kind));
    format!("{id:>5}  {time}  {level:8} {correlation}  {kind}  {}", brief(&data.to_string(), 160))
}

async fn prune(records: Records<'_>, age: Duration, out: Output) -> Done {
    let pruned = records.prune(age).await?;
    if pruned.is_empty() && !out.json {
        tell("No finished job is that old.");
    }
    for id in pruned {
        out.item(&json!({ "id": id }), &format!("{id}: pruned"))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn report(checked: Result<Verified, AuditError>, out: Output) -> Done {
    if let (Err(AuditError::Broken(broken)), true) = (&checked, out.json) {
        json_line(broken)?;
    }
    let verified = checked?;
    let mut text = format!("The chain holds. {}", contents(&verified));
    if let Some(id) = verified.known_id {
        text += &format!("\nThe given head vouches for the entries up to {id}.");
    }
    out.item(&verified, &text)?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn contents(
    Verified { entries, jobs, pruned_jobs, lost_entries, head, .. }: &Verified,
) -> String {
    let head = if head.is_empty() { "none yet" } else { head };
    let lost =
        if *lost_entries > 0 { format!(", lost entries: {lost_entries}") } else { String::new() };
    format!("Entries: {entries}, jobs: {jobs}, pruned jobs: {pruned_jobs}{lost}\nHead: {head}")
}

pub(super) fn open(path: &Path) -> Result<Box<dyn BufRead + Send>, CommandError> {
    if path == "-" {
        return Ok(Box::new(BufReader::new(io::stdin())));
    }
    let unreadable =
        |error| CommandError::usage(format!("cannot read {}: {error}", path.display()));
    let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
    file.fill_buf().map_err(unreadable)?;
    Ok(Box::new(file))
}

impl From<AuditError> for CommandError {
    fn from(error: AuditError) -> Self {
        match error {
            AuditError::Io(error) => error.into(),
            other => Self::failed(other),
        }
    }
}
