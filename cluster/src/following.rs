//! Follows a job from wherever it was submitted, across the workers that drive it.

use std::collections::VecDeque;
use std::time::Duration;

use flyball::{
    AuditFilter, Error, Event, EventKind, Outcome, Spent, Status, StoreError, Supervisor, Trail,
    cluster,
};
use flyball_actors::record::Record;
use flyball_actors::record::ending::{Ending, Halt};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use crate::client::Cluster;
use crate::messages::UNSTARTED;
use crate::temporal::{Described, is_open, noted};

/// How often the workflow is polled for what the journal cannot tell.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// After this long, the user is told that no worker has taken the job.
const UNCLAIMED_WARNING_DELAY: Duration = Duration::from_secs(5);

/// A job's events, read from its journal, until it ends or parks.
pub struct Following {
    cluster: Cluster,
    supervisor: Supervisor,
    id: String,
    trail: Trail,
    ready: VecDeque<EventKind>,
    outcome: Option<Outcome>,
    looks: Interval,
    /// When the wait for the job's first sign of life began. `None` once there has been one.
    silent_since: Option<Instant>,
    last_failure: Option<String>,
}

impl Following {
    /// `supervisor` is the one that `cluster` has opened for the job.
    pub fn new(cluster: &Cluster, supervisor: &Supervisor, id: &str) -> Self {
        let mut filter = AuditFilter::default();
        filter.job = Some(id.into());
        let mut looks = tokio::time::interval(POLL_INTERVAL);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            cluster: cluster.clone(),
            supervisor: supervisor.clone(),
            id: id.into(),
            trail: supervisor.audit(filter),
            ready: VecDeque::new(),
            outcome: None,
            looks,
            silent_since: Some(Instant::now()),
            last_failure: None,
        }
    }

    /// Gives the next event, or the job's outcome after the last event. Dropping the future loses no event.
    pub async fn next(&mut self) -> Result<Result<Event, Outcome>, Error> {
        loop {
            if let Some(kind) = self.ready.front_mut() {
                cluster::for_owner(&self.supervisor, &self.id, kind).await?;
            }
            if let Some(kind) = self.ready.pop_front() {
                if let (EventKind::JobEnded { output, .. }, Some(outcome)) =
                    (&kind, &mut self.outcome)
                {
                    outcome.output.clone_from(output);
                }
                return Ok(Ok(Event::new(Some(self.id.as_str().into()), kind)));
            } else if let Some(outcome) = &self.outcome {
                return Ok(Err(outcome.clone()));
            }
            tokio::select! {
                biased;
                entry = self.trail.follow() => {
                    entry?.record().map_err(StoreError::from)?.into_iter().for_each(|it| self.take(it));
                }
                _ = self.looks.tick() => self.look().await?,
            }
        }
    }

    fn take(&mut self, record: Record) {
        self.silent_since = None;
        self.looks.reset();
        match &record {
            // An interrupted job has not ended, since another worker resumes it.
            Record::JobEnded(ending) if ending.halt.status == Status::Interrupted => return,
            Record::JobEnded(ending) => {
                self.outcome = Some(cluster::outcome(&self.id, ending.clone()))
            }
            _ => {}
        }
        let Some(kind) = EventKind::of(record) else { return };
        if let EventKind::ModelReplied { delegate: None, text, .. } = &kind
            && !text.is_empty()
        {
            self.ready.push_back(EventKind::text_delta(text.clone()));
        }
        self.ready.push_back(kind);
    }

    async fn look(&mut self) -> Result<(), Error> {
        let Described { info, last_failure } = self.cluster.describe(&self.id).await?;
        if let Some(halt) = noted(&info, UNSTARTED)? {
            let halt: Halt = self.cluster.temporal.key.unpack(halt)?;
            if halt.status == Status::Failed {
                return Err(Error::Unfit(halt.reason));
            }
            self.take(Record::JobEnded(Ending {
                copy: None,
                halt,
                output: String::new(),
                spent: Spent::default(),
            }));
        } else if !is_open(&info) && !self.cluster.noted(&self.id, &info)?.status.is_finished() {
            return Err(StoreError::Down("the job's workflow was ended in Temporal".into()).into());
        } else if let Some(text) = last_failure.filter(|it| Some(it) != self.last_failure.as_ref())
        {
            self.ready.push_back(EventKind::warning(format!("{text}; it goes to the next worker")));
            (self.last_failure, self.silent_since) = (Some(text), None);
        } else if self
            .silent_since
            .take_if(|since| since.elapsed() >= UNCLAIMED_WARNING_DELAY)
            .is_some()
        {
            let queue = &self.cluster.temporal.queue;
            let text = format!("the job waits for a free worker of the queue `{queue}`");
            self.ready.push_back(EventKind::warning(text));
        }
        Ok(())
    }
}
