//! Looks through a job's folders for the files whose names give them a class.

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirEntry};
use std::io::Read;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary};
use flyball_policies::privacy::{Class, Classed, Naming, sets_environment};
use jiff::Timestamp;

/// Databases in these belong to a program, which would break without them. Only the name counts,
/// since a job could put a marker file anywhere.
#[rustfmt::skip]
const GENERATED: &[&str] = &[
    ".git", ".hg", ".svn", ".jj", "node_modules", "target", "__pycache__", ".venv", "venv", ".tox",
    "site-packages", ".mypy_cache", ".gradle", ".cargo", ".rustup",
];
/// The machine's own programs, which a job may name to run them.
const SYSTEM: &[&str] = &["/usr", "/bin", "/lib", "/etc", "/nix", "/proc", "/sys", "/dev"];
const MAX_COMPOSE_BYTES: u64 = 1 << 20;

/// What tells the files that a job has made from those that it found.
#[derive(Default)]
pub(super) struct Earlier {
    pub(super) classed: Vec<Classed>,
    /// The paths of those.
    pub(super) was_classed: HashSet<PathBuf>,
    /// From the start of each run to the end of its last call.
    pub(super) runs: Vec<(Timestamp, Timestamp)>,
}

impl Earlier {
    /// A compose file counts as the job's if the job gave it its values.
    fn made(&self, path: &Path, naming: Naming) -> bool {
        let time =
            if naming == Naming::Compose { fs::Metadata::modified } else { fs::Metadata::created };
        let born = || Timestamp::try_from(time(&path.metadata().ok()?).ok()?).ok();
        // File times lag the clock by up to a tick.
        let tick = jiff::SignedDuration::from_millis(20);
        !self.runs.is_empty()
            && !self.was_classed.contains(path)
            && born().is_some_and(|born| {
                self.runs
                    .iter()
                    .any(|(start, end)| start.duration_since(born) <= tick && born <= *end)
            })
    }
}

/// The files with an automatic class, and the other names that files in `chosen` have by hard links.
pub(super) fn run(
    boundary: &Boundary,
    chosen: &[Classed],
    earlier: &Earlier,
) -> (Vec<Classed>, Vec<Classed>) {
    let is_named = |path: &Path| boundary.roots(Access::Read).any(|root| root == path);
    let mut automatic = Vec::new();
    let state = boundary.rules().state.as_deref();
    let is_skipped =
        |folder: &Path| Some(folder) == state || GENERATED.iter().any(|it| folder.ends_with(it));
    walk(roots(boundary), is_skipped, |entry| {
        let Some(naming) = Naming::of(&entry.file_name()) else { return };
        let path = entry.path();
        let class = match naming {
            _ if is_named(&path) || earlier.made(&path, naming) => return,
            Naming::Is(class) => class,
            Naming::Compose if may_set_environment(&path) => Class::Sensitive,
            Naming::Compose => return,
        };
        automatic.push(Classed::new(path, class));
    });
    automatic.sort_by(|a, b| a.path.cmp(&b.path));
    automatic.dedup();
    automatic.extend(other_names(boundary, &automatic));
    (automatic, other_names(boundary, chosen))
}

fn roots(boundary: &Boundary) -> Vec<PathBuf> {
    let is_system =
        |root: &Path| root != boundary.workspace() && SYSTEM.iter().any(|it| root.starts_with(it));
    let is_generated =
        |root: &Path| root != boundary.workspace() && GENERATED.iter().any(|it| root.ends_with(it));
    boundary
        .roots(Access::Read)
        .filter(|root| !is_system(root) && !is_generated(root))
        .map(Path::to_owned)
        .collect()
}

fn other_names(boundary: &Boundary, places: &[Classed]) -> Vec<Classed> {
    let mut linked = HashMap::<u64, (u64, Class)>::new();
    for place in places {
        let mut note = |file: std::io::Result<fs::Metadata>| {
            if let Some(file) = file.ok().filter(|it| it.is_file() && it.nlink() > 1) {
                let known = linked.entry(file.ino()).or_insert((file.dev(), place.class));
                known.1 = known.1.max(place.class);
            }
        };
        note(place.path.metadata());
        walk(vec![place.path.clone()], |_| false, |entry| note(entry.metadata()));
    }
    let mut names = Vec::new();
    walk(
        if linked.is_empty() { Vec::new() } else { roots(boundary) },
        |_| false,
        |entry| {
            if let Some(&(device, class)) = linked.get(&entry.ino())
                && entry.metadata().is_ok_and(|file| file.dev() == device)
                && !places.iter().any(|it| it.class >= class && entry.path().starts_with(&it.path))
            {
                names.push(Classed::new(entry.path(), class));
            }
        },
    );
    names.sort_by(|a, b| a.path.cmp(&b.path));
    names
}

/// Visits each regular file under `folders`. What cannot be listed here is hidden from commands too.
fn walk(
    mut folders: Vec<PathBuf>,
    is_skipped: impl Fn(&Path) -> bool,
    mut visit: impl FnMut(&DirEntry),
) {
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_file() => visit(&entry),
                Ok(kind) if kind.is_dir() => {
                    let path = entry.path();
                    let is_skipped =
                        is_skipped(&path) || SYSTEM.iter().any(|it| path.as_os_str() == *it);
                    folders.extend((!is_skipped).then_some(path));
                }
                _ => {}
            }
        }
    }
}

fn may_set_environment(compose: &Path) -> bool {
    let mut text = String::new();
    let read =
        fs::File::open(compose).and_then(|it| it.take(MAX_COMPOSE_BYTES).read_to_string(&mut text));
    !read.is_ok_and(|bytes| (bytes as u64) < MAX_COMPOSE_BYTES) || sets_environment(&text)
}
