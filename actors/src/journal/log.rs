//! One job's part of the journal, as its driver writes it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flyball_policies::privacy::{FinalAnswer, Redactor};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tracing::Span;

use super::Journal;
use crate::bus::event::{Event, EventKind, Events, Observers};
use crate::record::ending::Ending;
use crate::record::entry::AuditEntry;
use crate::record::outside::WaitingCall;
use crate::record::{Record, redact};
use crate::store::{Lease, StoreError};
use crate::telemetry::observer::RunObserver;

/// How often a lease is tried. One that is being released, or only inspected, is free within this
/// many tries.
const LEASE_TRIES: u32 = 40;
const LEASE_PAUSE: Duration = Duration::from_millis(25);

/// A record of a job's past, with its time.
#[derive(Clone, Debug)]
pub struct TimedRecord {
    pub time: Timestamp,
    pub record: Record,
}

/// The right to write a job's history, and its observers. A job has one at a time, in all processes.
pub struct JobLog {
    journal: Journal,
    job: Arc<str>,
    /// The job's lease, or `None` once the run has ended.
    lease: Mutex<Option<Arc<Lease>>>,
    /// The observers of the job's owner, who get the model's text with personal data put back.
    observers: Observers,
    /// The observers that pass events on to others, and get placeholders.
    relays: Observers,
    /// Every record passes through this redactor on its way to the store and to the observers.
    redactor: Mutex<Redactor>,
    /// Whether the redactor is the job's own, so that its placeholders are worth keeping.
    protected: AtomicBool,
    observer: OnceLock<Arc<dyn RunObserver>>,
}

impl Journal {
    /// Takes the job's lease, unless another driver has it.
    pub fn try_log(&self, job: &str) -> Result<Option<JobLog>, StoreError> {
        Ok(self.store().try_lease(job)?.map(|lease| JobLog {
            journal: self.clone(),
            job: job.into(),
            lease: Mutex::new(Some(Arc::new(lease))),
            observers: Observers::default(),
            relays: Observers::default(),
            redactor: Mutex::default(),
            protected: AtomicBool::new(false),
            observer: OnceLock::new(),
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

    /// A page of the job's entries after the one numbered `after`, with their raw values.
    pub async fn raw_entries(&self, job: &str, after: u64) -> Result<Vec<AuditEntry>, StoreError> {
        self.page(Some(job), after, true).await
    }

    /// All that the job's journal says, with its raw values, up to the last append of this process.
    pub async fn past(&self, job: &str) -> Result<Vec<TimedRecord>, StoreError> {
        self.sync().await?;
        let (mut past, mut after) = (Vec::new(), 0);
        loop {
            let entries = self.page(Some(job), after, true).await?;
            let Some(last) = entries.last() else { return Ok(past) };
            after = last.seq;
            for entry in entries {
                past.extend(entry.record()?.map(|record| TimedRecord { time: entry.time, record }));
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

    /// Has `observer` follow the run from here on. A run has only one.
    pub fn report_to(&self, observer: Arc<dyn RunObserver>) {
        self.observer.get_or_init(|| observer);
    }

    pub fn observer(&self) -> Option<&dyn RunObserver> {
        self.observer.get().map(|observer| &**observer)
    }

    /// The run's span.
    pub fn span(&self) -> Span {
        self.observer().map_or_else(Span::none, |observer| observer.span().clone())
    }

    pub fn subscribe(&self) -> Events {
        self.observers.subscribe()
    }

    /// Subscribes on behalf of someone other than the job's owner.
    pub fn subscribe_redacted(&self) -> Events {
        self.relays.subscribe()
    }

    /// Takes the job's own redactor in the place of the default one, with the placeholders of `past`.
    pub fn protect(&self, redactor: Redactor, past: &[TimedRecord]) {
        let redactor = redact::recalled(redactor, past.iter().map(|timed| &timed.record));
        self.redacting(|present| *present = redactor);
        self.protected.store(true, Ordering::Release);
    }

    /// Uses the redactor. Any placeholder that it gives out is on record before this returns.
    pub fn redacting<T>(&self, work: impl FnOnce(&mut Redactor) -> T) -> T {
        let mut redactor = self.redactor.lock();
        let done = work(&mut redactor);
        let values = redactor.take_unsaved();
        if !values.is_empty() && self.protected.load(Ordering::Acquire) {
            self.push(redact::held(Some(&self.job), &values));
            let held = Record::ValuesHeld { values };
            self.observer().into_iter().for_each(|observer| observer.saw(&held, &Value::Null));
        }
        done
    }

    /// Appends `record` and tells the observers of it. Neither holds a private value.
    pub fn append(&self, record: Record) {
        self.append_screened(record, false);
    }

    /// Does what [`append`](Self::append) does. If `screened`, the gate has already redacted the
    /// result's text.
    pub(crate) fn append_screened(&self, record: Record, screened: bool) {
        let entry = self.entry(&record, screened);
        let event = self.event(record, &entry);
        self.push(entry);
        event.into_iter().for_each(|kind| self.publish(kind));
    }

    fn entry(&self, record: &Record, screened: bool) -> AuditEntry {
        self.redacting(|redactor| redact::entry(redactor, Some(&self.job), record, screened))
    }

    pub fn is_observed(&self) -> bool {
        self.observers.any() || self.relays.any() || self.journal.observers.any()
    }

    fn event(&self, record: Record, entry: &AuditEntry) -> Option<EventKind> {
        self.observer().into_iter().for_each(|observer| observer.saw(&record, &entry.data));
        if !self.is_observed() {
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

    /// Appends `record`, and does not tell the observers.
    pub(crate) fn store(&self, record: &Record) {
        self.push(self.entry(record, false));
    }

    fn push(&self, mut entry: AuditEntry) {
        entry.trace_id = self.observer().and_then(|observer| observer.trace()).map(Into::into);
        match &*self.lease.lock() {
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

    /// Tells the observers of a waiting call. Only the job's owner gets its real arguments.
    pub(crate) fn announce_waiting(&self, call: WaitingCall) {
        let record = Record::ReplyAwaited(Box::new(call));
        let event = |kind| Event::new(Some(Arc::clone(&self.job)), kind);
        if let Some(shown) = self.event(record.clone(), &self.entry(&record, false)).map(event) {
            self.relays.publish(&shown);
            self.journal.observers.publish(&shown);
        }
        EventKind::of(record).into_iter().for_each(|kind| self.observers.publish(&event(kind)));
    }

    /// Tells the observers of an event that the journal does not keep.
    pub fn publish(&self, mut kind: EventKind) {
        if let EventKind::Warning { text } | EventKind::CallProgress { text, .. } = &mut kind {
            *text = self.redacting(|redactor| redactor.for_record(text).into_owned());
        }
        let mut event = Event::new(Some(Arc::clone(&self.job)), kind);
        self.relays.publish(&event);
        self.journal.observers.publish(&event);
        match &mut event.kind {
            EventKind::TextDelta { text }
            | EventKind::ReasoningDelta { text }
            | EventKind::ModelReplied { text, .. } => {
                *text = self.redacting(|redactor| redactor.for_owner(text));
            }
            _ => {}
        }
        self.observers.publish(&event);
    }

    /// Appends the run's last record, syncs it, and releases the job's lease. Returns the ending as the job's
    /// owner gets it, which only the entry's raw data holds.
    pub async fn end(&self, mut ending: Ending) -> Ending {
        let FinalAnswer { delivered, recorded } = self.redacting(|redactor| {
            ending.halt.reason = redactor.for_record(&ending.halt.reason).into_owned();
            ending.halt.detail = redactor.for_record(&ending.halt.detail).into_owned();
            redactor.final_answer(&ending.output)
        });
        ending.output = recorded;
        let mut entry = self.entry(&Record::JobEnded(ending.clone()), false);
        if delivered != ending.output {
            let data = &entry.data;
            entry.raw.get_or_insert_with(|| data.clone())["output"] = delivered.as_str().into();
        }
        self.push(entry);
        if let Err(error) = self.journal.sync().await {
            ending.halt = error.into();
        }
        let owned = Ending { output: delivered, ..ending.clone() };
        self.release(ending, owned.clone());
        owned
    }

    /// Releases the job's lease. The last event has `owned` for the owner's observers, and `recorded` for all others.
    pub fn release(&self, recorded: Ending, owned: Ending) {
        self.observer().into_iter().for_each(|observer| observer.ended(&recorded));
        self.lease.lock().take();
        let event = |ending| {
            EventKind::of(Record::JobEnded(ending))
                .map(|kind| Event::new(Some(Arc::clone(&self.job)), kind))
        };
        let last = event(recorded);
        last.iter().for_each(|event| self.journal.observers.publish(event));
        self.relays.close(last.as_ref());
        self.observers.close(event(owned).as_ref());
    }
}
