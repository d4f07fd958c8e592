//! The narrowest policy under which jobs would have run without a question.

use std::collections::BTreeSet;

use flyball_actors::gate::{Plan, Recorded};
use flyball_actors::record::call::CallId;
use flyball_policies::document::Fault;
use flyball_policies::policy::{Grant, Policy, without_redundant};
use flyball_policies::verdict::{Decision, Verdict};
use serde::Serialize;
use serde_json::Value;

use super::copies;
use super::draft::{AllowedCall, SuggestedRule, SuggestionDraft};
use super::transcript::Transcript;
use crate::error::Error;
use crate::job::Job;
use crate::plan::Planner;
use crate::settings::{SandboxSettings, Settings};
use crate::supervisor::Supervisor;

/// A policy and a sandbox that cover the calls which some jobs were allowed, and none that was
/// denied.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Suggestion {
    /// The `[policy]` table.
    pub policy: Policy,
    /// The `[sandbox]` table.
    pub sandbox: SandboxSettings,
    /// The calls that ran, and that would still ask or be denied.
    pub uncovered: Vec<Uncovered>,
    /// Further things to know before using the suggestion.
    pub notes: Vec<String>,
}

/// A call that a [`Suggestion`] does not cover.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Uncovered {
    /// The job that made the call.
    pub job: String,
    /// The call's id.
    pub call: CallId,
    /// The tool that was called.
    pub tool: String,
    /// The call's arguments, redacted as in the audit. A fresh copy is written as `<workspace>`.
    pub arguments: Value,
    /// The suggestion's verdict on the call, or on one of its connections.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// Why the call is not covered.
    pub reason: String,
}

impl Supervisor {
    /// The narrowest policy and sandbox under which the allowed and approved calls of these jobs
    /// would have run without a question. It is checked by replaying them.
    pub async fn suggest(&self, ids: &[impl AsRef<str>]) -> Result<Suggestion, Error> {
        let mut jobs: Vec<Transcript> = Vec::new();
        for id in ids {
            if jobs.iter().all(|job| job.id != id.as_ref()) {
                jobs.push(Transcript::read(self.planner(), id.as_ref()).await?);
            }
        }
        if jobs.is_empty() {
            return Err(Error::Unfit("a suggestion needs at least one job".into()));
        }
        let planner = self.planner().clone();
        let done = tokio::task::spawn_blocking(move || narrowest(&planner, &jobs)).await;
        done.map_err(|error| Error::Unfit(error.to_string()))?
    }
}

fn narrowest(planner: &Planner, jobs: &[Transcript]) -> Result<Suggestion, Error> {
    let mut draft = SuggestionDraft::new(jobs, planner.folder())?;
    let (mut policy, mut sandbox, plans) = loop {
        let (policy, sandbox) = draft.build()?;
        let plan = |job: &Transcript| {
            let (policy, sandbox) = (policy.clone(), sandbox.clone());
            job.plan_for(planner, &Job::from(Settings { policy, sandbox, ..job.settings.clone() }))
        };
        let plans = jobs.iter().map(plan).collect::<Result<Vec<_>, _>>()?;
        let mut each = jobs.iter().zip(&plans);
        match each.find_map(|(job, plan)| too_wide(&draft, job, plan, &policy)) {
            Some(need) if draft.banned.insert(need.clone()) => {}
            Some(need) => return Err(Error::Unfit(format!("cannot leave out {need:?}"))),
            None => break (policy, sandbox, plans),
        }
    };
    policy.grants = without_redundant(policy.grants);
    let missed = |allowed_call: &AllowedCall<'_>| {
        uncovered(&draft, allowed_call, &jobs[allowed_call.job], &plans[allowed_call.job])
    };
    let uncovered = draft.allowed_calls.iter().filter_map(missed).collect();
    // The calls were replayed in their copies, so the paths could not be changed earlier.
    jobs.iter().for_each(|job| copies::leave_copy(job, &mut sandbox));
    let notes = notes(jobs, &policy, &sandbox);
    Ok(Suggestion { policy, sandbox, uncovered, notes })
}

/// A part of the draft that lets a denied call or a refused connection of `job` through.
fn too_wide(
    draft: &SuggestionDraft<'_>,
    job: &Transcript,
    plan: &Plan,
    policy: &Policy,
) -> Option<SuggestedRule> {
    job.calls.iter().find_map(|call| {
        let now = (call.outcome == Decision::Deny).then(|| plan.rejudge(call));
        if let Some(now) = now.filter(|now| now.decision == Decision::Allow) {
            return Some(draft.cause(job, call, &now, policy));
        }
        let refused = call.connections.iter().filter(|it| it.verdict.decision == Decision::Deny);
        let mut now = refused.map(|it| plan.rejudge_connection(call, it));
        now.find(|now| now.decision == Decision::Allow)
            .map(|now| draft.cause_of_connection(now.rule))
    })
}

fn uncovered(
    draft: &SuggestionDraft<'_>,
    allowed_call: &AllowedCall<'_>,
    job: &Transcript,
    plan: &Plan,
) -> Option<Uncovered> {
    let call: &Recorded = allowed_call.call;
    let reached = call.connections.iter().filter(|it| it.verdict.decision == Decision::Allow);
    let verdicts = reached.map(|it| plan.rejudge_connection(call, it));
    let mut verdicts = std::iter::once(plan.rejudge(call)).chain(verdicts);
    let verdict = verdicts.find(|it| it.decision != Decision::Allow)?;
    let reason = match allowed_call.no_grant {
        _ if allowed_call.needs.iter().any(|need| draft.banned.contains(need)) => {
            "what would cover it would also cover a call that was denied".to_owned()
        }
        Some(why) if verdict.decision == Decision::Ask => why.to_owned(),
        _ => format!("the rule `{}` still holds for it", verdict.rule),
    };
    let (subject, arguments) = (call.subject.clone(), copies::shown(job, job.shown(call)));
    Some(Uncovered {
        job: job.id.clone(),
        call: subject.call,
        tool: subject.tool,
        arguments,
        verdict,
        reason,
    })
}

fn notes(jobs: &[Transcript], policy: &Policy, sandbox: &SandboxSettings) -> Vec<String> {
    let mut notes = BTreeSet::new();
    if !policy.trusted_domains.is_empty() {
        let note = "`trusted_domains` lets a job send the workspace's data to those hosts, also \
            after it has read untrusted text.";
        notes.insert(note.to_owned());
    }
    for job in jobs {
        let own = &job.settings.sandbox;
        if job.ran_commands && own.read.len() + own.write.len() + sandbox.env.len() > 0 {
            let note = "The record does not show which files and variables commands used, so the \
                jobs' own `read`, `write` and `env` are kept.";
            notes.insert(note.to_owned());
        }
        let most = policy.tier.calls_per_turn();
        if job.settings.budget.max_tool_calls_per_turn.is_none() && job.calls.len() as u64 > most {
            let tier = policy.tier;
            notes.insert(format!(
                "The tier `{tier}` allows {most} calls a turn, and a job made more in all. \
                 `budget.max_tool_calls_per_turn` raises that."
            ));
        }
    }
    notes.into_iter().collect()
}

impl Suggestion {
    /// The two tables as they stand in a job file, without the keys that have their defaults.
    pub fn to_toml(&self) -> Result<String, Error> {
        let mut text = format!("[policy]\ntier = \"{}\"\n", self.policy.tier);
        let mut rest = self.policy.clone();
        let grants = std::mem::take(&mut rest.grants);
        text += &changed_keys(&rest, &Policy::new(rest.tier))?;
        if !grants.is_empty() {
            let lines: String = grants.iter().map(line).collect::<Result<_, _>>()?;
            text += &format!("grants = [\n{lines}]\n");
        }
        Ok(text + "\n[sandbox]\n" + &changed_keys(&self.sandbox, &SandboxSettings::default())?)
    }
}

fn line(grant: &Grant) -> Result<String, Fault> {
    let table = toml::Table::try_from(grant).map_err(unwritable)?;
    let keys = ["tool", "path", "command", "when"].into_iter();
    let pairs = keys.filter_map(|key| Some(format!("{key} = {}", table.get(key)?)));
    Ok(format!("  {{ {} }},\n", Vec::from_iter(pairs).join(", ")))
}

fn unwritable(error: toml::ser::Error) -> Fault {
    Fault::new("", format!("TOML cannot hold the suggestion: {error}"))
}

fn changed_keys<T: Serialize>(table: &T, defaults: &T) -> Result<String, Fault> {
    let [table, defaults] = [table, defaults].map(toml::Table::try_from);
    let (table, defaults) = (table.map_err(unwritable)?, defaults.map_err(unwritable)?);
    let changed = table.iter().filter(|(key, value)| defaults.get(*key) != Some(value));
    Ok(changed.map(|(key, value)| format!("{key} = {value}\n")).collect())
}
