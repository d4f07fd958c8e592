//! Follows the journal, whichever process writes to it, for the roster and for those who wait for news.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use flyball_actors::ending::Status;
use flyball_actors::store::StoreError;
use tokio::sync::broadcast;

use super::roster::Roster;

const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Tells that the journal has new entries, and of which jobs.
pub(super) struct News(broadcast::Sender<Arc<HashSet<String>>>);

pub(super) struct Listener(broadcast::Receiver<Arc<HashSet<String>>>);

impl News {
    pub(super) fn new() -> Self {
        Self(broadcast::Sender::new(16))
    }

    pub(super) fn listen(&self) -> Listener {
        Listener(self.0.subscribe())
    }
}

impl Listener {
    /// Waits until there may be new entries of `job`, or any at all.
    pub(super) async fn heard(&mut self, job: Option<&str>) {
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
    roster: &Arc<Roster>,
    news: &Arc<News>,
) -> Result<impl Future<Output = ()> + use<>, StoreError> {
    let journal = roster.supervisor.journal();
    let mut seen = journal.end(None).await?;
    let mut jobs = Vec::new();
    journal
        .each_job(|job| {
            jobs.extend(Some(job).filter(|it| it.origin.is_some() && !it.status.is_finished()))
        })
        .await?;
    let asking: HashSet<_> = journal.open_index(None).await?.into_iter().map(|it| it.job).collect();
    // Those that were cut short have waited longest.
    jobs.sort_by_key(|job| (job.status != Status::Interrupted, job.updated));
    for job in &jobs {
        let waits = match job.reason.as_str() {
            "approval" => asking.contains(&job.id),
            "waiting" => !journal.has_mail(&job.id).await?,
            _ => true,
        };
        roster.place(job, waits);
    }
    let (roster, news) = (Arc::clone(roster), Arc::clone(news));
    Ok(async move {
        loop {
            while let Some(id) = roster.next_due() {
                roster.consider(&id, None).await;
            }
            if let Err(error) = catch_up(&roster, &news, &mut seen).await {
                tracing::warn!(%error, "the journal could not be read, which is tried again");
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    })
}

async fn catch_up(roster: &Roster, news: &News, seen: &mut u64) -> Result<(), StoreError> {
    let journal = roster.supervisor.journal();
    let end = journal.end(None).await?;
    while *seen < end {
        let entries = journal.entries(None, *seen).await?;
        *seen = entries.last().map_or(end, |last| last.id);
        let mut jobs = HashSet::new();
        for entry in entries {
            let is_ours = !entry.is_note();
            let Some(job) = entry.job else { continue };
            match entry.kind.as_str() {
                "job_ended" | "job_resumed" | "job_adopted" | "message_posted" if is_ours => {
                    roster.consider(&job, None).await
                }
                "approval_ended" if is_ours => roster.consider(&job, Some(entry.time)).await,
                _ => {}
            }
            jobs.insert(job);
        }
        // This fails only when nobody listens.
        _ = news.0.send(Arc::new(jobs));
    }
    Ok(())
}
