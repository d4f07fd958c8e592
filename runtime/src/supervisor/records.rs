//! What is stored about jobs and approvals, as any process reads and answers it.

use flyball_actors::conversation::Message;
use flyball_actors::event::{Event, EventKind};
use flyball_actors::journal::Decided;
use flyball_actors::ledger::Ledger;
use flyball_actors::question::{Answer, ApprovalRequest, Remembered};
use flyball_actors::record::Record;
use flyball_actors::store::StoreError;
use flyball_actors::store::rows::JobSummary;

use super::Supervisor;
use crate::driver::JobState;
use crate::error::Error;

impl Supervisor {
    /// Every stored job, oldest first.
    pub async fn jobs(&self) -> Result<Vec<JobSummary>, Error> {
        Ok(self.journal().jobs().await?)
    }

    /// One job, with what it has spent up to now.
    pub async fn job(&self, id: &str) -> Result<JobSummary, Error> {
        let mut job = self.journal().job(id).await?.ok_or_else(|| Error::NoSuchJob(id.into()))?;
        if !job.status.is_finished() {
            job.spent = Ledger::of(&self.journal().past(id).await?).spent;
        }
        Ok(job)
    }

    /// A job's events so far, read from its journal. Text is whole there: none is a `TextDelta`.
    pub async fn history(&self, id: &str) -> Result<Vec<Event>, Error> {
        let kinds = self.records(id).await?.into_iter().filter_map(EventKind::of);
        Ok(kinds.map(|kind| Event::new(Some(id.into()), kind)).collect())
    }

    /// A job's conversation so far, as its model is sent it. What a summary replaced is in [`history`](Self::history).
    pub async fn messages(&self, id: &str) -> Result<Vec<Message>, Error> {
        let history = JobState::of(&self.records(id).await?).history;
        Ok(history.messages().iter().map(|it| Message::clone(it)).collect())
    }

    /// The job's records as anyone may see them: without raw values.
    pub(super) async fn records(&self, id: &str) -> Result<Vec<Record>, Error> {
        self.journal().sync().await?;
        let (mut records, mut after) = (Vec::new(), 0);
        loop {
            let entries = self.journal().entries(Some(id), after).await?;
            match entries.last() {
                Some(last) => after = last.seq,
                None if records.is_empty() => return Err(Error::NoSuchJob(id.into())),
                None => return Ok(records),
            }
            for entry in entries {
                records.extend(entry.record().map_err(StoreError::from)?);
            }
        }
    }

    /// The approval requests that are open, oldest first.
    pub async fn approvals(&self) -> Result<Vec<ApprovalRequest>, Error> {
        Ok(self.journal().open_requests().await?)
    }

    /// Answers an open request, whichever process asked it. The first answer stands.
    pub async fn answer(&self, request: &str, answer: Answer) -> Result<ApprovalRequest, Error> {
        Ok(self.journal().answer(request, &answer).await?)
    }

    /// The last `limit` requests that have ended, of one tool or of all, newest first.
    pub async fn decisions(&self, tool: Option<&str>, limit: usize) -> Result<Vec<Decided>, Error> {
        Ok(self.journal().decisions(tool, limit).await?)
    }

    /// The answers that hold for later calls, oldest first.
    pub async fn remembered(&self) -> Result<Vec<Remembered>, Error> {
        Ok(self.journal().remembered().await?)
    }

    /// Forgets a remembered answer, and tells whether there was one.
    pub async fn revoke(&self, id: &str) -> Result<bool, Error> {
        Ok(self.journal().revoke(id).await?)
    }
}
