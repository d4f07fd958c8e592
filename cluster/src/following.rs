//! Follows a job from wherever it was submitted, across the workers that drive it.

use std::collections::VecDeque;
use std::time::Duration;

use flyball::{
    AuditFilter, Error, Event, EventKind, Outcome, Spent, Status, StoreError, Supervisor, Trail,
    fleet,
};
use flyball_actors::ending::{Ending, Halt};
use flyball_actors::record::Record;
use tokio::time::{Instant, Interval, MissedTickBehavior};

use crate::client::Cluster;
use crate::messages::UNSTARTED;
use crate::temporal::{Described, is_open, noted};

/// How often the workflow is asked for what the journal cannot say.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// After this long, a job that no worker has taken is worth a word.
const QUIET: Duration = Duration::from_secs(5);

/// A job's events, read from its journal, until it ends or parks.
pub struct Following {
    cluster: Cluster,
    id: String,
    trail: Trail,
    ready: VecDeque<EventKind>,
    outcome: Option<Outcome>,
    looks: Interval,
    /// Since when nothing has been heard of the job, unless something has.
    unheard: Option<Instant>,
    setback: Option<String>,
}

impl Following {
    /// `supervisor` is the one that `cluster` has opened for the job.
    pub fn new(cluster: &Cluster, supervisor: &Supervisor, id: &str) -> Self {
        let mut filter = AuditFilter::default();
        filter.job = Some(id.into());
        let mut looks = tokio::time::interval(LOOK_EVERY);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            cluster: cluster.clone(),
            id: id.into(),
            trail: supervisor.audit(filter),
            ready: VecDeque::new(),
            outcome: None,
            looks,
            unheard: Some(Instant::now()),
            setback: None,
        }
    }

    /// The next event, or after the last the outcome. Dropping the future loses none.
    pub async fn next(&mut self) -> Result<Result<Event, Outcome>, Error> {
        loop {
            if let Some(kind) = self.ready.pop_front() {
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
        self.unheard = None;
        self.looks.reset();
        match &record {
            // Another worker goes on with it.
            Record::JobEnded(ending) if ending.halt.status == Status::Interrupted => return,
            Record::JobEnded(ending) => {
                self.outcome = Some(fleet::outcome(&self.id, ending.clone()))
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
        let Described { info, setback } = self.cluster.describe(&self.id).await?;
        if let Some(halt) = noted(&info, UNSTARTED)? {
            let halt: Halt = self.cluster.temporal.key.unpack(halt)?;
            if halt.status == Status::Failed {
                return Err(Error::Unfit(halt.reason));
            }
            self.take(Record::JobEnded(Ending {
                halt,
                output: String::new(),
                spent: Spent::default(),
            }));
        } else if !is_open(&info) && !self.cluster.noted(&self.id, &info)?.status.is_finished() {
            return Err(StoreError::Down("the job's workflow was ended in Temporal".into()).into());
        } else if let Some(text) = setback.filter(|it| Some(it) != self.setback.as_ref()) {
            self.ready.push_back(EventKind::warning(format!("{text}; it goes to the next worker")));
            (self.setback, self.unheard) = (Some(text), None);
        } else if self.unheard.take_if(|since| since.elapsed() >= QUIET).is_some() {
            let queue = &self.cluster.temporal.queue;
            let text = format!("the job waits for a free worker of the queue `{queue}`");
            self.ready.push_back(EventKind::warning(text));
        }
        Ok(())
    }
}
