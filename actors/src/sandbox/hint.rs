//! The parts of the hint that tells a model how the sandbox affected its call.

use flyball_policies::boundary::{Rule, Scope, Violation};

use super::ResourceLimit;

/// What a call's outcome shows.
#[derive(Default)]
pub(super) struct Signs {
    pub violations: Vec<Violation>,
    pub remarks: Vec<String>,
}

pub(super) fn over(limit: ResourceLimit, who: &str) -> String {
    format!("{who} was killed for going over `sandbox.{limit}`, which the job can raise")
}

pub(super) fn broken(limit: ResourceLimit) -> Violation {
    Violation { scope: Scope::Execute, rule: Rule::Limit, path: format!("sandbox.{limit}") }
}
