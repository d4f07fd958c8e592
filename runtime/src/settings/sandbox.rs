//! The `[sandbox]` table, and the confinement that follows from it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use flyball_actors::sandbox::Confinement;
use flyball_actors::workspace::{git_controls, links_in};
use flyball_policies::boundary::{Boundary, Links, Rules};
use flyball_policies::document::Fault;
use flyball_policies::isolation::Level;
use flyball_policies::network::Domains;
use flyball_policies::size;
use flyball_policies::span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caches::Cache;
use super::paths;

/// What a job's tools can reach. Relative paths start at the workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SandboxSettings {
    /// The least isolation that the job accepts.
    pub level: Level,
    /// Readable beside the workspace.
    pub read: Vec<PathBuf>,
    /// Writable beside the workspace.
    pub write: Vec<PathBuf>,
    /// Paths or globs that are hidden, even inside the workspace.
    pub deny: Vec<String>,
    /// Never writable. A job's own file is added.
    pub protect: Vec<PathBuf>,
    /// What file tools do at a symbolic link.
    pub links: Links,
    /// How many levels below its root a file tool's path may lie.
    pub max_depth: usize,
    /// The hosts that may be reached.
    pub allowed_domains: Vec<String>,
    /// The names of the variables that are passed through to workers.
    pub env: Vec<String>,
    /// The package managers whose downloads are kept between runs.
    pub caches: Vec<Cache>,
    /// For one call, unless its manifest says otherwise.
    #[serde(with = "span")]
    #[schemars(schema_with = "span::schema")]
    pub timeout: Duration,
    /// Bytes of memory for all of the job's processes. For this and the next two, 0 is no limit.
    #[serde(with = "size")]
    #[schemars(schema_with = "size::schema")]
    pub memory: u64,
    /// Processes and threads alive at once.
    pub max_processes: u64,
    /// Bytes in any one file that is written.
    #[serde(with = "size")]
    #[schemars(schema_with = "size::schema")]
    pub max_file_size: u64,
    /// Whether to run where the kernel cannot keep every rule, with the loss audited.
    pub allow_weaker: bool,
}

impl Default for SandboxSettings {
    fn default() -> Self {
        Self {
            level: Level::Full,
            read: Vec::new(),
            write: Vec::new(),
            deny: Vec::new(),
            protect: Vec::new(),
            links: Links::Follow,
            max_depth: 64,
            allowed_domains: Vec::new(),
            env: Vec::new(),
            caches: Vec::new(),
            timeout: Duration::from_secs(120),
            memory: 4 << 30,
            max_processes: 2048,
            max_file_size: 8 << 30,
            allow_weaker: false,
        }
    }
}

impl SandboxSettings {
    /// Hides exactly `path`.
    pub(crate) fn hide(&mut self, path: &Path) {
        self.deny.push(globset::escape(&path.to_string_lossy()));
    }

    pub(crate) fn domains(&self) -> Result<Domains, Fault> {
        Domains::parse(&self.allowed_domains)
            .map_err(|error| Fault::new("sandbox.allowed_domains", error))
    }

    /// The path rules of a job in `workspace`, whose state is kept in `state`.
    pub(crate) fn rules(&self, workspace: &Path, state: &Path) -> Result<Rules, Fault> {
        let real = |key: &str, path: &Path| paths::real(workspace, path, key);
        let all = |key: &str, paths: &[PathBuf]| -> Result<Vec<_>, _> {
            paths.iter().map(|path| real(key, path)).collect()
        };
        let state = paths::real(Path::new("."), state, "workspace")?;
        if workspace.starts_with(&state) {
            return Err(Fault::new("workspace", "it lies in Flyball's state folder"));
        }
        let mut rules = Rules {
            read: all("sandbox.read", &self.read)?,
            write: all("sandbox.write", &self.write)?,
            deny: self.denied(workspace)?,
            state: Some(state),
            home: dirs::home_dir().map(|home| real("workspace", &home)).transpose()?,
            protected: all("sandbox.protect", &self.protect)?,
            links: self.links,
            max_depth: self.max_depth,
            ..Rules::new(workspace)
        };
        let links = |path: &PathBuf| links_in(&paths::from(workspace, path));
        let is_writable = |link: &PathBuf| {
            link.starts_with(workspace) || rules.write.iter().any(|it| link.starts_with(it))
        };
        for (key, named) in [("sandbox.read", &self.read), ("sandbox.write", &self.write)] {
            if let Some(link) = named.iter().flat_map(links).find(is_writable) {
                let why =
                    "is a link that the job could point elsewhere; name the place where it leads";
                return Err(Fault::new(key, format!("`{}` {why}", link.display())));
            }
        }
        rules.protected.extend(self.protect.iter().flat_map(links));
        rules.protected.extend(git_controls(&rules));
        Ok(rules)
    }

    /// Each entry as written, and also where it really leads, since paths are judged after their links.
    fn denied(&self, workspace: &Path) -> Result<Vec<String>, Fault> {
        let mut denied = self.deny.clone();
        for entry in &self.deny {
            let literal = entry.find(['*', '?', '[', '{']).unwrap_or(entry.len());
            let (start, rest) = match entry[..literal].rfind('/') {
                _ if literal == entry.len() => (entry.as_str(), ""),
                Some(slash @ 1..) => entry.split_at(slash),
                _ => continue,
            };
            let real = paths::real(workspace, Path::new(start), "sandbox.deny")?;
            if real != workspace.join(start) {
                denied.push(globset::escape(&real.to_string_lossy()) + rest);
            }
        }
        Ok(denied)
    }

    pub(crate) fn confinement(&self, rules: Rules) -> Result<Confinement, Fault> {
        if self.timeout.is_zero() {
            return Err(Fault::new("sandbox.timeout", "must be more than 0"));
        }
        if (1..1 << 20).contains(&self.memory) {
            let why = "is too little to run anything; write it with its unit, as in \"512MiB\"";
            return Err(Fault::new("sandbox.memory", why));
        }
        if self.env.iter().any(|name| name.is_empty() || name.contains(['=', '\0'])) {
            return Err(Fault::new("sandbox.env", "give the names of variables, without values"));
        }
        let boundary = Boundary::new(rules).map_err(|error| Fault::new("sandbox.deny", error))?;
        Ok(Confinement {
            level: self.level,
            env: self.env.clone(),
            memory: self.memory,
            max_processes: self.max_processes,
            max_file_size: self.max_file_size,
            allow_weaker: self.allow_weaker,
            ..Confinement::new(boundary)
        })
    }
}
