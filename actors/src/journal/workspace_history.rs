//! What a job's journal says of its workspace: the changes of each call, and of each undo.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::RangeBounds;

use crate::journal::TimedRecord;
use crate::record::Record;
use crate::record::call::CallId;
use crate::record::hash::Hash;
use crate::workspace::undo::{
    Capturer, ChangeLog, Collected, Differences, Doubt, Moment, Net, Objects,
};

#[derive(Debug)]
struct CallChanges {
    changes: Option<Hash>,
    by: Author,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Author {
    Call { step: u64, seen_late: bool, is_observed: bool },
    Undo { redo: bool, finished: bool },
}

/// The changes to a job's workspace, in the order in which they were seen.
#[derive(Debug, Default)]
pub struct WorkspaceHistory {
    spans: Vec<CallChanges>,
    /// The calls that started and whose end was never seen, each with the capture from before it.
    pub cut_short: Vec<(CallId, Hash)>,
    /// Each captured call, with its last capture.
    pub captures: BTreeMap<CallId, Hash>,
    /// The calls whose changes the change log has seen.
    pub observed: BTreeSet<CallId>,
    /// The last part of that log that is on record.
    pub log_part: u64,
    /// The call that started last. Changes that are collected later count as its own.
    pub last_call: Option<CallId>,
    /// The index in `spans` at which each undo starts that can still be redone, the latest last.
    undos: Vec<usize>,
}

impl WorkspaceHistory {
    pub fn of(past: &[TimedRecord]) -> Self {
        let mut history = Self::default();
        past.iter().for_each(|timed| history.apply(&timed.record));
        history
    }

    pub fn apply(&mut self, record: &Record) {
        match *record {
            Record::WorkspaceCaptured { ref call, capture } => {
                self.captures.insert(call.clone(), capture);
                self.cut_short.push((call.clone(), capture));
            }
            Record::CallStarted { ref subject, .. } => self.last_call = Some(subject.call.clone()),
            Record::WorkspaceChanged { ref call, changes, seen_late, log_part, .. } => {
                self.cut_short.retain(|(open, _)| open != call || log_part.is_some());
                self.observed.extend(log_part.map(|_| call.clone()));
                self.log_part = self.log_part.max(log_part.unwrap_or_default());
                if changes.is_some() {
                    self.undos.clear();
                    self.spans.push(CallChanges {
                        changes,
                        by: Author::Call {
                            step: call.step(),
                            seen_late,
                            is_observed: log_part.is_some(),
                        },
                    });
                }
            }
            Record::UndoStarted { redo, changes, .. } => {
                let goes_on = self
                    .spans
                    .last()
                    .is_some_and(|it| it.by == Author::Undo { redo, finished: false });
                if !redo && !goes_on {
                    self.undos.push(self.spans.len());
                }
                self.spans
                    .push(CallChanges { changes, by: Author::Undo { redo, finished: false } });
            }
            Record::UndoFinished {} => {
                if let Some(CallChanges { by: Author::Undo { redo, finished }, .. }) =
                    self.spans.last_mut()
                {
                    *finished = true;
                    self.undos.truncate(self.undos.len().saturating_sub(usize::from(*redo)));
                }
            }
            _ => {}
        }
    }

    /// Whether what this call changed is known.
    pub fn is_captured(&self, call: &CallId) -> bool {
        self.observed.contains(call) || self.captures.contains_key(call)
    }

    /// Whether the last undo was cut short.
    pub fn is_undoing(&self) -> bool {
        matches!(
            self.spans.last(),
            Some(CallChanges { by: Author::Undo { finished: false, .. }, .. })
        )
    }

    /// Whether an undo, whole or cut short, stands between the job's calls and its workspace.
    pub fn is_undone(&self) -> bool {
        !self.undos.is_empty()
    }

    /// Captures what the calls that were cut short may have changed, and returns the records of
    /// that.
    pub fn catch_up(&mut self, objects: &mut Objects, log: &ChangeLog) -> io::Result<Vec<Record>> {
        let mut records = Vec::new();
        log.wait_for_workers()?;
        let (collected, call) =
            (log.collect(objects, self.log_part, Moment::AfterCrash)?, self.last_call.clone());
        let is_unrecorded = call.as_ref().is_some_and(|it| !self.is_captured(it));
        if collected.part > self.log_part || is_unrecorded && log.exists() {
            records.push(record_of(call, collected));
        }
        for (call, before) in self.cut_short.clone() {
            let found = Capturer::keep_differences_since(objects, before)?;
            records.push(record_of_captures(call, found, true));
        }
        records.iter().for_each(|record| self.apply(record));
        Ok(records)
    }

    /// What the calls of these steps changed, whether or not it has been undone since.
    pub fn of_steps(&self, objects: &Objects, steps: impl RangeBounds<u64>) -> io::Result<Net> {
        let wanted = |span: &&CallChanges| matches!(span.by, Author::Call { step, .. } if steps.contains(&step));
        net(objects, self.spans.iter().filter(wanted))
    }

    /// What calls and undos have changed since `first` began.
    pub fn since_step(&self, objects: &Objects, first: u64) -> io::Result<Net> {
        let earlier =
            |span: &CallChanges| matches!(span.by, Author::Call { step, .. } if step < first);
        net(objects, &self.spans[self.spans.iter().rposition(earlier).map_or(0, |at| at + 1)..])
    }

    /// What has changed since the last undo began, if there is one to take back.
    pub fn since_undo(&self, objects: &Objects) -> io::Result<Option<Net>> {
        self.undos.last().map(|start| net(objects, &self.spans[*start..])).transpose()
    }
}

fn net<'a>(objects: &Objects, spans: impl IntoIterator<Item = &'a CallChanges>) -> io::Result<Net> {
    let mut net = Net::default();
    for span in spans {
        let changes =
            span.changes.map(|hash| objects.changes(hash)).transpose()?.unwrap_or_default();
        match span.by {
            Author::Call { seen_late, is_observed: true, .. } => {
                net.then_observed(changes, seen_late.then_some(Doubt::SeenLate))
            }
            Author::Call { seen_late, .. } => {
                net.then(changes, seen_late.then_some(Doubt::SeenLate))
            }
            Author::Undo { finished: true, .. } => net.then_observed(changes, None),
            Author::Undo { finished: false, .. } => net.then_perhaps(changes),
        }
    }
    Ok(net)
}

/// The record of what was collected from the change log. Before the first call, a service may have written.
pub(crate) fn record_of(
    call: Option<CallId>,
    Collected { part, paths, changes, seen_late }: Collected,
) -> Record {
    let call = call.unwrap_or_else(|| CallId::new(0, 0));
    Record::WorkspaceChanged { call, paths, changes, seen_late, log_part: Some(part) }
}

/// The record of what differs between the captures around a call.
pub(crate) fn record_of_captures(
    call: CallId,
    Differences { paths, changes }: Differences,
    seen_late: bool,
) -> Record {
    Record::WorkspaceChanged { call, paths, changes, seen_late, log_part: None }
}
