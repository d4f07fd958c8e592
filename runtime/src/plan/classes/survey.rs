//! Looks through a job's folders for the files whose names give them a class, and for repositories.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use flyball_actors::os::{Kind, Resolve, Stat, inode_of};
use flyball_policies::boundary::{
    Access, Boundary, GENERATED_FOLDERS, SYSTEM_FOLDERS, is_dependency,
};
use flyball_policies::privacy::{Class, Classed, Naming, holds_secret, is_template};
use jiff::Timestamp;

use super::repository::RepositoryReader;
use super::role::is_named;
use super::walk::{INSTRUCTION_NAMES, notable_entries, walk};

/// Cargo and Go keep their clones of published packages in these.
const PACKAGE_CLONES: &[&str] = &["git/db", "cache/vcs"];
const MAX_COMPOSE_BYTES: u64 = 1 << 20;

/// What is known of a job's earlier runs, which tells the files that it made from those that it found.
#[derive(Default)]
pub(super) struct Earlier {
    pub(super) classed: Vec<Classed>,
    /// The paths in `classed`, for quick look-up.
    pub(super) was_classed: HashSet<PathBuf>,
    /// The time span of each run, from its start to the end of its last call.
    pub(super) runs: Vec<(Timestamp, Timestamp)>,
}

impl Earlier {
    /// Whether the job made this entry. A compose file counts as the job's if the job was the last to change it.
    fn made(&self, path: &Path, is_compose: bool) -> bool {
        let time = if is_compose { fs::Metadata::modified } else { fs::Metadata::created };
        let born = || Timestamp::try_from(time(&path.symlink_metadata().ok()?).ok()?).ok();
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

/// What a walk of the job's folders finds.
pub(super) struct SurveyResult {
    /// The files with an automatic class, whether or not they are tracked.
    pub(super) automatic: Vec<Classed>,
    /// The hard links to the files that the user classed.
    pub(super) links: Vec<Classed>,
    /// The files in `automatic` that are credentials because a link with a credential's name leads to them.
    pub(super) link_targets: BTreeSet<PathBuf>,
    /// The files that such links lead to in the system's folders, which every command can read.
    pub(super) system_targets: Vec<PathBuf>,
    pub(super) repositories: Vec<RepositoryReader>,
    pub(super) instruction_files: Vec<PathBuf>,
}

pub(super) fn run(boundary: &Boundary, chosen: &[Classed], earlier: &Earlier) -> SurveyResult {
    let (mut automatic, mut repositories) = (Vec::new(), Vec::new());
    let state = boundary.rules().state.as_deref();
    let is_entered = |folder: &Path, name: &OsStr| {
        !GENERATED_FOLDERS.iter().any(|it| name == *it) && Some(folder) != state
    };
    let (mut targets, mut instruction_files) = (BTreeSet::new(), Vec::new());
    for (path, kind) in notable_entries(roots(boundary), is_entered) {
        if INSTRUCTION_NAMES.iter().any(|name| path.ends_with(name)) {
            instruction_files.push(path.clone());
        }
        if kind.is_symlink() {
            targets.extend(credentials_behind(boundary, &path, earlier));
        } else if path.ends_with(".git") {
            repositories.extend(path.parent().and_then(RepositoryReader::checked_out_at));
        } else if kind.is_file() && path.ends_with("HEAD") {
            repositories.extend(path.parent().and_then(RepositoryReader::bare_at));
        } else if kind.is_file()
            && let Some(class) = class_of(boundary, &path, earlier)
        {
            automatic.push(Classed::new(path, class));
        }
    }
    // A job can change or remove a link, so a file that one has led to stays closed.
    let closed = earlier.classed.iter().filter(|it| it.class == Class::Restricted);
    targets.extend(closed.map(|it| it.path.clone()).filter(|it| it.is_file()));
    targets.retain(|it| !is_named(boundary, it));
    let (mut link_targets, outside): (BTreeSet<_>, BTreeSet<_>) = targets
        .into_iter()
        .partition(|it| boundary.roots(Access::Read).any(|root| it.starts_with(root)));
    link_targets.retain(|it| !boundary.has_credential_name(it) && !is_package(boundary, it));
    let system_targets = outside.into_iter().filter(|it| is_open_system_file(it)).collect();
    automatic.extend(link_targets.iter().map(|it| Classed::new(it, Class::Restricted)));
    automatic.sort_by(|a, b| (&a.path, b.class).cmp(&(&b.path, a.class)));
    automatic.dedup_by(|a, b| a.path == b.path);
    let links = other_names(boundary, &automatic);
    automatic.extend(links.into_iter().filter(|it| !is_named(boundary, &it.path)));

    repositories.retain(|it| !is_package(boundary, &it.top));
    let roots = roots(boundary);
    let above = roots.iter().flat_map(|root| root.ancestors());
    repositories.extend(above.filter_map(RepositoryReader::checked_out_at));
    repositories.extend(boundary.roots(Access::Read).filter_map(RepositoryReader::bare_at));
    let repositories = RepositoryReader::with_modules(repositories);
    let links = other_names(boundary, chosen);
    SurveyResult { automatic, links, link_targets, system_targets, repositories, instruction_files }
}

/// The files that `link` leads to, if a person made it and it has a credential's name.
fn credentials_behind(boundary: &Boundary, link: &Path, earlier: &Earlier) -> Vec<PathBuf> {
    let is_credential = boundary.has_credential_name(link) && !earlier.made(link, false);
    let Some(target) = is_credential.then(|| link.resolved().ok()).flatten() else {
        return Vec::new();
    };
    let mut files = Vec::new();
    if target.is_file() {
        files.push(target);
    } else if !link.starts_with(&target)
        && !target.join("pyvenv.cfg").exists()
        && roots(boundary).iter().any(|root| target.starts_with(root))
    {
        files = files_in(&target);
    }
    files.retain(|it| !it.file_name().is_some_and(is_template) && !earlier.made(it, false));
    files
}

/// Whether this is a file that anyone may read in a folder of the machine's programs and settings.
fn is_open_system_file(file: &Path) -> bool {
    ["/etc", "/usr", "/nix"].iter().any(|it| file.starts_with(it))
        && Stat::at(file).is_ok_and(|it| it.mode & 0o004 != 0)
}

/// The regular files under `folder`, with those that its links lead to.
pub(super) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    walk(vec![folder.to_owned()], |entry| files.extend(entry.path().resolved()));
    files.retain(|it| it.is_file());
    files
}

fn class_of(boundary: &Boundary, file: &Path, earlier: &Earlier) -> Option<Class> {
    let naming = Naming::of(file.file_name()?);
    let class = match naming {
        // A credential file that the boundary opens needs no class: it is a dependency's or the job's own, or
        // the user named it.
        _ if boundary.is_sensitive(file) => {
            boundary.check(file, Access::Read).is_err().then_some(Class::Restricted)?
        }
        Some(Naming::Database) => Class::Sensitive,
        Some(Naming::Compose) if may_hold_secret(file) => Class::Sensitive,
        _ => return None,
    };
    let is_open = is_named(boundary, file)
        || is_package(boundary, file)
        || earlier.made(file, naming == Some(Naming::Compose));
    (!is_open).then_some(class)
}

/// Whether this belongs to a published package. The folders above the workspace do not count.
fn is_package(boundary: &Boundary, path: &Path) -> bool {
    let path = path.strip_prefix(boundary.workspace()).unwrap_or(path);
    is_dependency(path)
        || path.parent().is_some_and(|above| PACKAGE_CLONES.iter().any(|it| above.ends_with(it)))
}

fn roots(boundary: &Boundary) -> Vec<PathBuf> {
    let is_system = |root: &Path| {
        root != boundary.workspace() && SYSTEM_FOLDERS.iter().any(|it| root.starts_with(it))
    };
    let is_generated = |root: &Path| {
        root != boundary.workspace() && GENERATED_FOLDERS.iter().any(|it| root.ends_with(it))
    };
    boundary
        .roots(Access::Read)
        .filter(|root| !is_system(root) && !is_generated(root))
        .map(Path::to_owned)
        .collect()
}

fn other_names(boundary: &Boundary, places: &[Classed]) -> Vec<Classed> {
    let mut linked = HashMap::<u64, (u64, Class)>::new();
    for place in places {
        let mut note = |file: std::io::Result<Stat>| {
            if let Some(file) = file.ok().filter(|it| it.kind == Kind::File && it.links > 1) {
                let known = linked.entry(file.inode).or_insert((file.device, place.class));
                known.1 = known.1.max(place.class);
            }
        };
        note(Stat::at(&place.path));
        walk(vec![place.path.clone()], |entry| {
            note(entry.metadata().and_then(|it| Stat::of_listed(&entry.path(), &it)))
        });
    }
    let mut names = Vec::new();
    walk(if linked.is_empty() { Vec::new() } else { roots(boundary) }, |entry| {
        if let Some(&(device, class)) = inode_of(entry).and_then(|it| linked.get(&it))
            && Stat::of_entry(&entry.path()).is_ok_and(|file| file.device == device)
            && !places.iter().any(|it| it.class >= class && entry.path().starts_with(&it.path))
        {
            names.push(Classed::new(entry.path(), class));
        }
    });
    names.sort_by(|a, b| a.path.cmp(&b.path));
    names
}

fn may_hold_secret(compose: &Path) -> bool {
    let mut content = Vec::new();
    let read =
        fs::File::open(compose).and_then(|it| it.take(MAX_COMPOSE_BYTES).read_to_end(&mut content));
    !read.is_ok_and(|bytes| (bytes as u64) < MAX_COMPOSE_BYTES) || holds_secret(&content)
}
