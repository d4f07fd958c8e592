//! What a job changed in its workspace.

use std::fmt;
use std::path::PathBuf;

use flyball_actors::call::CallId;
use flyball_actors::gate::Recorded;
use flyball_actors::history::History;
use flyball_actors::journal::JobLog;
use flyball_actors::store::Store;
use flyball_actors::undo::{self, Change, Omission, State};
use flyball_policies::named_enum;
use serde::Serialize;

use super::{check_step, lossy, named, with_objects};
use crate::error::Error;
use crate::supervisor::Supervisor;

/// What a job changed. It holds no content: [`patch`](Self::patch) reads that, a file at a time.
#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// Each path that did not end as it began, in order.
    pub files: Vec<ChangedFile>,
    /// The calls that could change files and ran while capture was off.
    pub uncaptured_calls: Vec<CallId>,
    #[serde(skip)]
    store: Store,
}

/// One path that changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ChangedFile {
    /// From the workspace.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// What became of it.
    pub status: ChangeStatus,
    /// What it is, or was if it is gone.
    pub kind: FileKind,
    /// Its permission bits before, if it had any that are known.
    pub old_mode: Option<u32>,
    /// Likewise after.
    pub new_mode: Option<u32>,
    /// Why its content is not known, if it is not. Such a file has no patch.
    pub not_captured: Option<Omission>,
    /// Whether a part of the change may be someone else's.
    pub mixed: bool,
    #[serde(skip)]
    change: Change,
}

named_enum! {
    /// What became of a path.
    #[non_exhaustive]
    pub enum ChangeStatus {
        /// It was not there before.
        Added = "added",
        /// Its content, mode or kind is another.
        Modified = "modified",
        /// It is gone.
        Deleted = "deleted",
    }
}

named_enum! {
    /// What is at a path.
    #[non_exhaustive]
    pub enum FileKind {
        /// A file, or anything but a folder that was not captured.
        File = "file",
        /// A symbolic link.
        Link = "link",
        /// A folder. What is in it is listed apart.
        Folder = "folder",
    }
}

/// One file's change in git's format. It holds the file's text as it is, secrets included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Patch {
    /// What `git apply` takes. It is empty for a folder, and for a mode that git does not keep.
    #[serde(rename = "patch")]
    pub text: String,
    /// The lines that it adds.
    pub added: usize,
    /// The lines that it removes.
    pub removed: usize,
    /// Whether the content is encoded, because it is not UTF-8 text.
    pub binary: bool,
}

impl Supervisor {
    /// What a job changed in its workspace, in one step or in all, by tools and commands alike.
    ///
    /// It goes by the record, so later changes and undos make no difference. Of a job that is
    /// running, it has the calls that have ended.
    pub async fn diff(&self, id: &str, step: Option<u64>) -> Result<Diff, Error> {
        let mut past = self.past(id).await?;
        check_step(id, &past, step)?;
        let mut history = History::of(&past);
        if !history.cut_short.is_empty()
            && let Some(log) = self.journal().try_log(id)?
        {
            past = self.past(id).await?;
            history = self.catch_up(&log, History::of(&past)).await?;
        }
        let steps = step.map_or(0..=u64::MAX, |step| step..=step);
        let mut uncaptured_calls = uncaptured(id, &history, &Recorded::all(&past))?;
        uncaptured_calls.retain(|call| steps.contains(&call.step()));
        let store = self.journal().store().clone();
        let net = with_objects(&store, id, move |objects| history.of_steps(objects, steps)).await?;
        let file =
            |it: Change| ChangedFile { mixed: net.is_in_doubt(&it.path), ..ChangedFile::of(it) };
        Ok(Diff { files: net.changes().map(file).collect(), uncaptured_calls, store })
    }

    /// Records what the calls that a crash cut short may have changed, as the workspace is now.
    pub(super) async fn catch_up(
        &self,
        log: &JobLog,
        mut history: History,
    ) -> Result<History, Error> {
        let look = move |objects: &mut _| Ok((history.catch_up(objects)?, history));
        let (records, history) = with_objects(self.journal().store(), log.job(), look).await?;
        records.into_iter().for_each(|record| log.append(record));
        self.journal().sync().await?;
        Ok(history)
    }
}

/// The calls that could write and were not captured. If that is all of them, there is no diff to give.
pub(super) fn uncaptured(
    id: &str,
    history: &History,
    calls: &[Recorded],
) -> Result<Vec<CallId>, Error> {
    let writing = calls.iter().filter(|call| call.started && call.manifest.side_effect.changes());
    let ids = writing.map(|call| call.subject.call.clone());
    let missed: Vec<_> = ids.filter(|call| !history.captures.contains_key(call)).collect();
    if history.captures.is_empty() && !missed.is_empty() {
        let why = "ran with `undo.capture` off, so what it changed is not known";
        return Err(Error::Workspace(format!("the job `{id}` {why}")));
    }
    Ok(missed)
}

impl Diff {
    /// The patch of one of its files. Those of all, joined in order, are one patch.
    pub async fn patch(&self, file: &ChangedFile) -> Result<Patch, Error> {
        let change = file.change.clone();
        with_objects(&self.store, "", move |it| undo::patch(it, &change)).await.map(Patch::of)
    }
}

impl fmt::Debug for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Diff").field("files", &self.files).finish_non_exhaustive()
    }
}

impl ChangedFile {
    pub(super) fn of(change: Change) -> Self {
        let (status, state) = match (&change.before, &change.after) {
            (State::Absent, after) => (ChangeStatus::Added, after),
            (before, State::Absent) => (ChangeStatus::Deleted, before),
            (_, after) => (ChangeStatus::Modified, after),
        };
        let kind = match state {
            State::Link { .. } => FileKind::Link,
            _ if state.is_folder() => FileKind::Folder,
            _ => FileKind::File,
        };
        let [old_mode, new_mode] = [&change.before, &change.after].map(|state| match state {
            State::File { mode, .. } | State::Folder { mode } => Some(*mode),
            _ => None,
        });
        let (path, not_captured) = (named(&change.path).to_owned(), change.omission());
        Self { path, status, kind, old_mode, new_mode, not_captured, mixed: false, change }
    }
}

impl Patch {
    fn of(text: String) -> Self {
        let (mut patch, mut in_hunk) = (Self::default(), false);
        for line in text.split('\n') {
            match line.bytes().next() {
                Some(b'+') if in_hunk => patch.added += 1,
                Some(b'-') if in_hunk => patch.removed += 1,
                _ if line.starts_with("@@ ") => in_hunk = true,
                _ if line.starts_with("diff --git ") => in_hunk = false,
                _ => patch.binary |= line == "GIT binary patch",
            }
        }
        Self { text, ..patch }
    }
}
