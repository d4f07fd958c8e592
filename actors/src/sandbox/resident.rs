//! A program that lives on in a job's sandbox, such as a server, with pipes to talk to it.

use std::io;
use std::path::PathBuf;

use flyball_policies::boundary::Boundary;
use flyball_policies::network::Domains;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::os::{self, Ending, Report, Request, Streams, Work};
use super::proxy::Holder;
use super::worker::PATIENCE;
use super::{Confinement, Exit, Notice, Notices, StartError, Worker, WorkerLost};

/// What to start, and what it gets beside the job's own rules.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// The program, looked up on `PATH`, and its arguments. It runs in the workspace.
    pub command: Vec<String>,
    /// Variables for it alone. The job's commands cannot read them.
    pub env: Vec<(String, String)>,
    /// The hosts that it may reach. It shares the job's loopback, and so could also reach those of
    /// the job's commands: a program that must not gets a [`Worker`] of its own.
    pub allowed_domains: Domains,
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
    /// Dropping this ends its input.
    pub input: pipe::Sender,
    /// Its standard output.
    pub output: pipe::Receiver,
    /// Its standard error, which also says why it could not start.
    pub errors: pipe::Receiver,
}

/// A running program. It is killed, with all that it started, when this is dropped, when its worker
/// ends, or when its own first process does.
#[derive(Debug)]
pub struct Resident {
    outcome: watch::Receiver<Option<Result<Exit, WorkerLost>>>,
    alive: DropGuard,
}

impl Resident {
    /// Waits until it and all that it started have ended. A program that could not start gives 126.
    pub async fn wait(&self) -> Result<Exit, WorkerLost> {
        let outcome = self.outcome.clone().wait_for(Option::is_some).await.map(|it| it.clone());
        outcome
            .ok()
            .flatten()
            .unwrap_or_else(|| Err(WorkerLost("the runtime is ending".to_owned())))
    }

    /// Kills it, and waits until it is gone.
    pub async fn stop(&self) -> Result<Exit, WorkerLost> {
        self.alive.token().cancel();
        self.wait().await
    }
}

impl Worker {
    /// Starts a program that runs beside the job's calls, which can reach it on their loopback.
    pub async fn spawn(&self, launch: Launch) -> Result<(Resident, Pipes), StartError> {
        let annex = self.annex(launch.read, launch.write).await?;
        let host = annex.as_ref().unwrap_or(self);
        let pass = host.proxy.as_ref().map(|it| it.admit(launch.allowed_domains, Holder::Resident));
        let env = pass
            .iter()
            .flat_map(|it| it.env.clone())
            .chain(host.confinement.variables.clone())
            .chain(launch.env)
            .collect();
        let request = Request {
            work: Work::Program(launch.command),
            env,
            allowed_paths: launch.allowed_paths,
        };

        let (input, output, errors) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let streams = Streams::Apart {
            input: input.0.into(),
            output: output.1.into(),
            errors: errors.1.into(),
        };
        let call = host.process.begin(&request, streams)?;
        let pipes = Pipes {
            input: pipe::Sender::from_owned_fd(input.1.into())?,
            output: pipe::Receiver::from_owned_fd(output.0.into())?,
            errors: pipe::Receiver::from_owned_fd(errors.0.into())?,
        };

        let (unwanted, notices) = (self.over.child_token(), self.notices.clone());
        let (tell, outcome) = watch::channel(None);
        let resident = Resident { outcome, alive: unwanted.clone().drop_guard() };
        tokio::spawn(async move {
            let outcome = attend(&call, &unwanted, &notices).await;
            drop(pass);
            if let Some(annex) = annex {
                annex.stop().await;
            }
            tell.send_replace(Some(outcome));
        });
        Ok((resident, pipes))
    }

    /// A second worker on this one's loopback, since a worker's mounts are fixed when it starts.
    async fn annex(
        &self,
        read: Vec<PathBuf>,
        write: Vec<PathBuf>,
    ) -> Result<Option<Self>, StartError> {
        if read.is_empty() && write.is_empty() {
            return Ok(None);
        }
        let mut rules = self.confinement.boundary.rules().clone();
        rules.read.extend(read);
        rules.write.extend(write);
        let boundary = Boundary::new(rules).map_err(|it| StartError::Failed(it.to_string()))?;
        let confinement = Confinement { boundary, ..self.confinement.clone() };
        Self::start_beside(Some(self), &self.program, confinement, self.notices.clone())
            .await
            .map(Some)
    }
}

async fn attend(
    call: &os::Call,
    unwanted: &CancellationToken,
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
    let news = timeout(PATIENCE, call.end(Ending::Kill)).await.map_err(hung)??;
    news.planted.into_iter().map(Notice::Planted).for_each(&**notices);
    Ok(exit)
}
