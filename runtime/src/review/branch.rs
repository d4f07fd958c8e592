//! Starts a new job that continues another job's conversation.

use flyball_actors::record::Record;
use flyball_actors::record::conversation::Message;
use flyball_policies::document::Fault;

use super::check_step;
use crate::driver::JobState;
use crate::error::Error;
use crate::job::Job;
use crate::supervisor::stored::{self, key_and_settings};
use crate::supervisor::{Running, Supervisor, check_message};

impl Supervisor {
    /// Starts `job` with the conversation that the job `from` had before `step`, and then
    /// `message`.
    ///
    /// It changes no file: [`undo`](Self::undo) to the same step first. `job` is usually what
    /// [`load`](Self::load) gives; if it still has the old id, it gets a random one. It starts
    /// with a fresh budget, and the old job's record stays as it is.
    pub async fn branch(
        &self,
        mut job: Job,
        from: &str,
        step: u64,
        message: impl Into<Message>,
    ) -> Result<Running, Error> {
        let message = message.into();
        check_message(&message)?;
        let past = stored::past(self.journal(), from).await?;
        check_step(from, &past, Some(step))?;
        let earlier = past.iter().map(|entry| &entry.record).take_while(
            |record| !matches!(record, Record::ModelReplied { step: at, attempt, .. } if *at >= step && attempt.delegate.is_none()),
        );
        if job.settings.scope != key_and_settings(from, &past)?.1.scope {
            return Err(Fault::new("scope", "must be that of the job that it goes on from").into());
        }
        job.id.take_if(|id| id == from);
        job.settings.task.clear();

        let branched = Record::JobBranched { from: from.into(), before_step: step };
        // The new job counts its own steps from 1, so these all come before its first.
        let file_uses = earlier.clone().filter_map(|record| match record {
            Record::FileUsed { owner: None, path, used, .. } => Some(Record::FileUsed {
                owner: None,
                step: 0,
                path: path.clone(),
                used: used.clone(),
            }),
            _ => None,
        });
        let history = JobState::of(earlier).history;
        let inherited =
            history.messages().iter().cloned().map(|message| Record::MessageInherited { message });
        let records = std::iter::once(branched).chain(inherited).chain(file_uses).collect();
        self.start_after(&job, &past, records, message).await
    }
}
