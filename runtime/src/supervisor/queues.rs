//! Queues the messages to one conversation, so that they run in the order of their arrival.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::{Mutex, OwnedMutexGuard};

/// The most messages that wait for one conversation.
pub(super) const MAX_WAITING: usize = 64;

/// A conversation has a queue only while it has a run.
#[derive(Clone, Default)]
pub(super) struct Queues(Arc<DashMap<String, Arc<Mutex<()>>>>);

/// A place in a queue. Dropping it lets the later places move up.
pub(super) struct QueuePlace {
    queues: Queues,
    job: String,
    queue: Option<Arc<Mutex<()>>>,
    front: Option<OwnedMutexGuard<()>>,
}

impl Queues {
    fn enter(&self, job: &str) -> (QueuePlace, Arc<Mutex<()>>) {
        let queue = Arc::clone(&self.0.entry(job.into()).or_default());
        let (queues, job) = (self.clone(), job.into());
        (QueuePlace { queues, job, queue: Some(Arc::clone(&queue)), front: None }, queue)
    }

    /// Waits for the front of the job's queue, unless that is full. Tokio's mutex is fair.
    pub(super) async fn join(&self, job: &str) -> Option<QueuePlace> {
        let (mut place, queue) = self.enter(job);
        // The map holds one reference, and each place two. The front place and this one count too.
        if Arc::strong_count(&queue) > 1 + 2 * (1 + MAX_WAITING) {
            return None;
        }
        place.front = Some(queue.lock_owned().await);
        Some(place)
    }

    /// Takes the front if it is free, so that later messages wait for this run.
    pub(super) fn try_join(&self, job: &str) -> QueuePlace {
        let (mut place, queue) = self.enter(job);
        place.front = queue.try_lock_owned().ok();
        place
    }
}

impl Drop for QueuePlace {
    fn drop(&mut self) {
        (self.front, self.queue) = (None, None);
        self.queues.0.remove_if(&self.job, |_, queue| Arc::strong_count(queue) == 1);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_queue_is_bounded_and_goes_with_its_last_place() {
        let queues = Queues::default();
        let front = queues.try_join("a");
        let mut waiting = Vec::from_iter((0..MAX_WAITING).map(|_| queues.join("a").boxed()));
        assert!(waiting.iter_mut().all(|join| join.now_or_never().is_none()));
        assert!(queues.join("a").await.is_none());
        drop((front, waiting));
        assert!(queues.0.is_empty());
    }
}
