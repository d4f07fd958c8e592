//! A job's MCP servers and plugins, from its settings to the end of its run.

use std::sync::Arc;

use flyball_actors::record::Record;
use flyball_actors::run::Run;
use flyball_actors::tool::Registered;
use flyball_policies::document::{Fault, nearest};
use flyball_policies::manifest::Contract;
use flyball_policies::mcp::{offered_name, stem};
use flyball_policies::provenance::tool_changes;
use futures_util::future::join_all;

use super::Supervisor;
use super::plan::Planned;
use crate::error::Error;
use crate::extension::{CommandLine, Extension, Host, NotStarted};
use crate::job::Job;
use crate::mcp::{self, Server};
use crate::models::KeySource;
use crate::plugin;
use crate::provenance::Registry;
use crate::settings::{SandboxSettings, Settings};

/// The key of a consent's metadata that holds the revision of MCP that the server spoke.
pub(super) const PROTOCOL: &str = "protocol";

/// What a job asks for, each plugin with its contract. Nothing of it has been held against a consent.
pub(super) struct Declared(pub(super) Vec<(Extension, Option<Arc<Contract>>)>);

impl Declared {
    /// Reads the job's extensions, and closes their keys and pinned files to its commands in `sandbox`.
    pub(super) fn read(
        settings: &Settings,
        registry: &Registry,
        sandbox: &mut SandboxSettings,
    ) -> Result<Self, Fault> {
        let mut all = Vec::new();
        for (name, own) in &settings.mcp {
            own.headers.values().filter_map(KeySource::file).for_each(|it| sandbox.hide(it));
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

/// The extensions of one run. Each has consent to its terms.
#[derive(Default)]
pub(super) struct Extensions(Vec<(Arc<Host>, Option<Arc<Server>>)>);

impl Supervisor {
    pub(super) fn registry(&self) -> Registry {
        Registry::new(self.journal())
    }

    /// The extensions with their tools, which are those that were pinned. Nothing is started.
    pub(super) fn admit(
        &self,
        declared: Declared,
        settings: &Settings,
    ) -> Result<(Extensions, Vec<Registered>), Fault> {
        let (mut admitted, mut tools) = (Vec::new(), Vec::new());
        for (extension, contract) in declared.0 {
            let (record, pin) = extension.consent(&self.registry())?;
            let host = Arc::new(Host::new(extension, pin, self.0.checksums.clone()));
            let Some(own) = settings.mcp.get(&record.name).filter(|_| contract.is_none()) else {
                tools.extend(contract.map(|contract| plugin::tool(contract, Arc::clone(&host))));
                admitted.push((host, None));
                continue;
            };
            for header in own.raw_keys() {
                host.reporter.warn(format!(
                    "has a raw key in `headers.{header}`, which is not stored, so a resume needs it \
                     again: use `env:NAME`, `file:PATH` or `keychain:ENTRY`"
                ));
            }
            let protocol = record.metadata.get(PROTOCOL).map(String::as_str);
            let server = Arc::new(Server::new(Arc::clone(&host), settings, protocol)?);
            for (name, contract) in
                mcp::contracts(&record.name, own, &host.pin.tools, &host.reporter)?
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

    /// The last step before a run is recorded, when its sandbox is final. It fails unless the model,
    /// the pinned files and the servers' tools are as they were. A server that does not start is
    /// warned of, and tried again at a call.
    pub(super) async fn start_extensions(&self, job: &Job, planned: &Planned) -> Result<(), Error> {
        let Planned { settings, plan, extensions, .. } = planned;
        for (table, model) in settings.models().collect::<Vec<_>>() {
            self.check_model(job, &table, model).await?;
        }
        self.check_pins(job, extensions).await?;
        extensions.0.iter().for_each(|(host, _)| host.confine(&plan.terms));
        let servers = extensions.0.iter().filter_map(|(host, it)| Some((host, it.as_ref()?)));
        let starts = servers.map(async |(host, server)| (host, server.start().await));
        for (host, started) in join_all(starts.collect::<Vec<_>>()).await {
            let changes = match started {
                Ok(listed) => {
                    let changes = tool_changes(&host.pin.tools, &listed.tools, listed.whole);
                    changes.iter().map(ToString::to_string).collect()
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
    /// The keys that they are given.
    pub(super) fn secrets(&self) -> Vec<String> {
        self.0.iter().flat_map(|(host, _)| host.reporter.secrets()).collect()
    }

    /// The warnings so far, for a job that will not run.
    pub(super) fn take_warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|(host, _)| host.reporter.take_warnings())
    }

    /// From now on, what they have to tell goes into `run`'s journal.
    pub(super) fn attach(&self, run: &Arc<Run>) {
        self.0.iter().for_each(|(host, _)| host.reporter.attach(run));
    }

    /// Ends them, and waits until all that they started is gone.
    pub(super) async fn stop(self) {
        join_all(self.0.into_iter().map(|(host, server)| async move {
            if let Some(server) = server {
                server.stop().await;
            }
            host.stop().await;
        }))
        .await;
    }
}

/// Checks a rule's `name` for a tool of `server`. Offered names can differ from a server's own, and a
/// denial by the wrong one would deny nothing: so where the one that was meant can be told, that is an
/// error. Otherwise it gives a warning.
pub(super) fn check_server_tool(
    key: &str,
    name: &str,
    server: &str,
    settings: &Settings,
    known: Vec<&str>,
) -> Result<Option<String>, Fault> {
    let fits =
        |it: &&str| name.strip_suffix('*').map_or(*it == name, |start| it.starts_with(start));
    if known.iter().any(fits) {
        return Ok(None);
    }
    let mut fault = Fault::new(key, format!("the job has no tool named `{name}`"));
    let tool = &name[server.len() + 2..];
    let meant = [offered_name(server, tool), format!("{server}__{}", stem(tool))];
    let is_meant = |it: &&str| {
        *it == meant[0]
            || it.rsplit_once('_').is_some_and(|(start, end)| start == meant[1] && end.len() == 8)
    };
    fault.suggestion = match settings.mcp.get(server) {
        // A rule may name a tool that `tools` leaves out.
        Some(own) if own.tools.is_some() => known.iter().copied().find(is_meant).map(str::to_owned),
        Some(_) => {
            // With their common start, any two of a server's tools would look alike.
            let own = known.iter().filter_map(|it| it.strip_prefix(server)?.strip_prefix("__"));
            let near = nearest(tool, own).map(|it| format!("{server}__{it}"));
            known.iter().copied().find(is_meant).map(str::to_owned).or(near)
        }
        None => nearest(server, settings.mcp.keys().map(String::as_str))
            .map(|it| format!("{it}__{tool}")),
    };
    if fault.suggestion.is_some() { Err(fault) } else { Ok(Some(fault.to_string())) }
}
