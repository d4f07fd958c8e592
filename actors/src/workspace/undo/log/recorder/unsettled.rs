//! Tracks the logged paths that the job may still be changing.
//!
//! The kernel tells of an operation before it runs, and not when it is over. A path has settled once each
//! thread that was stopped for it has gone on, and nobody has it open for writing. Its state is then
//! logged, so that a later change without an operation is known to be someone else's. A process that
//! outlives its call may get the processor at any later time, so its paths are not collected until then.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::workspace::generated::has_generated_name;
use crate::workspace::handle;
use crate::workspace::undo::state::{PathState, git_folder};

const INTERVAL: Duration = Duration::from_millis(20);
/// The job's processes wait while paths are looked at.
const PATHS_AT_ONCE: usize = 256;
/// A thread that has run for this long has returned. One tick more may be only rounding.
const TICKS_TO_RETURN: u64 = 2;

/// The system's answers to what a path's settling depends on.
#[derive(Clone, Copy)]
pub(crate) struct Probes {
    /// Whether the thread with this id has certainly returned from its last operation.
    pub has_gone_on: fn(i32) -> bool,
    /// The clock ticks for which that thread has run outside the kernel.
    pub user_ticks: fn(i32) -> Option<u64>,
    /// Whether any process has this file open for writing. `None` if the system does not tell.
    pub is_written: fn(&File) -> Option<bool>,
}

/// One operation of one thread.
#[derive(Clone, Copy, Default)]
pub(super) struct OperationId {
    pub(super) thread: i32,
    pub(super) number: u64,
}

/// What is known of a path that has not settled.
#[derive(Default)]
struct Changing {
    operations: Vec<OperationId>,
    in_background: bool,
}

/// A thread's operation that may not have returned.
struct UnderWay {
    number: u64,
    /// The thread's user time at the first look after the operation was let through.
    first_ticks: Option<u64>,
}

#[derive(Default)]
pub(super) struct Unsettled {
    paths: HashMap<PathBuf, Changing>,
    queue: VecDeque<PathBuf>,
    under_way: HashMap<i32, UnderWay>,
    due: Option<Instant>,
}

impl Unsettled {
    pub(super) fn add(&mut self, path: &Path, operation: OperationId, in_background: bool) {
        self.under_way
            .insert(operation.thread, UnderWay { number: operation.number, first_ticks: None });
        self.due.get_or_insert_with(|| Instant::now() + INTERVAL);
        if !self.paths.contains_key(path) {
            self.queue.push_back(path.to_owned());
        }
        let changing = self.paths.entry(path.to_owned()).or_default();
        changing.in_background |= in_background;
        changing
            .operations
            .retain(|it| it.thread != operation.thread && is_under_way(&self.under_way, it));
        changing.operations.push(operation);
    }

    /// How long until the next look. `None` if there is no path to look at.
    pub(super) fn wait(&self) -> Option<Duration> {
        self.due.map(|due| due.saturating_duration_since(Instant::now()))
    }

    /// Counts the operations that may not have returned as made in the background, and gives their paths.
    pub(super) fn move_to_background(&mut self, probes: Probes) -> Vec<PathBuf> {
        self.forget_returned(probes);
        let mut moved = Vec::new();
        for (path, changing) in self.paths.iter_mut().filter(|(_, it)| !it.in_background) {
            if changing.operations.iter().any(|it| is_under_way(&self.under_way, it)) {
                changing.in_background = true;
                moved.push(path.clone());
            }
        }
        moved
    }

    /// A thread that computes without pause never waits anywhere, so only its time shows that it has returned.
    fn forget_returned(&mut self, probes: Probes) {
        self.under_way.retain(|thread, operation| {
            let mut has_run =
                |now| now >= *operation.first_ticks.get_or_insert(now) + TICKS_TO_RETURN;
            !(probes.has_gone_on)(*thread)
                && !(probes.user_ticks)(*thread).is_some_and(&mut has_run)
        });
    }

    /// Forgets the paths that the end of a part has collected.
    pub(super) fn keep_background(&mut self) {
        self.paths.retain(|_, it| it.in_background);
        self.queue.retain(|path| self.paths.contains_key(path));
    }

    /// Takes out some of the paths that have settled, each with its state. One whose state is not known
    /// is given only if it was changed in the background.
    pub(super) fn take_settled(
        &mut self,
        probes: Probes,
        state_of: impl Fn(&Path) -> PathState,
    ) -> Vec<(PathBuf, Option<PathState>)> {
        self.forget_returned(probes);
        let mut settled = Vec::new();
        for path in Vec::from_iter(self.queue.drain(..self.queue.len().min(PATHS_AT_ONCE))) {
            let mut operations = self.paths.get(&path).into_iter().flat_map(|it| &it.operations);
            let is_busy = if operations.any(|it| is_under_way(&self.under_way, it)) {
                Some(true)
            } else if git_folder(&path).is_some() || has_generated_name(&path) {
                // Git rewrites its own files whenever a person uses it, and undo allows for that.
                None
            } else if let PathState::Unread(_) = state_of(&path) {
                handle::file_at(&path).ok().and_then(|it| (probes.is_written)(&it))
            } else {
                Some(false)
            };
            if is_busy == Some(true) {
                self.queue.push_back(path);
            } else if self.paths.remove(&path).is_some_and(|it| it.in_background)
                || is_busy.is_some()
            {
                // A write may have come between the first look and the file's closing.
                let state = is_busy.map(|_| state_of(&path));
                settled.push((path, state));
            }
        }
        self.due = (!self.queue.is_empty()).then(|| Instant::now() + INTERVAL);
        settled
    }
}

fn is_under_way(under_way: &HashMap<i32, UnderWay>, operation: &OperationId) -> bool {
    under_way.get(&operation.thread).is_some_and(|it| it.number == operation.number)
}
