//! Which paths a job may list, read and write.
//!
//! File tools and the sandbox ask the same [`Boundary`], so they cannot disagree. Every path that
//! comes in is absolute, with `..` and links already resolved.

pub mod arguments;
mod builtin;
pub mod git;
mod pattern;
#[cfg(test)]
mod tests;
mod view;
mod violation;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::privacy::{Class, Classed, Classes};
pub use pattern::BadPattern;
use pattern::Pattern;
pub use view::Share;
pub use violation::{Rule, Scope, Violation};

/// What a tool wants to do with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// See its name and size, or the names in it.
    List,
    /// See its content.
    Read,
    /// Create, change or delete it.
    Write,
}

crate::named_enum! {
    /// What file tools do at a symbolic link.
    #[non_exhaustive]
    pub enum Links {
        /// Follow it, and judge the place where it leads.
        Follow = "follow",
        /// Refuse the path.
        Refuse = "refuse",
    }
}

/// How much of an entry a command may see, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exposure {
    /// Readable and writable.
    Open,
    /// Readable only.
    ReadOnly,
    /// Its name shows, its content does not.
    NamesOnly,
    /// Neither it nor anything under it shows.
    Hidden,
}

/// What a [`Boundary`] is made from. Paths are absolute and resolved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    /// The job's folder, readable and writable.
    pub workspace: PathBuf,
    /// Further readable files and folders. Naming a sensitive location opens it for reading.
    pub read: Vec<PathBuf>,
    /// Further writable files and folders. Naming a sensitive location opens it.
    pub write: Vec<PathBuf>,
    /// Hidden paths or globs, absolute or from the workspace. A glob with no `/` holds at any depth.
    pub deny: Vec<String>,
    /// Flyball's state folder, neither read nor written.
    pub state: Option<PathBuf>,
    /// The user's home folder, where some files hold credentials or run at the next login.
    pub home: Option<PathBuf>,
    /// Never writable, beside git's hooks and settings: the job file, for one.
    pub protected: Vec<PathBuf>,
    /// Paths whose privacy class lets this job's model see names but no content.
    #[serde(with = "crate::path_text::each")]
    pub names_only: Vec<PathBuf>,
    /// Paths whose privacy class lets this job's model see nothing.
    #[serde(with = "crate::path_text::each")]
    pub restricted: Vec<PathBuf>,
    /// What file tools do at a link.
    pub links: Links,
    /// How many levels below its root a file tool's path may lie.
    pub max_depth: usize,
    /// Sets of paths or globs, one from each manifest in play. A path must match in every set.
    pub allowed: Vec<Vec<String>>,
}

impl Rules {
    /// The workspace and nothing else.
    pub fn new(workspace: impl Into<PathBuf>) -> Self {
        Self {
            workspace: workspace.into(),
            read: Vec::new(),
            write: Vec::new(),
            deny: Vec::new(),
            state: None,
            home: None,
            protected: Vec::new(),
            names_only: Vec::new(),
            restricted: Vec::new(),
            links: Links::Follow,
            max_depth: 64,
            allowed: Vec::new(),
        }
    }
}

/// A job's path rules, ready to be asked. Cheap to clone.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Rules", into = "Rules")]
pub struct Boundary {
    rules: Arc<Rules>,
    /// Those of `names_only` and `restricted`, of which there may be thousands.
    classes: Arc<Classes>,
    deny: Arc<[Pattern]>,
    allowed: Arc<[Vec<Pattern>]>,
}

impl Boundary {
    /// Compiles the rules' globs.
    pub fn new(rules: Rules) -> Result<Self, BadPattern> {
        let deny = rules.deny.iter().map(|entry| Pattern::denying(&rules.workspace, entry));
        let allowing = |set: &Vec<String>| {
            set.iter().map(|entry| Pattern::allowing(&rules.workspace, entry)).collect()
        };
        let sensitive = rules.names_only.iter().map(|it| Classed::new(it, Class::Sensitive));
        let restricted = rules.restricted.iter().map(|it| Classed::new(it, Class::Restricted));
        Ok(Self {
            classes: Arc::new(sensitive.chain(restricted).collect()),
            deny: deny.collect::<Result<_, _>>()?,
            allowed: rules.allowed.iter().map(allowing).collect::<Result<_, _>>()?,
            rules: Arc::new(rules),
        })
    }

    /// This boundary, cut down to a manifest's allowed paths. An empty list cuts nothing.
    pub fn narrowed(&self, allowed: &[String]) -> Result<Self, BadPattern> {
        if allowed.is_empty() {
            return Ok(self.clone());
        }
        let mut rules = Rules::clone(&self.rules);
        rules.allowed.push(allowed.to_vec());
        Self::new(rules)
    }

    /// What this boundary was made from.
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// The job's folder.
    pub fn workspace(&self) -> &Path {
        &self.rules.workspace
    }

    /// The roots under which this access can be allowed, the workspace first.
    pub fn roots(&self, access: Access) -> impl Iterator<Item = &Path> {
        let read = if access == Access::Write { &[][..] } else { &self.rules.read };
        [&self.rules.workspace]
            .into_iter()
            .chain(&self.rules.write)
            .chain(read)
            .map(PathBuf::as_path)
    }

    /// Decides one access by a file tool.
    pub fn check(&self, path: &Path, access: Access) -> Result<(), Violation> {
        let too_deep = || {
            let mut below = self.roots(access).filter_map(|root| path.strip_prefix(root).ok());
            below.all(|rest| rest.iter().count() > self.rules.max_depth).then_some(Rule::Depth)
        };
        let broken = self.broken_rule(path, access).or_else(too_deep);
        broken.map_or(Ok(()), |rule| Err(Violation::new(access, rule, path)))
    }

    /// Decides whether the link at this path may be followed.
    pub fn check_link(&self, link: &Path) -> Result<(), Violation> {
        // Links above the roots are the machine's own layout, such as a home folder on another disk.
        let inside = self.roots(Access::Read).any(|root| link.starts_with(root));
        if inside && self.rules.links == Links::Refuse {
            return Err(Violation::new(Access::Read, Rule::Link, link));
        }
        Ok(())
    }

    /// How much a command may see of an entry met in a walk of a root.
    ///
    /// A walk need not enter a `Hidden` folder unless one of the [`roots`](Self::roots) lies in it.
    /// Rules hold by path, so the folders above an entry that is not `Open` must not be renamed.
    pub fn exposure(&self, path: &Path, is_dir: bool) -> Exposure {
        // A `.git` file points git at other hooks, but a `.git` folder has to take commits.
        let repository = is_dir && builtin::is_git_entry(path);
        match self.broken_rule(path, Access::Write) {
            None => Exposure::Open,
            Some(Rule::Git) if repository && !builtin::steers_git(path) => Exposure::Open,
            Some(_) if self.broken_rule(path, Access::Read).is_none() => Exposure::ReadOnly,
            Some(_) if self.broken_rule(path, Access::List).is_some() => Exposure::Hidden,
            Some(Rule::Manifest) if is_dir => Exposure::ReadOnly,
            Some(Rule::Manifest) => Exposure::Hidden,
            Some(_) => Exposure::NamesOnly,
        }
    }

    fn broken_rule(&self, path: &Path, access: Access) -> Option<Rule> {
        let rules = &*self.rules;
        let under = |roots: &[PathBuf]| roots.iter().any(|root| path.starts_with(root));
        let within = |access| self.roots(access).any(|root| path.starts_with(root));
        let (writes, class) = (access == Access::Write, self.classes.of(path));
        let admits = |pattern: &Pattern| {
            pattern.covers(path) || (access == Access::List && pattern.may_lie_in(path))
        };

        let rule =
            if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
                Rule::Unresolved
            } else if under(rules.state.as_slice()) {
                Rule::State
            } else if self.deny.iter().any(|pattern| pattern.covers(path)) {
                Rule::Denied
            } else if class == Class::Restricted {
                Rule::Restricted
            } else if !within(Access::Read) {
                Rule::Outside
            } else if access != Access::List && class == Class::Sensitive {
                Rule::NamesOnly
            } else if !within(access) {
                Rule::ReadOnly
            } else if !self.roots(access).any(|root| self.opens(root, path)) {
                Rule::Sensitive
            } else if !self.allowed.iter().all(|set| set.iter().any(admits)) {
                Rule::Manifest
            } else if writes
                && (under(&rules.protected) || builtin::runs_at_login(path, rules.home.as_deref()))
            {
                Rule::Protected
            } else if writes && (builtin::is_git_entry(path) || builtin::steers_git(path)) {
                Rule::Git
            } else {
                return None;
            };
        Some(rule)
    }

    /// Whether `root` holds `path` with no sensitive location between them, or names such a location.
    fn opens(&self, root: &Path, path: &Path) -> bool {
        let sensitive = |path| builtin::is_sensitive(path, self.rules.home.as_deref());
        path.starts_with(root)
            && (!path.ancestors().take_while(|above| *above != root).any(sensitive)
                || (root != self.workspace() && sensitive(root)))
    }
}

impl TryFrom<Rules> for Boundary {
    type Error = BadPattern;

    fn try_from(rules: Rules) -> Result<Self, BadPattern> {
        Self::new(rules)
    }
}

impl From<Boundary> for Rules {
    fn from(boundary: Boundary) -> Self {
        Arc::unwrap_or_clone(boundary.rules)
    }
}
