//! The workflow of a job, and the workflow that only keeps a record. Temporal replays them, so they must use no
//! clock or task of their own.

use std::time::{Duration, SystemTime};

use flyball::Status;
use serde_json::Value;
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflows::select;
use temporalio_sdk::{
    ActivityCancellationType, ActivityOptions, ApplicationFailure, ContinueAsNewOptions, MemoValue,
    SyncWorkflowContext, WorkflowCancellationToken, WorkflowContext, WorkflowResult,
};

use crate::activity::Activities;
use crate::messages::{Activity, ActivityOutcome, JobName, SUMMARY, UNSTARTED, WorkflowInput};

/// A worker that has not been heard from for this long is dead, and its job goes to another.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
/// The job's budget bounds its activity, but Temporal requires a limit too.
const ACTIVITY_TIMEOUT: Duration = Duration::from_hours(365 * 24);

#[workflow]
#[derive(Default)]
pub(crate) struct JobFlow {
    is_answered: bool,
}

#[workflow_methods]
impl JobFlow {
    /// Runs one activity and the wait after it. The workflow then continues as new, so its history never grows.
    #[run(name = "flyball.job")]
    pub(crate) async fn run(
        ctx: &mut WorkflowContext<Self>,
        order: WorkflowInput,
    ) -> WorkflowResult<()> {
        let (id, first_run) =
            (ctx.workflow_id().into(), ctx.info().first_execution_run_id().into());
        let next = WorkflowInput { settings: None, trace: order.trace.clone() };
        let (activity, cancel) = (
            Activity { job: JobName { id, first_run }, order, is_cancelled: false },
            ctx.cancellation_token(),
        );
        let mut outcome = ctx
            .execute_activity(Activities::drive, activity.clone(), options(cancel.clone()))
            .await;
        if let Ok(ActivityOutcome::Parked { until, for_answer }) = outcome {
            let now = ctx.workflow_time().unwrap_or(SystemTime::UNIX_EPOCH);
            let mut answered = ctx.wait_condition(|it: &Self| for_answer && it.is_answered);
            // A cancellation also ends either wait, and is handled below.
            match until.map(|it| SystemTime::from(it).duration_since(now)) {
                Some(Ok(left)) => select! { _ = answered => {}, _ = ctx.timer(left) => {} },
                Some(Err(_passed)) => {}
                None => drop(answered.await),
            }
        }
        if cancel.is_cancelled()
            && !matches!(
                outcome,
                Ok(ActivityOutcome::Ended { .. } | ActivityOutcome::Unstarted { .. })
            )
        {
            let (activity, never) =
                (Activity { is_cancelled: true, ..activity }, WorkflowCancellationToken::new());
            outcome = ctx.execute_activity(Activities::drive, activity, options(never)).await;
        }
        let (status, name, note) = match outcome? {
            ActivityOutcome::Ended { status, summary } => (status, SUMMARY, summary),
            ActivityOutcome::Unstarted { status, halt } => (status, UNSTARTED, halt),
            ActivityOutcome::Moved | ActivityOutcome::Parked { .. } => {
                match ctx.continue_as_new(next, ContinueAsNewOptions::default())? {}
            }
        };
        ctx.upsert_memo([(name, Some(MemoValue::new(note)))])?;
        match status {
            Status::Completed => Ok(()),
            // If cancellation was requested, this ends the workflow as cancelled.
            Status::Stopped if cancel.is_cancelled() => Ok(ctx.wait_condition(|_| false).await?),
            _ => Err(ApplicationFailure::non_retryable(format!("the job has {status}")).into()),
        }
    }

    /// Signals that the journal has an answer to one of the job's approval requests.
    #[signal(name = "wake")]
    pub(crate) fn wake(&mut self, _ctx: &mut SyncWorkflowContext<Self>) {
        self.is_answered = true;
    }
}

/// The activity is retried until one attempt ends. The journal, not Temporal, decides which calls run again.
fn options(cancel: WorkflowCancellationToken) -> ActivityOptions {
    ActivityOptions::with_start_to_close_timeout(ACTIVITY_TIMEOUT)
        .heartbeat_timeout(HEARTBEAT_TIMEOUT)
        .retry_policy(RetryPolicy::builder().backoff_coefficient(1.0).build())
        .cancellation_type(ActivityCancellationType::WaitCancellationCompleted)
        .cancellation_token(cancel)
        .build()
}

/// A workflow that is kept for its history or its memo, and does nothing.
#[workflow]
#[derive(Default)]
pub(crate) struct RecordFlow;

#[workflow_methods]
impl RecordFlow {
    #[run(name = "flyball.record")]
    pub(crate) async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<()> {
        Ok(ctx.wait_condition(|_| false).await?)
    }

    #[signal(name = "frame")]
    pub(crate) fn frame(&mut self, _ctx: &mut SyncWorkflowContext<Self>, _frame: Value) {}
}
