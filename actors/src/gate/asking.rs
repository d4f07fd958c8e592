//! One call's dealings with the ApprovalActor.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use flyball_policies::taint;
use flyball_policies::verdict::{Decision, Verdict};
use jiff::Timestamp;
use serde_json::Value;
use serde_json::json;
use tokio::time::Instant;

use super::Gate;
use super::origin::{Origin, Stop};
use crate::actor::approval::ApprovalMessage;
use crate::ending::{Halt, Status};
use crate::question::{ApprovalOutcome, ApprovalRequest, MemoryKeys, OnTimeout, short_digest};
use crate::record::Record;
use crate::run::Run;
use crate::tool::Call;

/// The hex digits in a request's id.
const ID_DIGITS: usize = 16;

pub(super) enum Answered {
    Allowed(Verdict),
    /// A yes came after a wait. It holds if the call, examined anew, is still the same.
    JustGranted,
    Denied {
        rule: String,
        why: String,
        stops: bool,
    },
}

pub(super) struct Asking<'a> {
    gate: &'a Gate,
    /// The call's last request, and how it ended if this run has seen that.
    request: Option<(Arc<ApprovalRequest>, Option<ApprovalOutcome>)>,
    /// Whether this run has opened it, or found it open.
    opened: bool,
}

fn memory_keys(run: &Run, call: &Call) -> MemoryKeys {
    let place = (call.tool.workspace.boundary().workspace(), run.terms.scope.as_deref());
    // A path counts as it resolves, however it was spelt.
    let mut arguments = call.asked_arguments().clone();
    let spelt = Vec::from_iter(call.tool.manifest().paths_in(call.asked_arguments()));
    if spelt.len() == call.paths.len() {
        for (name, _) in spelt {
            match &mut arguments[name] {
                Value::Array(items) => {
                    items.iter_mut().filter(|it| it.is_string()).for_each(|it| *it = "".into())
                }
                text => *text = "".into(),
            }
        }
    }
    MemoryKeys::new(place, &call.subject.tool, &arguments, &call.paths)
}

impl<'a> Asking<'a> {
    pub(super) fn new(gate: &'a Gate, earlier: Option<Arc<ApprovalRequest>>) -> Self {
        Self { gate, request: earlier.map(|request| (request, None)), opened: false }
    }

    /// Weighs in a remembered answer. A yes to a whole tool does not settle a question of taint.
    pub(super) async fn with_remembered(
        &self,
        call: &Arc<Call>,
        verdict: Verdict,
    ) -> Result<Verdict, Halt> {
        let mut remembered = self.remembered(call, false).await?;
        if verdict.rule == taint::RULE
            && remembered.as_ref().is_some_and(|it| it.decision == Decision::Allow)
        {
            remembered = self.remembered(call, true).await?;
        }
        Ok(verdict.with_remembered(remembered))
    }

    async fn remembered(&self, call: &Arc<Call>, exactly: bool) -> Result<Option<Verdict>, Halt> {
        let (run, call) = (Arc::clone(&self.gate.run), Arc::clone(call));
        let keys: Arc<dyn Fn() -> MemoryKeys + Send + Sync> = Arc::new(move || {
            let keys = memory_keys(&run, &call);
            if exactly { MemoryKeys { tool: keys.call.clone(), ..keys } } else { keys }
        });
        self.gate
            .bus
            .approval
            .ask(|reply| ApprovalMessage::Recall { keys: Arc::clone(&keys), reply })
            .await?
    }

    /// Settles a verdict of allow or ask. A person's no to this very call beats either.
    pub(super) async fn settle(
        &mut self,
        call: &Arc<Call>,
        verdict: Verdict,
        origin: Origin<'_>,
    ) -> Result<Answered, Stop> {
        if verdict.decision == Decision::Allow {
            return Ok(match self.withdraw().await? {
                Some((id, outcome @ ApprovalOutcome::Denied { .. })) => self.denial(&id, outcome),
                _ => Answered::Allowed(verdict),
            });
        }
        let (request, known) = self.open(call, &verdict).await?;
        let outcome = match known {
            Some(ApprovalOutcome::Granted) => {
                return Ok(Answered::Allowed(Verdict::new(
                    Decision::Allow,
                    format!("approval:{}", request.id),
                )));
            }
            Some(outcome) => outcome,
            None => self.wait(&request, origin).await?,
        };
        self.request = Some((Arc::clone(&request), Some(outcome.clone())));
        origin.unanswered.fetch_or(outcome == ApprovalOutcome::TimedOut, Ordering::Relaxed);
        Ok(if outcome == ApprovalOutcome::Granted {
            Answered::JustGranted
        } else {
            self.denial(&request.id, outcome)
        })
    }

    /// Opens the request for `call` as it now stands, and tells how it ended if that is known.
    pub(super) async fn open(
        &mut self,
        call: &Arc<Call>,
        verdict: &Verdict,
    ) -> Result<(Arc<ApprovalRequest>, Option<ApprovalOutcome>), Halt> {
        let run = &self.gate.run;
        // The id covers the arguments and the resolved paths, so an answer holds for nothing else.
        let memory = memory_keys(run, call);
        let id = short_digest(&json!([run.terms.key, call.subject.call, memory.call]))[..ID_DIGITS]
            .to_owned();
        let request = match self.request.clone().filter(|(request, _)| request.id == id) {
            Some(known) if self.opened => return Ok(known),
            Some((request, _)) => request,
            None => {
                self.withdraw().await?;
                Arc::new(self.compose(id, memory, call, verdict).await)
            }
        };
        run.log.append(Record::CallDecided {
            subject: call.subject.clone(),
            verdict: verdict.clone(),
        });
        self.request = Some((Arc::clone(&request), None));
        let open = |reply| ApprovalMessage::Open {
            run: Arc::clone(run),
            request: Arc::clone(&request),
            reply,
        };
        let outcome = self.gate.bus.approval.ask(open).await??;
        (self.request, self.opened) = (Some((Arc::clone(&request), outcome.clone())), true);
        Ok((request, outcome))
    }

    /// Ends the call's request if it is open, and tells how it did end.
    pub(super) async fn withdraw(&mut self) -> Result<Option<(String, ApprovalOutcome)>, Halt> {
        let Some((request, outcome)) = &mut self.request else { return Ok(None) };
        if outcome.is_none() {
            let run = &self.gate.run;
            let withdraw = |reply| ApprovalMessage::Withdraw {
                run: Arc::clone(run),
                request: Arc::clone(request),
                reply,
            };
            *outcome = Some(self.gate.bus.approval.ask(withdraw).await??);
        }
        Ok(outcome.clone().map(|outcome| (request.id.clone(), outcome)))
    }

    async fn wait(
        &mut self,
        request: &Arc<ApprovalRequest>,
        origin: Origin<'_>,
    ) -> Result<ApprovalOutcome, Stop> {
        let run = &self.gate.run;
        let _deliberate = run.clock.hold();
        let expired = origin.unanswered.load(Ordering::Relaxed);
        let mut left = if expired { Duration::ZERO } else { run.terms.approval.timeout };
        if run.terms.in_fleet {
            // The time runs on while the job is parked, so a long wait needs no worker.
            let due = request.opened.saturating_add(left).unwrap_or(Timestamp::MAX);
            left = due.duration_since(Timestamp::now()).try_into().unwrap_or_default();
            if origin.may_park && run.terms.budget.parks(left) {
                let resume_at = (run.terms.approval.on_timeout != OnTimeout::Park).then_some(due);
                let parked = Halt::new(Status::Parked, "approval");
                return Err(Stop::Waiting(Halt { resume_at, ..parked }));
            }
        }
        let deadline = Instant::now() + left;
        let wait = |reply| ApprovalMessage::Await {
            run: Arc::clone(run),
            request: Arc::clone(request),
            deadline,
            reply,
        };
        match self.gate.bus.approval.ask(wait).await? {
            Ok(outcome) => Ok(outcome),
            Err(halt) if halt.status.is_finished() => Err(Stop::Halted(halt)),
            Err(halt) if origin.may_park => Err(Stop::Waiting(halt)),
            Err(halt) if halt.status == Status::Parked => Ok(match self.withdraw().await? {
                Some((_, ApprovalOutcome::Withdrawn)) | None => ApprovalOutcome::TimedOut,
                Some((_, answered)) => answered,
            }),
            Err(halt) => Err(Stop::Halted(halt)),
        }
    }

    fn denial(&self, id: &str, outcome: ApprovalOutcome) -> Answered {
        let stops = outcome == ApprovalOutcome::TimedOut
            && self.gate.run.terms.approval.on_timeout == OnTimeout::Stop;
        let why = match outcome {
            ApprovalOutcome::Denied { reason } if reason.is_empty() => {
                "the approver said no".into()
            }
            ApprovalOutcome::Denied { reason } => {
                format!("the approver said no: {}", reason.trim_end_matches('.'))
            }
            ApprovalOutcome::TimedOut => "it needs approval, and the request timed out".into(),
            ApprovalOutcome::Granted | ApprovalOutcome::Withdrawn => {
                "its approval request was withdrawn".into()
            }
        };
        Answered::Denied { rule: format!("approval:{id}"), why, stops }
    }

    async fn compose(
        &self,
        id: String,
        memory: MemoryKeys,
        call: &Arc<Call>,
        verdict: &Verdict,
    ) -> ApprovalRequest {
        let (run, shown) = (&self.gate.run, Arc::clone(call));
        let preview = move || {
            shown.tool.tool.executor.preview(
                &shown.tool.workspace,
                &shown.paths,
                shown.real_arguments(),
            )
        };
        let preview = tokio::task::spawn_blocking(preview).await;
        ApprovalRequest {
            id,
            job: run.log.job().to_string(),
            call: call.subject.call.clone(),
            tool: call.subject.tool.clone(),
            arguments: call.asked_arguments().clone(),
            side_effect: call.tool.manifest().side_effect,
            reason: verdict.rule.clone(),
            caller: call.caller.clone(),
            preview: preview.unwrap_or_else(|error| Some(format!("No preview: {error}"))),
            workspace: call.tool.workspace.boundary().workspace().to_owned(),
            scope: run.terms.scope.clone(),
            opened: Timestamp::now(),
            memory,
        }
    }
}
