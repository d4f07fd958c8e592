//! The runtime's handle on one worker.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use flyball_policies::boundary::Violation;
use flyball_policies::network::Domains;
use tokio::io::AsyncReadExt;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::git_settings::GitSettings;
use super::output::CallOutput;
use super::protocol::{CallEnd, CallRequest, Report, Streams, Work, WorkerNews};
use super::proxy::{PassHolder, Proxy, ProxyPass};
use super::{
    CallLimits, Confinement, Exit, Finished, Notices, Program, SandboxLevel, StartError, Task,
    WorkerLost, environment, hint, os,
};
use crate::os::{PipeReader, pipe_reader};
use crate::record::notice::Notice;
use crate::record::protection::Protection;
use crate::workspace::MadeFiles;

/// How long a worker may take over its own work before it counts as hung. That work includes a
/// walk of the job's folders, which may be large and on a cold disk.
pub(super) const WORKER_TIMEOUT: Duration = Duration::from_secs(60);

/// How long output is awaited after a call has ended, while a background process holds the pipe.
const DRAIN: Duration = Duration::from_millis(100);

const READ_BYTES: usize = 64 << 10;

#[derive(PartialEq)]
enum Mode<'a> {
    Plain,
    /// The task gets these bytes as its input.
    Fed(&'a [u8]),
    Background,
}

/// One job's worker. Dropping it kills all that it ever started, as does the death of this process.
pub struct Worker {
    pub(super) process: os::WorkerProcess,
    pub(super) program: Program,
    pub(super) confinement: Confinement,
    pub(super) notices: Notices,
    /// `None` below level `full`.
    pub(super) proxy: Option<Proxy>,
    /// Cancelled when this worker is stopped or dropped.
    pub(super) over: CancellationToken,
    lost: Vec<Protection>,
    free_port: Option<TcpListener>,
}

impl Worker {
    pub(super) async fn start_beside(
        other: Option<&Self>,
        program: &Program,
        mut confinement: Confinement,
        notices: Notices,
    ) -> Result<Self, StartError> {
        if confinement.level == SandboxLevel::Full && !confinement.is_trial {
            let slow = |_| StartError::Failed("git did not list its settings".to_owned());
            let settings = timeout(
                WORKER_TIMEOUT,
                GitSettings::read(&confinement.boundary, confinement.original.as_deref()),
            );
            confinement.git = settings.await.map_err(slow)??;
        }
        let mirrors = super::mirrors::Mirrors::read(&confinement.boundary, confinement.level);
        let confinement = Confinement { mirrors, ..confinement };
        let mut env = environment::filtered(&confinement.env, &confinement.mirrors);
        env.extend(environment::path_with(&confinement.program_folders));
        let starting = os::WorkerProcess::start(
            &program.path,
            &confinement,
            &env,
            other.map(|it| &it.process),
        );
        let silent = |_| StartError::Failed("it did not answer".to_owned());
        let started = timeout(WORKER_TIMEOUT, starting).await.map_err(silent)??;
        let ports = confinement.ports.iter().copied().zip(started.listeners);
        let (free, forwarded): (Vec<_>, Vec<_>) = ports.partition(|it| it.0 == 0);
        let proxy =
            started.proxy.map(|listener| Proxy::start(listener, forwarded, notices.clone()));
        Ok(Self {
            process: started.process,
            program: program.clone(),
            confinement,
            notices,
            proxy: proxy.transpose()?,
            over: CancellationToken::new(),
            lost: started.lost,
            free_port: free.into_iter().next().map(|it| it.1),
        })
    }

    /// The protections that were given up under `allow_weaker`.
    pub fn lost(&self) -> &[Protection] {
        &self.lost
    }

    /// A listener that the worker's programs can reach. At level `full`, the confinement's `ports` must have a 0.
    pub fn listener(&self) -> io::Result<TcpListener> {
        let on_machine = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        self.free_port.as_ref().map_or_else(on_machine, TcpListener::try_clone)
    }

    /// Limits the background processes of earlier commands to `domains`, until the next command.
    pub(crate) fn narrow(&self, domains: &Domains) {
        self.proxy.iter().for_each(|proxy| proxy.narrow(domains));
    }

    /// Runs one task. Dropping the future kills all that the task started.
    ///
    /// `on_activity` is called whenever there is output.
    pub async fn run(
        &self,
        task: Task,
        limits: CallLimits,
        cancel: &CancellationToken,
        on_activity: &(dyn Fn() + Sync),
    ) -> Result<Finished, WorkerLost> {
        let outcome = self.attend(task, Mode::Plain, limits, cancel, &|_| on_activity()).await;
        outcome.inspect_err(|_| self.process.kill())
    }

    /// Like [`run`](Self::run), with these bytes on a command's standard input.
    pub async fn run_with_input(
        &self,
        task: Task,
        input: &[u8],
        limits: CallLimits,
        cancel: &CancellationToken,
        on_activity: &(dyn Fn() + Sync),
    ) -> Result<Finished, WorkerLost> {
        let outcome = self.attend(task, Mode::Fed(input), limits, cancel, &|_| on_activity()).await;
        outcome.inspect_err(|_| self.process.kill())
    }

    /// Like [`run`](Self::run), for a task beside which others run. `on_output` gets its output as it comes.
    pub(crate) async fn run_in_background(
        &self,
        task: Task,
        limits: CallLimits,
        cancel: &CancellationToken,
        on_output: &(dyn Fn(&[u8]) + Sync),
    ) -> Result<Finished, WorkerLost> {
        let outcome = self.attend(task, Mode::Background, limits, cancel, on_output).await;
        outcome.inspect_err(|_| self.process.kill())
    }

    /// Kills all that the worker started, and waits until it is gone.
    pub async fn stop(&self) {
        self.over.cancel();
        self.process.kill();
        self.proxy.iter().for_each(Proxy::stop);
        match timeout(WORKER_TIMEOUT, self.process.gone()).await {
            Ok(news) => report(news, &self.confinement.made, &self.notices),
            Err(_) => tracing::warn!("a killed worker has not ended"),
        }
    }

    async fn attend(
        &self,
        task: Task,
        mode: Mode<'_>,
        limits: CallLimits,
        cancel: &CancellationToken,
        on_output: &(dyn Fn(&[u8]) + Sync),
    ) -> Result<Finished, WorkerLost> {
        let mut output = CallOutput::new(limits.max_output_bytes);
        if cancel.is_cancelled() {
            return Ok(Finished {
                exit: Exit::Cancelled,
                output: String::new(),
                uncut: None,
                hint: None,
            });
        }
        let (holder, asked, work, own_env) = match task {
            Task::Command { line, env } => {
                (PassHolder::Command, line.clone(), Work::Shell(line), env)
            }
            Task::Tool { name, input } => {
                (PassHolder::Tool, String::new(), Work::Tool { name, input }, Vec::new())
            }
        };
        let pass = self
            .proxy
            .as_ref()
            .map(|proxy| proxy.admit(limits.allowed_domains, holder))
            .transpose()?;
        let env = pass
            .iter()
            .flat_map(|it| it.env.clone())
            .chain(self.confinement.variables.clone())
            .chain(limits.trace)
            .chain(own_env)
            .collect();
        let in_background = mode == Mode::Background;
        let request = CallRequest { work, env, allowed_paths: limits.allowed_paths, in_background };
        let (reader, writer) = io::pipe()?;
        let streams = match mode {
            Mode::Fed(bytes) => {
                Streams::Fed { output: writer.into(), input: os::input_file(bytes)? }
            }
            Mode::Plain | Mode::Background => Streams::Output(writer.into()),
        };
        let call = self.process.begin(&request, streams)?;
        let mut pipe = pipe_reader(reader)?;

        let mut buffer = Vec::with_capacity(READ_BYTES);
        let mut deadline = std::pin::pin!(sleep(limits.timeout));
        let mut open = true;
        let (exit, ending) = loop {
            tokio::select! {
                read = pipe.read_buf(&mut buffer), if open => {
                    open = read? > 0;
                    output.push(&buffer);
                    on_output(&buffer);
                    buffer.clear();
                }
                report = call.next() => if let Report::Exited { exit, alone } = report? {
                    break (exit, if alone { CallEnd::Done } else { CallEnd::Release });
                },
                () = &mut deadline => break (Exit::TimedOut, CallEnd::Kill),
                () = cancel.cancelled() => break (Exit::Cancelled, CallEnd::Kill),
            }
        };
        let hung = |_| WorkerLost("it did not answer".to_owned());
        let news = timeout(WORKER_TIMEOUT, call.end(ending)).await.map_err(hung)??;

        let rest = async {
            while pipe.read_buf(&mut buffer).await? > 0 {
                output.push(&buffer);
                on_output(&buffer);
                buffer.clear();
            }
            io::Result::Ok(())
        };
        match timeout(DRAIN, rest).await {
            Ok(read) => read?,
            Err(_) => _ = tokio::spawn(discard(pipe)),
        }
        let uncut = output.uncut();
        let mut finished =
            Finished { exit, output: output.into_text(&limits.scanner), uncut, hint: None };
        if let Some(pass) = pass {
            finished.hint = self.explain(&asked, &request.allowed_paths, &finished, pass, news);
        }
        Ok(finished)
    }

    /// Reports what the sandbox did to a call, and puts it in words for whoever reads the result.
    fn explain(
        &self,
        asked: &str,
        allowed_paths: &[String],
        finished: &Finished,
        mut pass: ProxyPass,
        news: WorkerNews,
    ) -> Option<String> {
        let whole = &self.confinement.boundary;
        let boundary = whole.narrowed(allowed_paths).unwrap_or_else(|_| whole.clone());
        let signs = os::read_signs(asked, finished.exit, &finished.output, &boundary);
        let quarantined =
            |it: &Violation| format!("{it}; what the command put there was moved aside");

        let mut said: Vec<_> = pass.refusals().iter().map(ToString::to_string).collect();
        said.extend(news.refused.iter().map(ToString::to_string));
        said.extend(signs.violations.iter().map(ToString::to_string).chain(signs.remarks));
        said.extend(news.planted.iter().take(5).map(quarantined));
        said.extend(news.killed.iter().map(|limit| hint::over(*limit, "a background process")));
        said.dedup();

        let own = if let Exit::OverLimit(limit) = finished.exit { Some(limit) } else { None };
        let limits = news.killed.iter().copied().chain(own).map(hint::broken);
        signs.violations.into_iter().chain(limits).map(Notice::Refused).for_each(&*self.notices);
        report(news, &self.confinement.made, &self.notices);
        (!said.is_empty())
            .then(|| format!("The sandbox is the likely cause: {}.", said.join(". Also, ")))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.over.cancel();
    }
}

/// Audits what a worker reports, and opens the credential files that it made to the job's file tools.
pub(super) fn report(news: WorkerNews, made: &MadeFiles, notices: &Notices) {
    made.extend(news.made.iter().map(|(_, version)| *version));
    let made =
        news.made.into_iter().map(|(path, version)| Notice::CredentialMade { path, version });
    let refused = news.refused.into_iter().map(Notice::Refused);
    refused.chain(news.planted.into_iter().map(Notice::Planted)).chain(made).for_each(&**notices);
}

/// Reads what background processes write until they end, since a closed pipe would kill them.
async fn discard(mut pipe: PipeReader) {
    let mut buffer = vec![0; READ_BYTES];
    while let Ok(1..) = pipe.read(&mut buffer).await {
        // A process that writes without pause must not keep the runtime busy.
        sleep(Duration::from_millis(10)).await;
    }
}
