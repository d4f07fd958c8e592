//! What a job changed in its workspace.

use std::fmt;
use std::path::PathBuf;

use flyball_actors::gate::Recorded;
use flyball_actors::journal::TimedRecord;
use flyball_actors::journal::workspace_history::WorkspaceHistory;
use flyball_actors::record::Record;
use flyball_actors::record::call::CallId;
use flyball_actors::store::Store;
use flyball_actors::workspace::undo;
use flyball_actors::workspace::undo::{Change, Omission, PathState};
use flyball_policies::named_enum;
use serde::Serialize;

use super::{check_step, lossy, named, with_objects};
use crate::error::Error;
use crate::supervisor::{Supervisor, changes, stored};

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
    /// The path, relative to the workspace.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// How the path changed.
    pub status: ChangeStatus,
    /// What is at the path, or what was there if it was deleted.
    pub kind: FileKind,
    /// The permission bits before the change, if they are known.
    pub old_mode: Option<u32>,
    /// The permission bits after the change, if they are known.
    pub new_mode: Option<u32>,
    /// Why the path has no patch, if its content was not captured or is no part of the work.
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
        /// The path did not exist before.
        Added = "added",
        /// The content, mode or kind has changed.
        Modified = "modified",
        /// The path no longer exists.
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
    /// The number of lines added.
    pub added: usize,
    /// The number of lines removed.
    pub removed: usize,
    /// Whether the content is encoded, because it is not UTF-8 text.
    pub binary: bool,
}

impl Supervisor {
    /// What a job changed in its workspace, in one step or in all, by tools and commands alike.
    ///
    /// The diff comes from the record, so later changes and undos make no difference. For a job
    /// that is running, it has the calls that have ended.
    pub async fn diff(&self, id: &str, step: Option<u64>) -> Result<Diff, Error> {
        let past = stored::past(self.journal(), id).await?;
        check_step(id, &past, step)?;
        let history = changes::history(self.journal(), id, &past).await?;
        let steps = step.map_or(0..=u64::MAX, |step| step..=step);
        let mut uncaptured_calls = uncaptured(id, &history, &past)?;
        uncaptured_calls.retain(|call| steps.contains(&call.step()));
        let store = self.journal().store().clone();
        let net = with_objects(&store, id, move |objects| history.of_steps(objects, steps)).await?;
        let file = |it: Change| ChangedFile {
            mixed: net.is_in_doubt(&it.path),
            not_captured: net.why_unpatched(&it.path).or(it.omission()),
            ..ChangedFile::of(it)
        };
        Ok(Diff {
            files: Change::summarized(net.changes()).into_iter().map(file).collect(),
            uncaptured_calls,
            store,
        })
    }
}

/// The calls that could write and were not captured. If that is all of them, there is no diff to
/// give.
pub(super) fn uncaptured(
    id: &str,
    history: &WorkspaceHistory,
    past: &[TimedRecord],
) -> Result<Vec<CallId>, Error> {
    let calls = Recorded::all(past);
    let writing = calls.iter().filter(|call| call.started && call.manifest.side_effect.changes());
    let ids = writing.map(|call| call.subject.call.clone());
    let missed: Vec<_> = ids.filter(|call| !history.is_captured(call)).collect();
    // A call that is still running has no record yet.
    let has_finished = |it: &TimedRecord| matches!(&it.record, Record::CallFinished { subject, .. } if missed.contains(&subject.call));
    if history.captures.is_empty() && history.observed.is_empty() && past.iter().any(has_finished) {
        let why = "ran with `undo.capture` off, so what it changed is not known";
        return Err(Error::Workspace(format!("the job `{id}` {why}")));
    }
    Ok(missed)
}

impl Diff {
    /// The patch of one changed file. The patches of all files, joined in order, form one patch.
    pub async fn patch(&self, file: &ChangedFile) -> Result<Patch, Error> {
        if file.not_captured.is_some() {
            return Ok(Patch::default());
        }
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
            (PathState::Absent, after) => (ChangeStatus::Added, after),
            (before, PathState::Absent) => (ChangeStatus::Deleted, before),
            (_, after) => (ChangeStatus::Modified, after),
        };
        let kind = match state {
            PathState::Link { .. } => FileKind::Link,
            _ if state.is_folder() => FileKind::Folder,
            _ => FileKind::File,
        };
        let [old_mode, new_mode] = [&change.before, &change.after].map(|state| match state {
            PathState::File { mode, .. } | PathState::Folder { mode } => Some(*mode),
            PathState::Unread(file) => Some(file.mode),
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
