//! The command `init`. It writes a job for the model that the user has and for the code in the file's folder.
//!
//! This folder only reads the repository's files. It must run none of the repository's code.

mod builds;
mod detect;
mod hosts;
mod mirrors;
mod model;
mod node;
mod project;
mod python;
mod repository;

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use flyball::Job;
use serde_json::json;

use self::repository::JobDraft;
use super::DEFAULT_FILE;
use crate::failure::{CommandError, Done};
use crate::os;
use crate::output::{Output, tell};

#[derive(Args)]
pub(crate) struct Init {
    /// The file to write. It must not exist
    #[arg(value_name = "JOB.toml", default_value = DEFAULT_FILE)]
    file: PathBuf,
    /// Do not look up the addresses of package registries and mirrors
    #[arg(long)]
    offline: bool,
}

/// The job for `folder`, whose first note says which model it uses.
fn draft(folder: &Path, is_offline: bool) -> JobDraft {
    let plain = || JobDraft { text: include_str!("job.toml").into(), notes: Vec::new() };
    let ((keys, found), lookup) = (model::find(), (!is_offline).then_some(hosts::SYSTEM_LOOKUP));
    let JobDraft { text, notes } = repository::job(folder, lookup).unwrap_or_else(plain);
    let text = text.replacen("\n# MODEL\n", &format!("\n{keys}\n"), 1);
    let draft = JobDraft { text, notes: [found].into_iter().chain(notes).collect() };
    if os::IS_WINDOWS { without_sandbox(draft) } else { draft }
}

/// `draft` at the highest level that Windows has.
fn without_sandbox(JobDraft { text, mut notes }: JobDraft) -> JobDraft {
    let level = "level = \"process\"           # Windows has no \"full\" sandbox";
    notes.push(
        "Windows has no full sandbox, so the job has the level `process`: a command can read, change and \
         reach all that you can."
            .into(),
    );
    JobDraft { text: text.replacen("\n[sandbox]\n", &format!("\n[sandbox]\n{level}\n"), 1), notes }
}

/// The job that `init` would write for the present folder. What it has found is told on standard error.
pub(super) fn job_here(has_own_model: bool) -> Result<Job, CommandError> {
    let JobDraft { text, notes } = draft(&std::env::current_dir()?, false);
    notes.iter().skip(has_own_model.into()).for_each(|note| tell(note));
    Ok(Job::from_toml(&text)?)
}

impl Init {
    pub(crate) fn run(self, out: Output) -> Done {
        let file = self.file.display().to_string();
        let unwritable = |error: io::Error| {
            let advice = match error.kind() {
                ErrorKind::NotFound => "make its folder first",
                _ => "name another file",
            };
            CommandError::usage(format!("cannot write {file}: {error}; {advice}"))
        };
        let folder = self.file.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        let folder = folder.canonicalize().map_err(unwritable)?;
        let JobDraft { text, mut notes } = draft(&folder, self.offline);
        File::create_new(&self.file)
            .and_then(|mut to| to.write_all(text.as_bytes()))
            .map_err(unwritable)?;
        if repository::is_in_git(&folder) {
            let name = self.file.file_name().unwrap_or_default().to_string_lossy();
            notes.push(match repository::exclude(&folder, &name) {
                Ok(()) => format!("{name} is listed in git's info/exclude, so that the job does not commit it."),
                Err(error) => format!("The job may commit {name}, which could not be listed in git's info/exclude: {error}"),
            });
        }
        let notes: String = notes.iter().map(|note| format!("{note}\n")).collect();
        let next = format!("Wrote {file}. {notes}Set its task, then: flyball run {file}");
        out.item(&json!({ "file": file }), &next)?;
        Ok(ExitCode::SUCCESS)
    }
}
