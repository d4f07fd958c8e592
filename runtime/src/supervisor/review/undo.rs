//! Takes a job's changes back.

use std::path::PathBuf;

use flyball_actors::gate::Recorded;
use flyball_actors::history::History;
use flyball_actors::record::Record;
use flyball_actors::undo::{Objects, Restore};
use serde::{Deserialize, Serialize};

use super::diff::{ChangedFile, uncaptured};
use super::remains::{self, Remainder};
use super::{check_step, named, with_objects};
use crate::error::{Conflict, Error};
use crate::supervisor::Supervisor;
use crate::supervisor::stored::key_and_settings;

/// How far an undo goes back, and how. The default takes back the whole job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Undo {
    /// Go back only to before this step.
    pub before_step: Option<u64>,
    /// Take back the last undo instead.
    pub redo: bool,
    /// Replace also the files that have changed since. A `redo` brings them back.
    pub force: bool,
    /// Only tell what would happen.
    pub dry_run: bool,
}

impl Undo {
    /// One that goes back to before `step`, counted from 1.
    pub fn before_step(step: u64) -> Self {
        Self { before_step: Some(step), ..Self::default() }
    }

    /// One that takes back the last undo.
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
    /// Those of them that held someone else's work.
    pub conflicts: Vec<Conflict>,
    /// What it could not take back.
    pub remains: Vec<Remainder>,
}

impl Supervisor {
    /// Restores the files that a job changed, and no others. The job must not be running.
    ///
    /// If one of them has changed since, this changes nothing and gives [`Error::Conflicts`],
    /// unless it is forced. One that was cut short is finished by asking for it again.
    ///
    /// ```no_run
    /// # async fn example(supervisor: flyball::Supervisor) -> Result<(), flyball::Error> {
    /// let undone = supervisor.undo("nightly-7", flyball::Undo::before_step(4)).await?;
    /// undone.remains.iter().for_each(|it| println!("not taken back: {it}"));
    /// # Ok(()) }
    /// ```
    pub async fn undo(&self, id: &str, undo: Undo) -> Result<Undone, Error> {
        let (supervisor, id) = (self.clone(), id.to_owned());
        // In a task of its own it keeps the job's lease to the end, even if the caller leaves.
        let task = self.0.runs.spawn(async move { supervisor.carry_out(&id, undo).await });
        task.await.map_err(|error| Error::Workspace(error.to_string()))?
    }

    async fn carry_out(&self, id: &str, undo: Undo) -> Result<Undone, Error> {
        let Undo { before_step, redo, force, dry_run } = undo;
        if redo && before_step.is_some() {
            return Err(Error::Unfit("a redo takes back a whole undo, and has no step".into()));
        }
        self.job(id).await?;
        let log = self.journal().log(id).await?.ok_or_else(|| Error::Running(id.into()))?;
        let past = self.past(id).await?;
        check_step(id, &past, before_step)?;
        let (_, settings) = key_and_settings(id, &past)?;
        let history = self.catch_up(&log, History::of(&past)).await?;
        uncaptured(id, &history, &Recorded::all(&past))?;
        let first = before_step.unwrap_or(0);

        let (store, unfinished) = (self.journal().store(), history.is_undoing());
        let planning = move |objects: &mut Objects| {
            let net = match redo {
                true => history.since_undo(objects)?,
                false => Some(history.since_step(objects, first)?),
            };
            let Some(net) = net else { return Ok(None) };
            let restore =
                Restore::plan(objects, &settings.workspace, settings.undo.limits(), &net)?;
            let goes_ahead = !dry_run && (force || restore.conflicts.is_empty());
            let kept =
                if goes_ahead { objects.keep_changes(restore.changes.clone())? } else { None };
            let others = match redo {
                true => Vec::new(),
                false => remains::of_steps(objects, (&settings, &past, &history), first)?,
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
            self.journal().sync().await?;
            let closing = self.0.closing.clone();
            let applying = move |objects: &mut Objects| {
                restore.apply(objects, &mut || !closing.is_cancelled()).map(|()| restore)
            };
            restore = with_objects(store, id, applying).await.map_err(|error| {
                Error::Workspace(format!("{error}; the undo is unfinished until it is run again"))
            })?;
            log.append(Record::UndoFinished {});
            self.journal().sync().await?;
        }
        let remains = restore.left.into_iter().map(remains::of_file).chain(others).collect();
        let restored = restore.changes.into_iter().map(ChangedFile::of).collect();
        Ok(Undone { restored, conflicts, remains })
    }
}
