//! What a caller is told when a call does not run.

use flyball_policies::boundary::Scope;
use flyball_policies::taint;
use flyball_policies::verdict::{Decision, Verdict};

use crate::actor::policy::Judgement;
use crate::record::call::{CallResult, CallStatus};
use crate::run::tool::BoundTool;

/// A call that goes no further, with the rule that says so.
pub(super) struct CallRefusal {
    pub(super) judgement: Judgement,
    pub(super) result: CallResult,
}

impl CallRefusal {
    pub(super) fn new(status: CallStatus, rule: &str, text: String) -> Self {
        let judgement = Judgement { verdict: Verdict::new(Decision::Deny, rule), violation: None };
        Self { judgement, result: CallResult::new(status, text) }
    }

    pub(super) fn denied(tool: &str, rule: &str, why: &str) -> Self {
        Self::new(CallStatus::Denied, rule, format!("`{tool}` was denied and did not run: {why}."))
    }

    /// Names the way out, if only an argument's name has made the boundary judge it.
    pub(super) fn with_advice(mut self, tool: &BoundTool) -> Self {
        let (manifest, scope) =
            (tool.manifest(), self.judgement.violation.as_ref().map(|it| it.scope));
        if let (Some(server), Some(violation)) = (manifest.server(), &self.judgement.violation)
            && violation.scope == Scope::Network
            && !manifest.in_process
        {
            let why = violation.advising(&format!("mcp.{server}"));
            self.result = Self::denied(&manifest.name, "", &why).result;
        }
        let (named, what, key) = match scope.filter(|_| tool.is_judged_by_names()) {
            Some(Scope::Network) => (&manifest.url_arguments, "host", "url_arguments"),
            Some(_) => (&manifest.path_arguments, "file", "path_arguments"),
            None => return self,
        };
        if named.is_none() {
            self.result.text += &format!(
                " If that argument names no {what}, the tool's author can set `{key} = []`."
            );
        }
        self
    }

    pub(super) fn of(tool: &str, judgement: Judgement) -> Self {
        let rule = judgement.verdict.rule.as_str();
        let why = match &judgement.violation {
            Some(violation) => violation.to_string(),
            None if rule.starts_with("remembered:") => {
                "a person has refused such calls for good".into()
            }
            None if rule == taint::RULE => taint::REASON.into(),
            None => format!("the job's policy does not allow this tool ({rule})"),
        };
        Self { result: Self::denied(tool, rule, &why).result, judgement }
    }
}
