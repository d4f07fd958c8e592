//! Whether a call may run.

use std::sync::Arc;

use flyball_policies::document::nearest;
use flyball_policies::verdict::{Decision, Verdict};

use super::Passage;
use crate::actor::policy::{Judgement, PolicyMessage};
use crate::call::CallStatus;
use crate::conversation::ToolCall;
use crate::ending::{Halt, Status};
use crate::gate::asking::Answered;
use crate::gate::origin::Stop;
use crate::gate::refusal::Refusal;
use crate::permit::{Allowed, Permit};
use crate::tool::{Call, Held};
use crate::workspace::PathError;

impl<'a> Passage<'a> {
    /// Policy, approval, rate and intent. After a wait the call is examined anew, since the policy and
    /// the files may have changed meanwhile.
    pub(super) async fn admit(&mut self) -> Result<Result<Permit, Refusal>, Stop> {
        let (run, name) = (&self.gate.run, &self.asked.tool);
        if let Some(refusal) = self.refusal.take() {
            return Ok(Err(refusal));
        }
        let mut paced = false;
        loop {
            let (call, verdict) = match self.examine().await? {
                Ok(examined) => examined,
                Err(refusal) => return Ok(Err(refusal)),
            };
            let verdict = match self.asking.settle(&call, verdict, self.origin).await? {
                Answered::Allowed(verdict) => verdict,
                Answered::JustGranted => continue,
                Answered::Denied { rule, why, stops } => {
                    stops.then(|| run.halt(Halt::new(Status::Stopped, "approval")));
                    return Ok(Err(Refusal::denied(name, &rule, &why)));
                }
            };
            if !std::mem::replace(&mut paced, true)
                && self.gate.pace(&["tools", &format!("tool.{name}")]).await?
            {
                continue;
            }
            let Some(allowed) = Allowed::by(&verdict, run, &self.subject) else {
                return Ok(Err(Refusal::of(name, Judgement { verdict, violation: None })));
            };
            let Some(admission) = self.gate.take_in_call(&call, &verdict).await? else { continue };
            self.admitted = Some((Arc::clone(&call), admission));
            self.span = self.gate.capture_before(&call).await?;
            let reentry = self.gate.reentry(Arc::clone(&call));
            return Ok(Ok(Permit::issue(allowed, run, call, reentry).await?));
        }
    }

    /// Manifest, schema, policy, boundary and remembered answers. It records no verdict.
    pub(super) async fn examine(&self) -> Result<Result<(Arc<Call>, Verdict), Refusal>, Halt> {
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
        let (subject, caller) = (self.subject.clone(), self.origin.caller.to_owned());
        let call = Arc::new(Call::new(subject, caller, Arc::clone(tool), arguments, paths));
        if self.is_command {
            return Ok(Ok((call, Verdict::new(Decision::Allow, self.origin.caller))));
        }

        call.note_links(&self.gate.run.log, unresolved.is_none());

        let judge = |reply| PolicyMessage::Judge {
            run: Arc::clone(&self.gate.run),
            call: Arc::clone(&call),
            access,
            reply,
        };
        let mut judgement = self.gate.bus.policy.ask(judge).await??;
        if judgement.verdict.decision != Decision::Deny {
            match unresolved {
                Some(PathError::Violation(violation)) => judgement = Judgement::refusing(violation),
                Some(error) => {
                    return Ok(Err(Refusal::new(
                        CallStatus::Invalid,
                        "arguments",
                        format!("`{name}` {error}."),
                    )));
                }
                None => {
                    if let Err(why) = self.gate.restore(&call).await? {
                        return Ok(Err(Refusal::denied(name, "placeholder", &why.to_string())));
                    }
                    judgement.verdict =
                        self.asking.with_remembered(&call, judgement.verdict).await?;
                }
            }
        }
        Ok(match judgement.verdict.decision {
            Decision::Deny => Err(Refusal::of(name, judgement)),
            Decision::Allow | Decision::Ask => Ok((call, judgement.verdict)),
        })
    }

    fn fitting_tool(&self) -> Result<&'a Arc<Held>, Box<Refusal>> {
        let ToolCall { tool: name, arguments, unreadable, .. } = self.asked;
        let invalid = |rule, text| Box::new(Refusal::new(CallStatus::Invalid, rule, text));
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
