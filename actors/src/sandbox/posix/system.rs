//! Finds the secrets in the folders that every job may read.
//!
//! These are too large to walk whole, so they are searched once, where secrets are usually kept.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary};

use super::certificates;
use super::layout::{Layout, Visibility};
use crate::sandbox::mirrors;

const SETTINGS: &[&str] = &["/etc", "/usr/local/etc", "/private/etc", "/opt/homebrew/etc"];

/// Folders of applications, each with a depth that reaches `/opt/app/.env` and `/usr/src/app/.env`.
const APPLICATIONS: &[(&str, usize)] = &[("/opt", 2), ("/usr/src", 2)];

/// Where an installation keeps settings that may hold a login.
#[rustfmt::skip]
const TOOLCHAIN_SETTINGS: &[&str] = &[
    ".condarc", "condarc", ".mambarc", "conda-meta/state", "etc/conda/activate.d/env_vars.sh", "pip.conf",
    "etc/npmrc", ".npmrc", "conf/settings.xml",
];

/// How many entries are searched in a folder that `PATH` led to, the shallowest first.
const MAX_PROGRAM_ENTRIES: usize = 2000;

pub(in crate::sandbox) fn secrets(boundary: &Boundary, layout: &Layout) -> Vec<PathBuf> {
    let is_shared = |path: &Path| {
        matches!(
            layout.visibility(path),
            Some(Visibility::System | Visibility::Toolchain | Visibility::Cache)
        )
    };
    let is_named = |path: &Path| boundary.roots(Access::Read).any(|root| root.starts_with(path));
    // Most `.pem` files here are the public certificates that TLS needs.
    let by_name =
        |path: &Path| boundary.is_sensitive(path) && path.extension().is_none_or(|it| it != "pem");
    // A job that runs as root owns `/etc/shadow` and the machine's keys.
    let by_mode = |path: &Path| path.symlink_metadata().is_ok_and(|it| it.mode() & 0o004 == 0);

    let mut found = Vec::new();
    let mut search = |top: &Path, depth, is_secret: &dyn Fn(&Path) -> bool| {
        let mut pending = vec![(top.to_owned(), top.is_dir(), depth)];
        while let Some((path, is_dir, depth)) = pending.pop().filter(|_| is_shared(top)) {
            if is_secret(&path) {
                found.extend(is_shared(&path).then_some(path));
            } else if is_dir && depth > 0 {
                for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
                    let kind = entry.file_type().ok().filter(|kind| !kind.is_symlink());
                    pending.extend(kind.map(|kind| (entry.path(), kind.is_dir(), depth - 1)));
                }
            }
        }
    };
    for top in SETTINGS {
        search(Path::new(top), usize::MAX, &|it| (by_name(it) || by_mode(it)) && !is_named(it));
    }
    let (known, other): (Vec<_>, Vec<_>) =
        layout.shown(&[Visibility::Toolchain]).partition(|top| Layout::is_known_toolchain(top));
    let toolchains = known.iter().map(|top| (*top, 1));
    for (top, depth) in APPLICATIONS.iter().map(|(top, n)| (Path::new(top), *n)).chain(toolchains) {
        search(top, depth, &|it| by_name(it) && !is_named(it));
    }
    for place in boundary.concealed_places() {
        let inner = layout.shown(&[Visibility::System, Visibility::Toolchain, Visibility::Cache]);
        for top in inner.filter(|top| top.starts_with(place)).chain([place]) {
            search(top, usize::MAX, &|it| boundary.conceals(it));
        }
    }
    let is_private = |path: &Path| {
        // A checkout's history and remotes are no part of the program in it.
        path.ends_with(".git") || boundary.is_sensitive(path) && !certificates::is_public(path)
    };
    let beside_programs = other.iter().flat_map(|top| shallowest(top, &is_private));
    let settings =
        known.iter().chain(&other).flat_map(|top| TOOLCHAIN_SETTINGS.iter().map(|it| top.join(it)));
    let settings = settings.filter(|it| mirrors::holds_credentials(it));
    found.extend(beside_programs.chain(settings).filter(|it| is_shared(it) && !is_named(it)));
    found
}

/// The private entries at or near the top of a folder. Packages are not entered, as they hold only fixtures.
fn shallowest(top: &Path, is_private: &dyn Fn(&Path) -> bool) -> Vec<PathBuf> {
    let (mut found, mut pending) = (Vec::new(), VecDeque::from([(top.to_owned(), top.is_dir())]));
    let mut room = MAX_PROGRAM_ENTRIES;
    while let Some((path, is_dir)) = pending.pop_front() {
        let holds_packages =
            ["node_modules", "site-packages", "pkgs"].iter().any(|it| path.ends_with(it));
        if is_private(&path) {
            found.push(path);
        } else if is_dir && room > 0 && !holds_packages {
            for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
                let kind = entry.file_type().ok().filter(|kind| !kind.is_symlink());
                pending.extend(kind.map(|kind| (entry.path(), kind.is_dir())));
                room = room.saturating_sub(1);
            }
        }
    }
    found
}
