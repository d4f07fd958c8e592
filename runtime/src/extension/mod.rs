//! MCP servers and plugins. They are third-party code, so they start only in the form that the user
//! consented to.
//!
//! An [`Extension`] is what a job declares, and a [`Host`] starts it in its own sandbox.
//! `provenance` holds the checksums and consents.
//!
//! This folder must not know the driver, or how a job is planned and started.

mod access;
mod command;
mod host;
pub(crate) mod mcp;
pub(crate) mod plugin;
pub(crate) mod provenance;
mod reporter;

use std::collections::BTreeMap;
use std::path::Path;

pub(crate) use access::ExtensionAccess;
pub(crate) use command::CommandLine;
use flyball_actors::store::StoreError;
use flyball_policies::document::Fault;
use flyball_policies::provenance::{ArtifactKind, Pin};
pub(crate) use host::{Host, NotStarted};
pub(crate) use reporter::{Reporter, Tail};

use crate::extension::provenance::{Artifact, Checksums, Registry, blocking};

/// The limit on the number of changes that one message lists.
const MAX_LISTED_CHANGES: usize = 10;

/// A server or plugin as a job declares it.
#[derive(Clone, Debug)]
pub(crate) struct Extension {
    pub(crate) kind: ArtifactKind,
    pub(crate) name: String,
    /// The extension's key in the job file.
    pub(crate) key: String,
    /// The extension's command line, address or manifest, for display.
    pub(crate) source: String,
    /// The settings that consent applies to, as [`Pin::terms`] stores them.
    pub(crate) terms: BTreeMap<String, Vec<String>>,
    /// The command that starts the extension, or `None` for a remote server.
    pub(crate) command: Option<CommandLine>,
    pub(crate) reach: ExtensionAccess,
}

/// Collects the settings that consent applies to, without the empty ones.
pub(crate) fn terms<const N: usize>(
    all: [(&str, Vec<String>); N],
) -> BTreeMap<String, Vec<String>> {
    all.into_iter().filter(|(_, it)| !it.is_empty()).map(|(key, it)| (key.to_owned(), it)).collect()
}

/// Converts paths to text, for use in [`terms`].
pub(crate) fn shown(paths: &[impl AsRef<Path>]) -> Vec<String> {
    paths.iter().map(|path| path.as_ref().components().as_path().display().to_string()).collect()
}

impl Extension {
    /// Returns the extension's name for use in messages.
    pub(crate) fn title(&self) -> String {
        let kind = if self.kind == ArtifactKind::Plugin { "plugin" } else { "MCP server" };
        format!("the {kind} `{}`", self.name)
    }

    fn bare_pin(&self) -> Pin {
        let mut pin = Pin::default();
        pin.terms.clone_from(&self.terms);
        pin
    }

    /// Returns the id under which the extension's consent is stored.
    pub(crate) fn id(&self) -> String {
        format!("{}/{}@{}", self.kind, self.name, self.bare_pin().key())
    }

    pub(crate) fn check(&self) -> Result<(), Fault> {
        match self
            .reach
            .env
            .iter()
            .chain(self.reach.values.iter().map(|it| &it.0))
            .any(|name| name.is_empty() || name.contains(['=', '\0']))
        {
            true => Err(Fault::new("env", "give the names of variables, without values")),
            false => Ok(()),
        }
    }

    /// Returns a pin of the extension's settings and files as they are now.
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

    /// Returns the consent to exactly these settings, or else the last consent to this name in this
    /// workspace.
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

    /// Returns the consent to these settings. The caller must still compare its files and tools
    /// with the current ones.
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

    /// Returns the error for a job whose consent these `changes` have invalidated.
    pub(crate) fn changed(&self, changes: &[String]) -> Fault {
        let more = changes.len().saturating_sub(MAX_LISTED_CHANGES);
        let more = (more > 0).then(|| format!("and {more} more"));
        let told: Vec<_> = changes.iter().take(MAX_LISTED_CHANGES).cloned().chain(more).collect();
        let message = format!(
            "{} has changed since consent was given: {}. Review it with `flyball trust JOB.toml`",
            self.title(),
            told.join("; ")
        );
        Fault::new(&self.key, message)
    }
}
