//! The Temporal activity in which a worker drives a job until it ends, parks or is handed to another worker.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use flyball::cluster::WorkerRules;
use flyball::{
    AuditError, Control, Error, Job, JobSummary, Running, Status, StoreError, Supervisor, cluster,
};
use flyball_actors::record::ending::{Halt, ParkReason};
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
use crate::messages::{Activity, ActivityOutcome};
use crate::replica;
use crate::replica::OpenReplica;
use crate::temporal::Temporal;

pub(crate) const HEARTBEAT: Duration = Duration::from_secs(3);
/// How many times a new job is offered to workers that lack something it needs, before the job is refused.
const MAX_OFFERS: u32 = 15;
/// The longest delay between offers of a job that has started. Such a job is offered until a worker takes it.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

pub(crate) struct Activities {
    pub(crate) temporal: Arc<Temporal>,
    pub(crate) answers: Arc<Answers>,
    /// The Supervisor of the worker's own state folder.
    pub(crate) home: Supervisor,
    pub(crate) rules: WorkerRules,
    /// Cancelled when the worker must stop. Its jobs then have the time `drain` to finish their steps.
    pub(crate) leaving: CancellationToken,
    pub(crate) drain: Duration,
    pub(crate) warn: Box<dyn Fn(&str) + Send + Sync>,
}

#[activities]
impl Activities {
    #[activity(name = "flyball.shift")]
    pub(crate) async fn drive(
        self: Arc<Self>,
        ctx: ActivityContext,
        activity: Activity,
    ) -> Result<ActivityOutcome, ActivityError> {
        let mut is_private = activity.order.settings.as_ref().is_some_and(|it| it.sealed);
        let error = tokio::select! {
            worked = Box::pin(self.work(&ctx, &activity, &mut is_private)) => match worked {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error,
            },
            Err(error) = beat(&ctx) => return Err(error),
        };
        let why = cluster::redacted(&error.to_string());
        (self.warn)(&format!("job {} does not run here: {why}", activity.job.id));
        let why = if is_private { "its own output says why" } else { &why };
        let pause =
            Duration::from_secs(ctx.info().attempt.saturating_sub(MAX_OFFERS).max(1).into());
        let failure = ApplicationFailure::builder(format!("a worker cannot run the job: {why}"));
        Err(failure.next_retry_delay(pause.min(MAX_RETRY_DELAY)).build().into())
    }
}

async fn beat(ctx: &ActivityContext) -> Result<Infallible, ActivityError> {
    loop {
        ctx.record_heartbeat(()).await?;
        tokio::time::sleep(HEARTBEAT).await;
    }
}

impl Activities {
    async fn work(
        &self,
        ctx: &ActivityContext,
        activity: &Activity,
        is_private: &mut bool,
    ) -> Result<ActivityOutcome, Error> {
        let mut failure = None;
        loop {
            let opened =
                replica::open(&self.temporal, &self.answers, &activity.job, Some(&self.home))
                    .await?;
            opened.seen.note(*is_private && self.temporal.key.is_set());
            let outcome = self.work_in(&opened, ctx, activity, failure).await;
            let closed = opened.supervisor.shutdown().await;
            *is_private |= opened.seen.is_private();
            // A replica that met a private value without a key cannot write again, so a new replica ends the
            // job.
            if opened.seen.lacks_key.get().is_none() || failure.replace(NEEDS_KEY).is_some() {
                return outcome.and_then(|outcome| closed.map(|()| outcome));
            }
        }
    }

    async fn work_in(
        &self,
        opened: &OpenReplica,
        ctx: &ActivityContext,
        activity: &Activity,
        failure: Option<&str>,
    ) -> Result<ActivityOutcome, Error> {
        let (supervisor, id) = (&opened.supervisor, activity.job.id.as_str());
        let stored = supervisor.jobs().await?.pop();
        match (stored, failure) {
            (Some(job), _) if job.status.is_finished() => {}
            (Some(_), Some(cause)) => cluster::fail(supervisor, id, cause).await?,
            (Some(_), None) if activity.is_cancelled => drop(supervisor.cancel(id).await?),
            (Some(_), None) => {
                let job =
                    self.rules.adopt(supervisor.load(id).await?, activity.order.trace.as_ref())?;
                self.attend(supervisor.resume(job).await?, opened, ctx).await;
            }
            (None, Some(cause)) => return self.unstarted(activity, Halt::failed(cause)).await,
            (None, None) if activity.is_cancelled => {
                return self.unstarted(activity, Halt::cancelled()).await;
            }
            (None, None) => match self.start(supervisor, activity).await {
                Ok(running) => self.attend(running, opened, ctx).await,
                Err(error) if opened.seen.broken.is_cancelled() => return Err(error),
                Err(error) if is_local(&error) && ctx.info().attempt < MAX_OFFERS => {
                    return Err(error);
                }
                Err(error) => {
                    // A job that the worker's rules refuse may not reach its targets either.
                    if let Ok(job) = self.submitted(activity) {
                        cluster::notify_unstarted(supervisor, &job, &error).await;
                    }
                    return self.unstarted(activity, Halt::failed(error)).await;
                }
            },
        }
        let job = supervisor.job(id).await?;
        match job.status {
            Status::Interrupted => Ok(ActivityOutcome::Moved),
            Status::Parked => Ok(ActivityOutcome::Parked {
                until: job.resume_at,
                for_answer: ParkReason::of(job.status, &job.reason) == Some(ParkReason::Approval),
            }),
            status if status.is_finished() => self.close(opened, activity, &job).await,
            _ => Err(StoreError::Down("the end of its run is not on record".into()).into()),
        }
    }

    async fn start(&self, supervisor: &Supervisor, activity: &Activity) -> Result<Running, Error> {
        supervisor.start(self.submitted(activity)?).await
    }

    fn submitted(&self, activity: &Activity) -> Result<Job, Error> {
        let lost = || StoreError::Damaged("Temporal no longer has the job's journal".into());
        let settings = self.temporal.key.open(activity.order.settings.clone().ok_or_else(lost)?)?;
        let job = cluster::submitted(&settings)?.id(&activity.job.id);
        self.rules.adopt(job, activity.order.trace.as_ref())
    }

    /// Waits for a run to end. The journal records how it ended.
    async fn attend(&self, mut running: Running, opened: &OpenReplica, ctx: &ActivityContext) {
        let (id, control) = (running.id().to_owned(), running.control().cloned());
        let warn = |text: &str| (self.warn)(&format!("job {id}: {text}"));
        let ended = async {
            while let Some(event) = running.next_event().await {
                if let flyball::EventKind::Warning { text, .. } = &event.kind {
                    warn(text);
                }
            }
            let outcome = running.wait().await;
            outcome.warnings.iter().chain(&outcome.error).for_each(|text| warn(text));
        };
        let steering = async {
            if let Some(control) = &control {
                self.steer(control, opened, ctx).await;
            }
            std::future::pending().await
        };
        tokio::select! { () = ended => {}, () = steering => {} }
    }

    /// Halts the run when the job is cancelled, or when it no longer belongs to this worker.
    async fn steer(&self, control: &Control, opened: &OpenReplica, ctx: &ActivityContext) {
        let drained = async {
            self.leaving.cancelled().await;
            cluster::hand_over(control);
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

    /// Asks the server whether the job was cancelled. The SDK also cancels an activity that has timed out, and
    /// does not tell the two apart.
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

    async fn close(
        &self,
        opened: &OpenReplica,
        activity: &Activity,
        job: &JobSummary,
    ) -> Result<ActivityOutcome, Error> {
        // Verifying also binds the last entries into the hash chain, which is impossible once the log is closed.
        match opened.supervisor.verify(None).await {
            Ok(_) => {}
            Err(AuditError::Store(error)) => return Err(error.into()),
            Err(broken) => (self.warn)(&format!("job {}: {broken}", job.id)),
        }
        Log::close(&self.temporal, &activity.job.log()).await?;
        let summary = self.temporal.key.pack(job, opened.seen.is_private())?;
        Ok(ActivityOutcome::Ended { status: job.status, summary })
    }

    async fn unstarted(
        &self,
        activity: &Activity,
        mut halt: Halt,
    ) -> Result<ActivityOutcome, Error> {
        halt.reason = cluster::redacted(&halt.reason);
        (self.warn)(&format!("job {} did not start: {}", activity.job.id, halt.reason));
        Log::close(&self.temporal, &activity.job.log()).await?;
        // A worker without the key has not read the settings, so its error cannot quote them.
        let is_private = activity.order.settings.as_ref().is_some_and(|it| it.sealed);
        let key = &self.temporal.key;
        Ok(ActivityOutcome::Unstarted {
            status: halt.status,
            halt: key.pack(&halt, is_private && key.is_set())?,
        })
    }
}

/// Whether the error is particular to this worker, so that another worker may be able to run the job.
fn is_local(error: &Error) -> bool {
    match error {
        Error::Invalid { fault, .. } => {
            fault.key == "workspace" && fault.message.ends_with("is not a folder")
        }
        _ => true,
    }
}
