//! The result of planning a job.

use flyball_actors::gate::Plan;
use flyball_actors::record::Record;
use flyball_policies::document::Fault;

use super::extensions::Extensions;
use super::notify::Notifier;
use crate::job::hosting::Hosting;
use crate::settings::Settings;

/// A job whose settings have passed their checks.
pub(crate) struct Planned {
    /// The job's settings, with every path resolved.
    pub(crate) settings: Settings,
    pub(crate) plan: Plan,
    pub(crate) extensions: Extensions,
    pub(crate) warnings: Vec<String>,
    /// The secrets that the job is run with. They are redacted from every text.
    pub(crate) keys: Vec<String>,
    pub(crate) hosting: Hosting,
    pub(crate) notifier: Option<Notifier>,
}

impl Planned {
    /// The first record of a new job.
    pub(crate) fn start_record(&self) -> Result<Record, Fault> {
        let Self { settings, plan, hosting, .. } = self;
        Ok(Record::JobStarted {
            name: settings.name.clone(),
            scope: settings.scope.clone(),
            workspace: settings.workspace.clone(),
            key: plan.config.key.clone(),
            settings: settings.to_value()?,
            origin: hosting.origin.clone(),
        })
    }
}
