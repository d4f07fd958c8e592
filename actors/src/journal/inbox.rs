//! Messages that are put into a job from outside its run, by any process.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::watch;

use super::{JobLog, Journal};
use crate::record::Record;
use crate::record::conversation::Message;
use crate::record::entry::AuditEntry;
use crate::store::StoreError;

const UNSHOWN: &str = "[A message, which is shown once the job has taken it.]";

/// A driver's view of the messages that wait for its job.
pub struct Inbox(watch::Receiver<u64>);

impl Journal {
    /// Puts `message` into the job's journal, durably, unless `most` are waiting there already.
    pub async fn post(&self, job: &str, message: Message, most: usize) -> Result<bool, StoreError> {
        if self.job_row(job).await?.is_none_or(|row| row.inbox.len() >= most) {
            return Ok(false);
        }
        let entry = |message| {
            AuditEntry::of(Some(job), &Record::MessagePosted { message: Arc::new(message) })
        };
        // The shown entry omits the text. Only the job's run can redact it, and does so when it
        // takes the message.
        self.push(AuditEntry { raw: Some(entry(message).data), ..entry(UNSHOWN.into()) }, None);
        self.sync().await.map(|()| true)
    }
}

impl Inbox {
    pub fn of(log: &JobLog) -> Self {
        let mut signal = log.journal().signal();
        signal.mark_changed();
        Self(signal)
    }

    /// Waits until there may be a new message.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        self.0.mark_changed();
    }

    /// Returns all waiting messages, oldest first, or `None` if none can have come since the last
    /// call.
    pub async fn look(
        &mut self,
        log: &JobLog,
    ) -> Result<Option<VecDeque<Arc<Message>>>, StoreError> {
        if !self.0.borrow_and_update().has_changed() {
            return Ok(None);
        }
        let (journal, job) = (log.journal(), &**log.job());
        // The row lists a message until the record of its taking is committed.
        journal.sync().await?;
        let mut messages = VecDeque::new();
        for seq in journal.job_row(job).await?.map(|row| row.inbox).unwrap_or_default() {
            let entries = journal.page(Some(job), seq.saturating_sub(1), true).await?;
            match entries.first().map(AuditEntry::record).transpose()?.flatten() {
                Some(Record::MessagePosted { message }) => messages.push_back(message),
                _ => return Err(StoreError::Damaged(format!("message {seq} of {job} is missing"))),
            }
        }
        Ok(Some(messages))
    }
}
