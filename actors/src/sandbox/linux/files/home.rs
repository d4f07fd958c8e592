//! Gives a job the user's harmless settings, and somewhere to keep its caches.

use std::path::Path;
use std::{env, fs, io};

use nix::unistd::{User, getuid};

use super::layout::{Layout, Visibility};
use super::mounts::at;
use crate::sandbox::environment::JAVA_OPTIONS;
use crate::sandbox::linux::sys;
use crate::sandbox::mirrors::{CARGO_SETTINGS, Mirrors, NPM_SETTINGS};

#[rustfmt::skip]
const CACHES: &[(&str, &str)] = &[
    ("XDG_CACHE_HOME", ""), ("npm_config_cache", "npm"), ("YARN_CACHE_FOLDER", "yarn"), ("GOMODCACHE", "go"),
];

/// Sets up the home folder in the job's own file tree.
pub(in crate::sandbox::linux) fn set_up_home(mirrors: &Mirrors, layout: &Layout) -> io::Result<()> {
    let is_private = |path: &Path| layout.visibility(path) == Some(&Visibility::Private);
    let spare = layout.spare()?;
    set("HOME", &layout.home);
    if is_private(&layout.cargo_home) {
        set("CARGO_HOME", &layout.cargo_home);
    }
    // A job that names the home folder sees the user's own settings, except those that are hidden
    // because they hold credentials: npm's, Maven's and Gradle's. Those programs are led to the copies.
    let copies = if is_private(&layout.home) { layout.home.clone() } else { spare.join("home") };
    for (place, text) in &mirrors.files {
        let path = match place.as_str() {
            CARGO_SETTINGS => layout.cargo_home.join("config.toml"),
            _ => copies.join(place),
        };
        // A file that the job names shows as it is.
        if is_private(&path) {
            write(&path, text)?;
        }
    }
    let is_named = |place| {
        layout.shown(&[Visibility::Read, Visibility::Write]).any(|it| it == layout.home.join(place))
    };
    if copies != layout.home && !is_named(NPM_SETTINGS) {
        set("npm_config_userconfig", copies.join(NPM_SETTINGS));
    }
    use_as_java_home(&copies);
    if layout.visibility(Path::new("/tmp")) == Some(&Visibility::Read) {
        use_as_temporary(spare);
    } else if env::var_os("TMPDIR").is_none() {
        use_as_temporary(Path::new("/tmp"));
    }
    keep_caches_in(spare);
    Ok(())
}

/// Without namespaces, sets up a folder of the machine's as the job's home and `/tmp`.
pub(in crate::sandbox::linux) fn set_up_temporary_home(
    folder: &Path,
    mirrors: &Mirrors,
    layout: &Layout,
) -> io::Result<()> {
    for (name, toolchain) in [("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")] {
        if env::var_os(name).is_none() {
            set(name, layout.home.join(toolchain));
        }
    }
    set("HOME", folder);
    set("CARGO_HOME", folder.join(".cargo"));
    use_as_java_home(folder);
    use_as_temporary(folder);
    keep_caches_in(folder);
    mirrors.files.iter().try_for_each(|(place, text)| write(&folder.join(place), text))
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent()
        .map(fs::create_dir_all)
        .transpose()
        .and_then(|_| fs::write(path, text))
        .map_err(at(path))
}

/// Java takes the home folder from the user's account, and not from `HOME`.
fn use_as_java_home(folder: &Path) {
    let account = User::from_uid(getuid()).ok().flatten();
    if account.is_none_or(|it| it.dir != folder) {
        let earlier = env::var(JAVA_OPTIONS).unwrap_or_default();
        set(JAVA_OPTIONS, format!("-Duser.home=\"{}\" {earlier}", folder.display()).trim_end());
    }
}

fn use_as_temporary(folder: &Path) {
    set("TMPDIR", folder);
    // zsh ignores `TMPDIR` for its here-documents.
    set("TMPPREFIX", folder.join("zsh"));
}

/// A variable that the job passes through is left as it is.
fn keep_caches_in(folder: &Path) {
    for (name, part) in CACHES.iter().filter(|(name, _)| env::var_os(name).is_none()) {
        set(name, folder.join("cache").join(part));
    }
}

fn set(name: &str, value: impl AsRef<Path>) {
    sys::set_env(name.as_ref(), value.as_ref().as_os_str());
}
