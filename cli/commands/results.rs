//! The files in which a run leaves its answer and its summary, for a script or a CI system.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use flyball::{CallStatus, Event, EventKind, Job, Outcome, Status, Supervisor};

use crate::failure::CommandError;
use crate::output::inert;
use crate::terminal::format;

#[derive(Args)]
pub(crate) struct ResultFiles {
    /// Write the final answer to this file, which stays empty unless the job completes
    #[arg(long, value_name = "FILE")]
    answer: Option<PathBuf>,
    /// Add a summary in Markdown to this file, however the job ends
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
}

pub(super) struct OpenResultFiles {
    answer: Option<File>,
    summary: Option<File>,
}

impl ResultFiles {
    /// Refuses to write a result over the job file, `file`.
    pub(super) fn spare(&self, file: &Path) -> Result<(), CommandError> {
        let real = |path: &Path| path.canonicalize().ok();
        let mut targets = self.answer.iter().chain(&self.summary);
        match targets.find(|it| real(it).is_some_and(|it| Some(it) == real(file))) {
            Some(it) => {
                Err(CommandError::usage(format!("{} is the job file; name another", it.display())))
            }
            None => Ok(()),
        }
    }

    /// Opens the files before the job can put a link in their place, and keeps it from writing them.
    pub(super) fn open(&self, job: &mut Job) -> Result<OpenResultFiles, CommandError> {
        let mut open = |path: &Path, append: bool| {
            let faulty =
                |error| CommandError::usage(format!("cannot write {}: {error}", path.display()));
            let mut options = File::options();
            let file = options.create(true).write(true).append(append).truncate(!append).open(path);
            let (protected, path) =
                (&mut job.settings.sandbox.protect, std::path::absolute(path).map_err(faulty)?);
            if !protected.contains(&path) {
                protected.push(path);
            }
            file.map_err(faulty)
        };
        Ok(OpenResultFiles {
            answer: self.answer.as_deref().map(|path| open(path, false)).transpose()?,
            summary: self.summary.as_deref().map(|path| open(path, true)).transpose()?,
        })
    }
}

impl OpenResultFiles {
    pub(super) async fn write(
        self,
        supervisor: &Supervisor,
        outcome: &Outcome,
    ) -> Result<(), CommandError> {
        if let Some(mut file) = self.answer.filter(|_| outcome.status == Status::Completed) {
            writeln!(file, "{}", outcome.output.trim_end_matches('\n'))?;
        }
        if let Some(mut file) = self.summary {
            file.write_all(summary(outcome, &supervisor.history(&outcome.job).await?).as_bytes())?;
        }
        Ok(())
    }
}

fn summary(outcome: &Outcome, events: &[Event]) -> String {
    let Outcome { job, status, reason, explanation, spent, .. } = outcome;
    // Others read a summary, so it has the answer as the record does: with placeholders.
    let recorded = events.iter().rev().find_map(|event| match &event.kind {
        EventKind::JobEnded { output, .. } => Some(output.as_str()),
        _ => None,
    });
    let mut text = format!("### Flyball: {status}\n\nJob `{job}`: {}.\n", format::spent(spent, 0));
    for quoted in [reason.as_str(), explanation, recorded.unwrap_or_default()]
        .into_iter()
        .filter(|text| !text.is_empty())
    {
        text += &format!("\n{}\n", fenced(&inert(quoted)));
    }
    let mut calls: BTreeMap<&str, [usize; 3]> = BTreeMap::new();
    for event in events {
        match &event.kind {
            // The tool's name may be one that the model made up.
            EventKind::CallFinished { status: CallStatus::Invalid, .. } => {}
            EventKind::CallFinished { tool, status, .. } => {
                let column =
                    [CallStatus::Ok, CallStatus::Denied].iter().position(|it| it == status);
                calls.entry(tool).or_default()[column.unwrap_or(2)] += 1;
            }
            _ => {}
        }
    }
    calls.retain(|tool, _| tool.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
    if !calls.is_empty() {
        text += "\n| tool | succeeded | refused | failed |\n|---|--:|--:|--:|\n";
        text.extend(
            calls.iter().map(|(tool, [a, b, c])| format!("| `{tool}` | {a} | {b} | {c} |\n")),
        );
    }
    text
}

/// A code block that nothing in `text` can close, so that no link or image in it is rendered.
fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{}\n{fence}", text.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_cannot_close_its_block() {
        assert_eq!(fenced("a\n````\n![](x)"), "`````text\na\n````\n![](x)\n`````");
    }
}
