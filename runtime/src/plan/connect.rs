//! Fetches a job's keys and connects its models.

use std::collections::BTreeMap;
use std::sync::Arc;

use flyball_actors::sandbox::egress::Upstream;
use flyball_policies::document::Fault;

use super::notify::Notifier;
use super::planned::Planned;
use super::planner::Planner;
use crate::door::{Model, ModelTarget};
use crate::driver::{DriverConfig, Loaded, ModelConfig, Models};
use crate::error::Error;
use crate::job::Job;
use crate::models::{Catalogue, Locality, ModelSettings, connect};
use crate::settings::{Rights, Settings};

impl Planner {
    /// Fetches the job's keys, and returns its connected models with the driver's configuration.
    pub(super) fn connect(
        &self,
        job: &Job,
        planned: &mut Planned,
    ) -> Result<(Models, DriverConfig), Error> {
        if let Some(part) = job.missing_part() {
            return Err(Error::Unfit(format!(
                "the job has had a program's {part}; go on from that program, or set `needs=[]` to go on without"
            )));
        }
        fetch_rights(planned).map_err(|fault| job.invalid(fault))?;
        let driver = DriverConfig::new(&planned.settings, job.decider.clone(), job.stricter);
        let both = self.models(job, planned).and_then(|models| Ok((models, driver?)));
        both.map_err(|fault| job.invalid(fault))
    }

    /// The job's settings, with the catalogue's limits and prices where it gives none. A program's own model has
    /// only what the job gives.
    fn with_catalogue(&self, job: &Job, planned: &Planned) -> Result<Settings, Fault> {
        let (mut settings, catalogue) = (planned.settings.clone(), self.catalogue()?);
        let tables = planned.settings.models().map(|(table, _)| table);
        for (table, model) in tables.zip(settings.models_mut()) {
            let is_plugged = |name: &String| table == format!("agent.{name}.model");
            if !((table == "model" && job.model.is_some())
                || job.agent_models.keys().any(is_plugged))
            {
                *model = model.effective(&catalogue, planned.settings.unset_limits(&table));
            }
        }
        if settings.cost_limit().is_some() {
            // A ceiling's lowest prices hold for those from the catalogue too, since a client chooses the name.
            job.hosting.vet(&settings, planned.plan.config.confinement.boundary.rules())?;
        }
        Ok(settings)
    }

    pub(crate) fn catalogue(&self) -> Result<Catalogue, Fault> {
        Catalogue::of(self.classes.other.as_deref().unwrap_or(self.folder()))
            .map_err(|why| Fault::new("model", why))
    }

    fn models(&self, job: &Job, planned: &mut Planned) -> Result<Models, Fault> {
        let settings = &self.with_catalogue(job, planned)?;
        let (offered, keys) =
            (Loaded::default().offered(planned.plan.usable()).len(), &mut planned.keys);
        planned.warnings.extend(settings.models().flat_map(|(table, it)| it.warnings(&table)));
        let mut configure = |key: &str,
                             model: Option<&ModelSettings>,
                             own: Option<&Arc<dyn Model>>| {
            if let Some(most) =
                model.and_then(ModelSettings::max_tools).filter(|most| offered > *most)
            {
                let advice = "name fewer in `policy.allow_tools`, or in a server's `tools`";
                return Err(Fault::new(
                    key,
                    format!(
                        "it takes at most {most} tools, and the job offers {offered}; {advice}"
                    ),
                ));
            }
            let (connected, provider) = match (own, model) {
                (Some(own), _) => (Arc::clone(own), "custom"),
                (None, Some(model)) => {
                    let connected = connect(model, &self.http);
                    let connected =
                        connected.map_err(|it| Fault::new(it.key, it.message).within(key))?;
                    keys.extend(connected.secrets);
                    (connected.model, model.provider.as_str())
                }
                (None, None) => {
                    let advice = "give it a `[model]` table with a `provider` and a `name`";
                    return Err(Fault::new(key, format!("the job has none; {advice}")));
                }
            };
            if let Some(limit) = settings.cost_limit()
                && model.is_none_or(|it| it.price.is_none())
            {
                let advice =
                    "give `price = { input = ..., output = ... }` in dollars a million tokens";
                let why = format!(
                    "needs the price of each model, and the catalogue lacks one; in `{key}`, {advice}"
                );
                return Err(Fault::new(limit, why));
            }
            let to = ModelTarget {
                model: connected,
                provider: provider.into(),
                endpoint: model.map(|it| it.endpoint().into()).unwrap_or_default(),
                name: model.map(|it| it.name.clone()).unwrap_or_default(),
                local: model.is_some_and(|it| it.locality == Locality::Local),
                images: model.is_none_or(|it| it.images),
            };
            Ok(ModelConfig::new(to, model, own.is_some()))
        };
        let mut all = vec![configure("model", settings.model.as_ref(), job.model.as_ref())?];
        for (at, model) in settings.fallback.iter().enumerate() {
            all.push(configure(&format!("fallback[{at}]"), Some(model), None)?);
        }
        let (own, mut agents): (Arc<[_]>, _) = (all.into(), BTreeMap::new());
        let delegated =
            settings.delegate.model.as_ref().map(|it| configure("delegate.model", Some(it), None));
        let delegated = delegated.transpose()?.map_or_else(|| Arc::clone(&own), |it| [it].into());
        if let Some(name) = job.agent_models.keys().find(|it| !settings.agent.contains_key(*it)) {
            return Err(Fault::new(
                format!("agent.{name}"),
                "is given a model, but the job has no such agent",
            ));
        }
        for (name, agent) in &settings.agent {
            let models = match (agent.model.as_ref(), job.agent_models.get(name)) {
                (None, None) => Arc::clone(&own),
                (model, plugged) => {
                    [configure(&format!("agent.{name}.model"), model, plugged)?].into()
                }
            };
            agents.insert(name.clone(), models);
        }
        Ok(Models { own, delegated, agents })
    }
}

/// Fetches the secrets of the author's commands and notices now, so that a missing token fails
/// the job before its work and not at the final push.
fn fetch_rights(planned: &mut Planned) -> Result<(), Fault> {
    for (table, at, command) in planned.settings.setup_and_finish() {
        let secrets =
            Rights::new(&command.env, &command.allowed_domains).and_then(|it| it.secrets());
        planned.keys.extend(secrets.map_err(|fault| fault.within(&format!("{table}[{at}]")))?);
    }
    for (at, hook) in planned.settings.hook.iter().enumerate() {
        let secrets = Rights::new(&hook.env, &hook.allowed_domains).and_then(|it| it.secrets());
        planned.keys.extend(secrets.map_err(|fault| fault.within(&format!("hook[{at}]")))?);
    }
    planned.keys.extend(Upstream::secrets());
    planned.notifier = Notifier::of(&planned.settings, &mut planned.keys)?;
    Ok(())
}
