//! How far the calls of a job's last step had come when its run ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::deferred::Deferred;
use crate::journal::{JobLog, TimedRecord};
use crate::record::Record;
use crate::record::approval::{ApprovalOutcome, ApprovalRequest};
use crate::record::call::{CallId, CallResult, Subject};

#[derive(Debug)]
pub(super) struct CallProgress {
    pub(super) subject: Subject,
    pub(super) arguments: Value,
    /// The last approval request that was opened for the call.
    pub(super) asked: Option<Arc<ApprovalRequest>>,
    /// Whether the call's intent is on record.
    pub(super) started: bool,
    /// The value of `started` before the last intent, which `CallPostponed` restores.
    started_before: bool,
    /// The records of what hooks and approvers have made of the call.
    pub(super) reviews: Vec<Record>,
    /// Whether the call was handed outside, and the reply if one has come.
    pub(super) is_outside: bool,
    pub(super) reply: Option<CallResult>,
    pub(super) result: Option<CallResult>,
}

#[derive(Debug, Default)]
pub(super) struct Recovery(pub(super) BTreeMap<CallId, CallProgress>);

impl Recovery {
    pub(super) fn of(past: &[TimedRecord]) -> Self {
        let last_reply = past.iter().rposition(|timed| {
            matches!(&timed.record, Record::ModelReplied { attempt, .. } if attempt.delegate.is_none())
        });
        let mut calls = Self::default();
        past[last_reply.unwrap_or(0)..].iter().for_each(|timed| calls.apply(&timed.record));
        calls
    }

    fn apply(&mut self, record: &Record) {
        match record {
            Record::ModelReplied { step, message, attempt, .. } => {
                for (position, call) in message.calls().enumerate() {
                    let subject = Subject {
                        call: CallId::within(attempt.delegate.as_ref(), *step, position),
                        tool: call.tool.clone(),
                        labels: Vec::new(),
                    };
                    self.add(subject, &call.arguments);
                }
            }
            Record::CallRequested { subject, arguments, .. }
            | Record::CommandRequested { subject, arguments } => {
                self.add(subject.clone(), arguments)
            }
            Record::ApprovalRequested(request) => {
                self.change(&request.call, |call| {
                    call.asked = Some(Arc::new(ApprovalRequest::clone(request)))
                });
            }
            Record::CallStarted { subject, .. } => self.change(&subject.call, |call| {
                (call.started_before, call.started) = (call.started, true)
            }),
            Record::CallReviewed { subject, .. } => {
                self.change(&subject.call, |call| call.reviews.push(record.clone()))
            }
            Record::ReplyAwaited(waiting) => {
                self.change(&waiting.call, |call| call.is_outside = true)
            }
            Record::ReplyGiven(reply) => {
                self.change(&reply.call, |call| call.reply = Some(reply.clone().into()))
            }
            Record::CallPostponed { subject } => {
                self.change(&subject.call, |call| call.started = call.started_before)
            }
            Record::CallFinished { subject, result } => {
                self.change(&subject.call, |call| call.result = Some(result.clone()))
            }
            _ => {}
        }
    }

    fn add(&mut self, subject: Subject, arguments: &Value) {
        let new = || CallProgress {
            subject: subject.clone(),
            arguments: arguments.clone(),
            asked: None,
            started: false,
            started_before: false,
            reviews: Vec::new(),
            is_outside: false,
            reply: None,
            result: None,
        };
        self.0.entry(subject.call.clone()).or_insert_with(new).subject = subject.clone();
    }

    fn change(&mut self, call: &CallId, change: impl FnOnce(&mut CallProgress)) {
        if let Some(progress) = self.0.get_mut(call) {
            change(progress);
        }
    }
}

impl CallProgress {
    /// The result of a call that is given up where it stands.
    pub(super) fn given_up(&self, why: &str) -> CallResult {
        if let Some(CallResult { status, .. }) = self.reply {
            // The text has not passed the gate.
            let text = format!(
                "This `{}` call has ended, but its result was not read: {why}.",
                self.subject.tool
            );
            CallResult::new(status, text)
        } else if self.is_outside {
            CallResult::unknown(&self.subject.tool, format!("it still had no reply when {why}"))
        } else if self.started {
            CallResult::unknown(&self.subject.tool, "it had started when the job's process died")
        } else {
            CallResult::not_run(&self.subject.tool, why)
        }
    }
}

/// Gives a result to each call of `past` that has none, withdraws the open requests, and returns the
/// results. It runs nothing. If the job `goes_on`, a reply that has come is left for its run to take through the gate.
pub fn settle_open_calls(
    log: &JobLog,
    past: &[TimedRecord],
    why: &str,
    goes_on: bool,
) -> Vec<Record> {
    let mut records = Vec::new();
    let withdraw = |request: &ApprovalRequest| {
        let (id, tool) = (request.id.clone(), request.tool.clone());
        log.store(&Record::ApprovalEnded { id, tool, outcome: ApprovalOutcome::Withdrawn });
    };
    Deferred::of(past).requests().iter().for_each(|it| withdraw(&it.request));
    let is_taken_later = |call: &CallProgress| {
        goes_on && call.reply.is_some() && call.subject.call.position().is_some()
    };
    for open in
        Recovery::of(past).0.into_values().filter(|it| it.result.is_none() && !is_taken_later(it))
    {
        open.asked.as_deref().into_iter().for_each(withdraw);
        records.push(Record::CallFinished { result: open.given_up(why), subject: open.subject });
    }
    records.iter().for_each(|record| log.append(record.clone()));
    records
}
