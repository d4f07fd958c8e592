//! Tells what a file in a repository is to the built-in rules of privacy.

use std::path::Path;

use flyball_policies::boundary::{Access, Boundary, is_dependency, is_ordinary_name};
use flyball_policies::privacy::Naming;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FileRole {
    /// The file has a credential's name, or lies in a folder of credentials. All its content is private.
    Credentials,
    /// A compose file, of which only the secrets are private.
    Compose,
    /// A database. Commands may read it, and file tools keep it from a cloud model.
    Database,
    /// The file has a credential's name, but belongs to a published package.
    Dependency,
}

impl FileRole {
    /// The role of the file at `path` from `top`; `None` for an ordinary file.
    pub(super) fn of(boundary: &Boundary, top: &Path, path: &Path) -> Option<Self> {
        if is_ordinary_name(path.as_os_str()) {
            return None;
        }
        let whole = top.join(path);
        let below_top = whole.ancestors().take_while(|above| *above != top);
        let Some(place) = below_top.filter(|it| boundary.is_sensitive(it)).last() else {
            return Naming::of(path.file_name()?).map(|naming| match naming {
                Naming::Database => Self::Database,
                Naming::Compose => Self::Compose,
            });
        };
        let is_python = !boundary.makes_credential(place, &whole);
        Some(if is_python || is_dependency(path) { Self::Dependency } else { Self::Credentials })
    }

    pub(super) fn is_known_to_door(self) -> bool {
        matches!(self, Self::Credentials | Self::Compose)
    }
}

/// Whether `sandbox.read` or `sandbox.write` names this file, or a credential folder that holds it.
/// The user has then handed it to the job's model.
pub(super) fn is_named(boundary: &Boundary, path: &Path) -> bool {
    let mut named = boundary.roots(Access::Read).filter(|root| *root != boundary.workspace());
    named.any(|root| root == path || (path.starts_with(root) && boundary.is_sensitive(root)))
}
