//! Gives a job the user's harmless settings, and somewhere to keep its caches.

use std::ffi::OsStr;
use std::path::Path;
use std::{fs, io};

use nix::unistd::{User, getuid};

use super::layout::{Layout, Visibility};
use crate::sandbox::environment::{JAVA_OPTIONS, Variables};
use crate::sandbox::mirrors::{CARGO_SETTINGS, Mirrors, NPM_SETTINGS};

#[rustfmt::skip]
const CACHES: &[(&str, &str)] = &[
    ("XDG_CACHE_HOME", ""), ("npm_config_cache", "npm"), ("YARN_CACHE_FOLDER", "yarn"), ("GOMODCACHE", "go"),
];

/// Sets up the home folder in the job's own file tree.
pub(in crate::sandbox) fn set_up_home(
    mirrors: &Mirrors,
    layout: &Layout,
    env: &mut Variables,
) -> io::Result<()> {
    let is_private = |path: &Path| layout.visibility(path) == Some(&Visibility::Private);
    let spare = layout.spare()?;
    set(env, "HOME", &layout.home);
    if is_private(&layout.cargo_home) {
        set(env, "CARGO_HOME", &layout.cargo_home);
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
        set(env, "npm_config_userconfig", copies.join(NPM_SETTINGS));
    }
    use_as_java_home(env, &copies);
    if layout.visibility(Path::new("/tmp")) == Some(&Visibility::Read) {
        use_as_temporary(env, spare);
    } else if !env.contains_key(OsStr::new("TMPDIR")) {
        use_as_temporary(env, Path::new("/tmp"));
    }
    keep_caches_in(env, spare);
    Ok(())
}

/// Without namespaces, sets up a folder of the machine's as the job's home and `/tmp`.
pub(in crate::sandbox) fn set_up_temporary_home(
    folder: &Path,
    mirrors: &Mirrors,
    layout: &Layout,
    env: &mut Variables,
) -> io::Result<()> {
    for (name, toolchain) in [("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")] {
        if !env.contains_key(OsStr::new(name)) {
            set(env, name, layout.home.join(toolchain));
        }
    }
    set(env, "HOME", folder);
    set(env, "CARGO_HOME", folder.join(".cargo"));
    use_as_java_home(env, folder);
    use_as_temporary(env, folder);
    keep_caches_in(env, folder);
    mirrors.files.iter().try_for_each(|(place, text)| write(&folder.join(place), text))
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent()
        .map(fs::create_dir_all)
        .transpose()
        .and_then(|_| fs::write(path, text))
        .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

/// Java takes the home folder from the user's account, and not from `HOME`.
fn use_as_java_home(env: &mut Variables, folder: &Path) {
    let account = User::from_uid(getuid()).ok().flatten();
    if account.is_none_or(|it| it.dir != folder) {
        let earlier = env
            .get(OsStr::new(JAVA_OPTIONS))
            .map(|it| it.display().to_string())
            .unwrap_or_default();
        set(
            env,
            JAVA_OPTIONS,
            format!("-Duser.home=\"{}\" {earlier}", folder.display()).trim_end(),
        );
    }
}

fn use_as_temporary(env: &mut Variables, folder: &Path) {
    set(env, "TMPDIR", folder);
    // zsh ignores `TMPDIR` for its here-documents.
    set(env, "TMPPREFIX", folder.join("zsh"));
}

/// A variable that the job passes through is left as it is.
fn keep_caches_in(env: &mut Variables, folder: &Path) {
    for (name, part) in CACHES {
        env.entry(name.into()).or_insert_with(|| folder.join("cache").join(part).into());
    }
}

fn set(env: &mut Variables, name: &str, value: impl AsRef<Path>) {
    env.insert(name.into(), value.as_ref().into());
}
