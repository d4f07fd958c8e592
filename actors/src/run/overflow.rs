//! The long outputs of a run's latest calls, which its model can read on in. They are never stored.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flyball_policies::guard::Origin;

use crate::sandbox::UNCUT_BYTES;

/// The tool that reads them.
pub const READ_OUTPUT: &str = "read_output";
const MAX_BYTES_IN_ALL: usize = 2 * UNCUT_BYTES;

#[derive(Clone)]
pub(crate) struct Kept {
    pub(crate) name: String,
    pub(crate) text: Arc<str>,
    pub(crate) origin: Origin,
    pub(crate) files: Vec<PathBuf>,
}

#[derive(Default)]
pub(crate) struct Overflow(Mutex<VecDeque<Kept>>);

impl Overflow {
    fn outputs(&self) -> MutexGuard<'_, VecDeque<Kept>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The oldest outputs make room.
    pub(crate) fn keep(&self, output: Kept) {
        let (mut outputs, mut bytes) = (self.outputs(), 0);
        outputs.retain(|it| it.name != output.name);
        outputs.push_front(output);
        outputs.retain(|it| {
            bytes += it.text.len();
            bytes <= MAX_BYTES_IN_ALL
        });
    }

    pub(crate) fn get(&self, name: &str) -> Option<Kept> {
        self.outputs().iter().find(|it| it.name == name).cloned()
    }
}
