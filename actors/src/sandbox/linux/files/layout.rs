//! Which of the machine's folders a job is shown, and which it gets copies of its own of.

use std::path::{Path, PathBuf};
use std::{env, fs};

use flyball_policies::boundary::{Access, Boundary};

#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/gnu/store",
    "/run/current-system", "/home/linuxbrew/.linuxbrew", "/var/cache/fontconfig",
    "/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm/transparent_hugepage",
];

/// In the home folder. Each holds programs and libraries, and keeps its credentials elsewhere.
#[rustfmt::skip]
const TOOLCHAINS: &[&str] = &[
    ".rustup", ".pyenv", ".nvm", ".volta", ".asdf", ".rbenv", ".sdkman/candidates", ".ghcup", ".bun/bin",
    ".deno/bin", "go/bin", "miniconda3", "miniforge3", "anaconda3", ".local/bin", ".local/lib",
    ".local/share/uv/python", ".local/share/uv/tools", ".local/share/pipx", ".local/pipx",
    ".local/share/mise", ".local/share/fnm", ".npm-global",
];

#[rustfmt::skip]
const TOOLCHAIN_VARIABLES: &[&str] = &[
    "RUSTUP_HOME", "PYENV_ROOT", "NVM_DIR", "VIRTUAL_ENV", "GOROOT", "JAVA_HOME",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
];

/// Where a job's caches are, and its home folder if the user has none.
pub(super) const SPARE: &str = "/var/tmp";

/// How a path shows. Of two for one path, the later kind wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sandbox) enum Showing {
    /// An empty folder that lasts for the job.
    Private,
    /// A link to this place.
    Link(PathBuf),
    /// Readable by every job.
    System,
    /// Likewise, but the user's own.
    Toolchain,
    /// Readable, and what the job writes there stays with the job.
    Cache,
    /// One of the boundary's roots.
    Read,
    /// One of its writable roots.
    Write,
}

/// A job's file tree.
pub(in crate::sandbox) struct Layout {
    /// Parents come before what they hold.
    pub places: Vec<(PathBuf, Showing)>,
    pub home: PathBuf,
    pub cargo_home: PathBuf,
}

impl Layout {
    /// Looks at this machine, and at this process's variables, for what to show.
    pub(in crate::sandbox) fn new(boundary: &Boundary) -> Self {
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
            layout.places.push((folder.into(), Showing::Private));
        }
        if !layout.lies_in(&layout.home, &[Showing::Read, Showing::Write]) {
            layout.places.push((layout.home.clone(), Showing::Private));
        }
        SYSTEM.iter().for_each(|it| layout.share(Path::new(it), Showing::System, boundary));
        layout.add_toolchains(boundary);

        layout.places.sort();
        layout.places.reverse();
        layout.places.dedup_by(|a, b| a.0 == b.0);
        layout.places.reverse();
        layout
    }

    /// The places that show in one of these ways.
    pub(in crate::sandbox) fn shown<'a>(
        &'a self,
        ways: &'a [Showing],
    ) -> impl Iterator<Item = &'a Path> {
        self.places.iter().filter(|(_, way)| ways.contains(way)).map(|(path, _)| path.as_path())
    }

    /// How the innermost place that holds this path shows.
    pub(in crate::sandbox) fn showing(&self, path: &Path) -> Option<&Showing> {
        self.places.iter().rfind(|(place, _)| path.starts_with(place)).map(|(_, way)| way)
    }

    pub(super) fn lies_in(&self, path: &Path, ways: &[Showing]) -> bool {
        self.shown(ways).any(|place| path.starts_with(place))
    }

    fn add_roots(&mut self, boundary: &Boundary) {
        for (access, way) in [(Access::Write, Showing::Write), (Access::Read, Showing::Read)] {
            let mut roots: Vec<_> =
                boundary.roots(access).flat_map(without_kernel_folders).collect();
            roots.sort();
            for root in roots {
                let covered = self.lies_in(&root, &[Showing::Write, way.clone()])
                    && !["/tmp", SPARE].iter().any(|it| root == Path::new(it));
                let system =
                    access == Access::Read && SYSTEM.iter().any(|it| root == Path::new(it));
                if !covered && !system && (access == Access::Write || root.exists()) {
                    self.places.push((root, way.clone()));
                }
            }
        }
    }

    fn add_toolchains(&mut self, boundary: &Boundary) {
        let cargo = self.cargo_home.clone();
        if cargo.is_dir() && !self.lies_in(&cargo, &[Showing::Write]) && !boundary.conceals(&cargo)
        {
            self.places.push((cargo.clone(), Showing::Private));
            let parts = [("bin", Showing::Toolchain), ("registry", Showing::Cache)];
            for (name, way) in parts.into_iter().chain([("git", Showing::Cache)]) {
                let part = cargo.join(name);
                match part.canonicalize() {
                    Ok(real) if boundary.conceals(&real) => {}
                    Ok(real) if real == part => self.places.push((part, way)),
                    _ => self.share(&part, Showing::Toolchain, boundary),
                }
            }
        }
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path = env::split_paths(&path).filter(|it| is_program_folder(it)).map(|folder| {
            let is_toolchain = |above: &&Path| TOOLCHAINS.iter().any(|it| above.ends_with(it));
            folder.ancestors().find(is_toolchain).unwrap_or(&folder).to_owned()
        });
        let at_home = TOOLCHAINS.iter().map(|it| self.home.join(it));
        let named = TOOLCHAIN_VARIABLES.iter().filter_map(|name| variable(name));
        for folder in at_home.chain(named).chain(on_path).collect::<Vec<_>>() {
            self.share(&folder, Showing::Toolchain, boundary);
        }
    }

    /// Shows a path that every job may read, where it really is, and by a link where it was named.
    fn share(&mut self, path: &Path, way: Showing, boundary: &Boundary) {
        let Ok(real) = path.canonicalize() else { return };
        if path.is_relative() || self.home.starts_with(&real) && way == Showing::Toolchain {
            return;
        }
        // What the job makes in its own folders must not decide what a later job is shown.
        if boundary.conceals(&real) || self.lies_in(path, &[Showing::Write]) {
            return;
        }
        let shown = [Showing::System, Showing::Toolchain, Showing::Read, Showing::Write];
        let linked = |(place, way): &(PathBuf, _)| {
            matches!(way, Showing::Link(_)) && path.starts_with(place)
        };
        if real != path && !self.lies_in(path, &shown) && !self.places.iter().any(linked) {
            self.places.push((path.to_owned(), Showing::Link(real.clone())));
        }
        if !self.lies_in(&real, &[Showing::System, Showing::Toolchain, Showing::Write]) {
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
