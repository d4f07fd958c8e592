//! What a job's journal says of its workspace: the changes of each call, and of each undo.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeBounds;

use crate::call::CallId;
use crate::journal::Fact;
use crate::record::Record;
use crate::undo::{Capturer, Doubt, Hash, Net, Objects};

#[derive(Debug)]
struct Span {
    changes: Option<Hash>,
    by: Author,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Author {
    Call { step: u64, seen_late: bool },
    Undo { redo: bool, finished: bool },
}

/// The changes to a job's workspace, in the order in which they were seen.
#[derive(Debug, Default)]
pub struct History {
    spans: Vec<Span>,
    /// The calls that started and whose end was never seen, each with the capture from before it.
    pub cut_short: Vec<(CallId, Hash)>,
    /// Each captured call, with its last capture.
    pub captures: BTreeMap<CallId, Hash>,
    /// Where each undo starts in `spans` that could be undone in turn, the latest last.
    undos: Vec<usize>,
}

impl History {
    pub fn of(past: &[Fact]) -> Self {
        let mut history = Self::default();
        past.iter().for_each(|fact| history.apply(&fact.record));
        history
    }

    pub fn apply(&mut self, record: &Record) {
        match *record {
            Record::WorkspaceCaptured { ref call, capture } => {
                self.captures.insert(call.clone(), capture);
                self.cut_short.push((call.clone(), capture));
            }
            Record::WorkspaceChanged { ref call, changes, seen_late, .. } => {
                self.cut_short.retain(|(open, _)| open != call);
                if changes.is_some() {
                    self.undos.clear();
                    self.spans
                        .push(Span { changes, by: Author::Call { step: call.step(), seen_late } });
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
                self.spans.push(Span { changes, by: Author::Undo { redo, finished: false } });
            }
            Record::UndoFinished {} => {
                if let Some(Span { by: Author::Undo { redo, finished }, .. }) =
                    self.spans.last_mut()
                {
                    *finished = true;
                    self.undos.truncate(self.undos.len().saturating_sub(usize::from(*redo)));
                }
            }
            _ => {}
        }
    }

    /// Whether the last undo was cut short.
    pub fn is_undoing(&self) -> bool {
        matches!(self.spans.last(), Some(Span { by: Author::Undo { finished: false, .. }, .. }))
    }

    /// Whether an undo, whole or cut short, stands between the job's calls and its workspace.
    pub fn is_undone(&self) -> bool {
        !self.undos.is_empty()
    }

    /// Looks at what the calls that were cut short may have changed. Gives the records of that.
    pub fn catch_up(&mut self, objects: &mut Objects) -> io::Result<Vec<Record>> {
        let mut records = Vec::new();
        for (call, before) in self.cut_short.clone() {
            let after = Capturer::again(objects, before)?;
            records.push(objects.record(call, before, after, true)?);
        }
        records.iter().for_each(|record| self.apply(record));
        Ok(records)
    }

    /// What the calls of these steps changed, whether or not it has been undone since.
    pub fn of_steps(&self, objects: &Objects, steps: impl RangeBounds<u64>) -> io::Result<Net> {
        let wanted =
            |span: &&Span| matches!(span.by, Author::Call { step, .. } if steps.contains(&step));
        net(objects, self.spans.iter().filter(wanted))
    }

    /// What calls and undos have changed since `first` began.
    pub fn since_step(&self, objects: &Objects, first: u64) -> io::Result<Net> {
        let earlier = |span: &Span| matches!(span.by, Author::Call { step, .. } if step < first);
        net(objects, &self.spans[self.spans.iter().rposition(earlier).map_or(0, |at| at + 1)..])
    }

    /// What has changed since the last undo began, if there is one to take back.
    pub fn since_undo(&self, objects: &Objects) -> io::Result<Option<Net>> {
        self.undos.last().map(|start| net(objects, &self.spans[*start..])).transpose()
    }
}

fn net<'a>(objects: &Objects, spans: impl IntoIterator<Item = &'a Span>) -> io::Result<Net> {
    let mut net = Net::default();
    for span in spans {
        let changes =
            span.changes.map(|hash| objects.changes(hash)).transpose()?.unwrap_or_default();
        match span.by {
            Author::Call { seen_late, .. } => {
                net.then(changes, seen_late.then_some(Doubt::SeenLate))
            }
            Author::Undo { finished: true, .. } => net.then(changes, None),
            Author::Undo { finished: false, .. } => net.then_perhaps(changes),
        }
    }
    Ok(net)
}

impl Objects {
    /// Keeps what differs between the captures around a call, and gives the record of it.
    pub(crate) fn record(
        &mut self,
        call: CallId,
        before: Hash,
        after: Hash,
        seen_late: bool,
    ) -> io::Result<Record> {
        let changes = self.between(before, after)?;
        let paths = changes.len();
        let changes = self.keep_changes(changes)?;
        Ok(Record::WorkspaceChanged { call, paths, changes, seen_late })
    }
}
