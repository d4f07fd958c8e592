//! The `[sandbox]` table, and the confinement that follows from it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use flyball_actors::os::with_slashes;
use flyball_actors::sandbox::Confinement;
use flyball_actors::workspace::{git_controls, links_in, outer_repository, spelling_of};
use flyball_policies::boundary::{Boundary, Links, PathRules};
use flyball_policies::document::Fault;
use flyball_policies::isolation::SandboxLevel;
use flyball_policies::network::Domains;
use flyball_policies::{duration, size};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caches::Cache;
use super::{globs, paths};

/// What a job's tools can reach. Relative paths start at the workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SandboxSettings {
    /// The least isolation that the job accepts.
    pub level: SandboxLevel,
    /// Paths or globs that are readable beside the workspace.
    pub read: Vec<PathBuf>,
    /// Paths that are writable beside the workspace.
    pub write: Vec<PathBuf>,
    /// Paths or globs that are hidden, even inside the workspace.
    pub deny: Vec<String>,
    /// Paths that are never writable. A job's own file is added.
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
    /// The timeout of one call, unless its manifest says otherwise.
    #[serde(with = "duration")]
    #[schemars(schema_with = "duration::schema")]
    pub timeout: Duration,
    /// The longest timeout that the model may ask for a command, and the default of `until`,
    /// `[[setup]]` and `[[finish]]`. A longer `timeout` counts in its place.
    #[serde(with = "duration")]
    #[schemars(schema_with = "duration::schema")]
    pub max_timeout: Duration,
    /// Bytes of memory for all of the job's processes. 0 means no limit.
    #[serde(with = "size")]
    #[schemars(schema_with = "size::schema")]
    pub memory: u64,
    /// The most processes and threads alive at once. 0 means no limit.
    pub max_processes: u64,
    /// The most bytes in any one file that is written. 0 means no limit.
    #[serde(with = "size")]
    #[schemars(schema_with = "size::schema")]
    pub max_file_size: u64,
    /// Whether to run where the kernel cannot keep every rule, with the loss audited.
    pub allow_weaker: bool,
}

impl Default for SandboxSettings {
    fn default() -> Self {
        Self {
            level: SandboxLevel::Full,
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
            max_timeout: Duration::from_mins(30),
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
        self.deny.push(globset::escape(&with_slashes(path)));
    }

    /// The longest that a command may take, unless the job's author gives it a timeout of its own.
    pub(crate) fn longest_timeout(&self) -> Duration {
        self.max_timeout.max(self.timeout)
    }

    pub(crate) fn domains(&self) -> Result<Domains, Fault> {
        Domains::parse(&self.allowed_domains)
            .map_err(|error| Fault::new("sandbox.allowed_domains", error))
    }

    /// The path rules of a job in `workspace`, whose state is kept in `state`.
    pub(crate) fn rules(&self, workspace: &Path, state: &Path) -> Result<PathRules, Fault> {
        let real = |key: &str, path: &Path| paths::real(workspace, path, key);
        let all = |key: &str, paths: &[PathBuf]| -> Result<Vec<_>, _> {
            paths.iter().map(|path| real(key, path)).collect()
        };
        let state = paths::real(Path::new("."), state, "workspace")?;
        let spelling = spelling_of(workspace);
        if spelling.is_under(workspace, [&state]) {
            return Err(Fault::new("workspace", "it lies in Flyball's state folder"));
        }
        let read = self.read.iter().map(|entry| globs::expand(workspace, entry));
        let mut rules = PathRules {
            read: read.collect::<Result<Vec<_>, _>>()?.concat(),
            write: all("sandbox.write", &self.write)?,
            deny: self.denied(workspace)?,
            state: Some(state),
            home: dirs::home_dir().map(|home| real("workspace", &home)).transpose()?,
            protected: all("sandbox.protect", &self.protect)?,
            spelling,
            links: self.links,
            max_depth: self.max_depth,
            ..PathRules::new(workspace)
        };
        let links = |path: &PathBuf| links_in(&paths::from(workspace, path));
        let is_writable = |link: &PathBuf| {
            spelling.is_under(link, [workspace]) || spelling.is_under(link, &rules.write)
        };
        for (key, named) in [("sandbox.read", &self.read), ("sandbox.write", &self.write)] {
            if let Some(link) = named.iter().flat_map(links).find(is_writable) {
                let why =
                    "is a link that the job could point elsewhere; name the place where it leads";
                return Err(Fault::new(key, format!("`{}` {why}", link.display())));
            }
        }
        rules.protected.extend(self.protect.iter().flat_map(links));
        rules.repository = outer_repository(&rules);
        rules.protected.extend(git_controls(&rules));
        Ok(rules)
    }

    /// Each entry as written, and also where it really leads, since paths are judged after their
    /// links.
    fn denied(&self, workspace: &Path) -> Result<Vec<String>, Fault> {
        let mut denied = self.deny.clone();
        for entry in &self.deny {
            let literal = entry.find(['*', '?', '[', '{']).unwrap_or(entry.len());
            let (start, rest) = match entry[..literal].rfind(std::path::is_separator) {
                _ if literal == entry.len() => (entry.as_str(), ""),
                Some(slash @ 1..) => entry.split_at(slash),
                _ => continue,
            };
            let real = paths::real(workspace, Path::new(start), "sandbox.deny")?;
            if real != workspace.join(start) {
                denied.push(globset::escape(&with_slashes(&real)) + rest);
            }
        }
        Ok(denied)
    }

    pub(crate) fn confinement(&self, rules: PathRules) -> Result<Confinement, Fault> {
        if self.timeout.is_zero() {
            return Err(Fault::new("sandbox.timeout", "must be more than 0"));
        }
        if self.max_timeout.is_zero() {
            return Err(Fault::new("sandbox.max_timeout", "must be more than 0"));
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
