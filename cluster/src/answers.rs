//! The remembered approval answers of a queue's jobs. They are kept as a log of changes, in which the last
//! change for an id wins.

use std::sync::{Arc, OnceLock};

use flyball::StoreError;
use flyball_actors::store::RowChanges;
use tokio::sync::{Mutex, watch};

use crate::log::{Log, LogPage};
use crate::temporal::Temporal;

const MAX_TRIES: usize = 100;

pub(crate) struct Answers {
    temporal: Arc<Temporal>,
    log: Mutex<Log>,
    known: watch::Sender<RowChanges>,
    /// Set once an answer could not be read. That answer may be a denial, so no job may go on without it.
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

    /// Gives the answers that were given or revoked before now, and later ones as [`look`](Self::look) finds
    /// them.
    pub(crate) async fn watch(&self) -> Result<watch::Receiver<RowChanges>, StoreError> {
        let mut log = self.log.lock().await;
        log.catch_up().await?;
        self.learn(&mut log)?;
        let mut known = self.known.subscribe();
        known.mark_changed();
        Ok(known)
    }

    /// Applies the changes that have arrived, unless another job is already doing so.
    pub(crate) fn look(&self) -> Result<(), StoreError> {
        self.log.try_lock().map_or(Ok(()), |mut log| self.learn(&mut log))
    }

    pub(crate) async fn change(
        &self,
        changes: &RowChanges,
        is_private: bool,
    ) -> Result<(), StoreError> {
        let page =
            LogPage { by_driver: false, content: self.temporal.key.pack(changes, is_private)? };
        // A separate writer is used, so that this process reads the page back as every other process does.
        let mut log = log(&self.temporal);
        for _ in 0..MAX_TRIES {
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
            match self.temporal.key.unpack::<RowChanges>(page.content) {
                Ok(changes) => self.known.send_modify(|known| known.extend(changes)),
                Err(error) => drop(self.unreadable.set(error)),
            }
        }
        self.unreadable.get().cloned().map_or(Ok(()), Err)
    }
}
