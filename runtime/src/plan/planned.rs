//! The result of planning a job.

use std::path::PathBuf;

use flyball_actors::gate::Plan;
use flyball_actors::record::Record;
use flyball_actors::record::briefing::Briefing;
use flyball_policies::document::Fault;
use flyball_policies::privacy::Class;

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
    /// The files in the job's folders that have the name of a project's instructions.
    pub(super) instruction_files: Vec<PathBuf>,
    pub(super) briefing: Option<Briefing>,
}

impl Planned {
    /// The records of what a new job's model is told, and of the privacy class of that.
    pub(crate) fn briefing_records(&self) -> Vec<Record> {
        let Some(briefing) = &self.briefing else { return Vec::new() };
        let class = briefing.files().map(|(file, _)| self.plan.clearance.classes.of(file)).max();
        let read =
            class.filter(|it| *it > Class::Standard).map(|class| Record::ClassedRead { class });
        read.into_iter().chain([Record::ModelBriefed(Box::new(briefing.clone()))]).collect()
    }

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
