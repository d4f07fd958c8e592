//! Decides whether a call may run.

use std::sync::Arc;

use flyball_policies::document::nearest;
use flyball_policies::verdict::{Decision, Verdict};

use super::PendingCall;
use crate::actor::policy::{Judgement, PolicyMessage};
use crate::gate::approval::ApprovalResult;
use crate::gate::caller::StepStop;
use crate::gate::refusal::CallRefusal;
use crate::record::call::CallStatus;
use crate::record::conversation::ToolCall;
use crate::record::ending::Halt;
use crate::record::file_view::ExpectedFile;
use crate::run::permit::{Allowed, Permit};
use crate::run::tool::{BoundTool, CheckedCall};
use crate::workspace::PathError;

impl<'a> PendingCall<'a> {
    /// Checks policy, approval and rate limits, and then records the intent. After any wait the
    /// call is examined again, since the policy and the files may have changed meanwhile.
    pub(super) async fn admit(&mut self) -> Result<Result<Permit, CallRefusal>, StepStop> {
        let (run, name) = (&self.gate.run, &self.subject.tool.clone());
        if let Some(refusal) = self.refusal.take() {
            return Ok(Err(refusal));
        }
        let abandoned =
            || Ok(Err(CallRefusal::denied(name, "cancelled", "its caller cancelled it")));
        let wanted = self.caller.cancel.cloned().unwrap_or_default();
        if self.outside_wait().is_some() && !self.caller.may_park {
            let why = "a tool cannot wait for a result from outside";
            return Ok(Err(CallRefusal::denied(name, "external", why)));
        }
        let mut paced = self.is_outside_already();
        loop {
            self.gate.bind_new_classes().await?;
            let (call, verdict) = match self.examine().await? {
                Ok(examined) => examined,
                Err(refusal) => return Ok(Err(refusal)),
            };
            let settled = match &self.edit {
                _ if self.is_outside_already() => ApprovalResult::Allowed(verdict),
                // The approver has written these very arguments.
                Some((rule, _)) => ApprovalResult::Allowed(Verdict::new(Decision::Allow, rule)),
                None => {
                    let settling = self.approval.settle(&call, verdict, self.caller);
                    let Some(settled) = wanted.run_until_cancelled(settling).await else {
                        return abandoned();
                    };
                    settled?
                }
            };
            let verdict = match settled {
                ApprovalResult::Allowed(_) | ApprovalResult::JustGranted
                    if self.take_edit().await? =>
                {
                    self.ask_hooks().await?;
                    match self.refusal.take() {
                        Some(refusal) => return Ok(Err(refusal)),
                        None => continue,
                    }
                }
                ApprovalResult::Allowed(verdict) => verdict,
                ApprovalResult::JustGranted => continue,
                ApprovalResult::Denied { rule, why, stops } => {
                    stops.then(|| run.halt(Halt::unanswered()));
                    return Ok(Err(CallRefusal::denied(name, &rule, &why)));
                }
            };
            if !std::mem::replace(&mut paced, true)
                && self.gate.budgets.pace(&["tools", &format!("tool.{name}")]).await?
            {
                continue;
            }
            if wanted.is_cancelled() {
                return abandoned();
            }
            let Some(allowed) = Allowed::by(&verdict, run, &self.subject) else {
                return Ok(Err(CallRefusal::of(name, Judgement { verdict, violation: None })));
            };
            let Some(admission) = self.gate.admit_taint(&call, &verdict).await? else { continue };
            call.expected.get_or_init(|| self.expected_file(&call));
            self.admitted = Some((Arc::clone(&call), admission));
            // Without a change log, one capture is made around the whole of another agent's process.
            let is_captured = !self.is_handed || run.config.confinement.change_log.is_some();
            if self.outside_wait().is_none() && is_captured {
                self.capture = self.gate.capture_before(&call).await?;
            }
            let reentry = self.gate.reentry(Arc::clone(&call));
            return Ok(Ok(Permit::issue(allowed, run, call, reentry).await?));
        }
    }

    /// Whether an earlier run has handed the call outside, so that no verdict can hold it back any more.
    fn is_outside_already(&self) -> bool {
        self.outside_wait().is_some() && self.earlier.is_some_and(|it| it.is_outside)
    }

    fn expected_file(&self, call: &CheckedCall) -> ExpectedFile {
        let view = |path| self.gate.file_views.lock().view(&self.reader(), path);
        ExpectedFile { view: call.authored().and_then(view), approved: self.approval.approved }
    }

    /// Checks the call against its manifest, its schema, the policy, the boundary and remembered
    /// answers. This records no verdict.
    pub(super) async fn examine(
        &self,
    ) -> Result<Result<(Arc<CheckedCall>, Verdict), CallRefusal>, Halt> {
        let name = &self.asked.tool;
        let tool = match self.fitting_tool() {
            Ok(tool) => tool,
            Err(refusal) => return Ok(Err(*refusal)),
        };
        let (follow, access) = tool.path_use();
        let arguments = self.asked.arguments.clone();
        let resolved: Result<Vec<_>, _> = tool
            .manifest()
            .paths_in(&arguments)
            .map(|(_, path)| tool.workspace.resolve(path, follow))
            .collect();
        let (paths, unresolved) =
            resolved.map_or_else(|error| (Vec::new(), Some(error)), |paths| (paths, None));
        let (subject, caller) = (self.subject.clone(), self.caller.name.to_owned());
        let call = Arc::new(CheckedCall::new(subject, caller, Arc::clone(tool), arguments, paths));
        if self.is_command {
            return Ok(Ok((call, Verdict::new(Decision::Allow, self.caller.name))));
        } else if self.is_outside_already() {
            // This puts the values back that the call was first listed with.
            _ = self.gate.restore(&call, self.is_handed).await?;
            return Ok(Ok((call, Verdict::new(Decision::Allow, "external"))));
        }

        call.note_links(&self.gate.run.log, unresolved.is_none());

        let judge = |reply| PolicyMessage::Judge {
            run: Arc::clone(&self.gate.run),
            call: Arc::clone(&call),
            access,
            reply,
        };
        let mut judgement = self.gate.actors.policy.ask(judge).await??;
        judgement.verdict = self.gate.with_agents(&call, judgement.verdict);
        if judgement.verdict.decision != Decision::Deny {
            match unresolved {
                Some(PathError::Violation(violation)) => judgement = Judgement::refusing(violation),
                Some(error) => {
                    return Ok(Err(CallRefusal::new(
                        CallStatus::Invalid,
                        "arguments",
                        format!("`{name}` {error}."),
                    )));
                }
                None => {
                    if let Err(why) = self.gate.restore(&call, self.is_handed).await? {
                        return Ok(Err(CallRefusal::denied(name, "placeholder", &why.to_string())));
                    }
                    judgement.verdict =
                        self.approval.with_remembered(&call, judgement.verdict).await?;
                }
            }
        }
        Ok(match judgement.verdict.decision {
            Decision::Deny => Err(CallRefusal::of(name, judgement).with_advice(tool)),
            Decision::Allow | Decision::Ask => Ok((call, judgement.verdict)),
        })
    }

    pub(super) fn fitting_tool(&self) -> Result<&'a Arc<BoundTool>, Box<CallRefusal>> {
        let ToolCall { tool: name, arguments, unreadable, .. } = &*self.asked;
        let invalid = |rule, text| Box::new(CallRefusal::new(CallStatus::Invalid, rule, text));
        let tool = self.tool.ok_or_else(|| {
            let near = nearest(name, self.gate.tools.keys().map(String::as_str));
            let advice = near.map_or("Use one of those on offer.".into(), |near| {
                format!("Did you mean `{near}`?")
            });
            invalid("unknown_tool", format!("There is no tool named `{name}`. {advice}"))
        })?;
        if let Some(why) = unreadable {
            return Err(invalid("arguments", format!("`{name}` did not run: {why}")));
        }
        let fits = tool.tool.contract.check_input(arguments);
        fits.map_err(|why| {
            invalid(
                "arguments",
                format!("`{name}` did not run, since its arguments do not fit: {why}."),
            )
        })?;
        Ok(tool)
    }
}
