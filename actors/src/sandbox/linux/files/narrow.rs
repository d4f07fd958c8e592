//! Cuts one call's view down to a manifest's allowed paths.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use flyball_policies::boundary::{Access, Boundary, Share};
use nix::sched::{CloneFlags, unshare};

use super::mounts::{at, bind_at, fresh, locate, locate_in, seal, unless_gone};
use crate::sandbox::posix::{Layout, Visibility};

/// Gives this process mounts of its own, in which each root holds only what is allowed.
pub(in crate::sandbox::linux) fn narrow(boundary: &Boundary, layout: &Layout) -> io::Result<()> {
    // `out/**` allows writing there, which needs the folder.
    for entry in boundary.rules().allowed.iter().flatten() {
        let folder = entry.strip_suffix("/**").filter(|it| !it.contains(['*', '?', '[', '{']));
        let folder = folder.map(|it| boundary.workspace().join(it));
        if let Some(folder) = folder.filter(|it| boundary.check(it, Access::Write).is_ok()) {
            // If this fails, the call's own write reports why.
            _ = fs::create_dir_all(folder);
        }
    }
    unshare(CloneFlags::CLONE_NEWNS)?;
    let mut done: Vec<&Path> = Vec::new();
    for root in layout.shown(&[Visibility::Read, Visibility::Write]) {
        if !done.iter().any(|above| root.starts_with(above)) {
            done.push(root);
            unless_gone(rebuild(root, boundary, layout)).map_err(at(root))?;
        }
    }
    std::env::set_current_dir(boundary.workspace())
}

fn rebuild(root: &Path, boundary: &Boundary, layout: &Layout) -> io::Result<()> {
    let real = locate(root)?;
    let is_dir = real.metadata()?.is_dir();
    // A job may name a toolchain among its folders, and a narrowed call needs that like any other.
    let is_toolchain = layout.visibility(root) == Some(&Visibility::Read)
        && layout.lies_in(root, &[Visibility::System, Visibility::Toolchain]);
    if is_toolchain || boundary.share(root, is_dir) == Share::Whole {
        return Ok(());
    } else if !is_dir {
        return bind_at(&locate("/dev/null")?, root, super::mounts::NO_DEVICES);
    }
    fresh("tmpfs", root, "mode=755")?;
    if boundary.workspace().starts_with(root) {
        fs::create_dir_all(boundary.workspace())?;
    }
    copy_allowed(&real, root, boundary, layout)?;
    seal(root)
}

/// Shows what is allowed of the real folder at `path`. Masks are copied with what they mask.
fn copy_allowed(real: &File, path: &Path, boundary: &Boundary, layout: &Layout) -> io::Result<()> {
    for entry in fs::read_dir(format!("/proc/self/fd/{}", real.as_raw_fd()))? {
        let name = entry?.file_name();
        let Some(source) = unless_gone(locate_in(real, &name))? else { continue };
        let (path, kind) = (path.join(&name), source.metadata()?.file_type());
        let mut shared = layout.shown(&[Visibility::Toolchain, Visibility::Private]);
        let share = match shared.find(|place| place.starts_with(&path)) {
            Some(place) if place == path => Share::Whole,
            Some(_) => boundary.share(&path, true).max(Share::Part),
            None => boundary.share(&path, kind.is_dir()),
        };
        match share {
            Share::Whole => bind_at(&source, &path, 0)?,
            Share::Part if kind.is_dir() => copy_allowed(&source, &path, boundary, layout)?,
            _ => {}
        }
    }
    Ok(())
}
