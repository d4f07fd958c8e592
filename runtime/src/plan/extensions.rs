//! A job's MCP servers and plugins, from its settings to the end of its run.

use std::sync::Arc;

use flyball_actors::gate::Plan;
use flyball_actors::record::Record;
use flyball_actors::run::Run;
use flyball_actors::run::tool::Registered;
use flyball_policies::document::Fault;
use flyball_policies::manifest::Contract;
use futures_util::future::join_all;

use super::planner::Planner;
use crate::error::Error;
use crate::extension::mcp::Server;
use crate::extension::provenance::Registry;
use crate::extension::{CommandLine, Extension, Host, NotStarted, mcp, plugin};
use crate::job::Job;
use crate::settings::{SandboxSettings, Settings};

/// The key of a consent's metadata that holds the revision of MCP that the server spoke.
pub(super) const PROTOCOL: &str = "protocol";

/// The extensions that a job asks for, each plugin with its contract. Consent is not checked yet.
pub(super) struct Declared(pub(super) Vec<(Extension, Option<Arc<Contract>>)>);

impl Declared {
    /// Reads the job's extensions, and closes their keys and pinned files to its commands in
    /// `sandbox`.
    pub(super) fn read(
        settings: &Settings,
        registry: &Registry,
        sandbox: &mut SandboxSettings,
    ) -> Result<Self, Fault> {
        let mut all = Vec::new();
        sandbox.protect.extend(settings.mcp_config.clone());
        for (name, own) in settings.servers() {
            own.key_sources().for_each(|it| it.file().into_iter().for_each(|it| sandbox.hide(it)));
            all.push((mcp::declare(name, own, settings, registry)?, None));
        }
        for (place, path) in settings.plugins.iter().enumerate() {
            let (extension, contract) = plugin::declare(place, path, settings, registry)?;
            all.push((extension, Some(contract)));
        }
        let commands = all.iter().filter_map(|(extension, _)| extension.command.as_ref());
        sandbox.protect.extend(commands.flat_map(CommandLine::roots));
        Ok(Self(all))
    }
}

/// The extensions of one run. The user has consented to each.
#[derive(Default)]
pub(crate) struct Extensions(Vec<(Arc<Host>, Option<Arc<Server>>)>);

impl Planner {
    /// Checks each extension's consent, and returns the extensions with their pinned tools. Nothing
    /// is started.
    pub(super) fn admit(
        &self,
        declared: Declared,
        settings: &Settings,
    ) -> Result<(Extensions, Vec<Registered>), Fault> {
        let (mut admitted, mut tools) = (Vec::new(), Vec::new());
        for (extension, contract) in declared.0 {
            let (record, pin) = extension.consent(&self.registry())?;
            let host = Arc::new(Host::new(extension, pin, self.checksums.clone())?);
            let Some(own) = settings.mcp.get(&record.name).filter(|_| contract.is_none()) else {
                tools.extend(contract.map(|contract| plugin::tool(contract, Arc::clone(&host))));
                admitted.push((host, None));
                continue;
            };
            for key in own.raw_keys().filter(|_| settings.mcp_config.is_none()) {
                host.reporter.warn(format!(
                    "has a raw key in `{key}`, which is not stored, so a resume needs it \
                     again: use {}",
                    match key.contains('.') {
                        true => "`env:NAME`, `file:PATH` or `keychain:ENTRY`",
                        false => "`template:` before the word and `${NAME}` in the key's place",
                    }
                ));
            }
            let protocol = record.metadata.get(PROTOCOL).map(String::as_str);
            let server =
                Arc::new(Server::new(Arc::clone(&host), settings, &self.registry(), protocol)?);
            for (name, contract) in
                mcp::contracts(&record.name, own, settings, &host.pin, &host.reporter)?
            {
                tools.push(Registered {
                    contract: Arc::new(contract),
                    executor: server.executor(&name),
                });
            }
            admitted.push((host, Some(server)));
        }
        Ok((Extensions(admitted), tools))
    }

    /// Fails unless every pinned file is as it was. Nothing is started.
    pub(super) async fn check_pins(&self, job: &Job, extensions: &Extensions) -> Result<(), Error> {
        for (host, _) in &extensions.0 {
            self.unless_changed(job, host, host.file_changes().await).await?;
        }
        Ok(())
    }

    /// The last step before a run is recorded, when its sandbox is final. It fails unless the
    /// model, the pinned files and the servers' tools are as they were. A server that does not
    /// start is warned of, and tried again at a call.
    pub(super) async fn start_extensions(
        &self,
        job: &Job,
        settings: &Settings,
        plan: &Plan,
        extensions: &Extensions,
    ) -> Result<(), Error> {
        for (table, model) in settings.models().collect::<Vec<_>>() {
            self.check_model(job, &table, model).await?;
        }
        self.check_pins(job, extensions).await?;
        extensions.0.iter().for_each(|(host, _)| host.confine(&plan.config));
        let servers = extensions.0.iter().filter_map(|(host, it)| Some((host, it.as_ref()?)));
        let starts = servers.map(async |(host, server)| (host, server.start().await));
        for (host, started) in join_all(starts.collect::<Vec<_>>()).await {
            let changes = match started {
                Ok(listed) => {
                    let (broken, added) = listed.changes(&host.pin);
                    if !added.is_empty() {
                        host.reporter.warn(format!(
                            "has more than is offered until `flyball trust`: {}",
                            added.join("; ")
                        ));
                    }
                    broken
                }
                Err(NotStarted::Changed(changes)) => changes,
                Err(NotStarted::Sandbox(error)) => return Err(error.into()),
                Err(NotStarted::Failed(why)) => {
                    host.reporter
                        .warn(format!("did not start, and is tried again at a call: {why}"));
                    continue;
                }
            };
            self.unless_changed(job, host, changes).await?;
        }
        Ok(())
    }

    async fn unless_changed(
        &self,
        job: &Job,
        host: &Host,
        changes: Vec<String>,
    ) -> Result<(), Error> {
        if changes.is_empty() {
            return Ok(());
        }
        let fault = host.extension.changed(&changes);
        self.registry().audit(Record::ConsentLapsed { id: host.extension.id(), changes }).await?;
        Err(job.invalid(fault))
    }
}

impl Extensions {
    /// The keys that the extensions are given.
    pub(super) fn secrets(&self) -> Vec<String> {
        self.0.iter().flat_map(|(host, _)| host.reporter.secrets()).collect()
    }

    /// The pinned instructions of the servers that `plan` offers a tool of.
    pub(crate) fn instructions(&self, plan: &Plan) -> String {
        let quoted = self.0.iter().filter_map(|(host, _)| {
            let (name, text) = (&host.extension.name, host.pin.instructions.as_ref()?);
            plan.usable().iter().any(|it| it.manifest().server() == Some(name)).then(|| {
                format!("<server_instructions tools=\"{name}__*\">\n{text}\n</server_instructions>")
            })
        });
        Vec::from_iter(quoted).join("\n\n")
    }

    /// The warnings so far, for a job that will not run.
    pub(super) fn take_warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|(host, _)| host.reporter.take_warnings())
    }

    /// Sends the extensions' reports to `run`'s journal from now on.
    pub(crate) fn attach(&self, run: &Arc<Run>) {
        self.0.iter().for_each(|(host, _)| host.reporter.attach(run));
    }

    /// Stops the extensions, and waits until all their processes are gone.
    pub(crate) async fn stop(self) {
        join_all(self.0.into_iter().map(|(host, server)| async move {
            if let Some(server) = server {
                server.stop().await;
            }
            host.stop().await;
        }))
        .await;
    }
}
