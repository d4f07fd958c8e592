//! Follows the journal, whichever process writes to it, for the dispatcher and for the tasks that
//! wait for entries.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use flyball_actors::record::ending::{ParkReason, Status};
use flyball_actors::store::StoreError;
use flyball_actors::store::rows::JobSummary;
use jiff::Timestamp;
use tokio::sync::broadcast;

use super::dispatcher::{CLOCK_TOLERANCE, Dispatcher};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Tells that the journal has new entries, and of which jobs.
pub(super) struct JournalWatch(broadcast::Sender<Arc<HashSet<String>>>);

pub(super) struct JournalListener(broadcast::Receiver<Arc<HashSet<String>>>);

impl JournalWatch {
    pub(super) fn new() -> Self {
        Self(broadcast::Sender::new(16))
    }

    pub(super) fn listen(&self) -> JournalListener {
        JournalListener(self.0.subscribe())
    }
}

impl JournalListener {
    /// Waits until there may be new entries of `job`, or any at all.
    pub(super) async fn changed(&mut self, job: Option<&str>) {
        loop {
            match self.0.recv().await {
                Ok(jobs) if job.is_some_and(|job| !jobs.contains(job)) => {}
                Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
                _ => return,
            }
        }
    }
}

/// Takes up the jobs that are the service's, and gives the task that goes on from there.
pub(super) async fn start(
    dispatcher: &Arc<Dispatcher>,
    updates: &Arc<JournalWatch>,
) -> Result<impl Future<Output = ()> + use<>, StoreError> {
    let journal = dispatcher.supervisor.journal();
    let mut seen = journal.end(None).await?;
    let mut jobs = Vec::new();
    journal
        .each_job(|job| {
            let is_open = |it: &JobSummary| {
                it.status == Status::Parked || (it.origin.is_some() && !it.status.is_finished())
            };
            jobs.extend(Some(job).filter(is_open))
        })
        .await?;
    let asking: HashSet<_> = journal.open_index(None).await?.into_iter().map(|it| it.job).collect();
    // Interrupted jobs come first, since they have waited longest.
    jobs.sort_by_key(|job| (job.status != Status::Interrupted, job.updated));
    for job in &jobs {
        if job.origin.is_none() {
            dispatcher.consider(&job.id, None).await;
            continue;
        }
        let waits = match ParkReason::of(job.status, &job.reason) {
            Some(ParkReason::Approval) => asking.contains(&job.id),
            Some(ParkReason::Reply) => !journal.waiting_index(Some(&job.id)).await?.is_empty(),
            Some(ParkReason::Waiting) => !journal.has_posted_message(&job.id).await?,
            _ => true,
        };
        dispatcher.queue_when_due(job, waits);
    }
    let (dispatcher, updates) = (Arc::clone(dispatcher), Arc::clone(updates));
    Ok(async move {
        let mut last_look = Timestamp::now();
        loop {
            let now = Timestamp::now();
            if std::mem::replace(&mut last_look, now) > now + CLOCK_TOLERANCE {
                dispatcher.expire_timers();
            }
            while let Some(id) = dispatcher.next_due() {
                dispatcher.consider(&id, None).await;
            }
            if let Err(error) = catch_up(&dispatcher, &updates, &mut seen).await {
                tracing::warn!(%error, "the journal could not be read, which is tried again");
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    })
}

async fn catch_up(
    dispatcher: &Dispatcher,
    updates: &JournalWatch,
    seen: &mut u64,
) -> Result<(), StoreError> {
    let journal = dispatcher.supervisor.journal();
    let end = journal.end(None).await?;
    while *seen < end {
        let entries = journal.entries(None, *seen).await?;
        *seen = entries.last().map_or(end, |last| last.id);
        let mut jobs = HashSet::new();
        for entry in entries {
            let is_ours = !entry.is_note();
            let Some(job) = entry.job else { continue };
            match entry.kind.as_str() {
                "job_ended" | "job_resumed" | "job_adopted" | "message_posted" | "reply_given"
                    if is_ours =>
                {
                    dispatcher.consider(&job, None).await
                }
                "approval_ended" if is_ours => dispatcher.consider(&job, Some(entry.time)).await,
                _ => {}
            }
            jobs.insert(job);
        }
        // Sending fails only when nobody listens.
        _ = updates.0.send(Arc::new(jobs));
    }
    Ok(())
}
