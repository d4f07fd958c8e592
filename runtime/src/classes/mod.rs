//! The privacy classes of one run: those that the user set, and those that follow from names.

mod git;
mod survey;

use std::path::{Path, PathBuf};

use flyball_actors::journal::Fact;
use flyball_actors::record::Record;
use flyball_policies::boundary::{Access, Boundary};
use flyball_policies::document::Fault;
use flyball_policies::privacy::{Class, Classed, Classes, PrivacySettings};

use self::survey::Earlier;
use crate::settings::paths;

/// The classed places that a job's tools could otherwise reach.
pub(crate) struct Places {
    /// Those that the user classed, in the job or for all jobs.
    pub(crate) chosen: Vec<Classed>,
    pub(crate) automatic: Vec<Classed>,
    /// Each of the job's own entries that passes through a link, with where it leads or once led.
    resolved: Vec<(PathBuf, PathBuf)>,
    pub(crate) warnings: Vec<String>,
}

impl Places {
    /// Walks the job's folders, if it has tools that could use them, and so may block for a while.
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
            warnings: Vec::new(),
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
            let (automatic, links) = survey::run(boundary, &near, &earlier.survey);
            places.automatic = automatic;
            places.chosen.extend(links);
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
        // A job can change a link, so where one has led stays classed.
        let before = earlier.resolved.iter().filter(|(given, led)| given == entry && *led != real);
        for path in before.map(|(_, led)| led.clone()).chain([real.clone()]) {
            if path != workspace.join(entry) {
                self.resolved.push((entry.to_owned(), path.clone()));
            }
            self.chosen.push(Classed::new(path, class));
        }
        Ok(())
    }

    pub(crate) fn all(&self) -> Classes {
        self.chosen.iter().chain(&self.automatic).cloned().collect()
    }

    /// What a later run must know of this one, unless the journal says so already.
    pub(crate) fn record(&self, earlier: &Past) -> Option<Record> {
        (self.automatic != earlier.survey.classed || self.resolved != earlier.resolved).then(|| {
            Record::ClassesFound {
                automatic: self.automatic.clone(),
                resolved: self.resolved.clone(),
            }
        })
    }

    /// Refuses a cloud job that could read a classed folder out of git's history.
    pub(crate) async fn check_git(
        &mut self,
        settings: &PrivacySettings,
        boundary: &Boundary,
    ) -> Result<(), Fault> {
        let advice = "add `.git` to `sandbox.deny`";
        if let Some(copy) = git::first_copy(boundary, &self.chosen, git::Depth::History).await {
            if !settings.allow_git_history {
                let accept = "or accept that with `privacy.allow_git_history = true`";
                return Err(Fault::new("privacy", format!("{copy}; {advice}, {accept}")));
            }
            self.warnings.push(format!("{copy}; the job accepts that"));
        } else if let Some(copy) =
            git::first_copy(boundary, &self.automatic, git::Depth::Index).await
        {
            self.warnings.push(format!("{copy}; to prevent that, {advice}"));
        }
        Ok(())
    }
}

/// What a job's earlier runs have left of their classes.
#[derive(Default)]
pub(crate) struct Past {
    survey: Earlier,
    resolved: Vec<(PathBuf, PathBuf)>,
}

impl Past {
    /// The automatic classes of the last run that the boundary does not keep by itself.
    pub(crate) fn automatic(self) -> impl Iterator<Item = Classed> {
        self.survey.classed.into_iter().filter(|place| place.class == Class::Sensitive)
    }

    pub(crate) fn of(past: &[Fact]) -> Self {
        let mut found = Self::default();
        for Fact { time, record } in past {
            match (record, found.survey.runs.last_mut()) {
                (Record::JobStarted { .. } | Record::JobResumed { .. }, _) => {
                    found.survey.runs.push((*time, *time))
                }
                (Record::ClassesFound { automatic, resolved }, _) => {
                    (found.survey.classed, found.resolved) = (automatic.clone(), resolved.clone());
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
