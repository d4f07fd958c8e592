//! The table of calls that wait for a result from outside, which any process reads and answers.

use super::Journal;
use crate::record::Record;
use crate::record::entry::AuditEntry;
use crate::record::outside::{GivenReply, WaitingCall};
use crate::store::rows::WaitingRow;
use crate::store::{StoreError, keys, unique_name};

const UNSHOWN: &str = "[A result, which is shown once the job has taken it.]";

impl Journal {
    /// The entries of the calls without a reply, of one job or of all, oldest first.
    pub async fn waiting_index(&self, job: Option<&str>) -> Result<Vec<u64>, StoreError> {
        let rows =
            self.table::<WaitingRow>(&job.map_or(keys::WAITING.into(), keys::waiting_in)).await?;
        let mut entries =
            Vec::from_iter(rows.iter().filter(|it| it.1.reply.is_none()).map(|it| it.1.entry));
        entries.sort_unstable();
        Ok(entries)
    }

    /// The call in an entry of [`waiting_index`](Self::waiting_index).
    pub async fn waiting_at(&self, entry: u64) -> Result<WaitingCall, StoreError> {
        match self.record_at(entry, true).await? {
            Record::ReplyAwaited(call) => Ok(*call),
            _ => Err(StoreError::Damaged(format!("entry {entry} is not a waiting call"))),
        }
    }

    /// The call `id`, with its reply if it has one. `None` if it has not begun to wait, or its task has ended.
    pub async fn outside_call(
        &self,
        id: &str,
    ) -> Result<Option<(WaitingCall, Option<GivenReply>)>, StoreError> {
        let Some(WaitingRow { entry, reply }) = self.row(keys::waiting(id)).await? else {
            return Ok(None);
        };
        let call = self.waiting_at(entry).await?;
        let Some(entry) = reply else { return Ok(Some((call, None))) };
        match self.record_at(entry, true).await? {
            Record::ReplyGiven(reply) => Ok(Some((call, Some(reply)))),
            _ => Err(StoreError::Damaged(format!("entry {entry} is not a reply"))),
        }
    }

    /// Gives `call` its result, durably. Returns whether this was the first, which alone counts.
    pub async fn reply(
        &self,
        call: &WaitingCall,
        text: String,
        is_error: bool,
    ) -> Result<bool, StoreError> {
        let (key, mut after) = (unique_name()?, self.end(Some(&call.job)).await?);
        let entry = |text| {
            let reply = GivenReply {
                id: call.id.clone(),
                call: call.call.clone(),
                text,
                is_error,
                key: key.clone(),
            };
            AuditEntry::of(Some(&call.job), &Record::ReplyGiven(reply))
        };
        self.push(AuditEntry { raw: Some(entry(text).data), ..entry(UNSHOWN.into()) }, None);
        self.sync().await?;
        // The row may be gone already, if the job was quick to end.
        loop {
            let entries = self.entries(Some(&call.job), after).await?;
            let Some(last) = entries.last() else { return Ok(false) };
            if entries.iter().any(|it| it.kind == "reply_given" && it.data["key"] == key) {
                return Ok(true);
            }
            after = last.seq;
        }
    }
}
