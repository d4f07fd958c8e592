//! Connects a job's replica store to its log, to the remembered answers and to the rate windows.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use flyball::{Error, StoreError, Supervisor, cluster};
use flyball_actors::store::RowChanges;
use flyball_actors::store::replica::{LimitRequest, LimitResponse, Page, Replica, SharedLog};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::answers::Answers;
use crate::log::{Log, LogPage};
use crate::messages::{JobName, REQUESTING_JOB, requests};
use crate::temporal::{Temporal, memo};
use crate::window;

/// A Supervisor whose store holds one job.
pub(crate) struct OpenReplica {
    pub(crate) supervisor: Supervisor,
    pub(crate) seen: Arc<Seen>,
}

/// What a replica has encountered, which its worker must know of.
#[derive(Default)]
pub(crate) struct Seen {
    is_private: AtomicBool,
    /// Set if a page was not written because it needs a key and none is set.
    pub(crate) lacks_key: OnceLock<()>,
    /// Cancelled once the replica can no longer be used.
    pub(crate) broken: CancellationToken,
}

impl Seen {
    /// Whether the job has held a private value. Every page after the first such value is encrypted too.
    pub(crate) fn is_private(&self) -> bool {
        self.is_private.load(Ordering::Relaxed)
    }

    pub(crate) fn note(&self, is_private: bool) {
        self.is_private.fetch_or(is_private, Ordering::Relaxed);
    }
}

/// Opens a replica of a job's journal. Given the Supervisor of a worker's `home`, the replica is the one that
/// drives the job.
pub(crate) async fn open(
    temporal: &Arc<Temporal>,
    answers: &Arc<Answers>,
    job: &JobName,
    home: Option<&Supervisor>,
) -> Result<OpenReplica, Error> {
    let mut log = Log::new(Arc::clone(temporal), job.log());
    log.catch_up().await?;
    let (classes, known) = match home {
        Some(home) => (home.classes().await?, Some(answers.watch().await?)),
        None => (Vec::new(), None),
    };
    let seen = Arc::<Seen>::default();
    let link = TemporalLog {
        runtime: Handle::current(),
        temporal: Arc::clone(temporal),
        job: job.id.clone(),
        past: log.news()?,
        log,
        answers: Arc::clone(answers),
        known,
        seen: Arc::clone(&seen),
    };
    Ok(OpenReplica { supervisor: cluster::open(Replica::new(link, &classes)?, home).await?, seen })
}

struct TemporalLog {
    runtime: Handle,
    temporal: Arc<Temporal>,
    job: String,
    /// What the log held when it was opened.
    past: Vec<LogPage>,
    log: Log,
    answers: Arc<Answers>,
    /// The remembered answers, which only the replica that drives the job has.
    known: Option<watch::Receiver<RowChanges>>,
    seen: Arc<Seen>,
}

impl TemporalLog {
    fn is_driver(&self) -> bool {
        self.known.is_some()
    }

    /// Runs the asynchronous `work` to its end from the store's thread.
    fn call<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let done = self.runtime.clone().block_on(work(self));
        done.inspect_err(|_| self.seen.broken.cancel())
    }

    async fn add(&mut self, page: &Page) -> Result<bool, StoreError> {
        let Self { temporal, seen, .. } = &*self;
        seen.note(page.is_private);
        if seen.is_private() && !temporal.key.is_set() {
            seen.lacks_key.get_or_init(|| ());
        }
        let content = temporal.key.wrap(page.text.clone(), seen.is_private())?;
        let record = |id: &String| requests(&temporal.queue) + id;
        let ended: Vec<_> = page.ended.iter().map(record).collect();
        // The requests' records are made first, so that whoever reads of a request in the log can find it.
        for id in &page.opened {
            temporal.keep(&record(id), memo(REQUESTING_JOB, &self.job)?).await?;
        }
        if !self.log.append(&LogPage { by_driver: self.is_driver(), content }).await? {
            return Ok(false);
        }
        if !page.answers.is_empty() {
            self.answers.change(&page.answers, page.is_private).await?;
        }
        for id in ended {
            self.temporal.close(&id).await?;
        }
        Ok(true)
    }
}

impl SharedLog for TemporalLog {
    fn news(&mut self) -> Result<Vec<String>, StoreError> {
        self.call(async |link| {
            let news = link.log.news()?;
            // Two drivers would each act on a state that lacks what the other did.
            if link.is_driver() && news.iter().any(|page| page.by_driver) {
                return Err(StoreError::Down("another worker has taken the job over".into()));
            }
            let pages = std::mem::take(&mut link.past).into_iter().chain(news);
            let pages = pages.inspect(|page| link.seen.note(page.content.sealed));
            pages.map(|page| link.temporal.key.open(page.content)).collect()
        })
    }

    fn append(&mut self, page: &Page) -> Result<bool, StoreError> {
        self.call(async |link| link.add(page).await)
    }

    fn answers(&mut self) -> Result<Option<RowChanges>, StoreError> {
        self.call(async |link| {
            let Some(known) = &mut link.known else { return Ok(None) };
            link.answers.look()?;
            let known = known.borrow_and_update();
            Ok(known.has_changed().then(|| known.clone()))
        })
    }

    fn count(&mut self, count: &LimitRequest) -> Result<LimitResponse, StoreError> {
        self.call(async |link| window::count(&link.temporal, count).await)
    }
}
