//! Consent to a job's MCP servers and plugins.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use flyball_actors::record::Record;
use flyball_policies::document::Fault;
use flyball_policies::manifest::{Contract, Manifest};
use flyball_policies::policy::Policy;
use flyball_policies::provenance::{ArtifactKind, ArtifactStatus, Pin};
use flyball_policies::rate::RateLimits;
use jiff::Timestamp;

use super::extensions::{Declared, PROTOCOL};
use super::planner::Planner;
use crate::error::Error;
use crate::extension::mcp::{Introduction, Server};
use crate::extension::provenance::{Artifact, Registry};
use crate::extension::{Host, NotStarted, mcp};
use crate::job::Job;
use crate::settings::Settings;

/// A server or plugin that a job names, as it would run. Nothing is consented to until
/// [`accept`](Self::accept).
///
/// ```no_run
/// # async fn trust(supervisor: flyball::Supervisor, job: flyball::Job) -> Result<(), flyball::Error> {
/// for proposal in supervisor.proposals(&job).await? {
///     println!("{}: {:?}", proposal.name(), proposal.pin().terms);
///     proposal.accept().await?;
/// }
/// # Ok(()) }
/// ```
pub struct Proposal {
    host: Arc<Host>,
    body: ProposalContent,
    earlier: Option<(Artifact, Pin)>,
    listed: Option<Introduction>,
    registry: Registry,
}

enum ProposalContent {
    Plugin(Arc<Contract>),
    Server(Box<Server>, Box<Settings>),
}

impl Planner {
    /// Lists the servers and plugins that `job` needs consent for. Nothing is started.
    pub(crate) async fn proposals(&self, job: &Job) -> Result<Vec<Proposal>, Error> {
        let invalid = |fault| job.invalid(fault);
        let (mut settings, mut bare) = (job.settings.clone(), job.clone());
        settings.resolve().map_err(invalid)?;
        let declared = Declared::read(&settings, &self.registry(), &mut bare.settings.sandbox);
        let declared = declared.map_err(invalid)?;
        // Only the job's sandbox is needed here, and its policy names tools that are not admitted
        // yet.
        let rest = &mut bare.settings;
        (rest.mcp, rest.mcp_config, rest.plugins) = Default::default();
        (rest.policy, rest.rate_limit) = (Policy::new(rest.policy.tier), RateLimits::default());
        let mut planned = self.plan(&bare, String::new())?;
        self.protect(&bare, &mut planned, &[]).await?;

        let mut proposals = Vec::new();
        for (extension, contract) in declared.0 {
            let (registry, checksums) = (self.registry(), self.checksums.clone());
            let earlier = extension.earlier(&registry)?;
            let pin = extension.present(&checksums).await;
            let pin = pin.map_err(|why| invalid(Fault::new(&extension.key, why)))?;
            let host = Arc::new(Host::new(extension, pin, checksums).map_err(invalid)?);
            host.confine(&planned.plan.config);
            let body = match contract {
                Some(contract) => ProposalContent::Plugin(contract),
                None => ProposalContent::Server(
                    Server::new(Arc::clone(&host), &settings, &registry, None)
                        .map_err(invalid)?
                        .into(),
                    settings.clone().into(),
                ),
            };
            proposals.push(Proposal { host, body, earlier, listed: None, registry });
        }
        Ok(proposals)
    }
}

impl Proposal {
    /// Whether the extension is a server or a plugin.
    pub fn kind(&self) -> ArtifactKind {
        self.host.extension.kind
    }

    /// The extension's name.
    pub fn name(&self) -> &str {
        &self.host.extension.name
    }

    /// The extension's terms, and its files as they are now.
    pub fn pin(&self) -> &Pin {
        &self.host.pin
    }

    /// How the extension's terms and files differ from the last consent; `None` if it never had
    /// one.
    pub fn changes(&self) -> Option<Vec<String>> {
        let (_, earlier) = self.earlier.as_ref()?;
        Some([self.pin().term_changes(earlier), self.pin().file_changes(earlier)].concat())
    }

    /// How a server's tools differ from the last consent, once [`tools`](Self::tools) has listed
    /// them.
    pub fn tool_changes(&self) -> Vec<String> {
        let both = self.earlier.iter().zip(&self.listed);
        both.flat_map(|((_, pin), it)| <[_; 2]>::from(it.changes(pin)).concat()).collect()
    }

    /// What a server says about the use of its tools, once [`tools`](Self::tools) has listed them. A model reads it.
    pub fn instructions(&self) -> Option<&str> {
        self.listed.as_ref()?.instructions.as_deref()
    }

    /// The manifests of the tools that the job would offer.
    ///
    /// To list a server's tools, this starts it once in its sandbox and stops it. Ask the user
    /// first.
    pub async fn tools(&mut self) -> Result<Vec<Manifest>, Error> {
        let (server, settings) = match &self.body {
            ProposalContent::Plugin(contract) => return Ok(vec![contract.manifest().clone()]),
            ProposalContent::Server(server, settings) => (server, settings),
        };
        let listed = match self.listed.take() {
            Some(listed) => listed,
            None => {
                let started = server.start().await;
                server.stop().await;
                self.host.stop().await;
                started.map_err(|why| self.failure(why))?
            }
        };
        let (name, pin) =
            (&self.host.extension.name, self.listed.insert(listed).pinned(Pin::default()));
        let own = settings.mcp.get(name).cloned().unwrap_or_default();
        let contracts = mcp::contracts(name, &own, settings, &pin, &self.host.reporter)?;
        let takes_url =
            |(_, it): &(_, Contract)| it.input_schema()["properties"]["url"].is_object();
        if own.url.is_none() && own.allowed_domains.is_empty() && contracts.iter().any(takes_url) {
            self.host.reporter.warn(format!(
                "takes addresses, but reaches no host until `mcp.{name}.allowed_domains` lists some"
            ));
        }
        Ok(contracts.iter().map(|(_, contract)| contract.manifest().clone()).collect())
    }

    /// The warnings since the last call of this method.
    pub fn take_warnings(&self) -> Vec<String> {
        self.host.reporter.take_warnings()
    }

    /// Consents to the extension, and pins its terms, its files and its [`tools`](Self::tools).
    pub async fn accept(mut self) -> Result<Artifact, Error> {
        self.tools().await?;
        let (extension, changes) = (&self.host.extension, self.host.file_changes().await);
        if !changes.is_empty() {
            return Err(self.failure(NotStarted::Changed(changes)));
        }
        let (mut pin, mut metadata) = (self.pin().clone(), BTreeMap::new());
        let mut version = match &self.body {
            ProposalContent::Plugin(contract) => Some(contract.manifest().version.to_string()),
            ProposalContent::Server(..) => None,
        };
        if let Some(listed) = self.listed {
            (pin, version) = (listed.pinned(pin), listed.version);
            metadata.insert(PROTOCOL.into(), listed.protocol);
        }
        let (id, now) = (extension.id(), Timestamp::now());
        let same = self.earlier.filter(|(record, _)| record.id == id);
        let path = extension.command.as_ref().and_then(|command| command.program().ok());
        let is_new = same.as_ref().is_none_or(|(_, earlier)| *earlier != pin);
        let artifact = Artifact {
            id: id.clone(),
            name: extension.name.clone(),
            kind: extension.kind,
            source: extension.source.clone(),
            version,
            sha256: path.as_ref().and_then(|path| pin.files.get(path).copied()),
            path,
            status: ArtifactStatus::Trusted,
            installed: same.as_ref().map_or(now, |(record, _)| record.installed),
            consented: same.filter(|_| !is_new).map_or(Some(now), |(record, _)| record.consented),
            metadata,
            pin: Some(pin.clone()),
        };
        if is_new {
            let tools = pin.tools.into_iter().map(|tool| tool.name).collect();
            let source = extension.source.clone();
            self.registry
                .audit(Record::ConsentGiven { id, source, files: pin.files, tools })
                .await?;
        }
        self.registry.put(&artifact)?;
        Ok(artifact)
    }

    fn failure(&self, why: NotStarted) -> Error {
        let (title, reporter) = (self.host.extension.title(), &self.host.reporter);
        match why {
            NotStarted::Sandbox(error) => error.into(),
            NotStarted::Changed(changes) => Error::Provenance(format!(
                "{title} changed while it was looked at: {}. List a file that holds its data under `unpinned`",
                changes.join("; ")
            )),
            NotStarted::Failed(why) => {
                Error::Provenance(reporter.masked(&format!("{title} did not start: {why}")))
            }
        }
    }
}

impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Proposal").field(&self.host.extension.id()).finish()
    }
}
