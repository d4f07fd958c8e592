//! The activity: a worker drives a job until it ends, parks or is handed over.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use flyball::fleet::{self, Rules};
use flyball::{
    AuditError, Control, Error, Job, JobSummary, Running, Status, StoreError, Supervisor,
};
use flyball_actors::ending::Halt;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::IntoRequest;
use temporalio_common::protos::temporal::api::workflowservice::v1::RecordActivityTaskHeartbeatRequest;
use temporalio_macros::activities;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio_util::sync::CancellationToken;

use crate::answers::Answers;
use crate::envelope::NEEDS_KEY;
use crate::log::Log;
use crate::messages::{Rest, Shift};
use crate::replica::{self, Opened};
use crate::temporal::Temporal;

pub(crate) const HEARTBEAT: Duration = Duration::from_secs(3);
/// How often a new job is offered to a worker that lacks something, before it is refused.
const MOST_OFFERS: u32 = 15;
/// The longest pause between offers of a job that has started. It is never given up.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(crate) struct Hands {
    pub(crate) temporal: Arc<Temporal>,
    pub(crate) answers: Arc<Answers>,
    /// The Supervisor of the worker's own state folder.
    pub(crate) home: Supervisor,
    pub(crate) rules: Rules,
    /// Cancelled when the worker is to stop. Its jobs then have `drain` to end their steps.
    pub(crate) leaving: CancellationToken,
    pub(crate) drain: Duration,
    pub(crate) warn: Box<dyn Fn(&str) + Send + Sync>,
}

#[activities]
impl Hands {
    #[activity(name = "flyball.shift")]
    pub(crate) async fn drive(
        self: Arc<Self>,
        ctx: ActivityContext,
        shift: Shift,
    ) -> Result<Rest, ActivityError> {
        let mut is_private = shift.order.settings.as_ref().is_some_and(|it| it.sealed);
        let error = tokio::select! {
            worked = Box::pin(self.work(&ctx, &shift, &mut is_private)) => match worked {
                Ok(rest) => return Ok(rest),
                Err(error) => error,
            },
            Err(error) = beat(&ctx) => return Err(error),
        };
        let why = fleet::redacted(&error.to_string());
        (self.warn)(&format!("job {} does not run here: {why}", shift.job.id));
        let why = if is_private { "its own output says why" } else { &why };
        let pause =
            Duration::from_secs(ctx.info().attempt.saturating_sub(MOST_OFFERS).max(1).into());
        let failure = ApplicationFailure::builder(format!("a worker cannot run the job: {why}"));
        Err(failure.next_retry_delay(pause.min(LONGEST_PAUSE)).build().into())
    }
}

async fn beat(ctx: &ActivityContext) -> Result<Infallible, ActivityError> {
    loop {
        ctx.record_heartbeat(()).await?;
        tokio::time::sleep(HEARTBEAT).await;
    }
}

impl Hands {
    async fn work(
        &self,
        ctx: &ActivityContext,
        shift: &Shift,
        is_private: &mut bool,
    ) -> Result<Rest, Error> {
        let mut failure = None;
        loop {
            let opened =
                replica::open(&self.temporal, &self.answers, &shift.job, Some(&self.home)).await?;
            opened.seen.note(*is_private && self.temporal.key.is_set());
            let rest = self.work_in(&opened, ctx, shift, failure).await;
            let closed = opened.supervisor.shutdown().await;
            *is_private |= opened.seen.is_private();
            // The replica that met the value can write nothing more, so a new one ends the job.
            if opened.seen.lacks_key.get().is_none() || failure.replace(NEEDS_KEY).is_some() {
                return rest.and_then(|rest| closed.map(|()| rest));
            }
        }
    }

    async fn work_in(
        &self,
        opened: &Opened,
        ctx: &ActivityContext,
        shift: &Shift,
        failure: Option<&str>,
    ) -> Result<Rest, Error> {
        let (supervisor, id) = (&opened.supervisor, shift.job.id.as_str());
        let stored = supervisor.jobs().await?.pop();
        match (stored, failure) {
            (Some(job), _) if job.status.is_finished() => {}
            (Some(_), Some(cause)) => fleet::fail(supervisor, id, cause).await?,
            (Some(_), None) if shift.is_cancelled => drop(supervisor.cancel(id).await?),
            (Some(_), None) => {
                let job =
                    self.rules.adopt(supervisor.load(id).await?, shift.order.trace.as_ref())?;
                self.attend(supervisor.resume(job).await?, opened, ctx).await;
            }
            (None, Some(cause)) => return self.unstarted(shift, Halt::failed(cause)).await,
            (None, None) if shift.is_cancelled => {
                return self.unstarted(shift, Halt::cancelled()).await;
            }
            (None, None) => match self.start(supervisor, shift).await {
                Ok(running) => self.attend(running, opened, ctx).await,
                Err(error) if opened.seen.broken.is_cancelled() => return Err(error),
                Err(error) if is_local(&error) && ctx.info().attempt < MOST_OFFERS => {
                    return Err(error);
                }
                Err(error) => return self.unstarted(shift, Halt::failed(error)).await,
            },
        }
        let job = supervisor.job(id).await?;
        match job.status {
            Status::Interrupted => Ok(Rest::Moved),
            Status::Parked => {
                Ok(Rest::Parked { until: job.resume_at, for_answer: job.reason == "approval" })
            }
            status if status.is_finished() => self.close(opened, shift, &job).await,
            _ => Err(StoreError::Down("the end of its run is not on record".into()).into()),
        }
    }

    async fn start(&self, supervisor: &Supervisor, shift: &Shift) -> Result<Running, Error> {
        let lost = || StoreError::Damaged("Temporal no longer has the job's journal".into());
        let settings = self.temporal.key.open(shift.order.settings.clone().ok_or_else(lost)?)?;
        let job = Job::from_json(&settings)?.id(&shift.job.id);
        supervisor.start(self.rules.adopt(job, shift.order.trace.as_ref())?).await
    }

    /// Waits for the end of a run. How it ended is in the journal.
    async fn attend(&self, mut running: Running, opened: &Opened, ctx: &ActivityContext) {
        let (id, control) = (running.id().to_owned(), running.control().cloned());
        let warn = |text: &str| (self.warn)(&format!("job {id}: {text}"));
        let ended = async {
            while let Some(event) = running.next_event().await {
                if let flyball::EventKind::Warning { text, .. } = &event.kind {
                    warn(text);
                }
            }
            running.wait().await.warnings.iter().for_each(|text| warn(text));
        };
        let steering = async {
            if let Some(control) = &control {
                self.steer(control, opened, ctx).await;
            }
            std::future::pending().await
        };
        tokio::select! { () = ended => {}, () = steering => {} }
    }

    /// Halts the run when it is cancelled, or no longer this worker's.
    async fn steer(&self, control: &Control, opened: &Opened, ctx: &ActivityContext) {
        let drained = async {
            self.leaving.cancelled().await;
            fleet::hand_over(control);
            tokio::time::sleep(self.drain).await;
        };
        tokio::select! {
            () = drained => {}
            () = opened.seen.broken.cancelled() => {}
            () = ctx.cancelled() => if self.is_cancel_requested(ctx).await {
                control.cancel();
            },
        }
        control.interrupt();
    }

    /// The SDK also cancels an activity that has timed out, and does not say which it was.
    async fn is_cancel_requested(&self, ctx: &ActivityContext) -> bool {
        let request = RecordActivityTaskHeartbeatRequest {
            task_token: ctx.info().task_token.clone(),
            namespace: self.temporal.namespace.clone(),
            ..Default::default()
        };
        let mut client = self.temporal.client.clone();
        let told = client.record_activity_task_heartbeat(request.into_request());
        let told = tokio::time::timeout(HEARTBEAT, told).await;
        matches!(told, Ok(Ok(told)) if told.get_ref().cancel_requested)
    }

    async fn close(&self, opened: &Opened, shift: &Shift, job: &JobSummary) -> Result<Rest, Error> {
        // This also binds the last entries into the chain, which nobody can do once the log is closed.
        match opened.supervisor.verify(None).await {
            Ok(_) => {}
            Err(AuditError::Store(error)) => return Err(error.into()),
            Err(broken) => (self.warn)(&format!("job {}: {broken}", job.id)),
        }
        Log::close(&self.temporal, &shift.job.log()).await?;
        let summary = self.temporal.key.pack(job, opened.seen.is_private())?;
        Ok(Rest::Ended { status: job.status, summary })
    }

    async fn unstarted(&self, shift: &Shift, mut halt: Halt) -> Result<Rest, Error> {
        halt.reason = fleet::redacted(&halt.reason);
        (self.warn)(&format!("job {} did not start: {}", shift.job.id, halt.reason));
        Log::close(&self.temporal, &shift.job.log()).await?;
        // A worker without the key has not read the settings, so it cannot quote them.
        let is_private = shift.order.settings.as_ref().is_some_and(|it| it.sealed);
        let key = &self.temporal.key;
        Ok(Rest::Unstarted {
            status: halt.status,
            halt: key.pack(&halt, is_private && key.is_set())?,
        })
    }
}

/// Whether another worker may have what this one lacks.
fn is_local(error: &Error) -> bool {
    match error {
        Error::Invalid { fault, .. } => {
            fault.key == "workspace" && fault.message.ends_with("is not a folder")
        }
        _ => true,
    }
}
