//! One job's part of the journal, as its driver writes it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use flyball_policies::privacy::Redactor;
use jiff::Timestamp;
use serde_json::Value;
use tracing::Span;

use super::Journal;
use crate::ending::Ending;
use crate::entry::Entry;
use crate::event::{Event, EventKind, Events, Observers};
use crate::record::Record;
use crate::store::{Lease, StoreError};
use crate::veil;
use crate::witness::Witness;

/// A lease that is being let go, or only looked at, is free within this many tries.
const LEASE_TRIES: u32 = 40;
const LEASE_PAUSE: Duration = Duration::from_millis(25);

/// A record of a job's past, with its time.
#[derive(Clone, Debug)]
pub struct Fact {
    pub time: Timestamp,
    pub record: Record,
}

/// The right to write a job's history, and its observers. A job has one at a time, in all processes.
pub struct JobLog {
    journal: Journal,
    job: Arc<str>,
    /// `None` once the run has ended.
    lease: Mutex<Option<Arc<Lease>>>,
    observers: Observers,
    /// Every record passes it on its way to the store and to the observers.
    redactor: Mutex<Redactor>,
    /// Whether the redactor is the job's own, so that its placeholders are worth keeping.
    protected: AtomicBool,
    witness: OnceLock<Arc<dyn Witness>>,
}

impl Journal {
    /// Takes the job's lease, unless another driver has it.
    pub fn try_log(&self, job: &str) -> Result<Option<JobLog>, StoreError> {
        Ok(self.store().try_lease(job)?.map(|lease| JobLog {
            journal: self.clone(),
            job: job.into(),
            lease: Mutex::new(Some(Arc::new(lease))),
            observers: Observers::default(),
            redactor: Mutex::default(),
            protected: AtomicBool::new(false),
            witness: OnceLock::new(),
        }))
    }

    /// Takes the job's lease, unless another driver keeps it for a second.
    pub async fn log(&self, job: &str) -> Result<Option<JobLog>, StoreError> {
        for _ in 0..LEASE_TRIES {
            if let Some(log) = self.try_log(job)? {
                return Ok(Some(log));
            }
            tokio::time::sleep(LEASE_PAUSE).await;
        }
        Ok(None)
    }

    /// All that the job's journal says, with its raw values, up to the last append of this process.
    pub async fn past(&self, job: &str) -> Result<Vec<Fact>, StoreError> {
        self.sync().await?;
        let (mut past, mut after) = (Vec::new(), 0);
        loop {
            let entries = self.page(Some(job), after, true).await?;
            let Some(last) = entries.last() else { return Ok(past) };
            after = last.seq;
            for entry in entries {
                past.extend(entry.record()?.map(|record| Fact { time: entry.time, record }));
            }
        }
    }
}

impl JobLog {
    pub fn job(&self) -> &Arc<str> {
        &self.job
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Has `witness` follow the run from here on. A run has only one.
    pub fn report_to(&self, witness: Arc<dyn Witness>) {
        self.witness.get_or_init(|| witness);
    }

    pub fn witness(&self) -> Option<&dyn Witness> {
        self.witness.get().map(|witness| &**witness)
    }

    /// The run's span.
    pub fn span(&self) -> Span {
        self.witness().map_or_else(Span::none, |witness| witness.span().clone())
    }

    pub fn subscribe(&self) -> Events {
        self.observers.subscribe()
    }

    /// Takes the job's own redactor in the place of the default one, with the placeholders of `past`.
    pub fn protect(&self, redactor: Redactor, past: &[Fact]) {
        let redactor = veil::recalled(redactor, past.iter().map(|fact| &fact.record));
        self.redacting(|present| *present = redactor);
        self.protected.store(true, Ordering::Release);
    }

    /// Uses the redactor. Any placeholder that it gives out is on record before this returns.
    pub fn redacting<T>(&self, work: impl FnOnce(&mut Redactor) -> T) -> T {
        let mut redactor = self.redactor.lock().unwrap_or_else(PoisonError::into_inner);
        let done = work(&mut redactor);
        let values = redactor.take_unsaved();
        if !values.is_empty() && self.protected.load(Ordering::Acquire) {
            self.push(veil::held(Some(&self.job), &values));
            let held = Record::ValuesHeld { values };
            self.witness().into_iter().for_each(|witness| witness.saw(&held, &Value::Null));
        }
        done
    }

    /// Appends `record` and tells the observers of it. Neither holds a private value.
    pub fn append(&self, record: Record) {
        self.append_screened(record, false);
    }

    /// The same, for a result whose text the gate may have `screened` already.
    pub(crate) fn append_screened(&self, record: Record, screened: bool) {
        let entry = self.entry(&record, screened);
        let event = self.event(record, &entry);
        self.push(entry);
        event.into_iter().for_each(|kind| self.publish(kind));
    }

    fn entry(&self, record: &Record, screened: bool) -> Entry {
        self.redacting(|redactor| veil::entry(redactor, Some(&self.job), record, screened))
    }

    fn event(&self, record: Record, entry: &Entry) -> Option<EventKind> {
        self.witness().into_iter().for_each(|witness| witness.saw(&record, &entry.data));
        if !self.observers.any() && !self.journal.observers.any() {
            return None;
        }
        let shown = match record {
            Record::ModelReplied { .. } => record,
            _ if entry.raw.is_none() => record,
            _ => entry
                .shown_record()
                .inspect_err(|_| {
                    tracing::warn!(kind = entry.kind, "an event was lost to redaction")
                })
                .ok()??,
        };
        let mut kind = EventKind::of(shown)?;
        if let EventKind::ModelReplied { text, .. } = &mut kind {
            *text = self.redacting(|redactor| redactor.for_display(text));
        }
        Some(kind)
    }

    /// Appends `record`, for a fact that is announced only once it is on disk.
    pub(crate) fn store(&self, record: &Record) {
        self.push(self.entry(record, false));
    }

    fn push(&self, mut entry: Entry) {
        entry.trace_id = self.witness().and_then(|witness| witness.trace()).map(Into::into);
        match &*self.lease.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(lease) => self.journal.push(entry, Some(Arc::clone(lease))),
            None => tracing::warn!(
                job = &*self.job,
                kind = entry.kind,
                "an entry came after the run had ended"
            ),
        }
    }

    /// Tells the observers of `record`.
    pub(crate) fn announce(&self, record: Record) {
        let entry = self.entry(&record, false);
        self.event(record, &entry).into_iter().for_each(|kind| self.publish(kind));
    }

    /// Tells the observers of something that is not kept.
    pub fn publish(&self, mut kind: EventKind) {
        if let EventKind::Warning { text } = &mut kind {
            *text = self.redacting(|redactor| redactor.for_record(text).into_owned());
        }
        let event = Event::new(Some(Arc::clone(&self.job)), kind);
        self.observers.publish(&event);
        self.journal.observers.publish(&event);
    }

    /// Appends the run's last record and syncs it. Then it lets go of the job.
    pub async fn end(&self, mut ending: Ending) -> Ending {
        self.redacting(|redactor| {
            ending.output = redactor.for_display(&ending.output);
            ending.halt.reason = redactor.for_record(&ending.halt.reason).into_owned();
        });
        self.store(&Record::JobEnded(ending.clone()));
        if let Err(error) = self.journal.sync().await {
            ending.halt = error.into();
        }
        self.release(ending.clone());
        ending
    }

    /// Lets go of the job, with `ending` as the observers' last event.
    pub fn release(&self, ending: Ending) {
        self.witness().into_iter().for_each(|witness| witness.ended(&ending));
        self.lease.lock().unwrap_or_else(PoisonError::into_inner).take();
        let last = EventKind::of(Record::JobEnded(ending))
            .map(|kind| Event::new(Some(Arc::clone(&self.job)), kind));
        last.iter().for_each(|event| self.journal.observers.publish(event));
        self.observers.close(last.as_ref());
    }
}
