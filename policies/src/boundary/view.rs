//! What a sandbox asks of a [`Boundary`] to build a command's view of the files.

use std::path::{Path, PathBuf};

use super::{Access, Boundary, Spelling, builtin};
use crate::privacy::Class;
use crate::spelling::windows;

/// How much of an entry the manifests' allowed paths take in, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Share {
    /// No part of the entry.
    Nothing,
    /// Perhaps some of what the folder holds.
    Part,
    /// The entry, and all that it holds.
    Whole,
}

impl Boundary {
    /// Whether an entry can be less exposed than its folder. This is much quicker to ask than
    /// [`exposure`](Self::exposure), and leaves allowed paths to [`share`](Self::share).
    pub fn singles_out(&self, path: &Path) -> bool {
        let rules = &*self.rules;
        let (home, spelling) = (self.home(), rules.spelling);
        let named = [&rules.read, &rules.write, &rules.protected];
        let mut named = named.into_iter().flatten().chain(&rules.state).chain([&rules.workspace]);
        let Some(name) = path.file_name() else { return true };
        let is_built_in = || {
            self.has_database_name(path)
                || self.later_class(path) > Class::Standard
                || builtin::is_sensitive(path, home)
                || home.runs_at_login(path)
                || builtin::has_git_name(path)
        };
        let is_ambiguous =
            |name: &str| windows::fault(name).is_some() || windows::has_short_name(name);
        let is_listed = self.listed_names.contains(spelling.fold(name.as_ref()).as_os_str())
            && (named.any(|it| spelling.fold(it) == spelling.fold(path)) || self.classes.has(path));
        is_listed
            || (!builtin::is_ordinary_name(name) && is_built_in())
            || rules.later.of(path, spelling) > Class::Standard
            || self.denies(path)
            || (spelling == Spelling::Windows && is_ambiguous(&name.to_string_lossy()))
    }

    /// Whether only its name, or that of a folder above it, makes this entry a credential or a
    /// sensitive database. Such an entry is open if the job made it.
    pub fn has_credential_name(&self, path: &Path) -> bool {
        if self.has_database_name(path) {
            return true;
        }
        let below_roots = |it: &&Path| !self.roots(Access::Read).any(|root| root == *it);
        path.ancestors().take_while(below_roots).any(|it| self.makes_credential(it, path))
            && !builtin::is_dependency(path.strip_prefix(self.workspace()).unwrap_or(path))
    }

    /// Whether this entry would still be a credential by its name if its folder were moved.
    pub fn hides_by_name(&self, path: &Path) -> bool {
        path.file_name().is_some_and(builtin::is_credential_name)
    }

    /// Whether this is a built-in sensitive location, whatever the job opens.
    pub fn is_sensitive(&self, path: &Path) -> bool {
        builtin::is_sensitive(path, self.home())
    }

    /// Whether the job keeps this path from commands even if it lies in a system folder.
    pub fn conceals(&self, path: &Path) -> bool {
        self.rules.spelling.is_under(path, &self.rules.state)
            || self.listed_class(path) > Class::Standard
            || self.denies(path)
    }

    /// Whether an entry of `deny` hides this path.
    pub fn denies(&self, path: &Path) -> bool {
        self.deny.covers(path)
    }

    /// The places at or under which [`conceals`](Self::conceals) can hold.
    pub fn concealed_places(&self) -> impl Iterator<Item = &Path> {
        let rules = &*self.rules;
        let places = rules.state.iter().chain(&rules.restricted).chain(&rules.names_only);
        places.map(PathBuf::as_path).chain(self.deny.bases())
    }

    /// How much of an entry the allowed paths take in.
    pub fn share(&self, path: &Path, is_dir: bool) -> Share {
        let of_pattern = |pattern: &super::PathPattern| match is_dir {
            false if pattern.covers(path) => Share::Whole,
            true if pattern.covers_all_in(path) => Share::Whole,
            true if pattern.may_lie_in(path) => Share::Part,
            _ => Share::Nothing,
        };
        let of_set = |set: &Vec<_>| set.iter().map(of_pattern).max().unwrap_or(Share::Nothing);
        self.allowed.iter().map(of_set).min().unwrap_or(Share::Whole)
    }
}
