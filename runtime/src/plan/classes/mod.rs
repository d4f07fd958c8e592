//! Finds the privacy classes of one run: those that the user set, and those that follow from files' names. It
//! also teaches the door the content of the credential files that stay open.
//!
//! This folder only reads the disk and git. It must not enforce a class: the boundary and the door do that.

mod denied;
mod git;
pub(crate) mod given;
mod history;
pub(crate) mod near_miss;
mod opening;
mod repository;
mod role;
mod setup_finish;
pub(crate) mod stored;
mod survey;
mod tracked;
mod vocabulary;
mod walk;
pub(crate) mod watcher;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use flyball_actors::journal::TimedRecord;
use flyball_actors::record::Record;
use flyball_actors::record::notice::{FileVersion, Notice};
use flyball_policies::boundary::{Access, Boundary};
use flyball_policies::document::Fault;
use flyball_policies::privacy::{Class, Classed, Classes, PrivacySettings, Tracked};

use self::repository::RepositoryReader;
use self::role::FileRole;
use self::survey::Earlier;
pub(crate) use self::walk::INSTRUCTION_NAMES;
use crate::settings::paths;

/// The classed places that a job's tools could otherwise reach.
pub(crate) struct ClassedPlaces {
    /// The places that the user classed, in the job or for all jobs.
    pub(crate) chosen: Vec<Classed>,
    pub(crate) automatic: Vec<Classed>,
    /// Each of the job's own entries that passes through a link, with where it leads or once led.
    resolved: Vec<(PathBuf, PathBuf)>,
    /// The files with ordinary names that a link with a credential's name leads to, or once led to.
    link_targets: BTreeSet<PathBuf>,
    /// The files that such links lead to in the system's folders. Commands need those, so they stay open.
    system_targets: Vec<PathBuf>,
    repositories: Vec<RepositoryReader>,
    /// The files that were in `HEAD` when the job first started.
    tracked: Tracked,
    pub(crate) warnings: Vec<String>,
    /// The files with the name of a project's instructions that the same walk has met.
    pub(crate) instruction_files: Vec<PathBuf>,
}

impl ClassedPlaces {
    /// Finds the classed places. Given a `boundary`, it walks the job's folders, and so may block for a while.
    pub(crate) fn find(
        settings: &PrivacySettings,
        boundary: Option<&Boundary>,
        (workspace, stored): (&Path, Vec<Classed>),
        earlier: &Past,
    ) -> Result<Self, Fault> {
        let mut places = Self {
            chosen: stored,
            automatic: Vec::new(),
            resolved: Vec::new(),
            link_targets: BTreeSet::new(),
            system_targets: Vec::new(),
            repositories: Vec::new(),
            tracked: earlier.tracked.clone(),
            warnings: Vec::new(),
            instruction_files: Vec::new(),
        };
        for (class, entries) in
            [(Class::Sensitive, &settings.sensitive), (Class::Restricted, &settings.restricted)]
        {
            entries.iter().try_for_each(|entry| places.choose(workspace, entry, class, earlier))?;
        }
        if let Some(boundary) = boundary {
            let touches = |place: &Classed| {
                let mut roots = boundary.roots(Access::Read);
                roots.any(|root| root.starts_with(&place.path) || place.path.starts_with(root))
            };
            let near: Vec<_> =
                places.chosen.iter().filter(|place| touches(place)).cloned().collect();
            let found = survey::run(boundary, &near, &earlier.survey);
            (places.automatic, places.repositories) = (found.automatic, found.repositories);
            places.chosen.extend(found.links);
            places.instruction_files = found.instruction_files;
            (places.link_targets, places.system_targets) =
                (found.link_targets, found.system_targets);
            // Only a link can have put a file with an ordinary name on the list of tracked files.
            let is_ordinary = |it: &&PathBuf| FileRole::of(boundary, Path::new("/"), it).is_none();
            places.link_targets.extend(earlier.tracked.0.iter().filter(is_ordinary).cloned());
        }
        Ok(places)
    }

    fn choose(
        &mut self,
        workspace: &Path,
        entry: &Path,
        class: Class,
        earlier: &Past,
    ) -> Result<(), Fault> {
        let key = format!("privacy.{class}");
        let real = paths::real(workspace, entry, &key)?;
        if !real.exists() {
            let name = entry.to_string_lossy();
            if name.contains(['*', '?']) {
                return Err(Fault::new(
                    key,
                    format!("`{name}` must be a folder or file, not a pattern"),
                ));
            }
            self.warnings.push(format!("{key}: `{name}` does not exist"));
        }
        // A job can change a link, so every place that the link has led to stays classed.
        let before = earlier.resolved.iter().filter(|(given, led)| given == entry && *led != real);
        for path in before.map(|(_, led)| led.clone()).chain([real.clone()]) {
            if path != workspace.join(entry) {
                self.resolved.push((entry.to_owned(), path.clone()));
            }
            self.chosen.push(Classed::new(path, class));
        }
        Ok(())
    }

    pub(crate) fn all(&self, boundary: &Boundary) -> Classes {
        Classes::new(boundary.rules().spelling, self.chosen.iter().chain(&self.automatic).cloned())
    }

    /// The record of what a later run must know of these classes. `None` if the journal has that already.
    pub(crate) fn record(&self, earlier: &Past) -> Option<Record> {
        let is_known = self.automatic == earlier.survey.classed
            && self.resolved == earlier.resolved
            && self.tracked == earlier.tracked;
        (!is_known).then(|| Record::ClassesFound {
            automatic: self.automatic.clone(),
            resolved: self.resolved.clone(),
            tracked: self.tracked.clone(),
        })
    }

    /// Refuses a cloud job that could read a classed folder out of git's history.
    pub(crate) async fn check_git(
        &mut self,
        settings: &PrivacySettings,
        boundary: &Boundary,
    ) -> Result<(), Fault> {
        match git::first_copy(boundary, &self.chosen).await {
            Some(copy) => self.accept_history(settings, &copy),
            None => Ok(()),
        }
    }

    /// Refuses a job for this `risk` in git's history, unless it allows that.
    fn accept_history(&mut self, settings: &PrivacySettings, risk: &str) -> Result<(), Fault> {
        if !settings.allow_git_history {
            let advice = "add `.git` to `sandbox.deny`, or accept that with `privacy.allow_git_history = true`";
            return Err(Fault::new("privacy", format!("{risk}; {advice}")));
        }
        self.warnings.push(format!("{risk}; the job accepts that"));
        Ok(())
    }
}

/// What the journal says of the classes of a job's earlier runs.
#[derive(Default)]
pub(crate) struct Past {
    survey: Earlier,
    resolved: Vec<(PathBuf, PathBuf)>,
    /// The tracked files. The list is empty for a job that an earlier release started, so that its credential
    /// files stay closed.
    tracked: Tracked,
    /// The credential files that the job has made.
    pub(crate) made: Vec<(PathBuf, FileVersion)>,
}

impl Past {
    /// The automatic `sensitive` classes of the last run, which the boundary cannot tell from names alone.
    pub(crate) fn automatic(&self) -> Vec<Classed> {
        self.survey.classed.iter().filter(|it| it.class == Class::Sensitive).cloned().collect()
    }

    /// The files that were in `HEAD` when the job first started, and that the last run did not close.
    pub(crate) fn tracked(&self) -> Vec<PathBuf> {
        let classes: Classes = self.survey.classed.iter().cloned().collect();
        self.tracked.0.iter().filter(|it| classes.of(it) < Class::Restricted).cloned().collect()
    }

    pub(crate) fn of(past: &[TimedRecord]) -> Self {
        let mut found = Self::default();
        for TimedRecord { time, record } in past {
            match (record, found.survey.runs.last_mut()) {
                (Record::JobStarted { .. } | Record::JobResumed { .. }, _) => {
                    found.survey.runs.push((*time, *time))
                }
                (Record::ClassesFound { automatic, resolved, tracked }, _) => {
                    found.tracked.clone_from(tracked);
                    (found.survey.classed, found.resolved) = (automatic.clone(), resolved.clone());
                }
                (Record::SandboxNoticed(Notice::CredentialMade { path, version }), _) => {
                    found.made.push((path.into(), *version));
                }
                (Record::CallFinished { result, .. }, Some((_, end)))
                    if result.provenance.is_some() =>
                {
                    *end = *time
                }
                _ => {}
            }
        }
        found.survey.was_classed = found.survey.classed.iter().map(|it| it.path.clone()).collect();
        found
    }
}
