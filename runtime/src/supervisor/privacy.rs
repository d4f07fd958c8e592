//! Binds a run to its privacy classes and its redactor, and reads what is stored of both.

use std::path::Path;

use flyball_actors::gate::Plan;
use flyball_actors::journal::{Fact, Transmission};
use flyball_actors::record::Record;
use flyball_actors::run::Clearance;
use flyball_actors::store::StoreError;
use flyball_policies::boundary::Access;
use flyball_policies::document::Fault;
use flyball_policies::isolation::Level;
use flyball_policies::privacy::{Class, Classed, Redactor, Reveal};
use flyball_policies::verdict::Decision;

use super::Supervisor;
use super::plan::Planned;
use crate::classes::{Past, Places};
use crate::error::Error;
use crate::job::Job;
use crate::settings::paths;
use crate::tools::builtin;

/// What a run's log must be given before its first record, and what it must hold after that.
pub(super) struct Protection {
    pub(super) redactor: Redactor,
    pub(super) classes: Option<Record>,
}

impl Supervisor {
    /// Gives a folder or file a class in every job that starts or resumes from now on.
    ///
    /// `Standard` takes back an earlier one. A stricter class from a folder above, or from a job, still wins.
    pub async fn set_class(
        &self,
        folder: impl AsRef<Path>,
        class: Class,
    ) -> Result<Classed, Error> {
        let path = paths::real(Path::new("."), folder.as_ref(), "")?;
        if path.to_str().is_none() {
            return Err(
                Fault::new("", format!("the name of {} is not UTF-8", path.display())).into()
            );
        } else if class != Class::Standard && !path.exists() {
            return Err(Fault::new("", format!("{} does not exist", path.display())).into());
        }
        let folder = Classed::new(path, class);
        self.journal().set_class(folder.clone()).await?;
        Ok(folder)
    }

    /// The folders that [`set_class`](Self::set_class) has given a class.
    pub async fn classes(&self) -> Result<Vec<Classed>, Error> {
        Ok(self.journal().classes().await?)
    }

    /// Every request to a model, of one job or of all, oldest first.
    pub async fn transmissions(&self, job: Option<&str>) -> Result<Vec<Transmission>, Error> {
        if let Some(id) = job {
            self.journal().job(id).await?.ok_or_else(|| Error::NoSuchJob(id.into()))?;
        }
        Ok(self.journal().transmissions(job).await?)
    }

    /// Takes from the job's tools what its model may not see. Its keys must have been fetched.
    pub(super) async fn protect(
        &self,
        job: &Job,
        planned: &mut Planned,
        past: &[Fact],
    ) -> Result<Protection, Error> {
        let Planned { settings, plan, warnings, keys, .. } = planned;
        let redactor =
            Redactor::new(&settings.privacy, keys).map_err(|fault| job.invalid(fault))?;
        check_reveal(&settings.privacy.reveal, plan).map_err(|fault| job.invalid(fault))?;
        let local = settings.is_local();
        let (privacy, boundary) =
            (settings.privacy.clone(), plan.terms.confinement.boundary.clone());
        let (stored, earlier) = (self.journal().classes().await?, Past::of(past));
        let has_files = settings.builtin_tools
            || plan.verdicts().iter().any(|(tool, _)| !tool.in_process)
            || plan.any_command().is_some();
        let found = tokio::task::spawn_blocking(move || {
            let stored = (boundary.workspace(), stored);
            let places = Places::find(&privacy, has_files.then_some(&boundary), stored, &earlier)?;
            Ok((places.record(&earlier), places))
        });
        let found = found.await.map_err(|error| StoreError::Io(error.to_string()))?;
        let (classes, mut places) = found.map_err(|fault| job.invalid(fault))?;

        let boundary = &plan.terms.confinement.boundary;
        let is_in_reach = |place: &&Classed| {
            boundary.check(&place.path, Access::Read).is_ok()
                || boundary.roots(Access::Read).any(|root| root.starts_with(&place.path))
        };
        let all = places.all();
        let reachable =
            places.chosen.iter().chain(&places.automatic).filter(|it| local && is_in_reach(it));
        let in_reach = reachable.map(|place| place.class).max().unwrap_or_default();
        if !local {
            let chosen = places.chosen.iter().find(is_in_reach).cloned();
            let own = if has_files { all.of(boundary.workspace()) } else { Class::Standard };
            let hidden = places.chosen.iter().chain(places.automatic.iter().filter(is_in_reach));
            let hidden: Vec<_> = hidden.cloned().collect();
            check_bound(plan, own, chosen)
                .and_then(|()| plan.hide(&hidden))
                .map_err(|it| job.invalid(it))?;
        }
        if !local && has_files {
            let checked = places.check_git(&settings.privacy, &plan.terms.confinement.boundary);
            checked.await.map_err(|fault| job.invalid(fault))?;
        }
        warnings.append(&mut places.warnings);
        plan.clearance = Clearance {
            classes: all,
            in_reach,
            images: settings.model.is_none() || settings.models().any(|(_, it)| it.images),
            reveal: settings.privacy.reveal.clone(),
            max_request_bytes: settings.privacy.max_request_size,
        };
        Ok(Protection { redactor, classes })
    }
}

/// A revealed value must stay plain data: the gate has judged a path, a URL or a command without it.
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

/// Refuses a cloud job that its classes would leave nothing to, or could not bind.
fn check_bound(plan: &Plan, workspace: Class, chosen: Option<Classed>) -> Result<(), Fault> {
    if workspace == Class::Restricted {
        let why = "it is restricted, so only a model with `locality = \"local\"` may work in it";
        return Err(Fault::new("workspace", why));
    }
    let verdicts = plan.verdicts();
    let mut usable = verdicts.iter().filter(|(_, verdict)| verdict.decision != Decision::Deny);
    let roaming = usable.find(|(tool, _)| plan.roams(&tool.name));
    match (chosen, roaming.map(|(tool, _)| tool.name.as_str()).or(plan.any_command())) {
        (Some(Classed { path, class, .. }), Some(tool))
            if plan.terms.confinement.level < Level::Full =>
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
