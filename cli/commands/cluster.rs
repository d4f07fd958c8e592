//! The commands `worker` and `schedule`, and the flags that name a cluster.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use flyball::service::ServiceSettings;
use flyball::{Error, Job, KeySource, Supervisor, cluster};
use flyball_cluster::{ByJob, Cluster, Options, Tls};
use serde_json::json;

use super::inputs::Inputs;
use super::serve::{count_signals, raise_open_files};
use super::{Overrides, with, with_state};
use crate::failure::{CommandError, Done};
use crate::output::{Output, tell};

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct TemporalArgs {
    /// The Temporal server that has the jobs, in the place of the state folder
    #[arg(long = "temporal", value_name = "HOST:PORT", global = true)]
    address: Option<String>,
    /// The Temporal namespace [env: FLYBALL_TEMPORAL_NAMESPACE] [default: default]
    #[arg(long, value_name = "NAME", requires = "address", global = true)]
    namespace: Option<String>,
    /// The task queue [env: FLYBALL_TEMPORAL_QUEUE] [default: flyball]
    #[arg(long, value_name = "NAME", requires = "address", global = true)]
    queue: Option<String>,
    /// Connect with TLS, which a certificate or an API key also turns on
    #[arg(long, requires = "address", global = true)]
    tls: bool,
    /// The server's authority as PEM, in the place of the system's roots
    #[arg(long, value_name = "FILE", requires = "address", global = true)]
    tls_ca: Option<PathBuf>,
    /// A client certificate as PEM
    #[arg(long, value_name = "FILE", requires_all = ["address", "tls_key"], global = true)]
    tls_cert: Option<PathBuf>,
    /// The client certificate's key as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert", global = true)]
    tls_key: Option<PathBuf>,
    /// Where Temporal's API key is: env:NAME, file:PATH or keychain:ENTRY [default: env:FLYBALL_TEMPORAL_API_KEY]
    #[arg(long, value_name = "SOURCE", requires = "address", global = true)]
    temporal_api_key: Option<String>,
    /// Where the key is that encrypts private values [default: env:FLYBALL_HISTORY_KEY]
    #[arg(long, value_name = "SOURCE", requires = "address", global = true)]
    history_key: Option<String>,
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    value.map(|value| value.to_string_lossy().into_owned())
}

fn key(source: Option<&String>, default: &str) -> Result<Option<String>, CommandError> {
    let source = source.cloned().or_else(|| variable(default).map(|_| format!("env:{default}")));
    source.map(|it| cluster::fetch(&KeySource::from(it))).transpose().map_err(CommandError::usage)
}

fn pem(path: &Path) -> Result<Vec<u8>, CommandError> {
    std::fs::read(path)
        .map_err(|it| CommandError::usage(format!("cannot read {}: {it}", path.display())))
}

impl TemporalArgs {
    /// Connects to the cluster. Returns `None` without `--temporal`.
    pub(super) async fn connect(&self) -> Result<Option<Cluster>, CommandError> {
        let Some(address) = self.address.clone() else { return Ok(None) };
        let named = |flag: &Option<String>, name, default: &str| {
            flag.clone().or_else(|| variable(name)).unwrap_or(default.into())
        };
        let read = |path: &Option<PathBuf>| path.as_deref().map(pem).transpose();
        let (authority, identity) =
            (read(&self.tls_ca)?, read(&self.tls_cert)?.zip(read(&self.tls_key)?));
        let has_tls = self.tls || authority.is_some() || identity.is_some();
        let options = Options {
            address,
            namespace: named(&self.namespace, "FLYBALL_TEMPORAL_NAMESPACE", "default"),
            queue: named(&self.queue, "FLYBALL_TEMPORAL_QUEUE", "flyball"),
            tls: has_tls.then_some(Tls { authority, identity }),
            api_key: key(self.temporal_api_key.as_ref(), "FLYBALL_TEMPORAL_API_KEY")?,
            history_key: key(self.history_key.as_ref(), "FLYBALL_HISTORY_KEY")?,
        };
        Ok(Some(Cluster::connect(options).await?))
    }

    async fn require(&self) -> Result<Cluster, CommandError> {
        self.connect()
            .await?
            .ok_or_else(|| CommandError::usage("name the server: --temporal HOST:PORT"))
    }

    /// The files that hold the keys for the cluster.
    fn secrets(&self) -> Vec<PathBuf> {
        let sources = self.temporal_api_key.iter().chain(&self.history_key).map(KeySource::from);
        let files = sources.filter_map(|source| source.file().map(Path::to_owned));
        files.chain(self.tls_key.clone()).collect()
    }
}

/// Keeps the jobs that could be read, so that one unreadable job, such as an encrypted one, does not hide the
/// others.
pub(super) fn readable<T>(of_jobs: ByJob<T>) -> Vec<T> {
    let read = |(id, it): (_, Result<T, Error>)| {
        it.inspect_err(|error| tell(&format!("warning: job {id} is left out: {error}"))).ok()
    };
    of_jobs.into_iter().filter_map(read).collect()
}

pub(super) async fn each_store(
    cluster: &Cluster,
    job: Option<&str>,
    work: impl AsyncFn(&Supervisor) -> Done,
) -> Done {
    let Some(id) = job else {
        for id in cluster.ids().await? {
            with(cluster.open(&id).await?, &work).await?;
        }
        return Ok(ExitCode::SUCCESS);
    };
    let supervisor = cluster.open(id).await?;
    with(supervisor, async |supervisor| {
        if supervisor.jobs().await?.is_empty() {
            let job = cluster.job(id).await?;
            return Err(CommandError::usage(format!(
                "the job `{id}` has not started: {}",
                job.reason
            )));
        }
        work(supervisor).await
    })
    .await
}

#[derive(Args)]
pub(crate) struct WorkerArgs {
    /// The service's file, of which `ceiling`, `max_running` and `drain` apply
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How many jobs run at once [default: 32]
    #[arg(long, value_name = "N")]
    max_running: Option<usize>,
    #[command(flatten)]
    temporal: TemporalArgs,
}

impl WorkerArgs {
    pub(crate) async fn run(self, out: Output) -> Done {
        let mut settings =
            self.config.map(ServiceSettings::from_file).transpose()?.unwrap_or_default();
        settings.max_running = self.max_running.unwrap_or(settings.max_running);
        let warn = |text: &str| tell(&format!("warning: {text}"));
        raise_open_files()
            .unwrap_or_else(|error| warn(&format!("the limit on open files stays: {error}")));
        let (cluster, signals) = (self.temporal.require().await?, count_signals()?);
        let signalled =
            async |times: u32| drop(signals.clone().wait_for(|count| *count >= times).await);
        with_state(async |home| {
            let (queue, secrets) = (cluster.queue().to_owned(), self.temporal.secrets());
            let worker = flyball_cluster::ClusterWorker::new(cluster, home, &settings, &secrets, warn)?;
            out.item(&json!({ "queue": queue }), &format!("Taking jobs from the queue {queue}"))?;
            let stop = async {
                signalled(1).await;
                tell("Handing the running jobs over. A second signal stops at once, as a crash would.");
            };
            tokio::select! {
                worked = worker.run(stop) => worked?,
                () = signalled(2) => std::process::exit(crate::failure::INTERRUPTED.into()),
            }
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}

#[derive(Args)]
pub(crate) struct ScheduleArgs {
    /// The job file
    #[arg(value_name = "JOB.toml", required_unless_present = "remove")]
    file: Option<PathBuf>,
    /// The schedule's id [default: the job's name]
    #[arg(long)]
    id: Option<String>,
    /// Remove the schedule with this id instead
    #[arg(long, value_name = "ID", conflicts_with_all = ["file", "id", "set"])]
    remove: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    temporal: TemporalArgs,
}

impl ScheduleArgs {
    pub(crate) async fn run(self, out: Output) -> Done {
        let cluster = self.temporal.require().await?;
        if let Some(id) = self.remove {
            if !cluster.unschedule(&id).await? {
                return Err(CommandError::usage(format!("there is no schedule `{id}`")));
            }
            out.item(&json!({ "id": id }), &format!("{id}: removed"))?;
        } else if let Some(file) = self.file {
            let job = self.inputs.give(Job::from_file(file)?.set(&self.overrides.set)?)?;
            let id = self.id.unwrap_or_else(|| job.settings.name.clone());
            cluster.schedule(&job.id(&id)).await?;
            out.item(&json!({ "id": id }), &format!("{id}: scheduled"))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
