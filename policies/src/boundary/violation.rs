//! A refused access, in words that its reader can act on.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Access;
use crate::network::NetworkRefusal;
use crate::spelling::windows;

const HANDS_OVER: &str = "which hands its content, apart from the secrets that are found in it, to the job's model, even a cloud model";

crate::named_enum! {
    /// The kind of access that was refused.
    pub enum Scope {
        Read = "read",
        Write = "write",
        Network = "network",
        Execute = "execute",
    }
}

crate::named_enum! {
    /// The rule that refused an access.
    pub enum Rule {
        Unresolved = "unresolved_path",
        State = "state_folder",
        Denied = "denied_path",
        Restricted = "restricted_class",
        Outside = "outside_workspace",
        NamesOnly = "sensitive_class",
        Automatic = "automatic_class",
        ReadOnly = "read_only",
        Sensitive = "sensitive_location",
        Manifest = "manifest_paths",
        Protected = "protected_file",
        Git = "git_control_file",
        Link = "link",
        Depth = "max_depth",
        Domain = "domain_not_listed",
        Address = "address_not_public",
        NoHost = "no_host",
        SystemCall = "system_call",
        Limit = "resource_limit",
        UndoLimit = "undo_limit",
        UndoFailed = "undo_failed",
    }
}

/// An access that the boundary refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("cannot {} `{path}`: {}", self.verb(), self.reason())]
pub struct Violation {
    /// What was tried.
    pub scope: Scope,
    /// Why it was refused.
    pub rule: Rule,
    /// On what: a path, a host or a program. This is text, so that a name that is not UTF-8 can still be audited.
    pub path: String,
}

impl Violation {
    pub(super) fn new(access: Access, rule: Rule, path: &Path) -> Self {
        let scope = if access == Access::Write { Scope::Write } else { Scope::Read };
        Self { scope, rule, path: path.to_string_lossy().into_owned() }
    }

    /// The same violation under the name that the caller used, which tells nothing of where links lead.
    #[must_use]
    pub fn named(self, path: &str) -> Self {
        Self { path: path.to_owned(), ..self }
    }

    /// A write to a file from which git would take commands.
    pub fn git_control(path: &Path) -> Self {
        Self::new(Access::Write, Rule::Git, path)
    }

    /// A change that was refused because undo could not keep the old content: for a limit, or an error.
    pub fn not_kept(path: &Path, is_limit: bool) -> Self {
        Self::new(Access::Write, if is_limit { Rule::UndoLimit } else { Rule::UndoFailed }, path)
    }

    /// The refusal in words, with the keys of `table` as the way out in the place of those of `[sandbox]`.
    pub fn advising(&self, table: &str) -> String {
        ["read", "write", "allowed_domains"].iter().fold(self.to_string(), |text, key| {
            text.replace(&format!("`sandbox.{key}`"), &format!("`{table}.{key}`"))
        })
    }

    fn verb(&self) -> &'static str {
        if self.scope == Scope::Network { "reach" } else { self.scope.as_str() }
    }

    fn reason(&self) -> String {
        let key = if self.scope == Scope::Write { "sandbox.write" } else { "sandbox.read" };
        let fixed = match self.rule {
            Rule::Outside => {
                return format!("it is outside the workspace; the job can add it to `{key}`");
            }
            Rule::Sensitive => {
                return format!(
                    "such files hold credentials; the job can open it by naming it in `{key}`, {HANDS_OVER}"
                );
            }
            Rule::Automatic => {
                return format!(
                    "a database, or a compose file with a secret, is kept from a cloud model; use a local model, or name it in `{key}`, {HANDS_OVER}"
                );
            }
            Rule::ReadOnly => "the job may only read it; the job can add it to `sandbox.write`",
            Rule::Unresolved => match windows::fault(&self.path) {
                Some(fault) => fault,
                None if windows::has_short_name(&self.path) => {
                    "a name in it has the form of a Windows short name, which can stand for another file; use the long name, or one without `~` and a number"
                }
                None => "the path was not resolved before it was checked",
            },
            Rule::State => "it is in Flyball's state folder, which no job may use",
            Rule::Denied => "the job hides it with `sandbox.deny`",
            Rule::Restricted => {
                "it is restricted (by `privacy.restricted` or `flyball privacy set`), so only a local model may use it"
            }
            Rule::NamesOnly => {
                "it is sensitive (by `privacy.sensitive` or `flyball privacy set`), so only a local model may use its content"
            }
            Rule::Manifest => "it is not among the allowed paths in this tool's manifest",
            Rule::Protected => {
                "it sets this job's rules or runs later outside the sandbox, so only a person may change it"
            }
            Rule::Git => {
                "git could take a command or a destination from it outside the sandbox, so only a person may change it"
            }
            Rule::Link => {
                "it passes through a link, which `sandbox.links` refuses; use the real path"
            }
            Rule::Depth => "it lies deeper than `sandbox.max_depth` allows",
            Rule::Domain => {
                "it is not among the allowed domains; the job can add it to `sandbox.allowed_domains`"
            }
            Rule::Address => {
                "it is a loopback, private or link-local address; the job can add that exact address to `sandbox.allowed_domains`"
            }
            Rule::NoHost => "it is not a URL with a plain host, so it cannot be checked",
            Rule::SystemCall => {
                "it needs a system call that is refused unless `sandbox.level` is `process`"
            }
            Rule::UndoLimit => {
                "undo could not keep its old content within `undo.max_new_size` and `undo.max_files`, which the job can raise"
            }
            Rule::UndoFailed => {
                "undo could not keep its old content, as when the state folder's disk is full; `undo.capture = false` runs without that"
            }
            Rule::Limit => "it went over one of the job's limits",
        };
        fixed.to_owned()
    }
}

impl From<NetworkRefusal> for Violation {
    fn from(refusal: NetworkRefusal) -> Self {
        let (rule, path) = match refusal {
            NetworkRefusal::NotListed(host) => (Rule::Domain, host),
            NetworkRefusal::NotPublic(address) => (Rule::Address, address.to_string()),
        };
        Self { scope: Scope::Network, rule, path }
    }
}
