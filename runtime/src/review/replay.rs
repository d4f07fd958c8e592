//! Decides a job's recorded calls again under another policy.

use flyball_actors::record::call::CallId;
use flyball_policies::verdict::{Decision, Verdict};
use serde::Serialize;
use serde_json::Value;

use super::transcript::Transcript;
use crate::error::Error;
use crate::job::Job;
use crate::supervisor::Supervisor;

/// A recorded call that another policy decides otherwise.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The job that made the call.
    pub job: String,
    /// The call's id.
    pub call: CallId,
    /// The tool that was called.
    pub tool: String,
    /// The call's arguments, redacted as in the audit.
    pub arguments: Value,
    /// The host and port, if what differs is a connection that the call asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The recorded decision. For a call that asked this is `Ask`, whatever the answer was.
    pub was: Decision,
    /// The rule behind the recorded decision.
    pub was_rule: String,
    /// The decision under the other policy.
    pub now: Decision,
    /// The rule behind the new decision.
    pub now_rule: String,
}

impl Supervisor {
    /// The calls of the job `id` that would be decided otherwise under `job`'s policy and sandbox.
    ///
    /// No model is asked and nothing runs. Paths are judged as they resolved at the time, in the
    /// recorded job's workspace. A tool that is not built in keeps its recorded manifest, unless
    /// `job` has one of its name.
    pub async fn replay(&self, id: &str, job: &Job) -> Result<Vec<Difference>, Error> {
        let transcript = Transcript::read(self.planner(), id).await?;
        let plan = transcript.plan_for(self.planner(), job)?;
        let mut differences = Vec::new();
        for call in &transcript.calls {
            let mut compare = |host, was: &Verdict, now: Verdict| {
                differences.extend((was.decision != now.decision).then(|| Difference {
                    job: id.into(),
                    call: call.subject.call.clone(),
                    tool: call.subject.tool.clone(),
                    arguments: transcript.shown(call).clone(),
                    host,
                    was: was.decision,
                    was_rule: was.rule.clone(),
                    now: now.decision,
                    now_rule: now.rule,
                }));
            };
            let now = plan.rejudge(call).with_remembered(call.remembered());
            let would_run = now.decision != Decision::Deny;
            compare(None, &call.verdict, now);
            for it in call.connections.iter().filter(|_| would_run) {
                let host = format!("{}:{}", it.host, it.port);
                compare(Some(host), &it.verdict, plan.rejudge_connection(call, it));
            }
        }
        Ok(differences)
    }
}
