//! What an extension has to tell its job, which may not have begun yet.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use flyball_actors::record::Record;
use flyball_actors::run::Run;
use tokio::io::{AsyncRead, AsyncReadExt};

/// The most entries that wait for the job's start.
const MAX_WAITING: usize = 1024;
const TAIL_BYTES: usize = 2000;
const MAX_WARNING_BYTES: usize = 3000;

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Puts one extension's entries into the job's journal. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Reporter(Arc<Shared>);

struct Shared {
    id: String,
    title: String,
    secrets: Mutex<Vec<String>>,
    audience: Mutex<Audience>,
}

enum Audience {
    Awaited(Vec<Record>),
    Run(Weak<Run>),
}

impl Reporter {
    pub(super) fn new(id: String, title: String) -> Self {
        let (secrets, audience) = (Mutex::default(), Audience::Awaited(Vec::new()).into());
        Self(Arc::new(Shared { id, title, secrets, audience }))
    }

    /// Keeps `secrets` out of all that is [`masked`](Self::masked).
    pub(crate) fn conceal(&self, secrets: impl IntoIterator<Item = String>) {
        locked(&self.0.secrets).extend(secrets.into_iter().filter(|it| !it.is_empty()));
    }

    /// The keys that the extension was given.
    pub(crate) fn secrets(&self) -> Vec<String> {
        locked(&self.0.secrets).clone()
    }

    /// `text` without those keys, which errors like to quote.
    pub(crate) fn masked(&self, text: &str) -> String {
        let mask = |text: String, secret: &String| text.replace(secret, "[REDACTED]");
        locked(&self.0.secrets).iter().fold(text.to_owned(), mask)
    }

    /// Hands `run` what has waited, and all that follows.
    pub(crate) fn attach(&self, run: &Arc<Run>) {
        let mut audience = locked(&self.0.audience);
        if let Audience::Awaited(waiting) = &mut *audience {
            waiting.drain(..).for_each(|record| deliver(run, record));
        }
        *audience = Audience::Run(Arc::downgrade(run));
    }

    pub(crate) fn record(&self, record: Record) {
        match &mut *locked(&self.0.audience) {
            Audience::Run(run) => {
                run.upgrade().into_iter().for_each(|run| deliver(&run, record.clone()))
            }
            Audience::Awaited(waiting) if waiting.len() < MAX_WAITING => waiting.push(record),
            Audience::Awaited(_) => tracing::warn!(id = self.0.id, "an entry found no room"),
        }
    }

    /// Warns that the extension did `what`, which starts with a verb.
    pub(crate) fn warn(&self, what: impl AsRef<str>) {
        let mut text = self.masked(&format!("{} {}", self.0.title, what.as_ref()));
        text.truncate(text.floor_char_boundary(MAX_WARNING_BYTES));
        self.record(Record::ExtensionFaulted { id: self.0.id.clone(), text });
    }

    /// Takes the warnings that wait for a job.
    pub(crate) fn take_warnings(&self) -> Vec<String> {
        let Audience::Awaited(waiting) = &mut *locked(&self.0.audience) else { return Vec::new() };
        let texts = waiting.drain(..).filter_map(|record| match record {
            Record::ExtensionFaulted { text, .. } => Some(text),
            _ => None,
        });
        texts.collect()
    }

    /// Tells the job that the extension is at work, so that it does not count as idle.
    #[cfg(feature = "mcp")]
    pub(crate) fn progress(&self) {
        if let Audience::Run(run) = &*locked(&self.0.audience) {
            run.upgrade().into_iter().for_each(|run| run.clock.touch());
        }
    }
}

fn deliver(run: &Run, record: Record) {
    match record {
        Record::SandboxNoticed(notice) => run.noticed(notice),
        other => run.log.append(other),
    }
}

/// The end of what a program wrote to standard error. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Tail(Arc<Mutex<Vec<u8>>>);

impl Tail {
    /// Reads `errors` to its end, without which the program would stall.
    pub(crate) async fn fill(self, mut errors: impl AsyncRead + Unpin) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(read @ 1..) = errors.read(&mut buffer).await {
            let mut kept = locked(&self.0);
            kept.extend_from_slice(&buffer[..read]);
            if let Some(excess) = kept.len().checked_sub(TAIL_BYTES).filter(|it| *it > 0) {
                // Half a key could no longer be recognised.
                let gap = kept[excess..].iter().position(u8::is_ascii_whitespace);
                kept.drain(..excess + gap.unwrap_or(0));
            }
        }
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&locked(&self.0)).trim().to_owned()
    }
}
