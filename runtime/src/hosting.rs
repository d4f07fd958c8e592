//! What the service, or a worker of a fleet, adds to a job that it runs.

use std::sync::Arc;

use flyball_actors::served::Origin;
use flyball_policies::boundary::Rules;
use flyball_policies::document::Fault;

use crate::settings::Settings;
use crate::telemetry::context::Place;

type Vet = Arc<dyn Fn(&Settings) -> Result<(), Fault> + Send + Sync>;

/// The default changes nothing.
#[derive(Clone, Default)]
pub(crate) struct Hosting {
    /// It is stored with a new job.
    pub(crate) origin: Option<Origin>,
    /// Whether the job is checked and recorded, and then parked rather than run.
    pub(crate) queued: bool,
    /// Whether a resume leaves the job alone if it has been cancelled, or has failed, meanwhile.
    pub(crate) unless_finished: bool,
    /// May refuse the job.
    pub(crate) vet: Option<Vet>,
    /// Whether the job moves between machines. All its runs are then in one trace.
    pub(crate) in_fleet: bool,
    /// Where in a trace it was submitted.
    pub(crate) trace: Option<Place>,
}

impl Hosting {
    /// Has `settings` judged, with the paths that `rules` have resolved them to.
    pub(crate) fn vet(&self, settings: &Settings, rules: &Rules) -> Result<(), Fault> {
        let Some(vet) = &self.vet else { return Ok(()) };
        let (mut settings, caches) = (settings.clone(), settings.caches()?);
        (settings.sandbox.read, settings.sandbox.write) = (rules.read.clone(), rules.write.clone());
        // The job has asked for these by `sandbox.caches`.
        settings.sandbox.write.retain(|root| caches.iter().all(|(_, cache)| cache != root));
        vet(&settings)
    }
}
