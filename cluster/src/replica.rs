//! Gives a job's replica its log, the remembered answers and the rate windows.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use flyball::{Error, StoreError, Supervisor, fleet};
use flyball_actors::store::Changes;
use flyball_actors::store::replica::{self, Count, Counted, Replica, Shared};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::answers::Answers;
use crate::log::{Log, Page};
use crate::messages::{ASKER, Name, requests};
use crate::temporal::{Temporal, memo};
use crate::window;

/// A Supervisor whose store holds one job.
pub(crate) struct Opened {
    pub(crate) supervisor: Supervisor,
    pub(crate) seen: Arc<Seen>,
}

/// What the replica has met.
#[derive(Default)]
pub(crate) struct Seen {
    is_private: AtomicBool,
    /// Set if a page was kept back for want of a key.
    pub(crate) lacks_key: OnceLock<()>,
    /// Cancelled once the replica is of no more use.
    pub(crate) broken: CancellationToken,
}

impl Seen {
    /// Whether the job has held a private value. All that follows one is encrypted too.
    pub(crate) fn is_private(&self) -> bool {
        self.is_private.load(Ordering::Relaxed)
    }

    pub(crate) fn note(&self, is_private: bool) {
        self.is_private.fetch_or(is_private, Ordering::Relaxed);
    }
}

/// Reads a job's journal. With the Supervisor of a worker's `home`, the replica is its driver's.
pub(crate) async fn open(
    temporal: &Arc<Temporal>,
    answers: &Arc<Answers>,
    job: &Name,
    home: Option<&Supervisor>,
) -> Result<Opened, Error> {
    let mut log = Log::new(Arc::clone(temporal), job.log());
    log.catch_up().await?;
    let (classes, known) = match home {
        Some(home) => (home.classes().await?, Some(answers.watch().await?)),
        None => (Vec::new(), None),
    };
    let seen = Arc::<Seen>::default();
    let link = Link {
        runtime: Handle::current(),
        temporal: Arc::clone(temporal),
        job: job.id.clone(),
        past: log.news()?,
        log,
        answers: Arc::clone(answers),
        known,
        seen: Arc::clone(&seen),
    };
    Ok(Opened { supervisor: fleet::open(Replica::new(link, &classes)?, home).await?, seen })
}

struct Link {
    runtime: Handle,
    temporal: Arc<Temporal>,
    job: String,
    /// What the log held when it was opened.
    past: Vec<Page>,
    log: Log,
    answers: Arc<Answers>,
    /// Only a driver has them.
    known: Option<watch::Receiver<Changes>>,
    seen: Arc<Seen>,
}

impl Link {
    fn is_driver(&self) -> bool {
        self.known.is_some()
    }

    /// Does `work` from the store's thread.
    fn call<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let done = self.runtime.clone().block_on(work(self));
        done.inspect_err(|_| self.seen.broken.cancel())
    }

    async fn add(&mut self, page: &replica::Page) -> Result<bool, StoreError> {
        let Self { temporal, seen, .. } = &*self;
        seen.note(page.is_private);
        if seen.is_private() && !temporal.key.is_set() {
            seen.lacks_key.get_or_init(|| ());
        }
        let content = temporal.key.wrap(page.text.clone(), seen.is_private())?;
        let record = |id: &String| requests(&temporal.queue) + id;
        let ended: Vec<_> = page.ended.iter().map(record).collect();
        // First, so that whoever hears of a request can find it.
        for id in &page.opened {
            temporal.keep(&record(id), memo(ASKER, &self.job)?).await?;
        }
        if !self.log.append(&Page { by_driver: self.is_driver(), content }).await? {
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

impl Shared for Link {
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

    fn append(&mut self, page: &replica::Page) -> Result<bool, StoreError> {
        self.call(async |link| link.add(page).await)
    }

    fn answers(&mut self) -> Result<Option<Changes>, StoreError> {
        self.call(async |link| {
            let Some(known) = &mut link.known else { return Ok(None) };
            link.answers.look()?;
            let known = known.borrow_and_update();
            Ok(known.has_changed().then(|| known.clone()))
        })
    }

    fn count(&mut self, count: &Count) -> Result<Counted, StoreError> {
        self.call(async |link| window::count(&link.temporal, count).await)
    }
}
