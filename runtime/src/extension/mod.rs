//! What MCP servers and plugins share: they are others' code, so they start only as they were consented to.
//!
//! An [`Extension`] is what a job asks for, and a [`Host`] starts it in a sandbox of its own.

mod command;
mod host;
mod reporter;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub(crate) use command::CommandLine;
use flyball_actors::store::StoreError;
use flyball_policies::document::Fault;
use flyball_policies::provenance::{Kind, Pin};
pub(crate) use host::{Host, NotStarted};
pub(crate) use reporter::{Reporter, Tail};

use crate::models::is_secret_header;
use crate::provenance::{Artifact, Checksums, Registry, blocking};

/// The most changes that one message lists.
const MAX_TOLD: usize = 10;

/// A server or plugin as a job declares it.
#[derive(Clone, Debug)]
pub(crate) struct Extension {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    /// Its key in the job file.
    pub(crate) key: String,
    /// Its command line, address or manifest, for people.
    pub(crate) source: String,
    /// What [`Pin::terms`] holds.
    pub(crate) terms: BTreeMap<String, Vec<String>>,
    /// `None` if it runs elsewhere.
    pub(crate) command: Option<CommandLine>,
    pub(crate) reach: Reach,
}

/// How an extension's sandbox differs from its job's.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reach {
    pub(crate) env: Vec<String>,
    pub(crate) read: Vec<PathBuf>,
    pub(crate) write: Vec<PathBuf>,
    /// Narrows the paths, as a manifest's list does.
    pub(crate) allowed_paths: Vec<String>,
    /// Whether the job's folders are closed to its writes.
    pub(crate) only_reads: bool,
}

/// The terms that are not empty.
pub(crate) fn terms<const N: usize>(
    all: [(&str, Vec<String>); N],
) -> BTreeMap<String, Vec<String>> {
    all.into_iter().filter(|(_, it)| !it.is_empty()).map(|(key, it)| (key.to_owned(), it)).collect()
}

/// Paths as a term.
pub(crate) fn shown(paths: &[impl AsRef<Path>]) -> Vec<String> {
    paths.iter().map(|path| path.as_ref().display().to_string()).collect()
}

impl Extension {
    /// What people call it.
    pub(crate) fn title(&self) -> String {
        let kind = if self.kind == Kind::Plugin { "plugin" } else { "MCP server" };
        format!("the {kind} `{}`", self.name)
    }

    fn bare_pin(&self) -> Pin {
        let mut pin = Pin::default();
        pin.terms.clone_from(&self.terms);
        pin
    }

    /// The id of its consent.
    pub(crate) fn id(&self) -> String {
        format!("{}/{}@{}", self.kind, self.name, self.bare_pin().key())
    }

    pub(crate) fn check(&self) -> Result<(), Fault> {
        match self.reach.env.iter().any(|name| name.is_empty() || name.contains(['=', '\0'])) {
            true => Err(Fault::new("env", "give the names of variables, without values")),
            false => Ok(()),
        }
    }

    /// The values of those of its own variables that are named like keys.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = String> {
        let named = self.reach.env.iter().filter(|name| is_secret_header(name));
        named.filter_map(|name| std::env::var(name).ok()).filter(|value| value.len() >= 8)
    }

    /// Its terms and files as they are now.
    pub(crate) async fn present(&self, checksums: &Checksums) -> Result<Pin, String> {
        let mut pin = self.bare_pin();
        if let Some(command) = self.command.clone() {
            let checksums = checksums.clone();
            pin.files = blocking(move || command.files(&checksums))
                .await
                .map_err(|it| it.to_string())??;
        }
        Ok(pin)
    }

    /// The consent to exactly these terms, or else the last one to this name in this workspace.
    pub(crate) fn earlier(
        &self,
        registry: &Registry,
    ) -> Result<Option<(Artifact, Pin)>, StoreError> {
        let with_pin = |mut record: Artifact| record.pin.take().map(|pin| (record, pin));
        if let Some(exact) = registry.get(&self.id())? {
            return Ok(with_pin(exact));
        }
        let all = registry.of_kind(self.kind)?.into_iter().filter_map(with_pin);
        let alike = all.filter(|(record, pin)| {
            record.name == self.name && pin.terms.get("workspace") == self.terms.get("workspace")
        });
        Ok(alike.max_by_key(|(record, _)| record.consented))
    }

    /// The consent to these terms. Its files and tools have yet to be compared with the present.
    pub(crate) fn consent(&self, registry: &Registry) -> Result<(Artifact, Pin), Fault> {
        match self.earlier(registry).map_err(|error| Fault::new(&self.key, error))? {
            Some((record, pin)) if pin.terms == self.terms => Ok((record, pin)),
            Some((_, pin)) => Err(self.changed(&self.bare_pin().term_changes(&pin))),
            None => Err(Fault::new(
                &self.key,
                format!(
                    "{} has no consent to run; give it with `flyball trust JOB.toml`",
                    self.title()
                ),
            )),
        }
    }

    /// The fault of a job whose consent these `changes` have ended.
    pub(crate) fn changed(&self, changes: &[String]) -> Fault {
        let more = changes.len().saturating_sub(MAX_TOLD);
        let more = (more > 0).then(|| format!("and {more} more"));
        let told: Vec<_> = changes.iter().take(MAX_TOLD).cloned().chain(more).collect();
        let message = format!(
            "{} has changed since consent was given: {}. Review it with `flyball trust JOB.toml`",
            self.title(),
            told.join("; ")
        );
        Fault::new(&self.key, message)
    }
}
