//! The commands that run on while the job makes other calls, and their output so far.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flyball_policies::scan::{Cuts, Scanner};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::sandbox::{CallLimits, Finished, Task, UNCUT_BYTES, Worker};

/// The most that run at once. As many more are remembered after their end.
pub const MAX_BACKGROUND_COMMANDS: usize = 16;
/// How much of the output's end is kept. It leaves room for what decoding adds.
const KEPT_BYTES: usize = UNCUT_BYTES / 4;

#[derive(Default)]
pub(crate) struct BackgroundCommands(Mutex<VecDeque<Arc<BackgroundCommand>>>);

pub struct BackgroundCommand {
    name: String,
    pub started: Instant,
    pub timeout: Duration,
    stop: CancellationToken,
    output: Mutex<KeptEnd>,
    /// It closes without a value if the command's worker ends first.
    finished: watch::Receiver<Option<Finished>>,
}

#[derive(Default)]
struct KeptEnd {
    bytes: Vec<u8>,
    /// How many of `bytes` have been read.
    read: usize,
    /// How many bytes were dropped unread.
    lost: usize,
}

impl BackgroundCommands {
    /// Registers a command, and returns the future that runs it. `None` if too many run already.
    pub(crate) fn add(
        &self,
        name: String,
        worker: Arc<Worker>,
        task: Task,
        limits: CallLimits,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let mut all = self.0.lock();
        if all.iter().filter(|it| it.is_running()).count() >= MAX_BACKGROUND_COMMANDS {
            return None;
        } else if all.len() >= 2 * MAX_BACKGROUND_COMMANDS {
            let oldest = all.iter().position(|it| !it.is_running())?;
            all.remove(oldest);
        }
        let ((ended, finished), (stop, output)) = (watch::channel(None), Default::default());
        let (started, timeout) = (Instant::now(), limits.timeout);
        let command =
            Arc::new(BackgroundCommand { name, started, timeout, stop, output, finished });
        all.push_back(Arc::clone(&command));
        Some(async move {
            let keep = |bytes: &[u8]| command.output.lock().push(bytes);
            let outcome = worker.run_in_background(task, limits, &command.stop, &keep).await;
            // The next call reports a lost worker.
            ended.send_replace(outcome.ok().map(|it| Finished { uncut: None, ..it }));
        })
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<BackgroundCommand>> {
        self.0.lock().iter().find(|it| it.name == name).cloned()
    }
}

impl KeptEnd {
    fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() > KEPT_BYTES {
            // The first lines stay, since they may be the header by which a private column is known.
            let line_after =
                |at: usize| memchr::memchr(b'\n', &self.bytes[at..]).map(|end| at + end + 1);
            let start = line_after(0).filter(|it| *it < KEPT_BYTES / 4).unwrap_or(0);
            let end = line_after(self.bytes.len() - KEPT_BYTES / 2).unwrap_or(self.bytes.len());
            self.lost += end.saturating_sub(self.read.max(start));
            self.read =
                if self.read > end { self.read - (end - start) } else { self.read.min(start) };
            self.bytes.drain(start..end);
        }
    }
}

impl BackgroundCommand {
    pub fn is_running(&self) -> bool {
        self.finished.has_changed().is_ok()
    }

    /// Kills the command, with all that it started.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Waits for the command's end. It gives `None` if its worker ended first.
    pub async fn ended(&self) -> Option<Finished> {
        let mut finished = self.finished.clone();
        while finished.changed().await.is_ok() {}
        finished.borrow().clone()
    }

    /// Takes the output that has not been read. Unless the command `has_ended`, an unfinished line waits, since
    /// half a secret is not recognised.
    pub fn take_output(&self, scanner: &Scanner, has_ended: bool) -> String {
        let (text, from, lost) = {
            let kept = &mut *self.output.lock();
            let whole_lines = memchr::memrchr(b'\n', &kept.bytes).map_or(0, |at| at + 1);
            let end = if has_ended { kept.bytes.len() } else { whole_lines.max(kept.read) };
            let start = std::mem::replace(&mut kept.read, end);
            let [old, new] =
                [0..start, start..end].map(|it| String::from_utf8_lossy(&kept.bytes[it]));
            (format!("{old}{new}"), old.len(), std::mem::take(&mut kept.lost))
        };
        let new = Cuts::new(scanner, &text, from..text.len()).excerpt(from..text.len());
        if lost == 0 { new } else { format!("[... {lost} bytes were not kept ...]\n{new}") }
    }
}
