//! The commands `diff` and `undo`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::Args;
use flyball::{ChangeStatus, ChangedFile, Error, FileKind, Job, Patch, Supervisor, Undone};
use serde::Serialize;
use serde_json::json;

use super::{Overrides, with_state};
use crate::failure::{CommandError, Done, done};
use crate::output::{Output, inert, json_line, one_line, tell};
use crate::terminal::Watcher;

#[derive(Args)]
pub(crate) struct DiffArgs {
    /// The job's id
    id: String,
    /// Show only what this step changed
    #[arg(long, value_name = "N")]
    step: Option<u64>,
    /// Show one line for each file
    #[arg(long, visible_alias = "summary")]
    stat: bool,
}

#[derive(Serialize)]
struct DiffRow<'a> {
    #[serde(flatten)]
    file: &'a ChangedFile,
    #[serde(flatten)]
    patch: Patch,
}

impl DiffArgs {
    pub(crate) async fn run(self, out: Output) -> Done {
        with_state(async |supervisor| {
            let diff = supervisor.diff(&self.id, self.step).await?;
            let mut rows = Vec::new();
            for file in &diff.files {
                let mut patch = diff.patch(file).await?;
                if self.stat {
                    patch.text = String::new();
                    rows.push(DiffRow { file, patch });
                } else if out.json {
                    json_line(&DiffRow { file, patch })?;
                } else {
                    print_patch(file, &patch)?;
                }
            }
            if self.stat || diff.files.is_empty() {
                let header = ["STATUS", "PATH", "CHANGE"];
                out.table(&rows, "Nothing was changed.", header, |DiffRow { file, patch }| {
                    [file.status.to_string(), name(file), extent(file, patch)]
                })?;
            }
            for call in &diff.uncaptured_calls {
                tell(&format!("note: call {call} ran with `undo.capture` off, and is left out"));
            }
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}

/// A pipe gets the exact bytes, which `git apply` needs. What a patch cannot say goes to standard error.
fn print_patch(file: &ChangedFile, patch: &Patch) -> io::Result<()> {
    let kept_by_git = |mode: u32| mode & 0o100;
    let unsaid = file.old_mode.zip(file.new_mode).is_some_and(|(old, new)| {
        old != new && (file.kind == FileKind::Folder || kept_by_git(old) == kept_by_git(new))
    });
    if unsaid || file.mixed || file.not_captured.is_some() {
        tell(&format!("note: {} {}: {}", file.status, name(file), extent(file, patch)));
    }
    if !io::stdout().is_terminal() {
        return io::stdout().write_all(patch.text.as_bytes());
    }
    let shown = match patch.text.split_once("GIT binary patch\n").filter(|_| patch.binary) {
        Some((head, _)) => format!("{head}Binary content, which a pipe is given in full\n"),
        None => patch.text.clone(),
    };
    io::stdout().write_all(inert(&shown).as_bytes())
}

fn name(file: &ChangedFile) -> String {
    one_line(&file.path.to_string_lossy()) + if file.kind == FileKind::Folder { "/" } else { "" }
}

fn extent(file: &ChangedFile, patch: &Patch) -> String {
    let content = match file.not_captured {
        Some(why) => Some(format!("no patch: {why}")),
        None if patch.binary => Some("binary".to_owned()),
        None if file.kind == FileKind::Link => Some("link".to_owned()),
        None => (patch.added + patch.removed > 0)
            .then(|| format!("+{} -{}", patch.added, patch.removed)),
    };
    let modes = file.old_mode.zip(file.new_mode).filter(|(old, new)| old != new);
    let mode = modes.map(|(old, new)| format!("mode {old:o} to {new:o}"));
    let mixed = file.mixed.then(|| "may hold someone else's changes".to_owned());
    [content, mode, mixed].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

#[derive(Args)]
pub(crate) struct UndoArgs {
    /// The job's id
    id: String,
    /// Go back only to before this step
    #[arg(long, value_name = "N", conflicts_with = "redo")]
    step: Option<u64>,
    /// Take back the last undo
    #[arg(long)]
    redo: bool,
    /// Replace also the files that have changed since; `--redo` brings them back
    #[arg(long)]
    force: bool,
    /// Tell what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Then go on from before that step with this message, as a new job
    #[arg(long, value_name = "TEXT", requires = "step", conflicts_with = "dry_run")]
    message: Option<String>,
    /// The id to give the new job
    #[arg(long = "id", value_name = "NEW_ID", requires = "message")]
    new_id: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
}

impl UndoArgs {
    pub(crate) async fn run(self, out: Output) -> Done {
        with_state(async |supervisor| {
            let next = self.next_job(supervisor).await?;
            let mut undo = flyball::Undo::default();
            (undo.before_step, undo.redo) = (self.step, self.redo);
            (undo.force, undo.dry_run) = (self.force, self.dry_run);
            let undone = supervisor.undo(&self.id, undo).await;
            if let Err(Error::Conflicts(conflicts)) = &undone
                && out.json
            {
                json_line(&json!({ "type": "undo_refused", "conflicts": conflicts }))?;
            }
            let undone = undone?;
            self.report(&undone, out, next.is_some())?;
            let Some((job, step, message)) = next else {
                let blocked = !undone.conflicts.is_empty() && !self.force;
                return Ok(ExitCode::from(u8::from(blocked || !undone.complete)));
            };
            let mut watcher = Watcher::new(out, &job)?;
            let running = supervisor.branch(watcher.attend(job), &self.id, step, message).await?;
            tell(&format!("Going on as the job {}.", running.id()));
            done(&watcher.follow(running).await?)
        })
        .await
    }

    /// The job that continues after the undo. It is checked first, so that no file is restored for a job that
    /// cannot start.
    async fn next_job(
        &self,
        supervisor: &Supervisor,
    ) -> Result<Option<(Job, u64, &str)>, CommandError> {
        let Some((step, message)) = self.step.zip(self.message.as_deref()) else {
            return match self.overrides.set.is_empty() {
                true => Ok(None),
                false => Err(CommandError::usage("`--set` is for the job that `--message` starts")),
            };
        };
        let mut job = supervisor.load(&self.id).await?.set(&self.overrides.set)?;
        if message.trim().is_empty() {
            return Err(CommandError::usage("`--message` is empty"));
        } else if let Some(id) = &self.new_id {
            if supervisor.job(id).await.is_ok() {
                return Err(Error::IdInUse(id.clone()).into());
            }
            job = job.id(id);
        }
        job.settings.task = message.into();
        supervisor.check(&job).await?;
        Ok(Some((job, step, message)))
    }

    /// Prints what was undone. If a job follows, standard output is left to that job.
    fn report(&self, undone: &Undone, out: Output, job_follows: bool) -> io::Result<()> {
        if out.json {
            let mut report = json!(undone);
            report["type"] = if self.dry_run { "undo_planned" } else { "undone" }.into();
            return json_line(&report);
        }
        let verb = |file: &ChangedFile| match (self.dry_run, file.status) {
            (false, ChangeStatus::Deleted) => "removed",
            (false, _) => "restored",
            (true, ChangeStatus::Deleted) => "would remove",
            (true, _) => "would restore",
        };
        let mut lines: Vec<_> =
            undone.restored.iter().map(|it| format!("{} {}", verb(it), name(it))).collect();
        if lines.is_empty() {
            lines.push("There is nothing to restore.".into());
        }
        if !undone.conflicts.is_empty() {
            lines.push(match (self.force, self.dry_run) {
                (true, false) => "Replaced by force, until `--redo` brings them back:".into(),
                (true, true) => "Would be replaced by force:".into(),
                (false, _) => "In the way, unless `--force` is given:".into(),
            });
            lines.extend(undone.conflicts.iter().map(|it| format!("  {it}")));
        }
        if !undone.remains.is_empty() {
            lines.push("Not taken back:".into());
            lines
                .extend(undone.remains.iter().map(|it| format!("  {}", one_line(&it.to_string()))));
        }
        if job_follows {
            tell(&lines.join("\n"));
            return Ok(());
        }
        out.item(&(), &lines.join("\n"))
    }
}
