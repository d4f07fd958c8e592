//! What a caller is told when a call does not run.

use flyball_policies::taint;
use flyball_policies::verdict::{Decision, Verdict};

use crate::actor::policy::Judgement;
use crate::record::call::{CallResult, CallStatus};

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

    pub(super) fn of(tool: &str, judgement: Judgement) -> Self {
        let rule = judgement.verdict.rule.as_str();
        let why = match &judgement.violation {
            Some(violation) => violation.to_string(),
            None if rule.starts_with("remembered:") => {
                "a person has refused such calls for good".into()
            }
            None if rule == taint::RULE => {
                "the job has taken in both untrusted text and private data, \
                and this call could carry data out (`policy.on_taint`)"
                    .into()
            }
            None => format!("the job's policy does not allow this tool ({rule})"),
        };
        Self { result: Self::denied(tool, rule, &why).result, judgement }
    }
}
