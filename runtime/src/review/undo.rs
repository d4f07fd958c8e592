//! Takes a job's changes back.

use std::path::PathBuf;
use std::time::SystemTime;

use flyball_actors::record::Record;
use flyball_actors::workspace::undo::{Change, Objects, Restore, RestoreScope};
use flyball_policies::boundary::Boundary;
use serde::{Deserialize, Serialize};

use super::diff::{ChangedFile, uncaptured};
use super::irreversible::Remainder;
use super::{check_step, irreversible, named, with_objects};
use crate::error::{Conflict, Error};
use crate::settings::{SandboxSettings, Settings};
use crate::supervisor::Supervisor;
use crate::supervisor::changes::{catch_up, change_log};
use crate::supervisor::stored::{self, key_and_settings};

/// How far an undo goes back, and how. The default takes back the whole job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Undo {
    /// Go back only to before this step.
    pub before_step: Option<u64>,
    /// Take back the last undo, instead of the job's changes.
    pub redo: bool,
    /// Replace also the files that have changed since. A `redo` brings them back.
    pub force: bool,
    /// Report what would happen, and change nothing.
    pub dry_run: bool,
}

impl Undo {
    /// An undo that goes back to before `step`, counted from 1.
    pub fn before_step(step: u64) -> Self {
        Self { before_step: Some(step), ..Self::default() }
    }

    /// An undo that takes back the last undo.
    pub fn redo() -> Self {
        Self { redo: true, ..Self::default() }
    }

    /// Sets [`force`](Self#structfield.force).
    #[must_use]
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }

    /// Sets [`dry_run`](Self#structfield.dry_run).
    #[must_use]
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }
}

/// What an undo did, or in a dry run would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Undone {
    /// Each path, from how the undo found it to how it left it.
    pub restored: Vec<ChangedFile>,
    /// The restored paths that held someone else's work.
    pub conflicts: Vec<Conflict>,
    /// What the undo could not take back.
    pub remains: Vec<Remainder>,
    /// Whether all that was there before the job is back. Generated folders do not count.
    pub complete: bool,
}

impl Supervisor {
    /// Restores the files that a job changed, and no others. The job must not be running.
    ///
    /// If one of them has changed since, this changes nothing and gives [`Error::Conflicts`],
    /// unless it is forced. To finish an interrupted undo, call this again.
    ///
    /// ```no_run
    /// # async fn example(supervisor: flyball::Supervisor) -> Result<(), flyball::Error> {
    /// let undone = supervisor.undo("nightly-7", flyball::Undo::before_step(4)).await?;
    /// undone.remains.iter().for_each(|it| println!("not taken back: {it}"));
    /// # Ok(()) }
    /// ```
    pub async fn undo(&self, id: &str, undo: Undo) -> Result<Undone, Error> {
        let (supervisor, id) = (self.clone(), id.to_owned());
        // In its own task, the undo keeps the job's lease to the end, even if this future is
        // dropped.
        let task = self.spawn_tracked(async move { run_undo(&supervisor, &id, undo).await });
        task.await.map_err(|error| Error::Workspace(error.to_string()))?
    }
}

async fn run_undo(supervisor: &Supervisor, id: &str, undo: Undo) -> Result<Undone, Error> {
    let Undo { before_step, redo, force, dry_run } = undo;
    if redo && before_step.is_some() {
        return Err(Error::Unfit("a redo takes back a whole undo, and has no step".into()));
    }
    supervisor.job(id).await?;
    let log = supervisor.journal().log(id).await?.ok_or_else(|| Error::Running(id.into()))?;
    let past = stored::past(supervisor.journal(), id).await?;
    check_step(id, &past, before_step)?;
    let (_, settings) = key_and_settings(id, &past)?;
    let changes = change_log(supervisor.journal(), id, &past)?;
    let boundary = writable_places(supervisor, &settings)?;
    let started = past.first().map_or(SystemTime::UNIX_EPOCH, |it| it.time.into());
    let history = catch_up(&log, &past).await?;
    let first = before_step.unwrap_or(0);
    let is_all_captured =
        uncaptured(id, &history, &past)?.iter().all(|call| redo || call.step() < first);

    let (store, unfinished) = (supervisor.journal().store(), history.is_undoing());
    let planning = move |objects: &mut Objects| {
        let net = match redo {
            true => history.since_undo(objects)?,
            false => Some(history.since_step(objects, first)?),
        };
        let Some(net) = net else { return Ok(None) };
        let scope = RestoreScope { log: &changes, boundary: &boundary, started, is_redo: redo };
        let restore = Restore::plan(objects, &scope, &net)?;
        let goes_ahead = !dry_run && (force || restore.conflicts.is_empty());
        let kept = if goes_ahead { objects.keep_changes(restore.changes.clone())? } else { None };
        let others = match redo {
            true => Vec::new(),
            false => irreversible::of_steps(objects, (&settings, &past, &history), first)?,
        };
        Ok(Some((restore, kept, others)))
    };
    let (mut restore, changes, others) = with_objects(store, id, planning)
        .await?
        .ok_or_else(|| Error::Unfit(format!("the job `{id}` has no undo to take back")))?;
    let conflict = |(path, cause): (&PathBuf, &_)| Conflict {
        path: named(path).display().to_string(),
        cause: *cause,
    };
    let conflicts: Vec<_> = restore.conflicts.iter().map(conflict).collect();
    if !conflicts.is_empty() && !force && !dry_run {
        return Err(Error::Conflicts(conflicts));
    }

    if !dry_run && (changes.is_some() || unfinished) {
        let paths = restore.changes.len();
        log.append(Record::UndoStarted { before_step, redo, forced: force, paths, changes });
        supervisor.journal().sync().await?;
        let owner = supervisor.clone();
        let applying = move |objects: &mut Objects| {
            restore.apply(objects, &mut || !owner.is_closing()).map(|()| restore)
        };
        restore = with_objects(store, id, applying).await.map_err(|error| {
            Error::Workspace(format!("{error}; the undo is unfinished until it is run again"))
        })?;
        log.append(Record::UndoFinished {});
        supervisor.journal().sync().await?;
    }
    let remains = restore.left.into_iter().map(irreversible::of_file).chain(others).collect();
    let restored = Change::summarized(restore.changes).into_iter().map(ChangedFile::of).collect();
    Ok(Undone { restored, conflicts, remains, complete: is_all_captured && !restore.is_incomplete })
}

/// A boundary whose writable roots are all the places in which the job's processes could write.
fn writable_places(supervisor: &Supervisor, settings: &Settings) -> Result<Boundary, Error> {
    let of_commands = settings.setup_and_finish().flat_map(|(.., command)| &command.write);
    // A server also writes beside a file that it names.
    let folder_of = |path: &PathBuf| {
        path.parent().filter(|_| !path.is_dir()).map_or_else(|| path.clone(), Into::into)
    };
    let of_servers = settings.mcp.values().flat_map(|server| &server.write).map(folder_of);
    let mut sandbox = SandboxSettings::default();
    sandbox.write =
        settings.sandbox.write.iter().chain(of_commands).cloned().chain(of_servers).collect();
    let rules = sandbox.rules(&settings.workspace, supervisor.journal().store().path())?;
    Boundary::new(rules).map_err(|error| Error::Workspace(error.to_string()))
}
