//! Starts an extension, provided that its files still match their pin.
//!
//! An extension gets its own worker, so the job's commands share none of its variables, folders or
//! hosts.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use flyball_actors::os::Resolve;
use flyball_actors::record::Record;
use flyball_actors::record::notice::Notice;
use flyball_actors::run::RunConfig;
use flyball_actors::sandbox::{
    Confinement, Daemon, DaemonLaunch, Pipes, Program, StartError, Worker,
};
use flyball_policies::boundary::{Boundary, Violation};
use flyball_policies::document::Fault;
use flyball_policies::network::Domains;
use flyball_policies::provenance::{ArtifactKind, Pin};
use tempfile::TempDir;
use tokio::sync::Mutex;

use super::provenance::{Checksums, blocking};
use super::{CommandLine, Extension, Reporter};

const MAX_TOLD_REFUSALS: usize = 3;

/// Why an extension is not running.
#[derive(Debug)]
pub(crate) enum NotStarted {
    /// The extension differs from what the user consented to, in these ways.
    Changed(Vec<String>),
    Sandbox(StartError),
    Failed(String),
}

impl fmt::Display for NotStarted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed(changes) => {
                write!(f, "it needs `flyball trust` again, since {}", changes.join("; "))
            }
            Self::Sandbox(error) => error.fmt(f),
            Self::Failed(why) => f.write_str(why),
        }
    }
}

fn failed(error: impl fmt::Display) -> NotStarted {
    NotStarted::Failed(error.to_string())
}

/// Runs one extension for one run. Dropping the host kills every process that the extension
/// started.
pub(crate) struct Host {
    pub(crate) extension: Extension,
    pub(crate) pin: Pin,
    pub(crate) reporter: Reporter,
    /// The job's sandbox settings. Nothing starts before they are set.
    sandbox: OnceLock<(Confinement, Result<Program, StartError>)>,
    checksums: Checksums,
    variables: Vec<(String, String)>,
    /// What the sandbox has refused the extension, and nobody has been told yet.
    refusals: Arc<parking_lot::Mutex<Vec<Violation>>>,
    /// The extension's worker, with the folder that holds its copies of artifacts.
    worker: Mutex<Option<(Worker, TempDir)>>,
}

impl Host {
    pub(crate) fn new(extension: Extension, pin: Pin, checksums: Checksums) -> Result<Self, Fault> {
        let reporter = Reporter::new(extension.id(), extension.title());
        let variables = extension.reach.variables().map_err(|it| it.within(&extension.key))?;
        reporter.conceal(variables.secrets);
        for name in extension.reach.env.iter().filter(|name| std::env::var_os(name).is_none()) {
            reporter.warn(format!("is to get the variable {name}, which is not set"));
        }
        Ok(Self {
            variables: variables.values,
            refusals: Arc::default(),
            extension,
            pin,
            reporter,
            sandbox: OnceLock::new(),
            checksums,
            worker: Mutex::default(),
        })
    }

    /// Sets the job's sandbox, from which the extension's own is derived.
    pub(crate) fn confine(&self, config: &RunConfig) {
        self.sandbox.get_or_init(|| (config.confinement.clone(), config.program.clone()));
    }

    /// Returns how the extension's files differ from its pin.
    pub(crate) async fn file_changes(&self) -> Vec<String> {
        match self.extension.present(&self.checksums).await {
            Ok(present) => present.file_changes(&self.pin),
            Err(why) => vec![why],
        }
    }

    /// Runs the extension's command, with `env` added to the variables that it inherits by name.
    pub(crate) async fn spawn(
        &self,
        env: Vec<(String, String)>,
        allowed_domains: Domains,
    ) -> Result<(Daemon, Pipes), NotStarted> {
        let command = self.extension.command.as_ref().ok_or_else(|| failed("it has no command"))?;
        let changes = self.file_changes().await;
        if !changes.is_empty() {
            let id = self.extension.id();
            self.reporter.record(Record::ConsentLapsed { id, changes: changes.clone() });
            return Err(NotStarted::Changed(changes));
        }
        let (env, is_alone) = (
            [env, self.variables.clone()].concat(),
            self.extension.kind == ArtifactKind::McpServer,
        );
        let launch = DaemonLaunch { env, allowed_domains, is_alone, ..DaemonLaunch::default() };
        let mut slot = self.worker.lock().await;
        if let Some(earlier) = &*slot {
            match self.spawn_in(earlier, command, launch.clone()).await {
                Ok(started) => return Ok(started),
                Err(cause) => {
                    self.reporter.record(Record::WorkerReplaced { cause: cause.to_string() })
                }
            }
        }
        let fresh = slot.insert(self.start_worker(command).await?);
        self.spawn_in(fresh, command, launch).await
    }

    #[cfg(feature = "mcp")]
    pub(crate) fn boundary(&self) -> Option<&Boundary> {
        self.sandbox.get().map(|(it, _)| &it.boundary)
    }

    /// `failure` with the keys that would open what the sandbox has kept from the extension, if it has.
    #[cfg(feature = "mcp")]
    pub(crate) async fn with_advice(&self, failure: String) -> String {
        let mut all = std::mem::take(&mut *self.refusals.lock());
        all.extend(self.worker.lock().await.iter().flat_map(|(it, _)| it.obstacles(&failure)));
        let said =
            Vec::from_iter(all.iter().map(|it| it.advising(&self.extension.key))).join(". Also, ");
        let key = &self.extension.key;
        if said.is_empty()
            && ["ModuleNotFoundError", "Cannot find module"].iter().any(|it| failure.contains(it))
        {
            format!(
                "{failure}\nIf that module lies beside the server's script, add its folder to `{key}.read`."
            )
        } else if said.is_empty()
            && ["Connection refused", "ECONNREFUSED"].iter().any(|it| failure.contains(it))
        {
            format!(
                "{failure}\nTo reach a port of this machine, add `127.0.0.1:PORT` to `{key}.allowed_domains`."
            )
        } else if said.is_empty() {
            failure
        } else {
            format!("{failure}\nThe sandbox is the likely cause: {said}.")
        }
    }

    /// Kills every process that the extension started, and waits until they are gone.
    pub(crate) async fn stop(&self) {
        let worker = self.worker.lock().await.take();
        if let Some((worker, _stage)) = worker {
            worker.stop().await;
        }
    }

    async fn spawn_in(
        &self,
        (worker, stage): &(Worker, TempDir),
        command: &CommandLine,
        launch: DaemonLaunch,
    ) -> Result<(Daemon, Pipes), NotStarted> {
        let mut allowed_paths = self.extension.reach.allowed_paths.clone();
        if !allowed_paths.is_empty() {
            let own = self.own_files(command, stage);
            allowed_paths.extend(own.iter().map(|it| globset::escape(&it.to_string_lossy())));
        }
        let command = command.words(&self.state(), stage.path()).map_err(failed)?;
        worker
            .spawn(DaemonLaunch { command, allowed_paths, ..launch })
            .await
            .map_err(NotStarted::Sandbox)
    }

    fn state(&self) -> PathBuf {
        self.sandbox.get().and_then(|(it, _)| it.boundary.rules().state.clone()).unwrap_or_default()
    }

    /// Returns the extension's own files, which it may read but not change.
    fn own_files(&self, command: &CommandLine, stage: &TempDir) -> Vec<PathBuf> {
        let named = command.roots().into_iter().chain([stage.path().to_owned()]);
        named
            .filter_map(|it| it.resolved().ok())
            .filter(|it| !it.starts_with(self.state()))
            .collect()
    }

    async fn start_worker(&self, command: &CommandLine) -> Result<(Worker, TempDir), NotStarted> {
        let (mut confinement, program) =
            self.sandbox.get().cloned().ok_or_else(|| failed("its job has not begun"))?;
        let stage = TempDir::with_prefix("flyball-stage-").map_err(failed)?;
        let (staged, state, folder) = (command.clone(), self.state(), stage.path().to_owned());
        blocking(move || staged.stage(&state, &folder)).await.map_err(failed)?.map_err(failed)?;

        let (reach, own) = (self.extension.reach.clone(), self.own_files(command, &stage));
        let mut rules = confinement.boundary.rules().clone();
        confinement.env.extend(reach.env.iter().cloned());
        confinement.ports.clone_from(&reach.ports);
        confinement.program_folders = command.program_folders();
        let rules =
            blocking(move || reach.apply(&mut rules, own).map(|()| rules)).await.map_err(failed)?;
        confinement.boundary = Boundary::new(rules.map_err(failed)?).map_err(failed)?;

        let (reporter, refusals) = (self.reporter.clone(), Arc::clone(&self.refusals));
        let notices = Arc::new(move |notice| {
            if let Notice::Refused(violation) = &notice {
                let mut refusals = refusals.lock();
                refusals.retain(|it| it != violation);
                refusals.insert(0, violation.clone());
                refusals.truncate(MAX_TOLD_REFUSALS);
            }
            reporter.record(Record::SandboxNoticed(notice));
        });
        let program = program.map_err(NotStarted::Sandbox)?;
        let worker =
            Worker::start(&program, &confinement, notices).await.map_err(NotStarted::Sandbox)?;
        if !worker.lost().is_empty() {
            self.reporter.record(Record::SandboxWeakened { lost: worker.lost().to_vec() });
        }
        Ok((worker, stage))
    }
}
