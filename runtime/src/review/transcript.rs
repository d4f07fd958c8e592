//! A recorded job's calls, and the plan under which they are judged again.

use std::collections::{BTreeMap, BTreeSet};

use flyball_actors::gate::{Plan, Recorded};
use flyball_actors::journal::Journal;
use flyball_actors::record::Record;
use flyball_actors::record::call::CallId;
use flyball_policies::privacy::Classed;
use flyball_policies::verdict::Decision;
use serde_json::Value;

use super::{reached, unjudged};
use crate::error::Error;
use crate::job::Job;
use crate::plan::classes::{ClassedPlaces, Past};
use crate::plan::{Planned, Planner};
use crate::settings::Settings;
use crate::supervisor::stored::{self, key_and_settings};
use crate::tools::{Tool, builtin};

/// A job's calls, and the settings of its last run.
pub(super) struct Transcript {
    pub(super) id: String,
    pub(super) settings: Settings,
    pub(super) calls: Vec<Recorded>,
    /// Each host and port that the job reached, by whichever call or command.
    pub(super) reached: BTreeSet<(String, u16)>,
    /// Whether the job ran something whose use of files the record does not show.
    pub(super) ran_commands: bool,
    shown: BTreeMap<CallId, Value>,
    /// The classes that are set for all jobs.
    classes: Vec<Classed>,
    earlier: Past,
}

impl Transcript {
    pub(super) async fn read(planner: &Planner, id: &str) -> Result<Self, Error> {
        let journal = planner.journal();
        let past = stored::past(journal, id).await?;
        let (settings, calls) = (key_and_settings(id, &past)?.1, Recorded::all(&past));
        let classes = journal.classes().await?;
        let is_command = |call: &Recorded| {
            call.outcome == Decision::Allow && builtin::is_opaque(&settings, &call.manifest)
        };
        let ran_commands = calls.iter().any(is_command) || unjudged(&past, &calls).next().is_some();
        let mut transcript = Self {
            id: id.into(),
            reached: reached(&past).map(|(_, host, port)| (host.to_owned(), port)).collect(),
            shown: shown_arguments(journal, id).await?,
            settings,
            calls,
            ran_commands,
            classes,
            earlier: Past::of(&past),
        };
        if transcript.calls.iter().any(|call| !call.connections.is_empty()) {
            // A connection that the job's own rules do not explain was a server's, which has its
            // own hosts.
            let own = transcript.plan_for(planner, &transcript.settings.clone().into())?;
            for call in &mut transcript.calls {
                let mut connections = std::mem::take(&mut call.connections);
                connections
                    .retain(|it| own.rejudge_connection(call, it).decision == it.verdict.decision);
                call.connections = connections;
            }
        }
        Ok(transcript)
    }

    /// The plan that `job` would have in the place of the recorded job, whose workspace may be
    /// gone.
    pub(super) fn plan_for(&self, planner: &Planner, job: &Job) -> Result<Plan, Error> {
        let (mut job, recorded) = (job.clone(), &self.settings);
        for call in self.calls.iter().rev() {
            let name = &call.subject.tool;
            if job.tools.iter().any(|tool| tool.manifest().name == *name) {
                continue;
            } else if builtin::is_search(name) {
                // The policy does not depend on the search engine, and no request is made.
                job.settings.web_search.endpoint = Some("http://search.invalid".into());
            } else if !builtin::is_own(&job.settings, name) && !builtin::is_own(recorded, name) {
                job.tools.push(Tool::of(call.stand_in()?));
            }
        }
        let mut settings = job.settings.clone();
        // The tools of servers and plugins use their recorded manifests, which needs no consent.
        (settings.mcp, settings.mcp_config, settings.plugins) = Default::default();
        settings.workspace.clone_from(&recorded.workspace);
        // Whether the model is local decides what its job may read.
        settings.model = settings.model.or_else(|| recorded.model.clone());
        settings.model.iter_mut().for_each(|model| model.anchor(&recorded.workspace));
        let planned = planner.plan_resolved(&job, settings, String::new());
        let hidden = planned.and_then(|Planned { settings, mut plan, .. }| {
            let (automatic, mut tracked) = (self.earlier.automatic(), self.earlier.tracked());
            // The files that the job made were open to it, whatever has become of them since.
            tracked.extend(self.earlier.made.iter().map(|(path, _)| path.clone()));
            if settings.is_local() {
                plan.apply_classes(&[], &[], &tracked, false)?;
            } else {
                let known = (&*recorded.workspace, self.classes.clone());
                let chosen =
                    ClassedPlaces::find(&settings.privacy, None, known, &Past::default())?.chosen;
                plan.apply_classes(&chosen, &automatic, &tracked, false)?;
            }
            Ok(plan)
        });
        hidden.map_err(|fault| job.invalid(fault))
    }

    /// The arguments of a call as anyone may see them.
    pub(super) fn shown(&self, call: &Recorded) -> &Value {
        self.shown.get(&call.subject.call).unwrap_or(&Value::Null)
    }
}

/// The arguments of each of a job's calls, as anyone may see them.
async fn shown_arguments(journal: &Journal, id: &str) -> Result<BTreeMap<CallId, Value>, Error> {
    let requests =
        stored::records(journal, id).await?.into_iter().filter_map(|record| match record {
            Record::CallRequested { subject, arguments, .. }
            | Record::CallReviewed { subject, arguments: Some(arguments), .. } => {
                Some((subject.call, arguments))
            }
            _ => None,
        });
    Ok(requests.collect())
}
