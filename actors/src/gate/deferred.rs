//! The approval requests that nobody answered in time and that stay open, as a fold over a job's
//! records.
//!
//! The next call that is the same takes such a request over, so one answer lets one call run.

use std::collections::HashMap;
use std::sync::Arc;

use crate::journal::TimedRecord;
use crate::record::Record;
use crate::record::approval::ApprovalRequest;
use crate::record::attempt::Sender;
use crate::record::call::{CallId, CallResult};

/// A deferred call that Flyball has repeated, with its result.
pub type RepeatedCall = (Arc<ApprovalRequest>, CallResult);

#[derive(Clone)]
pub(super) struct DeferredRequest {
    pub(super) request: Arc<ApprovalRequest>,
    /// The call that has taken the request over and has no result yet, and whether it is a repeat.
    taken_by: Option<(CallId, bool)>,
    /// Whether this run deferred the request, so that the same policy would ask again.
    pub(super) is_of_this_run: bool,
}

#[derive(Default)]
pub(super) struct Deferred {
    requests: Vec<DeferredRequest>,
    /// The repeats whose results the model has not been told.
    pub(super) untold: Vec<RepeatedCall>,
}

impl Deferred {
    pub(super) fn of(past: &[TimedRecord]) -> Self {
        let (mut deferred, mut asked) = (Self::default(), HashMap::new());
        for TimedRecord { record, .. } in past {
            match record {
                Record::ApprovalRequested(request) => _ = asked.insert(&request.id, &**request),
                Record::ApprovalDeferred { id, .. } => {
                    if let Some(request) = asked.get(id) {
                        deferred.add(Arc::new((*request).clone()), false);
                    }
                }
                // A new message ends the task that the requests were for.
                Record::MessageReceived { .. } => deferred.requests.clear(),
                Record::MessageAdded { by: Sender::Approval, .. } => deferred.untold.clear(),
                record => deferred.apply(record),
            }
        }
        deferred
    }

    pub(super) fn add(&mut self, request: Arc<ApprovalRequest>, is_of_this_run: bool) {
        self.requests.retain(|it| it.request.memory.call != request.memory.call);
        self.requests.push(DeferredRequest { request, taken_by: None, is_of_this_run });
    }

    pub(super) fn apply(&mut self, record: &Record) {
        match record {
            Record::ApprovalReused { id, call, is_repeat } => {
                let reused = self.requests.iter_mut().filter(|it| it.request.id == *id);
                reused.for_each(|it| it.taken_by = Some((call.clone(), *is_repeat)));
            }
            Record::CallFinished { subject, result } => {
                let is_ended = |it: &mut DeferredRequest| it.is_taken_by(&subject.call);
                for ended in self.requests.extract_if(.., is_ended) {
                    if ended.taken_by.is_some_and(|(_, is_repeat)| is_repeat) {
                        self.untold.push((ended.request, result.clone()));
                    }
                }
            }
            _ => {}
        }
    }

    /// Whether Flyball, and not the model, makes `call`.
    pub(super) fn is_repeat(&self, call: &CallId) -> bool {
        self.requests.iter().any(|it| it.taken_by == Some((call.clone(), true)))
    }

    /// The requests, oldest first.
    pub(super) fn requests(&self) -> &[DeferredRequest] {
        &self.requests
    }
}

impl DeferredRequest {
    pub(super) fn is_free(&self) -> bool {
        self.taken_by.is_none()
    }

    pub(super) fn is_taken_by(&self, call: &CallId) -> bool {
        self.taken_by.as_ref().is_some_and(|(taker, _)| taker == call)
    }
}
