//! Binds a running job to the classes that a person sets after its start.

use std::fmt;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use flyball_actors::record::ending::Halt;
use flyball_actors::run::{ClassChange, ClassWatcher};
use flyball_policies::boundary::{Access, Boundary};
use flyball_policies::privacy::{Class, Classed, PrivacySettings};
use tokio::sync::Mutex;

use super::stored::StoredClasses;
use super::{ClassedPlaces, Past};

/// Watches the stored classes for one run. A class that is taken back holds until the run ends.
pub(crate) struct StoredClassWatcher {
    pub(crate) stored: StoredClasses,
    /// The stamp of the stored classes that the run is bound to, and those classes.
    pub(crate) bound: Mutex<(u64, Vec<Classed>)>,
    pub(crate) boundary: Boundary,
    /// The folder of which the workspace is a fresh copy.
    pub(crate) original: Option<PathBuf>,
    pub(crate) is_local: bool,
    pub(crate) allows_git_history: bool,
    /// Why this run cannot be kept from a place that it could reach at its start, if it cannot.
    pub(crate) obstacle: Option<&'static str>,
}

impl fmt::Debug for StoredClassWatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StoredClassWatcher")
    }
}

#[async_trait]
impl ClassWatcher for StoredClassWatcher {
    async fn catch_up(&self) -> Result<ClassChange, Halt> {
        let (mut bound, stamp) = (self.bound.lock().await, self.stored.stamp());
        if stamp == bound.0 {
            return Ok(ClassChange::None);
        }
        let mut added = self.stored.read().await.map_err(Halt::failed)?;
        added.retain(|it| !bound.1.contains(it));
        let copied = added.iter().filter_map(|it| self.in_copy(it));
        let change = self.bind(copied.chain(added.iter().cloned()).collect()).await?;
        bound.0 = stamp;
        bound.1.append(&mut added);
        Ok(change)
    }
}

impl StoredClassWatcher {
    /// The place in the fresh copy that stands for `place` in the original.
    fn in_copy(&self, place: &Classed) -> Option<Classed> {
        let original = self.original.as_deref()?;
        let whole = original.starts_with(&place.path).then_some(Path::new(""));
        let rest = whole.or(place.path.strip_prefix(original).ok())?;
        Some(Classed::new(self.boundary.workspace().join(rest), place.class))
    }

    async fn bind(&self, added: Vec<Classed>) -> Result<ClassChange, Halt> {
        let boundary = &self.boundary;
        let touches = |place: &&Classed| {
            let mut roots = boundary.roots(Access::Read);
            roots.any(|root| root.starts_with(&place.path) || place.path.starts_with(root))
        };
        let Some(Classed { path, class, .. }) =
            added.iter().filter(touches).max_by_key(|it| it.class).cloned()
        else {
            // A later command of the job's author may be given more folders than the job has.
            boundary.rules().later.extend(added.into_iter().filter(|_| !self.is_local));
            return Ok(ClassChange::None);
        };
        if self.is_local {
            return Ok(ClassChange::InReach(class));
        }
        let fail = |why: &dyn fmt::Display| {
            Halt::failed(format!(
                "{} has become {class} while the job ran, and {why}",
                path.display()
            ))
        };
        if let Some(obstacle) = self.obstacle {
            return Err(fail(&format!("{obstacle}; resume the job to go on under that class")));
        }
        let walked = boundary.clone();
        // This finds the hard links to the classed files. It walks once for each change, not for each call.
        let found = tokio::task::spawn_blocking(move || {
            let (settings, stored) = (PrivacySettings::default(), (walked.workspace(), added));
            ClassedPlaces::find(&settings, Some(&walked), stored, &Past::default())
        });
        let mut places = found.await.map_err(|it| fail(&it))?.map_err(|it| fail(&it))?;
        let holds_workspace = |it: &Classed| boundary.workspace().starts_with(&it.path);
        if places.chosen.iter().any(|it| it.class == Class::Restricted && holds_workspace(it)) {
            return Err(fail(&"only a local model may work in a restricted workspace"));
        }
        let mut settings = PrivacySettings::default();
        settings.allow_git_history = self.allows_git_history;
        places.check_git(&settings, boundary).await.map_err(|it| fail(&it))?;
        boundary.rules().later.extend(places.chosen);
        Ok(ClassChange::Hidden)
    }
}
