//! A new job that takes up another's conversation.

use flyball_actors::conversation::Message;
use flyball_actors::record::Record;
use flyball_policies::document::Fault;

use super::check_step;
use crate::driver::JobState;
use crate::error::Error;
use crate::job::Job;
use crate::supervisor::start::{check_message, random_hex, started};
use crate::supervisor::stored::key_and_settings;
use crate::supervisor::{Running, Supervisor};

impl Supervisor {
    /// Starts `job` with the conversation that the job `from` had before `step`, and then `message`.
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
        let past = self.past(from).await?;
        check_step(from, &past, Some(step))?;
        let earlier = past.iter().map(|fact| &fact.record).take_while(
            |record| !matches!(record, Record::ModelReplied { step: at, attempt, .. } if *at >= step && attempt.delegate.is_none()),
        );
        if job.settings.scope != key_and_settings(from, &past)?.1.scope {
            return Err(Fault::new("scope", "must be that of the job that it goes on from").into());
        }
        job.id.take_if(|id| id == from);
        job.settings.task.clear();

        let mut seat = self.new_seat(&job).await?;
        let mut planned = self.plan(&job, random_hex(16)?)?;
        let model = self.connect(&job, &mut planned)?;
        let protection = self.protect(&job, &mut planned, &past).await?;
        self.try_sandbox(&mut planned).await?;
        self.start_extensions(&job, &planned).await?;
        seat.observe(&planned);
        seat.open_after(protection, started(&planned)?, &past);
        seat.append(Record::JobBranched { from: from.into(), before_step: step });
        for message in JobState::of(earlier).history.messages().iter().cloned() {
            seat.append(Record::MessageInherited { message });
        }
        self.drive(seat, planned, model, Some(message)).await
    }
}
