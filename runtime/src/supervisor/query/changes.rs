//! Puts on record what a job changed in the calls that a crash cut short.

use std::io;

use flyball_actors::journal::workspace_history::WorkspaceHistory;
use flyball_actors::journal::{JobLog, Journal, TimedRecord};
use flyball_actors::record::Record;
use flyball_actors::workspace::undo::ChangeLog;

use super::stored;
use crate::error::Error;

/// The change log of a stored job. It need not exist.
pub(crate) fn change_log(
    journal: &Journal,
    id: &str,
    past: &[TimedRecord],
) -> Result<ChangeLog, Error> {
    let (key, settings) = stored::key_and_settings(id, past)?;
    Ok(ChangeLog::new(journal.store().path(), &key, &settings.workspace, settings.undo.limits()))
}

/// The history of a job's workspace. Unless the job is running, it is first brought up to date.
pub(crate) async fn history(
    journal: &Journal,
    id: &str,
    past: &[TimedRecord],
) -> Result<WorkspaceHistory, Error> {
    let history = WorkspaceHistory::of(past);
    let has_ended = past.iter().rev().find_map(|it| match it.record {
        Record::JobEnded(_) => Some(true),
        Record::CallStarted { .. } => Some(false),
        _ => None,
    });
    if (!history.cut_short.is_empty() || has_ended == Some(false))
        && let Some(log) = journal.try_log(id)?
    {
        return catch_up(&log, &stored::past(journal, id).await?).await;
    }
    Ok(history)
}

/// Records what the job's last run changed and left unrecorded, and gives the history with that.
pub(crate) async fn catch_up(
    log: &JobLog,
    past: &[TimedRecord],
) -> Result<WorkspaceHistory, Error> {
    let (changes, mut history) =
        (change_log(log.journal(), log.job(), past)?, WorkspaceHistory::of(past));
    let (store, job) = (log.journal().store().clone(), log.job().clone());
    let look = move || Ok((history.catch_up(&mut store.objects(&job)?, &changes)?, history));
    let looked = tokio::task::spawn_blocking(look).await.map_err(io::Error::other).flatten();
    let (records, history) = looked.map_err(|error| Error::Workspace(error.to_string()))?;
    records.into_iter().for_each(|record| log.append(record));
    log.journal().sync().await?;
    Ok(history)
}
