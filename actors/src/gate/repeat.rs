//! Makes deferred calls again, before their job may complete.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::RunGate;
use super::caller::Caller;
use super::deferred::{DeferredRequest, RepeatedCall};
use super::pending_call::PendingCall;
use crate::record::Record;
use crate::record::approval::ApprovalOutcome;
use crate::record::call::{CallId, CallResult};
use crate::record::conversation::ToolCall;
use crate::record::ending::{Halt, ParkReason};

/// What [`RunGate::repeat_deferred`] did.
pub enum Repeat {
    /// It made one call, with this result. More may be due.
    Made(CallResult),
    /// No call is due. The model has yet to be told of these.
    Done(Vec<RepeatedCall>),
}

/// Where a job's deferred calls stand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deferrals {
    None,
    /// They wait for an answer.
    Open,
    /// One has its answer, or a result that the model has not been told.
    Due,
}

impl RunGate {
    pub async fn deferrals(&self) -> Result<Deferrals, Halt> {
        let requests = match &*self.deferred.lock() {
            deferred if deferred.untold.is_empty() => deferred.requests().to_vec(),
            _ => return Ok(Deferrals::Due),
        };
        for deferred in &requests {
            let outcome = self.run.log.journal().outcome(&deferred.request.id).await?;
            if outcome.is_some_and(|it| it != ApprovalOutcome::Withdrawn) {
                return Ok(Deferrals::Due);
            }
        }
        Ok(if requests.is_empty() { Deferrals::None } else { Deferrals::Open })
    }

    /// Makes the next deferred call that may now end differently, under the id `call`. Parks the
    /// job if only requests without an answer are left.
    pub async fn repeat_deferred(self: &Arc<Self>, call: CallId) -> Result<Repeat, Halt> {
        let Some(DeferredRequest { request, .. }) = self.next_to_repeat(&call).await? else {
            let mut deferred = self.deferred.lock();
            return match deferred.requests().len() {
                open @ 1.. if deferred.untold.is_empty() => {
                    Err(Halt::parked(ParkReason::Approval, None).with_detail(format!(
                        "The model has answered, but {open} of its calls did not run."
                    )))
                }
                _ => Ok(Repeat::Done(std::mem::take(&mut deferred.untold))),
            };
        };
        let reused =
            Record::ApprovalReused { id: request.id.clone(), call: call.clone(), is_repeat: true };
        let has_timed_out = {
            let mut deferred = self.deferred.lock();
            deferred.apply(&reused);
            deferred.requests().iter().any(|it| it.is_of_this_run)
        };
        self.run.log.append(reused);
        // The request has had its time. Only an approver, who is asked anew, is waited for again.
        let unanswered = AtomicBool::new(has_timed_out || self.run.config.approver.is_none());
        let caller = Caller {
            name: &request.caller,
            nested: false,
            may_park: true,
            is_delegated: false,
            unanswered: &unanswered,
            cancel: None,
        };
        let asked = ToolCall::new(&request.tool, request.arguments.clone());
        let pending = PendingCall::new(self, caller, call, &asked).uncounted();
        self.run_calls(vec![pending]).await?.pop().map(Repeat::Made).ok_or_else(Halt::interrupted)
    }

    async fn next_to_repeat(&self, call: &CallId) -> Result<Option<DeferredRequest>, Halt> {
        let mut requests = self.deferred.lock().requests().to_vec();
        // A repeat that a crash cut short keeps its id, by which its effect is not repeated.
        requests.sort_by_key(|it| !it.is_taken_by(call));
        for deferred in requests {
            if !deferred.is_of_this_run
                || self.run.log.journal().outcome(&deferred.request.id).await?.is_some()
            {
                return Ok(Some(deferred));
            }
        }
        Ok(None)
    }
}
