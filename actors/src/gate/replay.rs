//! Takes the calls on a job's record through the gate's decision again, and runs nothing.

use std::sync::Arc;

use flyball_policies::boundary::{Links, Rule};
use flyball_policies::document::Fault;
use flyball_policies::manifest::{Contract, Manifest};
use flyball_policies::network::NetworkRefusal;
use flyball_policies::policy::LINK_RULE;
use flyball_policies::taint;
use flyball_policies::verdict::{Decision, Verdict};
use serde_json::Value;
use url::Host;

use super::Plan;
use super::recorded::{Connection, PathResolution, Recorded, as_written};
use crate::actor::policy::{Judgement, judge, narrowed_to, with_taint};
use crate::record::call::{CallResult, CallStatus};
use crate::run::tool::{CheckedCall, Context, Executor, Registered};

impl Plan {
    /// The verdict that the gate would give on `recorded`, before any remembered answer.
    pub fn rejudge(&self, recorded: &Recorded) -> Verdict {
        let Recorded { arguments, paths, resolution, verdict: was, .. } = recorded;
        let Some(call) = self.call_for(recorded) else {
            return Verdict::new(Decision::Deny, "unknown_tool");
        };
        let tool = &call.tool;
        // The workspace may have changed, so only the record tells whether a command met a link.
        let (level, met_link) = (self.config.confinement.level, was.rule == LINK_RULE);
        let verdict = judge(&self.rules, level, &call, recorded.access, &|_| met_link).verdict;
        let verdict = with_taint(verdict, &self.rules, &recorded.taint, &call);
        let boundary = tool.workspace.boundary();
        let at_link = was.rule == format!("boundary:{}", Rule::Link);
        match resolution {
            _ if verdict.decision == Decision::Deny => verdict,
            PathResolution::AsWritten => verdict,
            PathResolution::ThroughLinks => {
                let written = as_written(boundary.workspace(), tool.manifest(), arguments);
                let mut linked = written.iter().zip(paths).filter(|(written, led)| written != led);
                let refused = linked.find_map(|(written, _)| boundary.check_link(written).err());
                refused.map_or(verdict, |violation| Judgement::refusing(violation).verdict)
            }
            PathResolution::Unresolved if at_link && boundary.rules().links == Links::Follow => {
                verdict
            }
            PathResolution::Unresolved if was.rule.starts_with("boundary:") => was.clone(),
            PathResolution::Unresolved => Verdict::new(Decision::Deny, "arguments"),
        }
    }

    fn call_for(
        &self,
        Recorded { subject, arguments, paths, .. }: &Recorded,
    ) -> Option<CheckedCall> {
        let tool = Arc::clone(self.tools.get(&subject.tool)?);
        Some(CheckedCall::new(
            subject.clone(),
            String::new(),
            tool,
            arguments.clone(),
            paths.clone(),
        ))
    }

    /// The verdict that the job's hosts would give on a connection that `recorded` asked for.
    pub fn rejudge_connection(&self, recorded: &Recorded, connection: &Connection) -> Verdict {
        let Connection { host, port, verdict: was } = connection;
        let (Some(call), Ok(host)) = (self.call_for(recorded), Host::parse(host)) else {
            return was.clone();
        };
        let led_inward = was.rule == NetworkRefusal::NotPublic(([0; 4], 0).into()).rule();
        let trusted = narrowed_to(&self.rules, &recorded.taint, &call);
        match call.tool.domains.check_host(&host, *port) {
            Ok(_) if trusted.is_some_and(|it| it.check_host(&host, *port).is_err()) => {
                Verdict::new(Decision::Deny, taint::RULE)
            }
            // The record does not say at which address the name was refused.
            Ok(_) if led_inward && matches!(host, Host::Domain(_)) => was.clone(),
            Ok(entry) => Verdict::new(Decision::Allow, entry.to_string()),
            Err(refusal) => Verdict::new(Decision::Deny, refusal.rule()),
        }
    }
}

impl Recorded {
    /// Returns the call's tool as it was declared, without code, for a plan that lacks that tool.
    pub fn stand_in(&self) -> Result<Registered, Fault> {
        let contract = Arc::new(Contract::with_any_name(Manifest::clone(&self.manifest))?);
        Ok(Registered { contract, executor: Arc::new(StandIn) })
    }
}

struct StandIn;

#[async_trait::async_trait]
impl Executor for StandIn {
    async fn run(&self, _: Context, _: Value) -> Result<Value, CallResult> {
        Err(CallResult::new(CallStatus::Failed, "this tool is known only from a record"))
    }
}
