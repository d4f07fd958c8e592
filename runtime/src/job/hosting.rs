//! What the service, or a cluster's worker, adds to a job that it runs.

use std::sync::Arc;

use flyball_actors::record::service::JobOrigin;
use flyball_policies::boundary::PathRules;
use flyball_policies::document::Fault;

use crate::settings::Settings;
use crate::telemetry::context::TracePosition;

type Vet = Arc<dyn Fn(&Settings) -> Result<(), Fault> + Send + Sync>;

/// A host's additions to a job. The default adds nothing.
#[derive(Clone, Default)]
pub(crate) struct Hosting {
    /// Where the job came from. This is stored with a new job.
    pub(crate) origin: Option<JobOrigin>,
    /// Whether the job is checked and recorded, and then parked rather than run.
    pub(crate) queued: bool,
    /// Whether a resume leaves the job alone if it has been cancelled, or has failed, meanwhile.
    pub(crate) unless_finished: bool,
    /// The host's check of the settings, which may refuse the job.
    pub(crate) vet: Option<Vet>,
    /// Whether the job moves between machines. All its runs are then in one trace.
    pub(crate) in_cluster: bool,
    /// The position in a trace at which the job was submitted.
    pub(crate) trace: Option<TracePosition>,
}

impl Hosting {
    /// Closes a repository outside the workspace, unless the job could have asked to write there.
    pub(crate) fn limit_repository(&self, settings: &Settings, rules: &mut PathRules) {
        let mut asking = rules.clone();
        asking.write.extend(rules.repository.clone());
        rules.repository.take_if(|_| self.vet(settings, &asking).is_err());
    }

    /// Runs the host's check on `settings`, with the paths that `rules` have resolved them to.
    pub(crate) fn vet(&self, settings: &Settings, rules: &PathRules) -> Result<(), Fault> {
        let Some(vet) = &self.vet else { return Ok(()) };
        let (mut settings, caches) = (settings.clone(), settings.caches()?);
        (settings.sandbox.read, settings.sandbox.write) = (rules.read.clone(), rules.write.clone());
        // The cache folders are judged as `sandbox.caches`, and not as `sandbox.write`.
        settings.sandbox.write.retain(|root| caches.iter().all(|(_, cache)| cache != root));
        vet(&settings)
    }
}
