//! The classes that arise while a job runs: those that a person sets, and those of the files that a person adds.

use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use super::builtin::{GENERATED_FOLDERS, SYSTEM_FOLDERS, is_dependency};
use super::{Access, Boundary, PathRules};
use crate::privacy::{Class, Classed, Naming, database_of_journal};

/// The places that were classed after a run began. All boundaries that are made from one set of rules share them.
#[derive(Clone, Debug, Default)]
pub struct LaterClasses(Arc<RwLock<Vec<Classed>>>);

impl LaterClasses {
    /// Adds places, which bind each of those boundaries at once.
    pub fn extend(&self, places: impl IntoIterator<Item = Classed>) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).extend(places);
    }

    pub(super) fn of(&self, path: &Path) -> Class {
        let places = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let above = places.iter().filter(|it| path.starts_with(&it.path));
        above.map(|it| it.class).max().unwrap_or_default()
    }

    /// Copies the places into the lists of `rules`, which are about to leave this process.
    pub(super) fn write_into(&self, rules: &mut PathRules) {
        for Classed { path, class } in self.0.read().unwrap_or_else(PoisonError::into_inner).iter()
        {
            rules.tracked.retain(|it| !it.starts_with(path));
            match class {
                Class::Standard => {}
                Class::Sensitive => rules.names_only.push(path.clone()),
                Class::Restricted => rules.restricted.push(path.clone()),
            }
        }
    }
}

/// These change during a run, so they are no part of what makes two sets of rules equal.
impl PartialEq for LaterClasses {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for LaterClasses {}

impl Boundary {
    /// The class that a path has beyond those that were known as the run began.
    pub(super) fn later_class(&self, path: &Path) -> Class {
        let rules = &*self.rules;
        // SQLite keeps a database's recent rows in a file beside it, which comes and goes.
        let database = database_of_journal(path).filter(|it| !self.tracked.contains(it));
        let of_database =
            database.map(|it| self.classes.of(&it).max(rules.later.of(&it))).unwrap_or_default();
        let class = rules.later.of(path).max(of_database);
        if self.is_added_database(path) { class.max(Class::Sensitive) } else { class }
    }

    /// Whether this is a database that the job did not make.
    pub(super) fn is_added_database(&self, path: &Path) -> bool {
        self.has_database_name(path) && !self.rules.own.contains(path, &self.rules.tracked)
    }

    /// Whether this entry is a sensitive database by its name and place, unless the job made it.
    pub(super) fn has_database_name(&self, path: &Path) -> bool {
        let is_generated = |it: &Path| GENERATED_FOLDERS.iter().any(|name| it.ends_with(name));
        let is_searched = |root: &Path| {
            let is_exempt =
                is_generated(root) || SYSTEM_FOLDERS.iter().any(|it| root.starts_with(it));
            (root == self.workspace() || !is_exempt)
                && path.strip_prefix(root).is_ok_and(|rest| !rest.ancestors().any(is_generated))
        };
        let is_named = |root: &Path| {
            root != self.workspace()
                && (root == path || (path.starts_with(root) && self.is_sensitive(root)))
        };
        self.rules.classes_databases
            && path.file_name().is_some_and(Naming::is_database)
            && !self.tracked.contains(path)
            && self.roots(Access::Read).any(is_searched)
            && !self.roots(Access::Read).any(is_named)
            && !is_dependency(path.strip_prefix(self.workspace()).unwrap_or(path))
    }
}
