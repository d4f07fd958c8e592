//! What another policy makes of a job's calls.

use std::collections::{BTreeMap, BTreeSet};

use flyball_actors::call::CallId;
use flyball_actors::gate::{Plan, Recorded};
use flyball_policies::privacy::Classed;
use flyball_policies::verdict::{Decision, Verdict};
use serde::Serialize;
use serde_json::Value;

use super::{reached, unjudged};
use crate::classes::{Past, Places};
use crate::error::Error;
use crate::job::Job;
use crate::settings::Settings;
use crate::supervisor::Supervisor;
use crate::supervisor::plan::Planned;
use crate::supervisor::stored::key_and_settings;
use crate::tools::{Tool, builtin};

/// A recorded call that another policy decides otherwise.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The job that made it.
    pub job: String,
    /// The call.
    pub call: CallId,
    /// Its tool.
    pub tool: String,
    /// Its arguments, redacted as in the audit.
    pub arguments: Value,
    /// The host and port, if what differs is a connection that the call asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// What was decided. For a call that asked this is `Ask`, whatever the answer was.
    pub was: Decision,
    /// By which rule.
    pub was_rule: String,
    /// What would be decided.
    pub now: Decision,
    /// By which rule.
    pub now_rule: String,
}

/// A job's calls, and the settings of its last run.
pub(super) struct Transcript {
    pub(super) id: String,
    pub(super) settings: Settings,
    pub(super) calls: Vec<Recorded>,
    /// Each host and port that the job reached, by whichever call or command.
    pub(super) reached: BTreeSet<(String, u16)>,
    /// Whether it ran something whose use of files the record does not show.
    pub(super) ran_commands: bool,
    shown: BTreeMap<CallId, Value>,
    /// The classes that no job file sets.
    classes: Vec<Classed>,
}

impl Transcript {
    /// The arguments of a call as anyone may see them.
    pub(super) fn shown(&self, call: &Recorded) -> &Value {
        self.shown.get(&call.subject.call).unwrap_or(&Value::Null)
    }
}

impl Supervisor {
    /// The calls of the job `id` that would be decided otherwise under `job`'s policy and sandbox.
    ///
    /// No model is asked and nothing runs. Paths are judged as they resolved at the time, in the
    /// recorded job's workspace. A tool that is not built in keeps its recorded manifest, unless
    /// `job` has one of its name.
    pub async fn replay(&self, id: &str, job: &Job) -> Result<Vec<Difference>, Error> {
        let transcript = self.transcript(id).await?;
        let plan = self.plan_for(&transcript, job)?;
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

    pub(super) async fn transcript(&self, id: &str) -> Result<Transcript, Error> {
        let past = self.past(id).await?;
        let (settings, calls) = (key_and_settings(id, &past)?.1, Recorded::all(&past));
        let mut classes = self.journal().classes().await?;
        classes.extend(Past::of(&past).automatic());
        let is_command = |call: &Recorded| {
            call.outcome == Decision::Allow && builtin::is_opaque(&settings, &call.manifest)
        };
        let ran_commands = calls.iter().any(is_command) || unjudged(&past, &calls).next().is_some();
        let mut transcript = Transcript {
            id: id.into(),
            reached: reached(&past).map(|(_, host, port)| (host.to_owned(), port)).collect(),
            shown: self.shown_arguments(id).await?,
            settings,
            calls,
            ran_commands,
            classes,
        };
        if transcript.calls.iter().any(|call| !call.connections.is_empty()) {
            // What its own rules do not explain was not the call's: a server has hosts of its own.
            let own = self.plan_for(&transcript, &transcript.settings.clone().into())?;
            for call in &mut transcript.calls {
                let mut connections = std::mem::take(&mut call.connections);
                connections
                    .retain(|it| own.rejudge_connection(call, it).decision == it.verdict.decision);
                call.connections = connections;
            }
        }
        Ok(transcript)
    }

    /// The plan that `job` would have in the place of the recorded job, whose workspace may be gone.
    pub(super) fn plan_for(&self, transcript: &Transcript, job: &Job) -> Result<Plan, Error> {
        let (mut job, recorded) = (job.clone(), &transcript.settings);
        for call in transcript.calls.iter().rev() {
            let name = &call.subject.tool;
            if job.tools.iter().any(|tool| tool.manifest().name == *name) {
                continue;
            } else if builtin::is_search(name) {
                // Which engine answers is no matter of policy, and none is asked.
                job.settings.web_search.endpoint = Some("http://search.invalid".into());
            } else if !builtin::is_own(&job.settings, name) && !builtin::is_own(recorded, name) {
                job.tools.push(Tool::of(call.stand_in()?));
            }
        }
        let mut settings = job.settings.clone();
        // Their tools stand in as they were recorded, which needs no consent.
        (settings.mcp, settings.plugins) = Default::default();
        settings.workspace.clone_from(&recorded.workspace);
        // Whether the model is local decides what its job may read.
        settings.model = settings.model.or_else(|| recorded.model.clone());
        settings.model.iter_mut().for_each(|model| model.anchor(&recorded.workspace));
        let planned = self.plan_resolved(&job, settings, String::new());
        let hidden = planned.and_then(|Planned { settings, mut plan, .. }| {
            if !settings.is_local() {
                let known = (&*recorded.workspace, transcript.classes.clone());
                plan.hide(&Places::find(&settings.privacy, None, known, &Past::default())?.chosen)?;
            }
            Ok(plan)
        });
        hidden.map_err(|fault| job.invalid(fault))
    }
}
