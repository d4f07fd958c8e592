//! Finds the secrets in the folders that every job may read.
//!
//! These are too large to walk whole, so they are searched once, where secrets are usually kept.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary};

use super::layout::{Layout, Showing};

const SETTINGS: &[&str] = &["/etc", "/usr/local/etc"];

/// Deep enough for `/opt/app/.env` and `/usr/src/app/.env`.
const APPLICATIONS: &[(&str, usize)] = &[("/opt", 2), ("/usr/src", 2)];

pub(super) fn secrets(boundary: &Boundary, layout: &Layout) -> Vec<PathBuf> {
    let is_shared = |path: &Path| {
        matches!(layout.showing(path), Some(Showing::System | Showing::Toolchain | Showing::Cache))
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
    let toolchains = layout.shown(&[Showing::Toolchain]).map(|top| (top, 1));
    for (top, depth) in APPLICATIONS.iter().map(|(top, n)| (Path::new(top), *n)).chain(toolchains) {
        search(top, depth, &|it| by_name(it) && !is_named(it));
    }
    for place in boundary.concealed_places() {
        let inner = layout.shown(&[Showing::System, Showing::Toolchain, Showing::Cache]);
        for top in inner.filter(|top| top.starts_with(place)).chain([place]) {
            search(top, usize::MAX, &|it| boundary.conceals(it));
        }
    }
    found
}
