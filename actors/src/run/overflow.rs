//! The long outputs of a run's latest calls, kept in memory so that the model can read the rest.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use flyball_policies::injection::ContentCategory;
use parking_lot::Mutex;

use crate::sandbox::UNCUT_BYTES;

/// The name of the tool that reads a kept output.
pub const READ_OUTPUT: &str = "read_output";
const MAX_BYTES_IN_ALL: usize = 2 * UNCUT_BYTES;

#[derive(Clone)]
pub(crate) struct KeptOutput {
    pub(crate) name: String,
    pub(crate) text: Arc<str>,
    pub(crate) origin: ContentCategory,
    pub(crate) files: Vec<PathBuf>,
}

#[derive(Default)]
pub(crate) struct Overflow(Mutex<VecDeque<KeptOutput>>);

impl Overflow {
    /// Keeps `output`, and drops the oldest outputs if there is no room.
    pub(crate) fn keep(&self, output: KeptOutput) {
        let (mut outputs, mut bytes) = (self.0.lock(), 0);
        outputs.retain(|it| it.name != output.name);
        outputs.push_front(output);
        outputs.retain(|it| {
            bytes += it.text.len();
            bytes <= MAX_BYTES_IN_ALL
        });
    }

    pub(crate) fn get(&self, name: &str) -> Option<KeptOutput> {
        self.0.lock().iter().find(|it| it.name == name).cloned()
    }
}
