//! A job's workflow, and the records. Temporal replays them, so they use no clock or task of their own.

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

use crate::messages::{Name, Order, Rest, SUMMARY, Shift, UNSTARTED};
use crate::shift::Hands;

/// A worker that has not been heard from for this long is dead, and its job goes to another.
const SILENCE: Duration = Duration::from_secs(10);
/// A shift is bounded by its job's budget, but Temporal wants a limit too.
const LONGEST_SHIFT: Duration = Duration::from_hours(365 * 24);

#[workflow]
#[derive(Default)]
pub(crate) struct JobFlow {
    is_answered: bool,
}

#[workflow_methods]
impl JobFlow {
    /// One shift and the wait after it. Then it continues as new, so its history never grows.
    #[run(name = "flyball.job")]
    pub(crate) async fn run(ctx: &mut WorkflowContext<Self>, order: Order) -> WorkflowResult<()> {
        let (id, first_run) =
            (ctx.workflow_id().into(), ctx.info().first_execution_run_id().into());
        let next = Order { settings: None, trace: order.trace.clone() };
        let (shift, cancel) = (
            Shift { job: Name { id, first_run }, order, is_cancelled: false },
            ctx.cancellation_token(),
        );
        let mut rest =
            ctx.execute_activity(Hands::drive, shift.clone(), options(cancel.clone())).await;
        if let Ok(Rest::Parked { until, for_answer }) = rest {
            let now = ctx.workflow_time().unwrap_or(SystemTime::UNIX_EPOCH);
            let mut answered = ctx.wait_condition(|it: &Self| for_answer && it.is_answered);
            // Either wait also ends with a cancellation, which is looked at below.
            match until.map(|it| SystemTime::from(it).duration_since(now)) {
                Some(Ok(left)) => select! { _ = answered => {}, _ = ctx.timer(left) => {} },
                Some(Err(_passed)) => {}
                None => drop(answered.await),
            }
        }
        if cancel.is_cancelled() && !matches!(rest, Ok(Rest::Ended { .. } | Rest::Unstarted { .. }))
        {
            let (shift, never) =
                (Shift { is_cancelled: true, ..shift }, WorkflowCancellationToken::new());
            rest = ctx.execute_activity(Hands::drive, shift, options(never)).await;
        }
        let (status, name, note) = match rest? {
            Rest::Ended { status, summary } => (status, SUMMARY, summary),
            Rest::Unstarted { status, halt } => (status, UNSTARTED, halt),
            Rest::Moved | Rest::Parked { .. } => {
                match ctx.continue_as_new(next, ContinueAsNewOptions::default())? {}
            }
        };
        ctx.upsert_memo([(name, Some(MemoValue::new(note)))])?;
        match status {
            Status::Completed => Ok(()),
            // With a cancellation this ends the workflow as cancelled.
            Status::Stopped if cancel.is_cancelled() => Ok(ctx.wait_condition(|_| false).await?),
            _ => Err(ApplicationFailure::non_retryable(format!("the job has {status}")).into()),
        }
    }

    /// An answer to one of its requests is in the journal.
    #[signal(name = "wake")]
    pub(crate) fn wake(&mut self, _ctx: &mut SyncWorkflowContext<Self>) {
        self.is_answered = true;
    }
}

/// A shift is tried until one ends. The journal, not Temporal, decides which calls run again.
fn options(cancel: WorkflowCancellationToken) -> ActivityOptions {
    ActivityOptions::with_start_to_close_timeout(LONGEST_SHIFT)
        .heartbeat_timeout(SILENCE)
        .retry_policy(RetryPolicy::builder().backoff_coefficient(1.0).build())
        .cancellation_type(ActivityCancellationType::WaitCancellationCompleted)
        .cancellation_token(cancel)
        .build()
}

/// A workflow that is kept for its history or its memo, and does nothing.
#[workflow]
#[derive(Default)]
pub(crate) struct Record;

#[workflow_methods]
impl Record {
    #[run(name = "flyball.record")]
    pub(crate) async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<()> {
        Ok(ctx.wait_condition(|_| false).await?)
    }

    #[signal(name = "frame")]
    pub(crate) fn frame(&mut self, _ctx: &mut SyncWorkflowContext<Self>, _frame: Value) {}
}
