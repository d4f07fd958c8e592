//! Tracks the logged paths that the job may still be changing.
//!
//! The kernel tells of an operation before it runs, and not when it is over. A path has settled once each
//! thread that was stopped for it has gone on, and nobody has it open for writing. Its state is then
//! logged, so that a later change without an operation is known to be someone else's.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::workspace::handle;
use crate::workspace::undo::state::PathState;

const INTERVAL: Duration = Duration::from_millis(20);
/// The job's processes wait while paths are looked at.
const PATHS_AT_ONCE: usize = 256;

/// The system's answers to what a path's settling depends on.
#[derive(Clone, Copy)]
pub(crate) struct Probes {
    /// Whether the thread with this id has certainly returned from its last operation.
    pub has_gone_on: fn(i32) -> bool,
    /// Whether any process has this file open for writing. `None` if the system does not tell.
    pub is_written: fn(&File) -> Option<bool>,
}

/// One operation of one thread.
#[derive(Clone, Copy, Default)]
pub(super) struct OperationId {
    pub(super) thread: i32,
    pub(super) number: u64,
}

#[derive(Default)]
pub(super) struct Unsettled {
    operations: HashMap<PathBuf, Vec<OperationId>>,
    queue: VecDeque<PathBuf>,
    /// The number of each thread's operation that may not have returned.
    under_way: HashMap<i32, u64>,
    due: Option<Instant>,
}

impl Unsettled {
    pub(super) fn add(&mut self, path: &Path, operation: OperationId) {
        self.under_way.insert(operation.thread, operation.number);
        self.due.get_or_insert_with(|| Instant::now() + INTERVAL);
        if !self.operations.contains_key(path) {
            self.queue.push_back(path.to_owned());
        }
        let operations = self.operations.entry(path.to_owned()).or_default();
        operations.retain(|it| it.thread != operation.thread && is_under_way(&self.under_way, it));
        operations.push(operation);
    }

    /// How long until the next look. `None` if there is no path to look at.
    pub(super) fn wait(&self) -> Option<Duration> {
        self.due.map(|due| due.saturating_duration_since(Instant::now()))
    }

    /// Takes out some of the paths that have settled, each with its state.
    pub(super) fn take_settled(
        &mut self,
        probes: Probes,
        state_of: impl Fn(&Path) -> PathState,
    ) -> Vec<(PathBuf, PathState)> {
        self.under_way.retain(|thread, _| !(probes.has_gone_on)(*thread));
        let mut settled = Vec::new();
        for path in Vec::from_iter(self.queue.drain(..self.queue.len().min(PATHS_AT_ONCE))) {
            let mut operations = self.operations.get(&path).into_iter().flatten();
            let is_busy = match state_of(&path) {
                _ if operations.any(|it| is_under_way(&self.under_way, it)) => Some(true),
                PathState::Unread(_) => {
                    handle::file_at(&path).ok().and_then(|it| (probes.is_written)(&it))
                }
                _ => Some(false),
            };
            if is_busy == Some(true) {
                self.queue.push_back(path);
                continue;
            }
            self.operations.remove(&path);
            // A write may have come between the first look and the file's closing.
            settled.extend(is_busy.map(|_| (path.clone(), state_of(&path))));
        }
        self.due = (!self.queue.is_empty()).then(|| Instant::now() + INTERVAL);
        settled
    }
}

fn is_under_way(under_way: &HashMap<i32, u64>, operation: &OperationId) -> bool {
    under_way.get(&operation.thread) == Some(&operation.number)
}
