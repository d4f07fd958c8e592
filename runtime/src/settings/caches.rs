//! Package caches that last from one run to the next.

use std::path::{Path, PathBuf};

use flyball_actors::os::mirror_file;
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
        /// Go modules.
        Go = "go",
        /// npm's packages.
        Npm = "npm",
        /// pip's downloads and built wheels.
        Pip = "pip",
        /// uv's downloads and built wheels.
        Uv = "uv",
        /// Maven's local repository.
        Maven = "maven",
        /// Gradle's dependencies, and the distributions that its wrapper downloads.
        Gradle = "gradle",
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
            Self::Maven => "JAVA_TOOL_OPTIONS",
            Self::Gradle => "GRADLE_USER_HOME",
        }
    }

    /// The variable that points the package manager at `folder`, with its value.
    pub(crate) fn setting(self, folder: &Path) -> (String, String) {
        let value = match self {
            // Unlike `MAVEN_OPTS`, Java's own options can quote a path with a space in it.
            Self::Maven => format!("-Dmaven.repo.local=\"{}\"", folder.display()),
            _ => folder.to_string_lossy().into_owned(),
        };
        (self.variable().to_owned(), value)
    }
}

impl Settings {
    /// Makes the job's caches, and gives each with its folder.
    ///
    /// A job can write what it likes there, so only jobs of one workspace and scope share them.
    pub(crate) fn caches(&self) -> Result<Vec<(Cache, PathBuf)>, Fault> {
        let open = |cache: &Cache| {
            let owner = format!("{:?}", (self.original().unwrap_or(&self.workspace), &self.scope));
            let owner = hex::encode(&Sha256::digest(owner)[..16]);
            let folder =
                paths::cache_folder(KEY, &Path::new("caches").join(owner).join(cache.as_str()))?;
            if *cache == Cache::Cargo {
                link_cargo_settings(&folder).map_err(|error| Fault::new(KEY, error))?;
            } else if *cache == Cache::Gradle {
                let own = paths::from(&folder, Path::new("~/.gradle"));
                mirror_file(&own.join("gradle.properties"), &folder, "gradle.properties")
                    .map_err(|error| Fault::new(KEY, error))?;
            }
            Ok((*cache, folder))
        };
        self.sandbox.caches.iter().map(open).collect()
    }
}

const KEY: &str = "sandbox.caches";

/// Inside the sandbox the link leads to the user's settings without their credentials.
fn link_cargo_settings(cache: &Path) -> std::io::Result<()> {
    let home = std::env::var_os("CARGO_HOME")
        .map_or_else(|| paths::from(cache, Path::new("~/.cargo")), PathBuf::from);
    mirror_file(&home.join("config.toml"), cache, "config.toml")
}
