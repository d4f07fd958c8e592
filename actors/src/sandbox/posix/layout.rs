//! Which of the machine's folders a job is shown, and which it gets copies of its own of.

use std::path::{Path, PathBuf};
use std::{env, fs};

use flyball_policies::boundary::{Access, Boundary};

use super::certificates;
use super::programs::Programs;
use crate::sandbox::mirrors::Mirrors;
use crate::sandbox::toolchains::TOOLCHAINS;
use crate::workspace::{Repository, links_in};

#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/gnu/store",
    "/run/current-system", "/home/linuxbrew/.linuxbrew", "/var/cache/fontconfig",
    "/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm/transparent_hugepage",
];

#[rustfmt::skip]
const TOOLCHAIN_VARIABLES: &[&str] = &[
    "RUSTUP_HOME", "PYENV_ROOT", "NVM_DIR", "VIRTUAL_ENV", "GOROOT", "JAVA_HOME",
    "MAVEN_HOME", "M2_HOME", "GRADLE_HOME", "CONDA_PREFIX", "DOTNET_ROOT",
];

/// Where a job's caches are, and its home folder if the user has none.
pub(in crate::sandbox) const SPARE: &str = "/var/tmp";

/// How a path appears in the sandbox. If a path has two kinds, the later one wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sandbox) enum Visibility {
    /// An empty folder that lasts for the job.
    Private,
    /// A link to this place.
    Link(PathBuf),
    /// Readable by every job.
    System,
    /// A toolchain of the user's, readable by every job.
    Toolchain,
    /// Readable, and what the job writes there stays with the job.
    Cache,
    /// A readable root of the boundary.
    Read,
    /// A writable root of the boundary.
    Write,
}

/// A job's file tree.
pub(in crate::sandbox) struct Layout {
    /// Parents come before what they hold.
    pub places: Vec<(PathBuf, Visibility)>,
    pub home: PathBuf,
    pub cargo_home: PathBuf,
}

impl Layout {
    /// Looks at this machine, and at this process's variables, for what to show.
    pub(in crate::sandbox) fn new(boundary: &Boundary) -> Self {
        let mut layout = Self::unsettled(boundary);
        layout.add_programs(boundary);
        layout.settle();
        layout
    }

    /// A layout that has each kind of place, but not what the programs on `PATH` need, which is slow to find.
    pub(in crate::sandbox) fn for_trial(boundary: &Boundary) -> Self {
        let mut layout = Self::unsettled(boundary);
        layout.settle();
        layout
    }

    fn unsettled(boundary: &Boundary) -> Self {
        let home = boundary.rules().home.clone().or_else(|| variable("HOME"));
        // Accounts for services have homes such as `/`, `/usr/sbin` and `/nonexistent`.
        let home = home.and_then(|home| home.canonicalize().ok()).filter(|home| {
            !is_program_folder(home) && !SYSTEM.iter().any(|it| Path::new(it).starts_with(home))
        });
        let home = home.unwrap_or_else(|| Path::new(SPARE).join("home"));
        let cargo_home = variable("CARGO_HOME").unwrap_or_else(|| home.join(".cargo"));
        let cargo_home = cargo_home.canonicalize().unwrap_or(cargo_home);
        let mut layout = Self { places: Vec::new(), home, cargo_home };

        layout.add_roots(boundary);
        for folder in ["/tmp", SPARE, "/dev/shm"] {
            layout.places.push((folder.into(), Visibility::Private));
        }
        if !layout.lies_in(&layout.home, &[Visibility::Read, Visibility::Write]) {
            layout.places.push((layout.home.clone(), Visibility::Private));
        }
        SYSTEM.iter().for_each(|it| layout.share(Path::new(it), Visibility::System, boundary));
        layout.add_toolchains(boundary);
        layout
    }

    /// Adds the certificates that the user's settings name.
    pub(in crate::sandbox) fn with_certificates(
        mut self,
        mirrors: &Mirrors,
        boundary: &Boundary,
    ) -> Self {
        for named in &mirrors.certificates {
            let path = named.strip_prefix("~/").map_or(named.into(), |it| self.home.join(it));
            let Ok(real) = path.canonicalize() else { continue };
            let is_shown = self.lies_in(&real, &[Visibility::System, Visibility::Write]);
            for file in if is_shown { vec![path] } else { certificates::public_files(&path) } {
                self.share(&file, Visibility::Toolchain, boundary);
            }
        }
        self.settle();
        self
    }

    /// Adds a placeholder for each of the repository's worktrees that the job cannot see. Git would
    /// otherwise take them for deleted, and prune their indexes.
    pub(in crate::sandbox) fn with_worktrees(mut self, repository: Option<&Repository>) -> Self {
        let links = repository.into_iter().flat_map(Repository::worktrees).map(|(_, link)| link);
        self.places.extend(links.map(|link| (link, Visibility::Link("/dev/null".into()))));
        self.settle();
        self
    }

    /// Puts the places in order, one for each path.
    fn settle(&mut self) {
        self.places.sort();
        self.places.reverse();
        self.places.dedup_by(|a, b| a.0 == b.0);
        self.places.reverse();
        let (links, others): (Vec<_>, _) = std::mem::take(&mut self.places)
            .into_iter()
            .partition(|it| matches!(it.1, Visibility::Link(_)));
        self.places = others;
        // A link in a folder that shows is there already, and none can be where a place is mounted.
        let is_missing = |(link, _): &(PathBuf, _)| {
            matches!(self.visibility(link), None | Some(Visibility::Private))
                && !self.places.iter().any(|(place, _)| place.starts_with(link))
        };
        let missing: Vec<_> = links.into_iter().filter(is_missing).collect();
        self.places.extend(missing);
        self.places.sort();
    }

    /// Whether this place is a toolchain whose contents are known, and not one that `PATH` led to.
    pub(in crate::sandbox) fn is_known_toolchain(place: &Path) -> bool {
        TOOLCHAINS.iter().any(|it| place.ends_with(it)) && !place.ends_with(".local/bin")
    }

    /// The places that show in one of these ways.
    pub(in crate::sandbox) fn shown<'a>(
        &'a self,
        ways: &'a [Visibility],
    ) -> impl Iterator<Item = &'a Path> {
        self.places.iter().filter(|(_, way)| ways.contains(way)).map(|(path, _)| path.as_path())
    }

    /// How the innermost place that holds this path shows.
    pub(in crate::sandbox) fn visibility(&self, path: &Path) -> Option<&Visibility> {
        self.places.iter().rfind(|(place, _)| path.starts_with(place)).map(|(_, way)| way)
    }

    /// A private folder for what the sandbox itself writes. The job's own folders may have replaced some.
    pub(in crate::sandbox) fn spare(&self) -> std::io::Result<&'static Path> {
        let mut folders = [SPARE, "/tmp", "/dev/shm"].map(Path::new).into_iter();
        let found = folders.find(|it| self.visibility(it) == Some(&Visibility::Private));
        Ok(found.ok_or(std::io::ErrorKind::ReadOnlyFilesystem)?)
    }

    pub(in crate::sandbox) fn lies_in(&self, path: &Path, ways: &[Visibility]) -> bool {
        self.shown(ways).any(|place| path.starts_with(place))
    }

    fn add_roots(&mut self, boundary: &Boundary) {
        for (access, way) in [(Access::Write, Visibility::Write), (Access::Read, Visibility::Read)]
        {
            let mut roots: Vec<_> =
                boundary.roots(access).flat_map(without_kernel_folders).collect();
            roots.sort();
            for root in roots {
                let masked = self.lies_in(&root, &[Visibility::Write, way.clone()])
                    && !["/tmp", SPARE].iter().any(|it| root == Path::new(it));
                let system =
                    access == Access::Read && SYSTEM.iter().any(|it| root == Path::new(it));
                if !masked && !system && (access == Access::Write || root.exists()) {
                    self.places.push((root, way.clone()));
                }
            }
        }
    }

    fn add_toolchains(&mut self, boundary: &Boundary) {
        let cargo = self.cargo_home.clone();
        if cargo.is_dir()
            && !self.lies_in(&cargo, &[Visibility::Write])
            && !boundary.conceals(&cargo)
        {
            self.places.push((cargo.clone(), Visibility::Private));
            let parts = [("bin", Visibility::Toolchain), ("registry", Visibility::Cache)];
            for (name, way) in parts.into_iter().chain([("git", Visibility::Cache)]) {
                let part = cargo.join(name);
                match part.canonicalize() {
                    Ok(real) if boundary.conceals(&real) => {}
                    Ok(real) if real == part => self.places.push((part, way)),
                    _ => self.share(&part, Visibility::Toolchain, boundary),
                }
            }
        }
        let path = env::var_os("PATH").unwrap_or_default();
        let known_on_path = env::split_paths(&path).filter_map(|folder| {
            let is_toolchain = |above: &&Path| TOOLCHAINS.iter().any(|it| above.ends_with(it));
            folder.ancestors().find(is_toolchain).map(Path::to_owned)
        });
        let at_home = TOOLCHAINS.iter().map(|it| self.home.join(it));
        for folder in at_home.chain(known_on_path).collect::<Vec<_>>() {
            // One that is protected within a writable folder needs no walk of all its files.
            let is_protected =
                boundary.rules().protected.contains(&folder) && !boundary.conceals(&folder);
            match is_protected && folder.canonicalize().is_ok_and(|real| real == folder) {
                true => self.places.push((folder, Visibility::Toolchain)),
                false => self.share(&folder, Visibility::Toolchain, boundary),
            }
        }
    }

    fn add_programs(&mut self, boundary: &Boundary) {
        let path = env::var_os("PATH").unwrap_or_default();
        let shown = self.shown(&[Visibility::System, Visibility::Toolchain]).collect();
        let mut programs = Programs::new(boundary, &self.home, shown);
        let libraries = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let named = TOOLCHAIN_VARIABLES.iter().filter_map(|name| variable(name));
        named.chain(env::split_paths(&libraries)).for_each(|folder| programs.add_named(&folder));
        programs.add_path(&path);
        let Programs { found, .. } = programs;
        found.iter().for_each(|place| self.share(place, Visibility::Toolchain, boundary));
    }

    /// Shows a path that every job may read, where it really is, with the links that lead to it.
    fn share(&mut self, path: &Path, way: Visibility, boundary: &Boundary) {
        let Ok(real) = path.canonicalize() else { return };
        if path.is_relative() || self.home.starts_with(&real) && way == Visibility::Toolchain {
            return;
        }
        // What the job makes in its own folders must not decide what a later job is shown.
        let links = links_in(path);
        let is_writable = |it: &Path| self.lies_in(it, &[Visibility::Write]);
        if boundary.conceals(&real) || is_writable(path) || links.iter().any(|it| is_writable(it)) {
            return;
        }
        for link in links {
            self.places.extend(link.canonicalize().map(|target| (link, Visibility::Link(target))));
        }
        if !self.lies_in(&real, &[Visibility::System, Visibility::Toolchain, Visibility::Write]) {
            self.places.push((real, way));
        }
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

fn is_program_folder(path: &Path) -> bool {
    ["bin", "sbin", "shims"].iter().any(|name| path.ends_with(name))
}

/// A root as it is, or for `/` its folders, less those that are always the job's own.
fn without_kernel_folders(root: &Path) -> Vec<PathBuf> {
    if root.parent().is_some() {
        return vec![root.to_owned()];
    }
    let own =
        |path: &Path| ["/proc", "/sys", "/dev", "/tmp"].iter().any(|it| path == Path::new(it));
    let entries = fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| !own(path) && !path.is_symlink()).collect()
}
