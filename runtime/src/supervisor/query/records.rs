//! Reads stored jobs and approval requests, and answers the requests. Any process can do so.

use flyball_actors::bus::event::{Event, EventKind};
use flyball_actors::journal::Decided;
use flyball_actors::record::approval::{Answer, ApprovalRequest, Remembered};
use flyball_actors::record::conversation::{Message, Part};
use flyball_actors::run::ledger::Ledger;
use flyball_actors::store::rows::JobSummary;

use super::owner::OwnerView;
use super::stored;
use crate::driver::JobState;
use crate::error::Error;
use crate::supervisor::Supervisor;

impl Supervisor {
    /// Every stored job, oldest first.
    pub async fn jobs(&self) -> Result<Vec<JobSummary>, Error> {
        Ok(self.journal().jobs().await?)
    }

    /// The jobs of one scope, oldest first.
    pub async fn jobs_in(&self, scope: &str) -> Result<Vec<JobSummary>, Error> {
        Ok(self.journal().jobs_in(scope).await?)
    }

    /// One job, with what it has spent up to now.
    pub async fn job(&self, id: &str) -> Result<JobSummary, Error> {
        let mut job = self.journal().job(id).await?.ok_or_else(|| Error::NoSuchJob(id.into()))?;
        if !job.status.is_finished() {
            job.spent = Ledger::of(&self.journal().recall(id).await?).spent;
        }
        Ok(job)
    }

    /// A job's events so far, read from its journal. Text is whole there: none is a `TextDelta`.
    pub async fn history(&self, id: &str) -> Result<Vec<Event>, Error> {
        let kinds =
            stored::records(self.journal(), id).await?.into_iter().filter_map(EventKind::of);
        Ok(kinds.map(|kind| Event::new(Some(id.into()), kind)).collect())
    }

    /// A job's conversation so far, with personal data put back into its texts, and secrets masked.
    /// What a summary replaced is in [`history`](Self::history).
    pub async fn messages(&self, id: &str) -> Result<Vec<Message>, Error> {
        let history = JobState::of(&stored::records(self.journal(), id).await?).history;
        let mut messages: Vec<_> = history.messages().iter().map(|it| Message::clone(it)).collect();
        let mut owner = OwnerView::new(self.journal(), id);
        for part in messages.iter_mut().flat_map(|it| &mut it.parts) {
            if let Part::Text(text) = part {
                owner.restore(text).await?;
            }
        }
        Ok(messages)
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
