//! The rate windows and scope budgets of a queue. Each is a workflow, which ends when it is empty.

use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use flyball::StoreError;
use flyball_actors::store::replica::{LimitRequest, LimitResponse};
use flyball_actors::store::{Memory, RowChanges, Storage};
use temporalio_client::{WorkflowIdConflictPolicy, WorkflowUpdateWithStartOptions};
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflows::select;
use temporalio_sdk::{
    ApplicationFailure, ContinueAsNewOptions, SyncWorkflowContext, WorkflowContext,
    WorkflowContextView, WorkflowResult,
};

use crate::temporal::{CALL_TIMEOUT, Temporal, causes};

/// The most updates before the workflow continues as new. A server takes 2,000 in a run, and a worker that takes
/// a run over replays them all.
const UPDATES_IN_A_RUN: u32 = 200;
const LINGER: Duration = Duration::from_secs(60);
const LONGEST_TIMER: Duration = Duration::from_hours(365 * 24);
const AGAIN_AFTER: Duration = Duration::from_millis(200);

/// The state that passes to the next run: the deflated uses, and when the last of them leaves its window.
type Carried = (String, Duration);
type Told = Result<LimitResponse, StoreError>;

/// Sends a request to its window's workflow. A retried request may take a second slot, which errs on the safe
/// side.
pub(crate) async fn count(temporal: &Temporal, count: &LimitRequest) -> Told {
    let id = format!("flyball/window/{}/{}", temporal.queue, count.window);
    let mut why = "no worker answers".to_owned();
    let asking = async {
        loop {
            let existing = WorkflowIdConflictPolicy::UseExisting;
            let options =
                WorkflowUpdateWithStartOptions::new(&temporal.queue, &id, existing).build();
            let (client, asked) = (&temporal.client, count.clone());
            let told = client.execute_update_with_start_workflow(
                WindowFlow::run,
                None,
                WindowFlow::count,
                asked,
                options,
            );
            match told.await {
                Ok(told) => return told,
                Err(error) => why = causes(error),
            }
            tokio::time::sleep(AGAIN_AFTER).await;
        }
    };
    let told = tokio::time::timeout(CALL_TIMEOUT, asking).await;
    told.map_err(|_| StoreError::Down(format!("a rate window in Temporal is out of reach: {why}")))?
}

#[workflow]
pub(crate) struct WindowFlow {
    uses: Result<Memory, StoreError>,
    needed_until: Duration,
    updates: u32,
}

#[workflow_methods]
impl WindowFlow {
    #[init]
    fn new(_: &WorkflowContextView, carried: Option<Carried>) -> Self {
        match carried {
            Some((uses, needed_until)) => Self { uses: inflate(&uses), needed_until, updates: 0 },
            None => Self { uses: Ok(Memory::default()), needed_until: Duration::ZERO, updates: 0 },
        }
    }

    #[run(name = "flyball.window")]
    pub(crate) async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<()> {
        let left = |ctx: &WorkflowContext<Self>| {
            ctx.state(|it| it.needed_until).saturating_sub(since_epoch(ctx.workflow_time()))
        };
        loop {
            select! {
                full = ctx.wait_condition(|it: &Self| it.updates >= UPDATES_IN_A_RUN) => {
                    full?;
                    let uses = ctx.state(|it| it.uses.clone().and_then(deflate));
                    let uses = uses.map_err(ApplicationFailure::non_retryable)?;
                    let carried = (uses, ctx.state(|it| it.needed_until));
                    ctx.continue_as_new(Some(carried), ContinueAsNewOptions::default())?;
                }
                _ = ctx.timer(left(ctx).clamp(LINGER, LONGEST_TIMER)) => {}
            }
            if left(ctx).is_zero() {
                return Ok(());
            }
        }
    }

    #[update]
    pub(crate) fn count(
        &mut self,
        ctx: &mut SyncWorkflowContext<Self>,
        count: LimitRequest,
    ) -> Told {
        let now = since_epoch(ctx.workflow_time());
        self.needed_until = self.needed_until.max(now.saturating_add(count.lasts));
        self.updates += 1;
        count.answer(&mut self.uses.clone()?, now)
    }
}

fn since_epoch(time: Option<std::time::SystemTime>) -> Duration {
    time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default()
}

fn deflate(mut uses: Memory) -> Result<String, StoreError> {
    let mut rows = RowChanges::new();
    uses.scan("", "", &mut |key, value| rows.insert(key, Some(value)).is_none())?;
    Ok(BASE64.encode(miniz_oxide::deflate::compress_to_vec(&serde_json::to_vec(&rows)?, 3)))
}

fn inflate(text: &str) -> Result<Memory, StoreError> {
    let bytes = BASE64.decode(text).ok();
    let rows = bytes.and_then(|it| miniz_oxide::inflate::decompress_to_vec(&it).ok());
    let mut uses = Memory::default();
    uses.apply(serde_json::from_slice(&rows.unwrap_or_default())?)?;
    Ok(uses)
}
