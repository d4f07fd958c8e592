//! Package caches that last from one run to the next.

use std::path::{Path, PathBuf};

use flyball_policies::document::Fault;
use flyball_policies::named_enum;
use sha2::{Digest, Sha256};

use super::{Settings, paths};

named_enum! {
    /// A package manager whose downloads can be kept between runs.
    #[non_exhaustive]
    pub enum Cache {
        /// Crates and git dependencies.
        Cargo = "cargo",
        /// Modules.
        Go = "go",
        /// Packages.
        Npm = "npm",
        /// Downloads and built wheels.
        Pip = "pip",
        /// The same, for uv.
        Uv = "uv",
    }
}

impl Cache {
    fn variable(self) -> &'static str {
        match self {
            Self::Cargo => "CARGO_HOME",
            Self::Go => "GOMODCACHE",
            Self::Npm => "npm_config_cache",
            Self::Pip => "PIP_CACHE_DIR",
            Self::Uv => "UV_CACHE_DIR",
        }
    }
}

impl Settings {
    /// Makes the job's caches, and gives each with the variable that names it.
    ///
    /// A job can write what it likes there, so only jobs of one workspace and scope share them.
    pub(crate) fn caches(&self) -> Result<Vec<(String, PathBuf)>, Fault> {
        let open = |cache: &Cache| {
            let owner = format!("{:?}", (self.original().unwrap_or(&self.workspace), &self.scope));
            let owner = hex::encode(&Sha256::digest(owner)[..16]);
            let folder =
                paths::cache_folder(KEY, &Path::new("caches").join(owner).join(cache.as_str()))?;
            if *cache == Cache::Cargo {
                link_cargo_settings(&folder).map_err(|error| Fault::new(KEY, error))?;
            }
            Ok((cache.variable().to_owned(), folder))
        };
        self.sandbox.caches.iter().map(open).collect()
    }
}

const KEY: &str = "sandbox.caches";

/// Inside the sandbox the link leads to the user's settings without their credentials.
fn link_cargo_settings(cache: &Path) -> std::io::Result<()> {
    let home = std::env::var_os("CARGO_HOME")
        .map_or_else(|| paths::from(cache, Path::new("~/.cargo")), PathBuf::from);
    let draft = cache.join(format!(".config-{}", fastrand::u64(..)));
    std::os::unix::fs::symlink(home.join("config.toml"), &draft)?;
    std::fs::rename(draft, cache.join("config.toml"))
}
