//! The approval of one call: opening its request with the ApprovalActor, and waiting for the
//! answer.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use flyball_policies::policy::{CallFacts, CompiledPolicy, Grant};
use flyball_policies::verdict::{Decision, Verdict};
use flyball_policies::{duration, taint};
use jiff::Timestamp;
use tokio::time::Instant;

use super::RunGate;
use super::approval_ids::{memory_keys, request_id};
use super::caller::{Caller, StepStop};
use super::file_views::Reader;
use super::preview::{fingerprint, preview, still_holds};
use crate::actor::approval::ApprovalMessage;
use crate::actor::policy::{PolicyMessage, has_link};
use crate::record::Record;
use crate::record::approval::{ApprovalOutcome, ApprovalRequest, MemoryKeys, OnTimeout};
use crate::record::ending::{Halt, ParkReason, Status};
use crate::record::hash::Hash;
use crate::run::tool::CheckedCall;

/// The most grants that one call gets in a run, if its file changes after each of them.
const MAX_GRANTS: usize = 8;

pub(super) enum ApprovalResult {
    Allowed(Verdict),
    /// The request was granted after a wait. The grant holds only if the call is still the same
    /// when it is examined again.
    JustGranted,
    Denied {
        rule: String,
        why: String,
        stops: bool,
    },
}

pub(super) struct PendingApprovalRequest<'a> {
    gate: &'a RunGate,
    /// The call's last request, and how it ended if this run has seen that.
    request: Option<(Arc<ApprovalRequest>, Option<ApprovalOutcome>)>,
    /// Whether this run has opened the request, or found it open.
    opened: bool,
    reader: Reader,
    /// How many grants this run has waited for.
    grants: usize,
    /// The fingerprint of the call's file, if an approval lets the call run.
    pub(super) approved: Option<Hash>,
}

impl<'a> PendingApprovalRequest<'a> {
    pub(super) fn new(
        gate: &'a RunGate,
        reader: Reader,
        earlier: Option<Arc<ApprovalRequest>>,
    ) -> Self {
        let request = earlier.map(|request| (request, None));
        Self { gate, request, opened: false, reader, grants: 0, approved: None }
    }

    pub(super) fn request_id(&self) -> Option<&str> {
        self.request.as_ref().map(|(request, _)| request.id.as_str())
    }

    /// Applies a remembered answer to `verdict`. A grant for a whole tool does not override taint.
    pub(super) async fn with_remembered(
        &self,
        call: &Arc<CheckedCall>,
        verdict: Verdict,
    ) -> Result<Verdict, Halt> {
        let mut remembered = self.remembered(call, false).await?;
        if verdict.rule == taint::RULE
            && remembered.as_ref().is_some_and(|it| it.decision == Decision::Allow)
        {
            remembered = self.remembered(call, true).await?;
        }
        let is_open = remembered.is_none()
            && verdict.decision == Decision::Ask
            && verdict.rule != taint::RULE;
        if is_open && call.arguments["command"].is_string() {
            remembered = self.remembered_words(call).await?;
        }
        Ok(verdict.with_remembered(remembered))
    }

    /// Judges the call with the remembered leading words as further grants.
    async fn remembered_words(&self, call: &CheckedCall) -> Result<Option<Verdict>, Halt> {
        let keys = memory_keys(&self.gate.run, call);
        let recall = |reply| ApprovalMessage::RecallCommands { keys: keys.clone(), reply };
        let words = self.gate.actors.approval.ask(recall).await??;
        if words.is_empty() {
            return Ok(None);
        }
        let mut policy = self.gate.rules().await?.policy().clone();
        let own = policy.grants.len();
        policy
            .grants
            .extend(words.iter().map(|(_, it)| Grant::tool(&call.subject.tool).command(it)));
        let rules = CompiledPolicy::new(policy, call.tool.workspace.boundary().workspace())
            .map_err(Halt::failed)?;
        let facts = CallFacts { paths: &call.paths, arguments: &call.arguments };
        let Verdict { rule, .. } = rules.judge_with_links(call.tool.manifest(), facts, &has_link);
        let used = (own..).zip(words).find(|(at, _)| rule.contains(&format!("grants[{at}]")));
        Ok(used.map(|(_, (id, _))| Verdict::new(Decision::Allow, format!("remembered:{id}"))))
    }

    async fn remembered(
        &self,
        call: &Arc<CheckedCall>,
        exactly: bool,
    ) -> Result<Option<Verdict>, Halt> {
        let (run, call) = (Arc::clone(&self.gate.run), Arc::clone(call));
        let keys: Arc<dyn Fn() -> MemoryKeys + Send + Sync> = Arc::new(move || {
            let keys = memory_keys(&run, &call);
            if exactly { MemoryKeys { tool: keys.call.clone(), ..keys } } else { keys }
        });
        self.gate
            .actors
            .approval
            .ask(|reply| ApprovalMessage::Recall { keys: Arc::clone(&keys), reply })
            .await?
    }

    /// Turns a verdict of allow or ask into a result. A person's denial of this call overrides
    /// either.
    pub(super) async fn settle(
        &mut self,
        call: &Arc<CheckedCall>,
        verdict: Verdict,
        caller: Caller<'_>,
    ) -> Result<ApprovalResult, StepStop> {
        self.approved = None;
        self.take_over_deferred(call).await?;
        let verdict = self.unless_outdated(call, verdict).await?;
        if verdict.decision == Decision::Allow {
            let is_repeat = self.gate.deferred.lock().is_repeat(&call.subject.call);
            return Ok(match self.withdraw().await? {
                Some((id, outcome @ ApprovalOutcome::Denied { .. })) => self.denial(&id, outcome),
                // The model may have tried many forms of one action, and a grant would run them all.
                None | Some((_, ApprovalOutcome::Withdrawn)) if is_repeat => {
                    ApprovalResult::Denied {
                        rule: "approval:withdrawn".into(),
                        why: "it needs no approval now, so make it again if it is still needed"
                            .into(),
                        stops: false,
                    }
                }
                _ => ApprovalResult::Allowed(verdict),
            });
        }
        let (request, known) = self.open(call, &verdict).await?;
        let outcome = match known {
            Some(ApprovalOutcome::Granted) => {
                return Ok(ApprovalResult::Allowed(Verdict::new(
                    Decision::Allow,
                    format!("approval:{}", request.id),
                )));
            }
            Some(outcome) => outcome,
            None => self.wait(&request, caller).await?,
        };
        self.request = Some((Arc::clone(&request), Some(outcome.clone())));
        if outcome == ApprovalOutcome::TimedOut
            && self.gate.run.config.approval.on_timeout == OnTimeout::Defer
        {
            self.gate.deferred.lock().add(Arc::clone(&request), true);
            let (id, call) = (request.id.clone(), call.subject.call.clone());
            self.gate.run.log.append(Record::ApprovalDeferred { id, call });
        }
        caller.unanswered.fetch_or(outcome == ApprovalOutcome::TimedOut, Ordering::Relaxed);
        if outcome == ApprovalOutcome::Granted {
            self.grants += 1;
            return Ok(match self.grants > MAX_GRANTS {
                false => ApprovalResult::JustGranted,
                true => ApprovalResult::Denied {
                    rule: format!("approval:{}", request.id),
                    why: "its file changes again after each approval; try later".into(),
                    stops: false,
                },
            });
        }
        let mut denial = self.denial(&request.id, outcome);
        // No grant settles a question of taint, so the grants would not help the model there.
        let advice = match verdict.rule == taint::RULE {
            true => Some(format!("It asked because {}", taint::REASON)),
            false => self.advice(call).await?,
        };
        if let (ApprovalResult::Denied { why, .. }, Some(advice)) = (&mut denial, advice) {
            *why = format!("{why}. {}", advice.trim_end_matches('.'));
        }
        Ok(denial)
    }

    /// Takes over the deferred request for the same call, if there is one.
    async fn take_over_deferred(&mut self, call: &CheckedCall) -> Result<(), Halt> {
        let (gate, id) = (self.gate, &call.subject.call);
        if self.request.is_some() || gate.deferred.lock().requests().is_empty() {
            return Ok(());
        }
        let memory = memory_keys(&gate.run, call);
        let request = {
            let mut deferred = gate.deferred.lock();
            let mut same =
                deferred.requests().iter().filter(|it| it.request.memory.call == memory.call);
            let Some(found) = same.find(|it| it.is_free() || it.is_taken_by(id)).cloned() else {
                return Ok(());
            };
            if found.is_free() {
                let (request, call) = (found.request.id.clone(), id.clone());
                let reused = Record::ApprovalReused { id: request, call, is_repeat: false };
                deferred.apply(&reused);
                gate.run.log.append(reused);
            }
            found.request
        };
        // A job that stops withdraws its requests, so the call then needs a new one.
        if gate.run.log.journal().outcome(&request.id).await? != Some(ApprovalOutcome::Withdrawn) {
            self.request = Some((request, None));
        }
        Ok(())
    }

    /// Asks again if `verdict` is the remembered answer to a preview of this very call, and the
    /// file has changed since that preview.
    async fn unless_outdated(
        &mut self,
        call: &Arc<CheckedCall>,
        verdict: Verdict,
    ) -> Result<Verdict, Halt> {
        let asked = self.request.clone().filter(|_| verdict.rule.starts_with("remembered:"));
        let Some((request, _)) = asked else { return Ok(verdict) };
        let again = Verdict::new(Decision::Ask, &request.reason);
        if request.id != request_id(&self.gate.run, call, &request.memory, None) {
            return Ok(again);
        }
        if !matches!(self.withdraw().await?, Some((_, ApprovalOutcome::Granted))) {
            return Ok(verdict);
        }
        self.approved = fingerprint(call).await?;
        let holds = still_holds((self.gate, &self.reader), &request, call, self.approved).await;
        Ok(if holds { verdict } else { again })
    }

    /// The call's last request, if that covers the call as it now stands. Any other is withdrawn.
    async fn standing(
        &mut self,
        call: &Arc<CheckedCall>,
        memory: &MemoryKeys,
    ) -> Result<Option<Arc<ApprovalRequest>>, Halt> {
        let Some((request, _)) = self.request.clone() else { return Ok(None) };
        // The key covers the arguments and the resolved paths, so an answer holds for nothing else.
        let is_same = request.memory.call == memory.call;
        if is_same && still_holds((self.gate, &self.reader), &request, call, self.approved).await {
            return Ok(Some(request));
        }
        // A refusal stands whatever becomes of the file.
        let is_refused = matches!(
            self.withdraw().await?,
            Some((_, ApprovalOutcome::Denied { .. } | ApprovalOutcome::TimedOut))
        );
        Ok((is_same && is_refused).then_some(request))
    }

    /// Tells the model which part of `call` lacks a grant, and what is granted.
    async fn advice(&self, call: &CheckedCall) -> Result<Option<String>, Halt> {
        let ask = |reply| PolicyMessage::Rules { run: Arc::clone(&self.gate.run), reply };
        let rules = self.gate.actors.policy.ask(ask).await??;
        let facts = CallFacts { paths: &call.paths, arguments: &call.arguments };
        Ok(rules.advice(&call.subject.tool, facts, &has_link))
    }

    /// Opens the request for `call` as it now stands, and tells how it ended if that is known.
    pub(super) async fn open(
        &mut self,
        call: &Arc<CheckedCall>,
        verdict: &Verdict,
    ) -> Result<(Arc<ApprovalRequest>, Option<ApprovalOutcome>), Halt> {
        self.take_over_deferred(call).await?;
        let run = &self.gate.run;
        let memory = memory_keys(run, call);
        // This comes before the preview, so that a change between the two asks again.
        self.approved = fingerprint(call).await?;
        let request = match (self.standing(call, &memory).await?, self.request.clone()) {
            (Some(_), Some(known)) if self.opened => return Ok(known),
            (Some(request), _) => request,
            (None, replaced) => {
                let replaced = replaced.as_ref().map(|(request, _)| request.id.as_str());
                let id = request_id(run, call, &memory, replaced);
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
        let outcome = self.gate.actors.approval.ask(open).await??;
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
            *outcome = Some(self.gate.actors.approval.ask(withdraw).await??);
        }
        Ok(outcome.clone().map(|outcome| (request.id.clone(), outcome)))
    }

    async fn wait(
        &mut self,
        request: &Arc<ApprovalRequest>,
        caller: Caller<'_>,
    ) -> Result<ApprovalOutcome, StepStop> {
        let run = &self.gate.run;
        let _not_idle = run.clock.hold();
        let expired = caller.unanswered.load(Ordering::Relaxed);
        let mut left = if expired { Duration::ZERO } else { run.config.approval.timeout };
        if run.config.in_cluster {
            // The timeout keeps running while the job is parked, so a long wait needs no cluster
            // worker.
            let due = request.opened.saturating_add(left).unwrap_or(Timestamp::MAX);
            left = due.duration_since(Timestamp::now()).try_into().unwrap_or_default();
            if caller.may_park && run.config.budget.parks(left) {
                let resume_at = (run.config.approval.on_timeout != OnTimeout::Park).then_some(due);
                return Err(StepStop::Waiting(Halt::parked(ParkReason::Approval, resume_at)));
            }
        }
        let deadline = Instant::now() + left.min(duration::LONGEST);
        let wait = |reply| ApprovalMessage::Await {
            run: Arc::clone(run),
            request: Arc::clone(request),
            deadline,
            reply,
        };
        match self.gate.actors.approval.ask(wait).await? {
            Ok(outcome) => Ok(outcome),
            Err(halt) if halt.status.is_finished() => Err(StepStop::Halted(halt)),
            Err(halt) if caller.may_park => Err(StepStop::Waiting(halt)),
            Err(halt) if halt.status == Status::Parked => Ok(match self.withdraw().await? {
                Some((_, ApprovalOutcome::Withdrawn)) | None => ApprovalOutcome::TimedOut,
                Some((_, answered)) => answered,
            }),
            Err(halt) => Err(StepStop::Halted(halt)),
        }
    }

    fn denial(&self, id: &str, outcome: ApprovalOutcome) -> ApprovalResult {
        let on_timeout = self.gate.run.config.approval.on_timeout;
        let stops = outcome == ApprovalOutcome::TimedOut && on_timeout == OnTimeout::Stop;
        let why = match outcome {
            ApprovalOutcome::Denied { reason } if reason.is_empty() => {
                "the approver said no".into()
            }
            ApprovalOutcome::Denied { reason } => {
                format!("the approver said no: {}", reason.trim_end_matches('.'))
            }
            ApprovalOutcome::TimedOut if on_timeout == OnTimeout::Defer => {
                "it needs approval, and the request timed out. It may run later if someone approves it"
                    .into()
            }
            ApprovalOutcome::TimedOut => "it needs approval, and the request timed out".into(),
            ApprovalOutcome::Granted | ApprovalOutcome::Withdrawn => {
                "its approval request was withdrawn".into()
            }
        };
        ApprovalResult::Denied { rule: format!("approval:{id}"), why, stops }
    }

    async fn compose(
        &self,
        id: String,
        memory: MemoryKeys,
        call: &Arc<CheckedCall>,
        verdict: &Verdict,
    ) -> ApprovalRequest {
        let run = &self.gate.run;
        ApprovalRequest {
            id,
            job: run.log.job().to_string(),
            call: call.subject.call.clone(),
            tool: call.subject.tool.clone(),
            arguments: call.asked_arguments().clone(),
            side_effect: call.tool.manifest().side_effect,
            reason: verdict.rule.clone(),
            caller: call.caller.clone(),
            preview: preview(call).await,
            workspace: call.tool.workspace.boundary().workspace().to_owned(),
            scope: run.config.scope.clone(),
            opened: Timestamp::now(),
            memory,
            digest: self.approved,
        }
    }
}
