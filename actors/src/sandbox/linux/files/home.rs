//! Gives a job the user's harmless settings, and somewhere to keep its caches.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use flyball_policies::boundary::Boundary;
use flyball_policies::boundary::git::{self, Meaning};

use super::covers::{Covers, IGNORE_FILE};
use super::layout::{Layout, SPARE, Showing};
use crate::sandbox::linux::sys;

const GIT_SECTIONS: &[&str] = &["user", "init", "core", "pull", "safe"];

/// How cargo builds and where it finds crates. `env`, `http` and `registry` may hold secrets.
const CARGO_TABLES: &[&str] =
    &["alias", "build", "net", "profile", "registries", "resolver", "source", "target"];

#[rustfmt::skip]
const CACHES: &[(&str, &str)] = &[
    ("XDG_CACHE_HOME", ""), ("npm_config_cache", "npm"), ("YARN_CACHE_FOLDER", "yarn"), ("GOMODCACHE", "go"),
];

/// The user's settings without their credentials, read while the real home is still in sight.
pub(in crate::sandbox::linux) struct Furniture {
    git: String,
    git_ignore: Vec<u8>,
    cargo: String,
}

pub(in crate::sandbox::linux) fn furnish(layout: &Layout, boundary: &Boundary) -> Furniture {
    let read = |path: PathBuf| {
        let path = path.canonicalize().ok().filter(|it| it.is_file() && !boundary.conceals(it));
        path.and_then(|it| fs::read_to_string(it).ok()).unwrap_or_default()
    };
    let home = &layout.home;
    let settings = read(home.join(".config/git/config")) + "\n" + &read(home.join(".gitconfig"));
    let ignore =
        git::values(&settings, "core", "excludesfile").pop().unwrap_or(".config/git/ignore");
    let plain = git::lines(&settings).filter(|line| line.is_harmless(home)).filter_map(|line| {
        let Meaning::Setting { section, .. } = line.meaning else { return None };
        GIT_SECTIONS.contains(&&*section).then(|| format!("[{section}]\n{}\n", line.text))
    });

    let mut cargo: toml::Table =
        read(layout.cargo_home.join("config.toml")).parse().unwrap_or_default();
    cargo.retain(|name, _| CARGO_TABLES.contains(&name));
    drop_credentials(&mut cargo);
    Furniture {
        git: plain.collect(),
        git_ignore: read(home.join(ignore.trim_start_matches("~/"))).into_bytes(),
        cargo: cargo.to_string(),
    }
}

fn drop_credentials(table: &mut toml::Table) {
    table.retain(|name, value| {
        if let Some(inner) = value.as_table_mut() {
            drop_credentials(inner);
        }
        let address = value.as_str().and_then(|text| url::Url::parse(text).ok());
        let has_login =
            address.is_some_and(|it| it.password().is_some() || !it.username().is_empty());
        !has_login && !["token", "secret-key", "credential-provider"].contains(&name)
    });
}

impl Furniture {
    /// Sets up the job's own file tree.
    pub(in crate::sandbox::linux) fn install(
        mut self,
        layout: &Layout,
        covers: &mut Covers,
    ) -> io::Result<()> {
        let is_private = |path| layout.showing(path) == Some(&Showing::Private);
        // Folders that the job names may have taken the place of these.
        let mut spare = [SPARE, "/tmp", "/dev/shm"].map(Path::new).into_iter();
        let spare = spare.find(|it| is_private(it)).ok_or(io::ErrorKind::ReadOnlyFilesystem)?;
        covers.add_ignored(std::mem::take(&mut self.git_ignore))?;
        self.git += &format!("[core]\nexcludesFile = {IGNORE_FILE}\n");

        set("HOME", &layout.home);
        if is_private(&layout.home) {
            fs::write(layout.home.join(".gitconfig"), &self.git)?;
        } else if layout.showing(&layout.home) == Some(&Showing::Write) {
            // The user's own settings are in sight, and the default of this one gives way to them.
            fs::write(
                spare.join("gitconfig"),
                format!("[include]\npath = /etc/gitconfig\n{}", self.git),
            )?;
            set("GIT_CONFIG_SYSTEM", spare.join("gitconfig"));
        } else {
            fs::write(spare.join("gitconfig"), &self.git)?;
            set("GIT_CONFIG_GLOBAL", spare.join("gitconfig"));
        }
        if is_private(&layout.cargo_home) {
            set("CARGO_HOME", &layout.cargo_home);
            self.install_cargo(&layout.cargo_home)?;
        }
        if layout.showing(Path::new("/tmp")) == Some(&Showing::Read) {
            use_as_temporary(spare);
        } else if env::var_os("TMPDIR").is_none() {
            use_as_temporary(Path::new("/tmp"));
        }
        keep_caches_in(spare);
        Ok(())
    }

    /// Without namespaces, sets up a folder of the machine's as the job's home and `/tmp`.
    pub(in crate::sandbox::linux) fn install_in(
        self,
        folder: &Path,
        layout: &Layout,
    ) -> io::Result<()> {
        for (name, toolchain) in [("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")] {
            if env::var_os(name).is_none() {
                set(name, layout.home.join(toolchain));
            }
        }
        set("HOME", folder);
        set("CARGO_HOME", folder.join(".cargo"));
        use_as_temporary(folder);
        keep_caches_in(folder);
        fs::write(folder.join(".gitconfig"), &self.git)?;
        self.install_cargo(&folder.join(".cargo"))
    }

    fn install_cargo(&self, cargo_home: &Path) -> io::Result<()> {
        if self.cargo.is_empty() {
            return Ok(());
        }
        fs::create_dir_all(cargo_home)?;
        fs::write(cargo_home.join("config.toml"), &self.cargo)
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
