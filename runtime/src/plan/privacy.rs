//! Binds a run to its privacy classes and its redactor.

use std::sync::Arc;

use flyball_actors::gate::Plan;
use flyball_actors::journal::TimedRecord;
use flyball_actors::record::Record;
use flyball_actors::run::Clearance;
use flyball_actors::store::StoreError;
use flyball_actors::workspace::is_copy;
use flyball_policies::boundary::Access;
use flyball_policies::document::Fault;
use flyball_policies::isolation::SandboxLevel;
use flyball_policies::privacy::{Class, Classed, Delivery, Redactor, Reveal};
use flyball_policies::verdict::Decision;

use super::classes::watcher::StoredClassWatcher;
use super::classes::{ClassedPlaces, Past, given, near_miss};
use super::planned::Planned;
use super::planner::Planner;
use crate::error::Error;
use crate::job::Job;
use crate::tools::builtin;

/// The redactor that a run's log needs before its first record, and the record of classes that
/// follows it.
pub(crate) struct LogPrivacy {
    pub(crate) redactor: Redactor,
    pub(crate) classes: Option<Record>,
}

impl Planner {
    /// Hides from the job's tools what its model may not see. The job's keys must have been
    /// fetched.
    pub(super) async fn protect(
        &self,
        job: &Job,
        planned: &mut Planned,
        past: &[TimedRecord],
    ) -> Result<LogPrivacy, Error> {
        let Planned { settings, plan, warnings, keys, instruction_files, .. } = planned;
        let variables = given::variables(settings);
        let is_exempt = |key: &&str| settings.privacy.exempt.iter().any(|it| it == key);
        keys.extend(variables.keys().filter(|it| !is_exempt(it)).map(str::to_owned));
        let mut redactor =
            Redactor::new(&settings.privacy, keys).map_err(|fault| job.invalid(fault))?;
        if settings.privacy.needs_detector && job.detector.is_none() {
            let why = "the job has a detector of the program that started it, so run or resume it from that program";
            return Err(job.invalid(Fault::new("privacy.needs_detector", why)));
        }
        redactor.set_detector(job.detector.clone());
        let (redacted, structured) = (settings.output.redacted, settings.output.schema.is_some());
        redactor.set_delivery(Delivery { redacted, structured });
        check_reveal(&settings.privacy.reveal, plan).map_err(|fault| job.invalid(fault))?;
        redactor.know(variables);
        // The entries of a fresh copy were checked against its original.
        if settings.original().is_none() {
            near_miss::check(settings, &plan.config.confinement.boundary)
                .map_err(|fault| job.invalid(fault))?;
        }
        let local = settings.is_local();
        let (privacy, boundary) =
            (settings.privacy.clone(), plan.config.confinement.boundary.clone());
        // The stamp is taken first, so that a class which is set meanwhile is not missed.
        let stamp = self.classes.stamp();
        let (stored, earlier) = (self.classes.read().await?, Past::of(past));
        let bound = (stamp, stored.clone());
        plan.config.confinement.made.extend(earlier.made.iter().map(|(_, version)| *version));
        let has_files = settings.builtin_tools
            || plan.verdicts().iter().any(|(tool, _)| !tool.in_process)
            || plan.any_command().is_some();
        if has_files {
            let name = super::made_files::name_of(settings);
            super::made_files::recall(&self.journal, &name, &plan.config.confinement.made).await?;
        }
        let found = tokio::task::spawn_blocking(move || {
            let stored = (boundary.workspace(), stored);
            let places =
                ClassedPlaces::find(&privacy, has_files.then_some(&boundary), stored, &earlier)?;
            Ok((places, earlier))
        });
        let found = found.await.map_err(|error| StoreError::Io(error.to_string()))?;
        let (mut places, earlier) = found.map_err(|fault| job.invalid(fault))?;

        let boundary = &plan.config.confinement.boundary;
        let opened = if has_files {
            let opened =
                places.open_tracked(settings, (boundary, &self.journal), &earlier, &mut redactor);
            Box::pin(opened).await.map_err(|fault| job.invalid(fault))?
        } else {
            Default::default()
        };
        places
            .automatic
            .retain(|it| it.class < Class::Restricted || !is_copy(&it.path, &opened.files));
        redactor.withhold_credentials(!local);
        let classes = places.record(&earlier);
        let is_in_reach = |place: &&Classed| {
            boundary.check(&place.path, Access::Read).is_ok()
                || boundary.roots(Access::Read).any(|root| root.starts_with(&place.path))
        };
        let all = places.all(&plan.config.confinement.boundary);
        let reachable =
            places.chosen.iter().chain(&places.automatic).filter(|it| local && is_in_reach(it));
        let in_reach = reachable.map(|place| place.class).max().unwrap_or_default();
        if local {
            plan.apply_classes(&[], &[], &opened.files, false).map_err(|it| job.invalid(it))?;
        } else {
            let chosen = places.chosen.iter().find(is_in_reach).cloned();
            let own = if has_files { all.of(boundary.workspace()) } else { Class::Standard };
            let automatic: Vec<_> = places.automatic.iter().filter(is_in_reach).cloned().collect();
            check_bound(plan, own, chosen)
                .and_then(|()| {
                    plan.apply_classes(&places.chosen, &automatic, &opened.files, has_files)
                })
                .map_err(|it| job.invalid(it))?;
        }
        if !local && has_files {
            let checked = places.check_git(&settings.privacy, &plan.config.confinement.boundary);
            checked.await.map_err(|fault| job.invalid(fault))?;
        }
        warnings.append(&mut places.warnings);
        instruction_files.append(&mut places.instruction_files);
        let obstacle =
            if settings.servers().any(|it| it.1.url.is_none()) || !settings.plugins.is_empty() {
                Some("the job's servers and plugins were started without that class")
            } else {
                let is_weak = plan.config.confinement.level < SandboxLevel::Full;
                (is_weak && unconfined_tool(plan).is_some())
                    .then_some("only `sandbox.level = \"full\"` can keep commands from it")
            };
        let watcher = StoredClassWatcher {
            stored: if job.hosting.in_cluster {
                self.classes.with_own_folder()
            } else {
                self.classes.clone()
            },
            // In a cluster, a class may have been set since the replica opened.
            bound: if job.hosting.in_cluster { (0, bound.1) } else { bound }.into(),
            boundary: plan.config.confinement.boundary.clone(),
            original: settings.original().map(Into::into),
            is_local: local,
            allows_git_history: settings.privacy.allow_git_history,
            obstacle,
        };
        plan.clearance = Clearance {
            classes: all,
            watcher: has_files.then(|| Arc::new(watcher) as _),
            in_reach,
            credential_files: opened.credentials,
            images: settings.model.is_none() || settings.models().any(|(_, it)| it.images),
            reveal: settings.privacy.reveal.clone(),
            max_request_bytes: settings.privacy.max_request_size,
        };
        Ok(LogPrivacy { redactor, classes })
    }
}

/// A revealed value must stay plain data: the gate has judged a path, a URL or a command without
/// it.
fn check_reveal(rules: &[Reveal], plan: &Plan) -> Result<(), Fault> {
    for (at, Reveal { tool, arguments, .. }) in rules.iter().enumerate() {
        let fault =
            |key: &str, why: String| Err(Fault::new(format!("privacy.reveal[{at}].{key}"), why));
        let Some((manifest, _)) = plan.verdicts().into_iter().find(|(it, _)| it.name == *tool)
        else {
            return fault("tool", format!("the job has no tool named `{tool}`"));
        };
        if builtin::names().any(|it| it == tool) {
            return fault("tool", "must not be a built-in tool".into());
        }
        for name in arguments {
            let probe = serde_json::json!({ name: "" });
            if manifest.input_schema["properties"]
                .as_object()
                .is_some_and(|it| !it.contains_key(name))
            {
                return fault("arguments", format!("`{tool}` has no argument `{name}`"));
            } else if manifest.paths_in(&probe).next().is_some()
                || name.ends_with("url")
                || name == "command"
            {
                return fault("arguments", format!("`{name}` is a path, a URL or a command"));
            }
        }
    }
    Ok(())
}

/// Refuses a job with a cloud model if its workspace is restricted, or its sandbox cannot enforce a
/// class.
fn check_bound(plan: &Plan, workspace: Class, chosen: Option<Classed>) -> Result<(), Fault> {
    if workspace == Class::Restricted {
        let why = "it is restricted, so only a model with `locality = \"local\"` may work in it";
        return Err(Fault::new("workspace", why));
    }
    match (chosen, unconfined_tool(plan)) {
        (Some(Classed { path, class, .. }), Some(tool))
            if plan.config.confinement.level < SandboxLevel::Full =>
        {
            let path = path.display();
            let why = format!(
                "only `full` can keep `{tool}` from {path}, which is {class}; raise it, or deny that tool"
            );
            Err(Fault::new("sandbox.level", why))
        }
        _ => Ok(()),
    }
}

/// The name of a tool or command that only the sandbox can keep from a file, if the job has one.
fn unconfined_tool(plan: &Plan) -> Option<&str> {
    let mut usable = plan.verdicts().into_iter().filter(|(_, it)| it.decision != Decision::Deny);
    let unconfined = usable.find(|(tool, _)| plan.reads_unlisted_files(&tool.name));
    unconfined.map(|(tool, _)| tool.name.as_str()).or(plan.any_command())
}
