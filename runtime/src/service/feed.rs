//! One job's events for one client, from any point of its journal and on into the future.

use std::collections::VecDeque;

use flyball_actors::bus::event::{Event, EventKind, Events};
use flyball_actors::record::entry::AuditEntry;
use flyball_actors::store::StoreError;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::watch::JournalListener;
use crate::supervisor::Supervisor;
use crate::supervisor::owner::OwnerView;

/// An event with its sequence number in the journal. An event that is not stored has no number.
#[derive(Serialize)]
pub(super) struct SequencedEvent {
    #[serde(flatten)]
    pub(super) event: Event,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) seq: Option<u64>,
    time: Timestamp,
}

impl SequencedEvent {
    pub(super) fn of(entry: &AuditEntry) -> Result<Option<Self>, StoreError> {
        let event = |kind| Event::new(entry.job.as_deref().map(Into::into), kind);
        let kind = entry.record()?.and_then(EventKind::of_stored);
        Ok(kind.map(|kind| Self { event: event(kind), seq: Some(entry.seq), time: entry.time }))
    }

    /// The event as JSON. If a text is longer than `max_text` it is cut, and `cut` says so.
    pub(super) fn json(&self, max_text: Option<usize>) -> String {
        let mut json = serde_json::json!(self);
        if max_text.is_some_and(|most| cut(&mut json, most)) {
            json["cut"] = true.into();
        }
        json.to_string()
    }
}

fn cut(value: &mut Value, most: usize) -> bool {
    match value {
        Value::String(text) if text.len() > most => {
            text.truncate(text.floor_char_boundary(most));
            true
        }
        Value::Array(items) => {
            items.iter_mut().filter_map(|it| cut(it, most).then_some(())).count() > 0
        }
        Value::Object(all) => {
            all.values_mut().filter_map(|it| cut(it, most).then_some(())).count() > 0
        }
        _ => false,
    }
}

pub(super) struct Feed {
    supervisor: Supervisor,
    job: String,
    owner: OwnerView,
    updates: JournalListener,
    after: u64,
    ready: VecDeque<SequencedEvent>,
    /// The events of the run, if it is in this process. They supply the pieces of a streamed reply.
    live: Option<Events>,
    /// The last reply that was read from the journal, and the last that the run has told of. While
    /// the journal is ahead, pieces belong to a reply that the client has whole.
    read_step: u64,
    live_step: u64,
}

impl Feed {
    pub(super) fn new(
        supervisor: Supervisor,
        job: String,
        updates: JournalListener,
        after: u64,
    ) -> Self {
        Self {
            owner: OwnerView::new(supervisor.journal(), &job),
            supervisor,
            job,
            updates,
            after,
            ready: VecDeque::new(),
            live: None,
            read_step: 0,
            live_step: 0,
        }
    }

    /// Waits for the next event. There is none once the job has finished and all were given.
    pub(super) async fn next(&mut self) -> Result<Option<SequencedEvent>, StoreError> {
        while self.ready.is_empty() && self.fill().await? {
            if self.ready.is_empty() {
                self.wait().await;
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Reads what the journal has, up to a page of events, and tells whether any are left or can
    /// come.
    pub(super) async fn fill(&mut self) -> Result<bool, StoreError> {
        let journal = self.supervisor.journal();
        // The status is read first, so that the entries read afterwards include the ending.
        let goes_on = journal.job(&self.job).await?.is_some_and(|job| !job.status.is_finished());
        while self.ready.is_empty() && journal.end(Some(&self.job)).await? > self.after {
            let entries = journal.entries(Some(&self.job), self.after).await?;
            let Some(last) = entries.last() else { break };
            let events = entries.iter().filter_map(|entry| SequencedEvent::of(entry).transpose());
            let mut events = events.collect::<Result<Vec<_>, _>>()?;
            for placed in &mut events {
                self.owner.restore_event(&mut placed.event.kind).await?;
            }
            self.after = last.seq;
            for placed in events {
                if let EventKind::ModelReplied { step, delegate: None, .. } = placed.event.kind {
                    self.read_step = step;
                }
                self.ready.push_back(placed);
            }
        }
        if self.live.is_none() && journal.end(Some(&self.job)).await? <= self.after {
            self.live = self.supervisor.control(&self.job).map(|control| control.events());
            self.live_step = self.read_step;
        }
        Ok(goes_on || !self.ready.is_empty())
    }

    async fn wait(&mut self) {
        loop {
            let Some(live) = &mut self.live else {
                return self.updates.changed(Some(&self.job)).await;
            };
            let event = tokio::select! {
                event = live.next() => event,
                () = self.updates.changed(Some(&self.job)) => return,
            };
            let Some(event) = event else { return self.live = None };
            match event.kind {
                EventKind::ModelReplied { step, delegate: None, .. } => self.live_step = step,
                // The reply before these pieces is still on its way to the journal.
                _ if event.kind.is_delta() && self.live_step > self.read_step => {
                    let synced = self.supervisor.journal().sync().await;
                    if synced.is_ok()
                        && self.fill().await.is_ok()
                        && self.live_step == self.read_step
                    {
                        self.ready.push_back(SequencedEvent {
                            event,
                            seq: None,
                            time: Timestamp::now(),
                        });
                    }
                    return;
                }
                _ if matches!(event.kind, EventKind::CallProgress { .. })
                    || (self.live_step == self.read_step
                        && (event.kind.is_delta()
                            || event.kind == EventKind::text_discarded())) =>
                {
                    return self.ready.push_back(SequencedEvent {
                        event,
                        seq: None,
                        time: Timestamp::now(),
                    });
                }
                _ => {}
            }
        }
    }
}
