//! Keeps a span for each call of a run that has no result yet.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use flyball_actors::record::Record;
use flyball_actors::record::approval::ApprovalOutcome;
use flyball_actors::record::call::{CallId, CallStatus};
use flyball_actors::record::ending::Status;
use flyball_actors::telemetry::metric::Raised;
use flyball_actors::telemetry::{OTHER, event, field, key, metric, operation};
use flyball_actors::{open, tell};
use flyball_policies::verdict::{Decision, Verdict};
use serde_json::Value;
use tracing::Span;
use tracing::field::Empty;

use super::{content, context};

/// The label for both the verdict and the rule of a call that ended before the gate had decided.
const UNDECIDED: &str = "none";

pub(super) struct CallSpans {
    job: Arc<str>,
    open: HashMap<CallId, OpenCall>,
    /// The arguments of calls that have not started yet. They are kept only if content is exported.
    arguments: HashMap<CallId, String>,
}

struct OpenCall {
    span: Span,
    tool: String,
    /// When the gate began to check the call. It is `None` once the call has been decided or has
    /// waited.
    deciding: Option<Instant>,
    verdict: Option<Verdict>,
    asking: Option<ApprovalSpan>,
    started: Option<Instant>,
    /// Whether the call is a pause that the model asked for.
    is_pause: bool,
}

struct ApprovalSpan {
    span: Span,
    /// The approval request's id, which is unknown if an earlier run opened the request.
    id: Option<String>,
    began: Instant,
    _open: Raised,
}

impl CallSpans {
    pub(super) fn new(job: Arc<str>) -> Self {
        Self { job, open: HashMap::new(), arguments: HashMap::new() }
    }

    /// Returns the span of `call`, and first opens one under `parent` if it has none.
    pub(super) fn span_of(
        &mut self,
        call: &CallId,
        tool: &str,
        id: &str,
        parent: impl FnOnce() -> Span,
    ) -> Span {
        if let Some(known) = self.open.get(call) {
            return known.span.clone();
        }
        let span = open!(
            parent: &parent(),
            name: operation::EXECUTE_TOOL,
            field::NAME => format!("{} {tool}", operation::EXECUTE_TOOL),
            key::OPERATION => operation::EXECUTE_TOOL,
            key::TOOL => tool,
            key::TOOL_TYPE => "function",
            key::TOOL_CALL_ID => super::plain(id),
            key::JOB => &*self.job,
            key::CALL => tracing::field::display(call),
            key::VERDICT => Empty,
            key::RULE => Empty,
            key::STATUS => Empty,
            key::TOOL_ARGUMENTS => Empty,
            key::TOOL_RESULT => Empty,
            key::ERROR_TYPE => Empty,
            field::STATUS => Empty,
        );
        let passing = OpenCall {
            span: span.clone(),
            tool: tool.into(),
            deciding: Some(Instant::now()),
            verdict: None,
            asking: None,
            started: None,
            is_pause: false,
        };
        self.open.insert(call.clone(), passing);
        span
    }

    /// Updates the spans for `record`. `shown` is the record's redacted data, if content is
    /// exported.
    pub(super) fn on_record(&mut self, record: &Record, shown: Option<&Value>, run: &Span) {
        let job = &*self.job;
        match record {
            Record::CallRequested { subject, .. } | Record::CommandRequested { subject, .. } => {
                let arguments = shown.map(|data| content::json(&data["arguments"]));
                self.arguments.extend(arguments.map(|it| (subject.call.clone(), it)));
            }
            Record::CallDecided { subject, verdict } => {
                self.open
                    .get_mut(&subject.call)
                    .into_iter()
                    .for_each(|it| it.decided(job, verdict));
            }
            Record::ApprovalRequested(request) => {
                let asking = self.open.get_mut(&request.call).and_then(|it| it.asking.as_mut());
                if let Some(asking) = asking {
                    asking.span.record(key::APPROVAL, request.id.as_str());
                    asking.id = Some(request.id.clone());
                }
            }
            Record::ApprovalEnded { id, tool, outcome } => {
                let fits = |it: &&mut OpenCall| match it.asking.as_ref().map(|it| &it.id) {
                    Some(Some(own)) => own == id,
                    Some(None) => it.tool == *tool,
                    None => false,
                };
                let asked = self.open.values_mut().find(fits);
                asked.into_iter().for_each(|it| it.answered(job, outcome_label(outcome)));
            }
            Record::ApprovalDeferred { call, .. } => {
                let label = outcome_label(&ApprovalOutcome::TimedOut);
                self.open.get_mut(call).into_iter().for_each(|it| it.answered(job, label));
            }
            Record::RateWaited { .. } => self.open.values_mut().for_each(|it| it.deciding = None),
            Record::WaitStarted { call, .. } => {
                self.open.get_mut(call).into_iter().for_each(|it| it.is_pause = true);
            }
            Record::CallStarted { subject, .. } => {
                let passing = self.open.get_mut(&subject.call);
                passing.into_iter().for_each(|it| it.started = Some(Instant::now()));
            }
            Record::CallFinished { subject, result } => {
                // A call that an earlier run left open can be settled without the gate.
                self.span_of(&subject.call, OTHER, "", || run.clone());
                let arguments = self.arguments.remove(&subject.call);
                let Some(passing) = self.open.remove(&subject.call) else { return };
                if let Some(data) = shown {
                    let text = content::cut(data["text"].as_str().unwrap_or_default());
                    passing.span.record(key::TOOL_ARGUMENTS, arguments);
                    passing.span.record(key::TOOL_RESULT, &*text);
                }
                passing.finished(&self.job, &subject.call, result.status);
            }
            _ => {}
        }
    }

    /// If a call is holding up the run, returns what it waits for and the name of its tool.
    pub(super) fn holding_up(&self) -> Option<(&'static str, Option<&str>)> {
        let running = self.open.iter().filter(|(_, it)| it.started.is_some()).max_by_key(|it| it.0);
        let asking = self.open.values().find(|it| it.asking.is_some());
        let running = running.map(|(_, it)| (if it.is_pause { "wait" } else { "tool" }, it));
        let first = asking.map(|it| ("approval", it)).or(running);
        first.map(|(what, it)| (what, Some(it.tool.as_str())))
    }

    /// Ends the spans of the calls that stay open for a later run.
    pub(super) fn leave(&mut self, status: Status) {
        self.arguments.clear();
        for (_, mut passing) in self.open.drain() {
            passing.answered(&self.job, "left_open");
            passing.end(status.as_str());
        }
    }
}

impl OpenCall {
    fn decided(&mut self, job: &str, verdict: &Verdict) {
        self.deciding.take().into_iter().for_each(|it| metric::GATE_TIME.time(it.elapsed(), &[]));
        // An answer that came while no process ran is seen only in the verdict that follows from it.
        match verdict.decision {
            Decision::Allow => self.answered(job, outcome_label(&ApprovalOutcome::Granted)),
            Decision::Deny if verdict.rule.starts_with("approval:") => self.answered(job, "denied"),
            _ => self.answered(job, outcome_label(&ApprovalOutcome::Withdrawn)),
        }
        if verdict.decision == Decision::Ask {
            let (tool, rule) = (self.tool.as_str(), verdict.rule.as_str());
            let span = open!(parent: &self.span, name: event::APPROVAL_WAIT, key::JOB => job,
                key::TOOL => tool, key::RULE => rule, key::APPROVAL => Empty, key::OUTCOME => Empty);
            span.in_scope(|| {
                tell!(INFO, event::APPROVAL_WAIT, key::JOB => job, key::TOOL => tool, key::RULE => rule);
            });
            let _open = metric::APPROVALS_OPEN.raise(&[]);
            self.asking = Some(ApprovalSpan { span, id: None, began: Instant::now(), _open });
        }
        self.verdict = Some(verdict.clone());
    }

    fn answered(&mut self, job: &str, outcome: &'static str) {
        let Some(ApprovalSpan { span, began, .. }) = self.asking.take() else { return };
        let tool = self.tool.as_str();
        metric::APPROVAL_WAIT.time(began.elapsed(), &[(key::TOOL, tool), (key::OUTCOME, outcome)]);
        span.record(key::OUTCOME, outcome).in_scope(|| {
            tell!(INFO, event::APPROVAL_ENDED, key::JOB => job, key::TOOL => tool, key::OUTCOME => outcome);
        });
        context::end(&span);
    }

    fn finished(mut self, job: &str, call: &CallId, status: CallStatus) {
        self.answered(job, outcome_label(&ApprovalOutcome::Withdrawn));
        let (verdict, rule) = match &self.verdict {
            Some(verdict) => (verdict.decision.as_str(), verdict.rule.as_str()),
            None => (UNDECIDED, UNDECIDED),
        };
        let (tool, call) = (self.tool.as_str(), tracing::field::display(call));
        let labels = [
            (key::TOOL, tool),
            (key::STATUS, status.as_str()),
            (key::VERDICT, verdict),
            (key::RULE, without_id(rule)),
        ];
        metric::TOOL_CALLS.add(1, &labels);
        self.started.into_iter().for_each(|it| metric::TOOL_TIME.time(it.elapsed(), &labels[..2]));
        if status != CallStatus::Ok {
            super::fail(&self.span, status.as_str());
        }
        if self.verdict.as_ref().is_some_and(|it| it.decision == Decision::Deny) {
            self.span.in_scope(|| {
                tell!(WARN, event::CALL_REFUSED, key::JOB => job, key::CALL => call,
                    key::TOOL => tool, key::RULE => rule);
            });
        } else {
            tell!(DEBUG, event::CALL_FINISHED, key::JOB => job, key::CALL => call,
                key::TOOL => tool, key::RULE => rule, key::STATUS => status.as_str());
        }
        self.end(status.as_str());
    }

    fn end(self, status: &'static str) {
        if let Some(Verdict { decision, rule, .. }) = &self.verdict {
            self.span.record(key::VERDICT, decision.as_str()).record(key::RULE, rule.as_str());
        }
        context::end(self.span.record(key::STATUS, status));
    }
}

fn outcome_label(outcome: &ApprovalOutcome) -> &'static str {
    match outcome {
        ApprovalOutcome::Granted => "granted",
        ApprovalOutcome::Denied { .. } => "denied",
        ApprovalOutcome::TimedOut => "timed_out",
        _ => "withdrawn",
    }
}

/// Converts a rule to a metric label. Only rules that come from a fixed set keep their detail,
/// which bounds the number of labels.
fn without_id(rule: &str) -> &str {
    match rule.split_once([':', '[']) {
        Some(("tier" | "confirmation" | "budget" | "boundary", _)) | None => rule,
        Some((kind, _)) => kind,
    }
}
