//! Fetches a job's keys and connects its models.

use std::sync::Arc;

use flyball_actors::sandbox::egress::Upstream;
use flyball_policies::document::Fault;

use super::notify::Notifier;
use super::planned::Planned;
use super::planner::Planner;
use crate::door::{Model, ModelTarget};
use crate::driver::{DriverConfig, ModelConfig, Models, OutputLimit};
use crate::error::Error;
use crate::job::Job;
use crate::models::{Locality, ModelSettings, connect};
use crate::settings::Rights;

impl Planner {
    /// Fetches the job's keys, and returns its connected models with the driver's configuration.
    pub(super) fn connect(
        &self,
        job: &Job,
        planned: &mut Planned,
    ) -> Result<(Models, DriverConfig), Error> {
        fetch_rights(planned).map_err(|fault| job.invalid(fault))?;
        let driver = DriverConfig::new(&planned.settings, job.decider.clone(), job.stricter);
        let both = self.models(job, planned).and_then(|models| Ok((models, driver?)));
        both.map_err(|fault| job.invalid(fault))
    }

    fn models(&self, job: &Job, planned: &mut Planned) -> Result<Models, Fault> {
        let Planned { settings, keys, .. } = planned;
        let mut configure =
            |key: &str, model: Option<&ModelSettings>, own: Option<&Arc<dyn Model>>| {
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
                    let why = format!("needs the price of each model; in `{key}`, {advice}");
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
                let output = match own {
                    Some(_) => OutputLimit::Advisory,
                    None if settings.may_raise_output(key) => OutputLimit::Default,
                    None => OutputLimit::Set,
                };
                Ok(ModelConfig::new(to, model, output))
            };
        let mut all = vec![configure("model", settings.model.as_ref(), job.model.as_ref())?];
        for (key, model) in settings.models().skip(usize::from(settings.model.is_some())) {
            all.push(configure(&key, Some(model), None)?);
        }
        let delegated = all.split_off(1 + settings.fallback.len());
        let own: Arc<[_]> = all.into();
        Ok(Models {
            delegated: if delegated.is_empty() { Arc::clone(&own) } else { delegated.into() },
            own,
        })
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
    planned.keys.extend(Upstream::secrets());
    planned.notifier = Notifier::of(&planned.settings, &mut planned.keys)?;
    Ok(())
}
