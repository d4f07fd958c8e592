//! A program that lives on in a job's sandbox, such as a server, with pipes to talk to it.

use std::io;
use std::path::PathBuf;

use flyball_policies::boundary::{PathRules, Violation};
use flyball_policies::network::Domains;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::protocol::{CallEnd, CallRequest, Report, Streams, Work};
use super::proxy::PassHolder;
use super::worker::WORKER_TIMEOUT;
use super::{Exit, Notices, StartError, Worker, WorkerLost, os};
use crate::os::{OwnedStream, PipeReader, PipeWriter, pipe_reader, pipe_writer};

/// What to start, and what it gets beside the job's own rules.
#[derive(Clone, Debug, Default)]
pub struct DaemonLaunch {
    /// The program, looked up on `PATH`, and its arguments. It runs in the workspace.
    pub command: Vec<String>,
    /// Variables for this program alone. The job's commands cannot read them.
    pub env: Vec<(String, String)>,
    /// The hosts that it may reach. It shares the job's loopback, and so could also reach those of
    /// the job's commands: a program that must not gets a [`Worker`] of its own.
    pub allowed_domains: Domains,
    /// Whether it is its worker's only program. It then needs no password for the proxy, which browsers cannot give.
    pub is_alone: bool,
    /// Further readable paths, absolute and resolved. With these or `write`, the program also has a
    /// `/tmp`, a process list and limits of its own.
    pub read: Vec<PathBuf>,
    /// Further writable paths.
    pub write: Vec<PathBuf>,
    /// A manifest's paths or globs, which narrow the boundary. Empty narrows nothing.
    pub allowed_paths: Vec<String>,
}

/// A program's standard streams. It stalls if its output or errors are not read.
#[derive(Debug)]
pub struct Pipes {
    /// The program's standard input. Dropping this closes it.
    pub input: PipeWriter,
    /// The program's standard output.
    pub output: PipeReader,
    /// The program's standard error, which also says why it could not start.
    pub errors: PipeReader,
}

/// A running program. It is killed, with all that it started, when this is dropped, when its worker
/// ends, or when its own first process does.
#[derive(Debug)]
pub struct Daemon {
    outcome: watch::Receiver<Option<Result<Exit, WorkerLost>>>,
    alive: DropGuard,
}

impl Daemon {
    /// Waits until the program and all that it started have ended. A program that could not start gives 126.
    pub async fn wait(&self) -> Result<Exit, WorkerLost> {
        let outcome = self.outcome.clone().wait_for(Option::is_some).await.map(|it| it.clone());
        outcome
            .ok()
            .flatten()
            .unwrap_or_else(|| Err(WorkerLost("the runtime is ending".to_owned())))
    }

    /// Kills the program, and waits until it is gone.
    pub async fn stop(&self) -> Result<Exit, WorkerLost> {
        self.alive.token().cancel();
        self.wait().await
    }
}

impl Worker {
    /// Starts a program that runs beside the job's calls, which can reach it on their loopback.
    pub async fn spawn(&self, launch: DaemonLaunch) -> Result<(Daemon, Pipes), StartError> {
        let (input, output, errors) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let pipes = Pipes {
            input: pipe_writer(input.1)?,
            output: pipe_reader(output.0)?,
            errors: pipe_reader(errors.0)?,
        };
        let streams = [input.0.into(), output.1.into(), errors.1.into()];
        Ok((self.spawn_on(launch, streams).await?, pipes))
    }

    /// Like [`spawn`](Self::spawn), with these as the program's standard input, output and error.
    pub async fn spawn_on(
        &self,
        mut launch: DaemonLaunch,
        streams: [OwnedStream; 3],
    ) -> Result<Daemon, StartError> {
        self.spawn_work(Work::Program(std::mem::take(&mut launch.command)), launch, streams).await
    }

    /// Starts a line of the shell as a daemon. Gives its input, and its output with its errors.
    pub(crate) async fn spawn_line(
        &self,
        line: &str,
        env: Vec<(String, String)>,
    ) -> Result<(Daemon, PipeWriter, PipeReader), StartError> {
        let (input, output) = (io::pipe()?, io::pipe()?);
        let streams = [input.0.into(), output.1.try_clone()?.into(), output.1.into()];
        let launch = DaemonLaunch { env, ..DaemonLaunch::default() };
        let daemon = self.spawn_work(Work::Shell(line.into()), launch, streams).await?;
        Ok((daemon, pipe_writer(input.1)?, pipe_reader(output.0)?))
    }

    async fn spawn_work(
        &self,
        work: Work,
        launch: DaemonLaunch,
        [input, output, errors]: [OwnedStream; 3],
    ) -> Result<Daemon, StartError> {
        let extra_worker = self.extra_worker(launch.read, launch.write).await?;
        let host = extra_worker.as_ref().unwrap_or(self);
        let holder = if launch.is_alone { PassHolder::Command } else { PassHolder::Daemon };
        let pass =
            host.proxy.as_ref().map(|it| it.admit(launch.allowed_domains, holder)).transpose()?;
        let env = pass
            .iter()
            .flat_map(|it| it.env.clone())
            .chain(host.confinement.variables.clone())
            .chain(launch.env)
            .collect();
        let request =
            CallRequest { work, env, allowed_paths: launch.allowed_paths, in_background: false };
        let call = host.process.begin(&request, Streams::Apart { input, output, errors })?;

        let (unwanted, notices) = (self.over.child_token(), self.notices.clone());
        let made = self.confinement.made.clone();
        let (tell, outcome) = watch::channel(None);
        let daemon = Daemon { outcome, alive: unwanted.clone().drop_guard() };
        tokio::spawn(async move {
            let outcome = attend(&call, &unwanted, &made, &notices).await;
            drop(pass);
            if let Some(extra_worker) = extra_worker {
                extra_worker.stop().await;
            }
            tell.send_replace(Some(outcome));
        });
        Ok(daemon)
    }

    /// The rules that a failed program has probably run into, by what it printed.
    pub fn obstacles(&self, errors: &str) -> Vec<Violation> {
        os::read_signs("", Exit::Code(1), errors, &self.confinement.boundary).violations
    }

    /// A second worker on this one's loopback, since a worker's mounts are fixed when it starts.
    async fn extra_worker(
        &self,
        read: Vec<PathBuf>,
        write: Vec<PathBuf>,
    ) -> Result<Option<Self>, StartError> {
        if read.is_empty() && write.is_empty() {
            return Ok(None);
        }
        let more =
            PathRules { read, write, ..PathRules::new(self.confinement.boundary.workspace()) };
        let confinement = self.confinement.widened(&more)?;
        Self::start_beside(Some(self), &self.program, confinement, self.notices.clone())
            .await
            .map(Some)
    }
}

async fn attend(
    call: &os::CallHandle,
    unwanted: &CancellationToken,
    made: &crate::workspace::MadeFiles,
    notices: &Notices,
) -> Result<Exit, WorkerLost> {
    let exit = loop {
        tokio::select! {
            biased;
            () = unwanted.cancelled() => break Exit::Cancelled,
            report = call.next() => if let Report::Exited { exit, .. } = report? {
                break exit;
            },
        }
    };
    let hung = |_| WorkerLost("it did not answer".to_owned());
    let news = timeout(WORKER_TIMEOUT, call.end(CallEnd::Kill)).await.map_err(hung)??;
    super::worker::report(news, made, notices);
    Ok(exit)
}
