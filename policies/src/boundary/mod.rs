//! Which paths a job may list, read and write.
//!
//! File tools and the sandbox ask the same [`Boundary`], so they cannot disagree. Every path that
//! comes in is absolute, with `..` and links already resolved.

pub mod arguments;
mod builtin;
pub mod git;
mod home;
mod later;
mod own;
mod pattern;
#[cfg(test)]
mod spelling_tests;
#[cfg(test)]
mod tests;
mod view;
mod violation;

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

pub use builtin::{
    GENERATED_FOLDERS, SYSTEM_FOLDERS, is_credential_name, is_dependency, is_ordinary_name,
};
use home::Home;
pub use later::LaterClasses;
pub use own::OwnFiles;
pub use pattern::BadPattern;
use pattern::{DenyList, PathPattern};
use serde::{Deserialize, Serialize};
pub use view::Share;
pub use violation::{Rule, Scope, Violation};

use crate::privacy::{Class, Classed, Classes};
pub use crate::spelling::Spelling;
use crate::spelling::windows;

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
    /// The entry's name shows, and its content does not.
    NamesOnly,
    /// Neither the entry nor anything under it shows.
    Hidden,
}

/// What a [`Boundary`] is made from. Paths are absolute and resolved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathRules {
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
    /// The paths in `names_only` and `restricted` that have their class by a built-in rule, not from the user.
    #[serde(default, with = "crate::path_text::each")]
    pub automatic: Vec<PathBuf>,
    /// What file tools do at a link.
    pub links: Links,
    /// How many levels below its root a file tool's path may lie.
    pub max_depth: usize,
    /// Sets of paths or globs, one from each manifest in play. A path must match in every set.
    pub allowed: Vec<Vec<String>>,
    /// The files that were in `HEAD` when the job first started, and that a built-in rule would close.
    /// A credential file among them is open. One that is in `names_only` is open to commands alone.
    #[serde(default, with = "crate::path_text::each")]
    pub tracked: Vec<PathBuf>,
    /// Git's folder for the workspace, where that lies outside the other roots. It is writable.
    #[serde(default)]
    pub repository: Option<PathBuf>,
    /// Tells the credential files that the job made from a person's.
    #[serde(skip)]
    pub own: OwnFiles,
    /// Whether a database that the job did not make is in effect in `names_only`, whenever it appears.
    #[serde(default)]
    pub classes_databases: bool,
    /// The places that were classed during the run. A serialized boundary has them in its lists.
    #[serde(skip)]
    pub later: LaterClasses,
    /// How the file system compares names. A rule that refuses holds for every spelling of its path.
    #[serde(default)]
    pub spelling: Spelling,
}

impl PathRules {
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
            automatic: Vec::new(),
            links: Links::Follow,
            max_depth: 64,
            allowed: Vec::new(),
            tracked: Vec::new(),
            repository: None,
            own: OwnFiles::default(),
            classes_databases: false,
            later: LaterClasses::default(),
            spelling: Spelling::HOST,
        }
    }
}

/// A job's path rules, ready to be asked. Cheap to clone.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "PathRules", into = "PathRules")]
pub struct Boundary {
    rules: Arc<PathRules>,
    /// The classes of `names_only` and `restricted`, of which there may be thousands.
    classes: Arc<Classes>,
    /// The paths in `tracked`, and the folders above them.
    tracked: Arc<HashSet<PathBuf>>,
    /// The folded last parts of the paths that the rules list, which are quicker to look up than whole paths.
    listed_names: Arc<BTreeSet<OsString>>,
    deny: Arc<DenyList>,
    allowed: Arc<[Vec<PathPattern>]>,
}

impl Boundary {
    /// Compiles the rules' globs.
    pub fn new(rules: PathRules) -> Result<Self, BadPattern> {
        let spelling = rules.spelling;
        let allowing = |set: &Vec<String>| {
            set.iter().map(|it| PathPattern::allowing(&rules.workspace, it, spelling)).collect()
        };
        let sensitive = rules.names_only.iter().map(|it| Classed::new(it, Class::Sensitive));
        let restricted = rules.restricted.iter().map(|it| Classed::new(it, Class::Restricted));
        let tracked = rules.tracked.iter().flat_map(|it| it.ancestors()).map(Path::to_owned);
        let lists =
            [&rules.read, &rules.write, &rules.protected, &rules.names_only, &rules.restricted];
        let listed = lists.into_iter().flatten().chain(&rules.state).chain([&rules.workspace]);
        let names = listed.filter_map(|it| Some(spelling.fold(it).file_name()?.into()));
        Ok(Self {
            listed_names: Arc::new(names.collect()),
            tracked: Arc::new(tracked.collect()),
            classes: Arc::new(Classes::new(spelling, sensitive.chain(restricted))),
            deny: Arc::new(DenyList::new(&rules.workspace, &rules.deny, spelling)?),
            allowed: rules.allowed.iter().map(allowing).collect::<Result<_, _>>()?,
            rules: Arc::new(rules),
        })
    }

    /// This boundary, cut down to a manifest's allowed paths. An empty list cuts nothing.
    pub fn narrowed(&self, allowed: &[String]) -> Result<Self, BadPattern> {
        if allowed.is_empty() {
            return Ok(self.clone());
        }
        let mut rules = PathRules::clone(&self.rules);
        rules.allowed.push(allowed.to_vec());
        Self::new(rules)
    }

    /// This boundary, with `own` to tell which credential files the job made.
    #[must_use]
    pub fn with_own(&self, own: OwnFiles) -> Self {
        Self { rules: Arc::new(PathRules { own, ..PathRules::clone(&self.rules) }), ..self.clone() }
    }

    /// What this boundary was made from.
    pub fn rules(&self) -> &PathRules {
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
            .chain(&self.rules.repository)
            .chain(read)
            .map(PathBuf::as_path)
    }

    /// Decides one access by a file tool.
    pub fn check(&self, path: &Path, access: Access) -> Result<(), Violation> {
        let too_deep = || {
            let mut below = self.roots(access).filter_map(|root| path.strip_prefix(root).ok());
            below.all(|rest| rest.iter().count() > self.rules.max_depth).then_some(Rule::Depth)
        };
        let class = self.classes.of(path).max(self.later_class(path));
        let broken = self.broken_rule(path, access, class).or_else(too_deep);
        let is_unlisted = || self.listed_class(path) == Class::Standard;
        let is_automatic = || self.rules.automatic.iter().any(|it| it == path);
        let rule = match broken {
            None => return Ok(()),
            Some(Rule::Restricted) if is_automatic() => Rule::Sensitive,
            Some(Rule::NamesOnly) if is_automatic() || is_unlisted() => Rule::Automatic,
            Some(rule) => rule,
        };
        Err(Violation::new(access, rule, path))
    }

    /// Decides whether the link at this path may be followed.
    pub fn check_link(&self, link: &Path) -> Result<(), Violation> {
        // Links above the roots are the machine's own layout, such as a home folder on another disk.
        let inside = self.rules.spelling.is_under(link, self.roots(Access::Read));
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
        let class = match self.classes.of(path) {
            Class::Sensitive if !is_dir && self.tracked.contains(path) => Class::Standard,
            class => class,
        };
        let class = class.max(self.later_class(path));
        let broken = |access| self.broken_rule(path, access, class);
        match broken(Access::Write) {
            None => Exposure::Open,
            Some(Rule::Git) if repository && !builtin::controls_git(path) => Exposure::Open,
            Some(_) if broken(Access::Read).is_none() => Exposure::ReadOnly,
            Some(_) if broken(Access::List).is_some() => Exposure::Hidden,
            Some(Rule::Manifest) if is_dir => Exposure::ReadOnly,
            Some(Rule::Manifest) => Exposure::Hidden,
            Some(_) => Exposure::NamesOnly,
        }
    }

    fn broken_rule(&self, path: &Path, access: Access, class: Class) -> Option<Rule> {
        let rules = &*self.rules;
        let under = |roots: &[PathBuf]| rules.spelling.is_under(path, roots);
        let within = |access| self.roots(access).any(|root| path.starts_with(root));
        let writes = access == Access::Write;
        let admits = |pattern: &PathPattern| {
            pattern.covers(path) || (access == Access::List && pattern.may_lie_in(path))
        };

        let rule =
            if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
                Rule::Unresolved
            } else if under(rules.state.as_slice()) {
                Rule::State
            } else if self.denies(path) {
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
            } else if self.is_ambiguous(path, access) {
                Rule::Unresolved
            } else if writes && (under(&rules.protected) || self.home().runs_at_login(path)) {
                Rule::Protected
            } else if writes && (builtin::is_git_entry(path) || builtin::controls_git(path)) {
                Rule::Git
            } else {
                return None;
            };
        Some(rule)
    }

    /// Whether Windows could read `path` as another path, which the rules have not judged.
    ///
    /// Resolving replaces a short name only if its file exists, and the file may appear before the path
    /// is opened. So that form is refused, except in a root, which the job's author named.
    fn is_ambiguous(&self, path: &Path, access: Access) -> bool {
        let mut below = self.roots(access).filter_map(|root| path.strip_prefix(root).ok());
        self.rules.spelling == Spelling::Windows
            && (windows::fault(&path.to_string_lossy()).is_some()
                || below.all(|rest| windows::has_short_name(&rest.to_string_lossy())))
    }

    fn home(&self) -> Home<'_> {
        Home { folder: self.rules.home.as_deref(), spelling: self.rules.spelling }
    }

    /// Whether `root` holds `path` with none of a person's credentials on the way, or names such a location.
    fn opens(&self, root: &Path, path: &Path) -> bool {
        if !path.starts_with(root) {
            return false;
        }
        let below_root = || path.ancestors().take_while(|above| *above != root);
        let Some(outermost) = below_root().filter(|it| self.makes_credential(it, path)).last()
        else {
            return true;
        };
        let is_fixture = |entry: &Path| self.tracked.contains(entry) || self.is_own(entry);
        (root != self.workspace() && self.is_sensitive(root))
            || is_dependency(outermost.strip_prefix(self.workspace()).unwrap_or(outermost))
            || below_root().take_while(|it| it.starts_with(outermost)).all(is_fixture)
    }

    /// Whether `place`, which is `path` or a folder above it, makes a credential of `path`.
    pub fn makes_credential(&self, place: &Path, path: &Path) -> bool {
        self.is_sensitive(place) && !builtin::is_in_python_environment(place, path)
    }

    /// Whether the job made this entry, or could. What lies in the home folder's settings is never the job's.
    fn is_own(&self, path: &Path) -> bool {
        !self.home().is_setting(path, self.workspace())
            && self.rules.own.contains(path, &self.rules.tracked)
    }
}

impl TryFrom<PathRules> for Boundary {
    type Error = BadPattern;

    fn try_from(rules: PathRules) -> Result<Self, BadPattern> {
        Self::new(rules)
    }
}

impl From<Boundary> for PathRules {
    fn from(boundary: Boundary) -> Self {
        let mut rules = Arc::unwrap_or_clone(boundary.rules);
        rules.later.clone().write_into(&mut rules);
        rules
    }
}
