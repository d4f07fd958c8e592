//! Passes an extension's warnings and audit entries to its job, and queues them until the job
//! starts.

use std::sync::{Arc, Weak};

use flyball_actors::record::Record;
use flyball_actors::run::Run;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};

/// The limit on entries queued before the job starts.
const MAX_WAITING: usize = 1024;
const TAIL_BYTES: usize = 2000;
const MAX_WARNING_BYTES: usize = 3000;

/// Puts one extension's entries into the job's journal. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Reporter(Arc<ReporterState>);

struct ReporterState {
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
        Self(Arc::new(ReporterState { id, title, secrets, audience }))
    }

    /// Keeps `secrets` out of all that is [`masked`](Self::masked), and out of all the job's texts.
    pub(crate) fn conceal(&self, secrets: impl IntoIterator<Item = String>) {
        let (audience, mut known) = (self.0.audience.lock(), self.0.secrets.lock());
        for secret in secrets.into_iter().filter(|it| !it.is_empty()) {
            if !known.contains(&secret) {
                if let Audience::Run(run) = &*audience {
                    run.upgrade()
                        .into_iter()
                        .for_each(|run| run.log.redacting(|it| it.know_key(&secret)));
                }
                known.push(secret);
            }
        }
    }

    /// The keys that the extension was given.
    pub(crate) fn secrets(&self) -> Vec<String> {
        self.0.secrets.lock().clone()
    }

    /// Removes the extension's keys from `text`, since error messages often quote them.
    pub(crate) fn masked(&self, text: &str) -> String {
        let mask = |text: String, secret: &String| text.replace(secret, "[REDACTED]");
        self.0.secrets.lock().iter().fold(text.to_owned(), mask)
    }

    /// Sends the queued entries, and all later ones, to `run`.
    pub(crate) fn attach(&self, run: &Arc<Run>) {
        let mut audience = self.0.audience.lock();
        self.secrets().iter().for_each(|secret| run.log.redacting(|it| it.know_key(secret)));
        if let Audience::Awaited(waiting) = &mut *audience {
            waiting.drain(..).for_each(|record| deliver(run, record));
        }
        *audience = Audience::Run(Arc::downgrade(run));
    }

    pub(crate) fn record(&self, record: Record) {
        match &mut *self.0.audience.lock() {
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

    /// Takes the warnings that are still queued for a job.
    pub(crate) fn take_warnings(&self) -> Vec<String> {
        let Audience::Awaited(waiting) = &mut *self.0.audience.lock() else { return Vec::new() };
        let texts = waiting.drain(..).filter_map(|record| match record {
            Record::ExtensionFaulted { text, .. } => Some(text),
            _ => None,
        });
        texts.collect()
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
    /// Reads `errors` to its end. The program would stall on a full pipe otherwise.
    pub(crate) async fn fill(self, mut errors: impl AsyncRead + Unpin) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(read @ 1..) = errors.read(&mut buffer).await {
            let mut kept = self.0.lock();
            kept.extend_from_slice(&buffer[..read]);
            if let Some(excess) = kept.len().checked_sub(TAIL_BYTES).filter(|it| *it > 0) {
                // The cut is made at whitespace, since half a key could not be recognised and
                // masked.
                let gap = kept[excess..].iter().position(u8::is_ascii_whitespace);
                kept.drain(..excess + gap.unwrap_or(0));
            }
        }
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).trim().to_owned()
    }
}
