//! The classes that arise while a job runs: those that a person sets, and those of the files that a person adds.

use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use super::builtin::{GENERATED_FOLDERS, SYSTEM_FOLDERS, is_dependency};
use super::{Access, Boundary, PathRules, Spelling};
use crate::privacy::{Class, Classed, Naming, database_of_journal};

/// The places that were classed after a run began. All boundaries that are made from one set of rules share them.
#[derive(Clone, Debug, Default)]
pub struct LaterClasses(Arc<RwLock<Vec<Place>>>);

#[derive(Debug)]
struct Place {
    classed: Classed,
    /// The path as every spelling but `Exact` folds it.
    folded: PathBuf,
}

impl Place {
    /// Whether this place holds a path that `spelling` has folded.
    fn holds(&self, path: &Path, spelling: Spelling) -> bool {
        path.starts_with(if spelling == Spelling::Exact {
            &self.classed.path
        } else {
            &self.folded
        })
    }
}

impl LaterClasses {
    /// Adds places, which bind each of those boundaries at once.
    pub fn extend(&self, places: impl IntoIterator<Item = Classed>) {
        let places = places.into_iter().map(|classed| Place {
            folded: Spelling::Caseless.fold(&classed.path).into_owned(),
            classed,
        });
        self.0.write().unwrap_or_else(PoisonError::into_inner).extend(places);
    }

    pub(super) fn of(&self, path: &Path, spelling: Spelling) -> Class {
        let places = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let path = spelling.fold(path);
        let above = places.iter().filter(|it| it.holds(&path, spelling));
        above.map(|it| it.classed.class).max().unwrap_or_default()
    }

    /// Copies the places into the lists of `rules`, which are about to leave this process.
    pub(super) fn write_into(&self, rules: &mut PathRules) {
        let spelling = rules.spelling;
        for place in self.0.read().unwrap_or_else(PoisonError::into_inner).iter() {
            let Classed { path, class } = &place.classed;
            rules.tracked.retain(|it| !place.holds(&spelling.fold(it), spelling));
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
    /// The class that a path has from the places that were classed, before the run or during it.
    pub(super) fn listed_class(&self, path: &Path) -> Class {
        self.classes.of(path).max(self.rules.later.of(path, self.rules.spelling))
    }

    /// The class that a path has beyond those that were known as the run began.
    pub(super) fn later_class(&self, path: &Path) -> Class {
        let rules = &*self.rules;
        // SQLite keeps a database's recent rows in a file beside it, which comes and goes.
        let is_tracked = || database_of_journal(path).is_some_and(|it| self.tracked.contains(&it));
        let database = database_of_journal(&rules.spelling.fold(path)).filter(|_| !is_tracked());
        let of_database = database.map(|it| self.listed_class(&it)).unwrap_or_default();
        let class = rules.later.of(path, rules.spelling).max(of_database);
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
