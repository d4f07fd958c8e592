//! What each conversation of a job has seen of its files, as a fold over the job's records. It does
//! not depend on the messages, so it outlasts a compaction as well as a resume.

use std::collections::HashMap;
use std::path::Path;

use crate::journal::TimedRecord;
use crate::record::Record;
use crate::record::call::CallId;
use crate::record::file_view::{FileUse, FileView};
use crate::record::hash::Hash;

/// The conversation that makes a call, and its step.
#[derive(Clone)]
pub(super) struct Reader {
    /// The call of the delegate or tool whose conversation it is, unless it is the job's own.
    owner: Option<CallId>,
    step: u64,
    is_tool: bool,
}

impl Reader {
    pub(super) fn of(call: &CallId, is_tool: bool) -> Self {
        let (owner, step) = match (call.parent(), call.place()) {
            // A tool has the result of each call before it makes the next, so each is a step.
            (Some((tool, position)), _) if is_tool => (Some(tool), position as u64 + 1),
            (_, Some((delegate, step, _))) => (delegate, step),
            _ => (None, call.step()),
        };
        Self { owner, step, is_tool }
    }

    pub(super) fn record(self, path: &Path, used: FileUse) -> Record {
        let path = path.to_string_lossy().into_owned();
        Record::FileUsed { owner: self.owner, step: self.step, path, used }
    }
}

#[derive(Default)]
struct KnownFile {
    view: Option<FileView>,
    /// The step of the last use. The fields below are about that step.
    step: u64,
    /// The view without the step's reads, whose results came after all its calls were written.
    without_reads: Option<FileView>,
    /// The versions that the step's edits have led through, with no other change between them.
    edited: Vec<Hash>,
}

#[derive(Default)]
pub(super) struct FileViews(HashMap<Option<CallId>, HashMap<String, KnownFile>>);

impl FileViews {
    pub(super) fn of(past: &[TimedRecord]) -> Self {
        let mut views = Self::default();
        past.iter().for_each(|timed| views.apply(&timed.record));
        views
    }

    pub(super) fn apply(&mut self, record: &Record) {
        match record {
            Record::FileUsed { owner, step, path, used } => self.used(owner, *step, path, used),
            Record::CallFinished { subject, .. } => _ = self.0.remove(&Some(subject.call.clone())),
            _ => {}
        }
    }

    fn used(&mut self, owner: &Option<CallId>, step: u64, path: &str, used: &FileUse) {
        let earlier = self.latest(owner, path);
        let file = self.0.entry(owner.clone()).or_default().entry(path.to_owned()).or_default();
        if std::mem::replace(&mut file.step, step) != step {
            file.without_reads.clone_from(&earlier);
            file.edited.clear();
        }
        file.view = FileView::after(earlier, used);
        if !matches!(used, FileUse::Read { .. }) {
            file.without_reads = FileView::after(file.without_reads.take(), used);
        }
        if let FileUse::Edited { before, hash, .. } = used {
            if file.edited.last() != Some(before) {
                file.edited = vec![*before];
            }
            file.edited.push(*hash);
        }
    }

    /// A delegate that has not used a file knows it only from its task, and so no better than the
    /// conversation that wrote the task.
    fn latest(&self, owner: &Option<CallId>, path: &str) -> Option<FileView> {
        match self.0.get(owner).and_then(|files| files.get(path)) {
            Some(file) => file.view.clone(),
            None => self.latest(&owner.as_ref()?.place()?.0, path),
        }
    }

    fn known(&self, reader: &Reader, path: &Path) -> Option<&KnownFile> {
        self.0.get(&reader.owner)?.get(&*path.to_string_lossy())
    }

    /// What `reader` had seen of a file when it wrote the calls of its step.
    pub(super) fn view(&self, reader: &Reader, path: &Path) -> Option<FileView> {
        match self.known(reader, path) {
            Some(file) if file.step == reader.step && file.without_reads.is_some() => {
                file.without_reads.clone()
            }
            None if reader.is_tool => None,
            _ => self.latest(&reader.owner, &path.to_string_lossy()),
        }
    }

    /// Whether the edits of the reader's present step, and nothing else, turned `from` into `to`.
    pub(super) fn has_edited(&self, reader: &Reader, path: &Path, from: Hash, to: Hash) -> bool {
        self.known(reader, path).is_some_and(|file| {
            file.step == reader.step
                && file.edited.contains(&from)
                && file.edited.last() == Some(&to)
        })
    }
}
