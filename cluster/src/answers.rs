//! The remembered answers of a queue's jobs: a log of changes, of which the last for an id stands.

use std::sync::{Arc, OnceLock};

use flyball::StoreError;
use flyball_actors::store::Changes;
use tokio::sync::{Mutex, watch};

use crate::log::{Log, Page};
use crate::temporal::Temporal;

const MOST_TRIES: usize = 100;

pub(crate) struct Answers {
    temporal: Arc<Temporal>,
    log: Mutex<Log>,
    known: watch::Sender<Changes>,
    /// An answer that cannot be read may be a denial, so no job goes on without it.
    unreadable: OnceLock<StoreError>,
}

fn log(temporal: &Arc<Temporal>) -> Log {
    Log::new(Arc::clone(temporal), format!("flyball/answers/{}", temporal.queue))
}

impl Answers {
    pub(crate) fn new(temporal: Arc<Temporal>) -> Self {
        let (known, unreadable) = Default::default();
        Self { log: Mutex::new(log(&temporal)), temporal, known, unreadable }
    }

    /// All that were given or revoked before now, and later ones as [`look`](Self::look) finds them.
    pub(crate) async fn watch(&self) -> Result<watch::Receiver<Changes>, StoreError> {
        let mut log = self.log.lock().await;
        log.catch_up().await?;
        self.learn(&mut log)?;
        let mut known = self.known.subscribe();
        known.mark_changed();
        Ok(known)
    }

    /// Takes in what has arrived, unless another job is doing so.
    pub(crate) fn look(&self) -> Result<(), StoreError> {
        self.log.try_lock().map_or(Ok(()), |mut log| self.learn(&mut log))
    }

    pub(crate) async fn change(
        &self,
        changes: &Changes,
        is_private: bool,
    ) -> Result<(), StoreError> {
        let page = Page { by_driver: false, content: self.temporal.key.pack(changes, is_private)? };
        // A writer of its own, so that this process reads the page as every other does.
        let mut log = log(&self.temporal);
        for _ in 0..MOST_TRIES {
            log.catch_up().await?;
            log.news()?;
            if log.append(&page).await? {
                return Ok(());
            }
        }
        Err(StoreError::Down("too many answers are being remembered at once; try again".into()))
    }

    fn learn(&self, reader: &mut Log) -> Result<(), StoreError> {
        for page in reader.news()? {
            match self.temporal.key.unpack::<Changes>(page.content) {
                Ok(changes) => self.known.send_modify(|known| known.extend(changes)),
                Err(error) => drop(self.unreadable.set(error)),
            }
        }
        self.unreadable.get().cloned().map_or(Ok(()), Err)
    }
}
