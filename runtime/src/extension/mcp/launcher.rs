//! Servers that `npx` or `uv` downloads. The package is installed once, into a folder of the server's own, and each
//! later start is offline. So the server needs no way to a registry, and does not change between runs.
#![cfg_attr(
    not(feature = "mcp"),
    expect(dead_code, reason = "no server is started without the feature")
)]

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use flyball_actors::sandbox::package_mirrors;
use flyball_policies::boundary::Boundary;
use flyball_policies::document::Fault;
use flyball_policies::isolation::SandboxLevel;
use flyball_policies::network::{Domains, is_public};
use futures_util::future::join_all;
use tokio::net::lookup_host;
use tokio::time::timeout;

use crate::extension::Extension;
use crate::settings::{McpSettings, Settings, paths};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
/// Packages, and uv's builds of Python, also come from here.
#[rustfmt::skip]
const RELEASE_HOSTS: &[&str] = &[
    "github.com", "codeload.github.com", "objects.githubusercontent.com", "release-assets.githubusercontent.com",
    "releases.astral.sh",
];

pub(super) struct Launcher {
    is_npx: bool,
    is_confined: bool,
    /// Whether `uv run` finds a lock file in its project, which it then need not write.
    is_locked: bool,
    pub(super) folder: PathBuf,
}

/// The program that `npx` would take from the workspace's own packages, if there is one.
pub(super) fn local_program(command: &[String], workspace: &Path) -> Option<PathBuf> {
    let name = command
        .iter()
        .skip(1)
        .find(|it| !it.starts_with('-') && Path::new(&command[0]).ends_with("npx"))?;
    Some(workspace.join("node_modules/.bin").join(name))
        .filter(|it| !flyball_actors::os::has_separator(name) && it.is_file())
}

impl Launcher {
    pub(super) fn of(
        own: &McpSettings,
        extension: &Extension,
        settings: &Settings,
    ) -> Result<Option<Self>, Fault> {
        let workspace = settings.original().unwrap_or(&settings.workspace);
        let is_confined = settings.sandbox.level == SandboxLevel::Full;
        let is = |name| own.command.first().is_some_and(|it| Path::new(it).ends_with(name));
        let is_npx = is("npx") && local_program(&own.command, workspace).is_none();
        if !(is_npx || is("uvx") || is("uv") && own.command.iter().any(|it| it == "run")) {
            return Ok(None);
        }
        let folder =
            paths::cache_folder(&extension.key, &Path::new("caches").join(extension.id()))?;
        // npm fails if its prefix has no `lib`.
        fs::create_dir_all(folder.join("lib"))
            .map_err(|error| Fault::new(&extension.key, error))?;
        let is_locked = own.named_paths(workspace).iter().any(|it| it.join("uv.lock").is_file());
        Ok(Some(Self { is_npx, is_confined, is_locked, folder }))
    }

    /// The argument that keeps `npx` from the packages and settings in the workspace, which the model can write.
    pub(super) fn argument(&self) -> Option<String> {
        self.is_npx.then(|| format!("--prefix={}", self.folder.display()))
    }

    pub(super) fn variables(&self, is_offline: bool) -> Vec<(String, String)> {
        let at = |name: &str| self.folder.join(name).display().to_string();
        let all = match self.is_npx {
            true => vec![
                ("npm_config_cache", at("npm")),
                ("npm_config_offline", is_offline.to_string()),
                ("npm_config_audit", "false".into()),
                ("npm_config_yes", "true".into()),
                ("npm_config_update_notifier", "false".into()),
                ("npm_config_logs_max", "0".into()),
                // A browser cannot make a sandbox of its own within ours.
                ("PLAYWRIGHT_MCP_SANDBOX", (!self.is_confined).to_string()),
            ],
            false => vec![
                ("UV_CACHE_DIR", at("uv")),
                ("UV_TOOL_DIR", at("tools")),
                ("UV_PYTHON_INSTALL_DIR", at("python")),
                ("UV_PROJECT_ENVIRONMENT", at("venv")),
                ("UV_OFFLINE", is_offline.to_string()),
                ("UV_FROZEN", self.is_locked.to_string()),
            ],
        };
        all.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    pub(super) fn is_installed(&self) -> bool {
        self.folder.join("installed").exists()
    }

    pub(super) fn mark_installed(&self) -> io::Result<()> {
        fs::File::options()
            .write(true)
            .create_new(true)
            .open(self.folder.join("installed"))
            .map(drop)
            .or_else(
                |error| {
                    if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
                },
            )
    }

    /// The public registry and the user's mirrors, with their addresses where those are private.
    pub(super) async fn registries(&self, boundary: &Boundary) -> Domains {
        let public: &[_] = if self.is_npx {
            &["registry.npmjs.org"]
        } else {
            &["pypi.org", "files.pythonhosted.org"]
        };
        let mirrors = package_mirrors(boundary).into_iter();
        let mirrors = Vec::from_iter(
            mirrors
                .filter_map(|it| Some(format!("{}:{}", it.host()?, it.port_or_known_default()?))),
        );
        let places =
            Vec::from_iter(public.iter().map(|it| format!("{it}:443")).chain(mirrors.clone()));
        let found = join_all(places.iter().map(|place| {
            // A public name that leads to this machine has been blocked on purpose.
            let may_be_local = mirrors.contains(place);
            let is_needed = move |it: &SocketAddr| match it.ip() {
                ip if ip.is_loopback() => may_be_local,
                std::net::IpAddr::V4(ip) if ip.is_link_local() => false,
                ip => !is_public(ip) && !ip.is_unspecified(),
            };
            async move {
                let addresses = timeout(LOOKUP_TIMEOUT, lookup_host(place.clone()))
                    .await
                    .ok()
                    .and_then(Result::ok);
                Vec::from_iter(
                    addresses.into_iter().flatten().filter(is_needed).map(|it| it.to_string()),
                )
            }
        }));
        let entries = found
            .await
            .concat()
            .into_iter()
            .chain(places)
            .chain(RELEASE_HOSTS.iter().map(ToString::to_string));
        entries
            .filter_map(|it| Domains::parse([it]).ok())
            .fold(Domains::default(), |all, it| all.union(&it))
    }
}
