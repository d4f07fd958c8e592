//! What a sandbox asks of a [`Boundary`] to build a command's view of the files.

use std::path::{Path, PathBuf};

use super::{Boundary, builtin};
use crate::privacy::Class;

/// How much of an entry the manifests' allowed paths take in, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Share {
    /// Nothing.
    Nothing,
    /// Perhaps some of what the folder holds.
    Part,
    /// It, and all that it holds.
    Whole,
}

impl Boundary {
    /// Whether an entry can be less exposed than its folder. This is much quicker to ask than
    /// [`exposure`](Self::exposure), and leaves allowed paths to [`share`](Self::share).
    pub fn singles_out(&self, path: &Path) -> bool {
        let rules = &*self.rules;
        let home = rules.home.as_deref();
        let named = [&rules.read, &rules.write, &rules.protected];
        named.into_iter().flatten().chain(&rules.state).any(|it| it == path)
            || self.classes.has(path)
            || path == rules.workspace
            || builtin::is_sensitive(path, home)
            || builtin::runs_at_login(path, home)
            || builtin::has_git_name(path)
            || self.deny.iter().any(|pattern| pattern.covers(path))
    }

    /// Whether this entry would stay hidden wherever its folder were moved.
    pub fn hides_by_name(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| builtin::is_sensitive(Path::new(name), None))
    }

    /// Whether this is a built-in sensitive location, whatever the job opens.
    pub fn is_sensitive(&self, path: &Path) -> bool {
        builtin::is_sensitive(path, self.rules.home.as_deref())
    }

    /// Whether the job keeps this path from commands even if it lies in a system folder.
    pub fn conceals(&self, path: &Path) -> bool {
        self.rules.state.iter().any(|state| path.starts_with(state))
            || self.classes.of(path) > Class::Standard
            || self.deny.iter().any(|pattern| pattern.covers(path))
    }

    /// The places at or under which [`conceals`](Self::conceals) can hold.
    pub fn concealed_places(&self) -> impl Iterator<Item = &Path> {
        let rules = &*self.rules;
        let places = rules.state.iter().chain(&rules.restricted).chain(&rules.names_only);
        places.map(PathBuf::as_path).chain(self.deny.iter().map(|pattern| pattern.base()))
    }

    /// How much of an entry the allowed paths take in.
    pub fn share(&self, path: &Path, is_dir: bool) -> Share {
        let of_pattern = |pattern: &super::Pattern| match is_dir {
            false if pattern.covers(path) => Share::Whole,
            true if pattern.covers_all_in(path) => Share::Whole,
            true if pattern.may_lie_in(path) => Share::Part,
            _ => Share::Nothing,
        };
        let of_set = |set: &Vec<_>| set.iter().map(of_pattern).max().unwrap_or(Share::Nothing);
        self.allowed.iter().map(of_set).min().unwrap_or(Share::Whole)
    }
}
