//! What an actor knows of each run, rebuilt from the journal after a crash.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::journal::TimedRecord;
use crate::record::ending::Halt;
use crate::run::{Run, RunId};

/// State that can be rebuilt from a run's configuration and its job's journal.
pub(crate) trait Recall: Sized {
    fn recall(run: &Run, past: &[TimedRecord]) -> Result<Self, Halt>;
}

pub(crate) struct PerRun<S>(HashMap<RunId, S>);

impl<S: Recall> PerRun<S> {
    pub(super) fn new() -> Self {
        Self(HashMap::new())
    }

    pub(super) fn open(&mut self, run: RunId, state: S) {
        self.0.insert(run, state);
    }

    pub(super) fn close(&mut self, run: RunId) {
        self.0.remove(&run);
    }

    /// The run's state, unless it has yet to be rebuilt.
    pub(super) fn known(&mut self, run: RunId) -> Option<&mut S> {
        self.0.get_mut(&run)
    }

    /// Returns the run's state, and rebuilds it if the actor has restarted since the run opened.
    pub(super) async fn of(&mut self, run: &Run) -> Result<&mut S, Halt> {
        match self.0.entry(run.id) {
            Entry::Occupied(known) => Ok(known.into_mut()),
            Entry::Vacant(missing) => {
                let past = run.log.journal().past(run.log.job()).await?;
                Ok(missing.insert(S::recall(run, &past)?))
            }
        }
    }
}
