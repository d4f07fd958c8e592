//! Finds what the programs on `PATH` need in order to run: the files beside them and behind their links.
//!
//! A folder is shown whole only if it is a program's own. Of one that also holds other things, such
//! as the home folder, only the programs are shown.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary};

use crate::workspace::links_in;

/// A folder that holds one of these is an installation: of conda, a virtual environment, Go, a JDK,
/// Maven, Rust, .NET, Flutter or Google's command line.
#[rustfmt::skip]
const INSTALLATION_MARKS: &[&str] = &[
    "conda-meta", "pyvenv.cfg", "pkg/tool", "lib/jvm.cfg", "jre/lib", "bin/m2.conf", "lib/rustlib", "host/fxr",
    "bin/internal/engine.version", "lib/googlecloudsdk",
];

/// What is shown beside any other `bin`. Settings and data, as in `etc` and `var`, are not.
const BESIDE_BIN: &[&str] = &["lib", "lib32", "lib64", "libexec", "include", "share"];

/// Folders in which people keep anything, from the home folder or the root.
#[rustfmt::skip]
const MIXED: &[&str] = &[
    "Desktop", "Documents", "Downloads", ".local", ".local/share", ".local/state", ".cache", ".config",
    "/tmp", "/var/tmp", "/var", "/var/lib", "/run", "/dev/shm", "/mnt", "/media", "/srv", "/home",
];

/// How many entries of one folder are looked at.
const MAX_ENTRIES: usize = 10_000;

/// Linux reads no more of a script's first line, and follows no more interpreters.
const FIRST_LINE_BYTES: u64 = 256;
const MAX_INTERPRETERS: usize = 4;

/// Collects the paths to show. They are as they were named, and may pass through links.
pub(super) struct Programs<'a> {
    boundary: &'a Boundary,
    home: &'a Path,
    /// The places that show anyway.
    shown: Vec<&'a Path>,
    seen: HashSet<PathBuf>,
    pub(super) found: Vec<PathBuf>,
}

impl<'a> Programs<'a> {
    pub(super) fn new(boundary: &'a Boundary, home: &'a Path, shown: Vec<&'a Path>) -> Self {
        Self { boundary, home, shown, seen: HashSet::new(), found: Vec::new() }
    }

    /// Adds a folder that a variable such as `JAVA_HOME` names.
    pub(super) fn add_named(&mut self, folder: &Path) {
        if self.resolve(folder).is_some_and(|real| !self.is_mixed(&real)) {
            self.found.push(folder.to_owned());
        }
    }

    /// Adds the folders on `PATH`, with what their programs lead to.
    pub(super) fn add_path(&mut self, path: &OsStr) {
        let mut listed = HashSet::new();
        for folder in std::env::split_paths(path) {
            let Some(real) = self.resolve(&folder) else { continue };
            let is_whole = self.add_folder(&real);
            if is_whole {
                self.found.push(folder.clone());
            }
            if !listed.insert(real.clone()) {
                continue;
            }
            let is_system =
                ["/usr/bin", "/usr/sbin", "/bin", "/sbin"].map(Path::new).contains(&&*real);
            // Every worker's start pays for this loop, so few entries are resolved in full.
            for entry in fs::read_dir(&real).into_iter().flatten().flatten().take(MAX_ENTRIES) {
                let (Ok(kind), named) = (entry.file_type(), folder.join(entry.file_name())) else {
                    continue;
                };
                if !is_whole || kind.is_symlink() && self.leads_elsewhere(&entry.path(), is_system)
                {
                    self.add_program(&named, MAX_INTERPRETERS);
                } else if kind.is_file() && !is_system {
                    self.add_interpreter(&entry.path(), MAX_INTERPRETERS);
                }
            }
        }
    }

    /// Whether a link in a folder that shows may need more than that folder.
    fn leads_elsewhere(&self, link: &Path, is_system: bool) -> bool {
        // An entry of the same folder is looked at by itself.
        let is_local = fs::read_link(link).is_ok_and(|target| target.iter().count() == 1);
        let is_in_system = || is_system && link.canonicalize().is_ok_and(|it| self.is_shown(&it));
        !is_local && !is_in_system()
    }

    fn add_interpreter(&mut self, script: &Path, interpreters: usize) {
        if let Some(interpreter) = interpreter(script).filter(|_| interpreters > 0) {
            self.add_program(&interpreter, interpreters - 1);
        }
    }

    fn add_program(&mut self, path: &Path, interpreters: usize) {
        let is_program = |it: fs::Metadata| it.is_file() && it.permissions().mode() & 0o111 != 0;
        if !path.metadata().is_ok_and(is_program) || !self.seen.insert(path.to_owned()) {
            return;
        }
        let links = links_in(path);
        let Some(real) = self.resolve_through(path, &links) else { return };
        // The Python of a virtual environment is a link, and needs what lies beside that too.
        let programs = links.iter().filter(|link| link.is_file()).chain([&real]);
        for folder in programs.filter_map(|program| program.parent()) {
            self.add_folder(folder);
        }
        if !links.iter().chain([&real]).all(|it| self.is_shown(it)) {
            self.found.push(path.to_owned());
        }
        self.add_interpreter(&real, interpreters);
    }

    /// Adds a resolved folder that holds a program, and tells whether all of it shows.
    fn add_folder(&mut self, folder: &Path) -> bool {
        let is_bin = ["bin", "sbin", "condabin"].iter().any(|it| folder.ends_with(it));
        let top = folder.parent().filter(|_| is_bin).unwrap_or(folder);
        if self.is_shown(top) || self.is_shown(folder) && self.is_mixed(top) {
            return true;
        }
        // Node finds a package's dependencies anywhere in the outermost of these.
        let modules = folder.ancestors().filter(|it| it.ends_with("node_modules")).last();
        let is_own = !self.is_mixed(folder) && !self.holds_settings(folder);
        if !self.seen.insert(folder.to_owned()) {
            return is_own;
        }
        if let Some(modules) = modules.filter(|it| !self.is_mixed(it)) {
            self.found.push(modules.to_owned());
        } else if !self.is_mixed(top) && INSTALLATION_MARKS.iter().any(|it| top.join(it).exists()) {
            self.found.push(top.to_owned());
        } else if !self.is_mixed(top) {
            for part in BESIDE_BIN.iter().map(|it| top.join(it)) {
                self.add_named(&part);
            }
        }
        self.found.extend(is_own.then(|| folder.to_owned()));
        is_own
    }

    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        self.resolve_through(path, &links_in(path))
    }

    /// Where a path leads, unless that is private or the job could have chosen it.
    fn resolve_through(&self, path: &Path, links: &[PathBuf]) -> Option<PathBuf> {
        let real = path.canonicalize().ok().filter(|_| path.is_absolute())?;
        let is_writable =
            |it: &PathBuf| self.boundary.roots(Access::Write).any(|root| it.starts_with(root));
        let is_closed = links.iter().chain([&real]).any(is_writable)
            || self.boundary.conceals(&real)
            || real.ancestors().any(|it| self.boundary.is_sensitive(it));
        (!is_closed).then_some(real)
    }

    fn is_shown(&self, real: &Path) -> bool {
        self.shown.iter().any(|place| real.starts_with(place))
    }

    /// Whether a folder holds more than one program's files.
    fn is_mixed(&self, folder: &Path) -> bool {
        self.home.starts_with(folder)
            || self.boundary.workspace().starts_with(folder)
            || MIXED.iter().any(|it| folder == self.home.join(it))
    }

    /// Whether it is a folder such as `~/.fly` or `~/.config/gh`, where a program keeps its login.
    fn holds_settings(&self, folder: &Path) -> bool {
        let name = folder.file_name().unwrap_or_default().as_bytes();
        let is_hidden = name.starts_with(b".") && !matches!(name, b".bin" | b".scripts");
        folder.parent().is_some_and(|above| {
            (above == self.home && is_hidden) || above == self.home.join(".config")
        })
    }
}

/// The program that a script names after `#!`.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::with_capacity(FIRST_LINE_BYTES as usize);
    File::open(script).ok()?.take(FIRST_LINE_BYTES).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.trim_ascii_start();
    line.split(u8::is_ascii_whitespace).next().map(|it| OsStr::from_bytes(it).into())
}
