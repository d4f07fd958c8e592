//! The programs that run beside a job's calls, on their loopback, for as long as its worker does.

use std::sync::{Arc, Weak};
use std::time::Duration;

use flyball_policies::rate::Restarts;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Run;
use crate::os::{PipeReader, PipeWriter};
use crate::record::Record;
use crate::record::ending::Halt;
use crate::sandbox::{CallLimits, Daemon, Exit, Finished, StartError, Task, Worker};

const PROBE_EVERY: Duration = Duration::from_millis(100);
const RESTART_AFTER: Duration = Duration::from_millis(200);
/// How much of a service's last output is kept to explain why it ended.
const TAIL_BYTES: usize = 2000;
/// How long a service's remaining output is awaited after it has ended.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

/// A program that a job needs running, such as a web server or a database. It has no network.
#[derive(Clone, Debug)]
pub struct ServiceSpec {
    pub name: String,
    pub command: String,
    /// A command that succeeds once the service is ready.
    pub ready: Option<String>,
    /// How long the service may take to become ready.
    pub timeout: Duration,
    pub env: Vec<(String, String)>,
}

/// One running instance of a service.
struct ServiceProcess {
    daemon: Daemon,
    tail: AbortOnDropHandle<String>,
}

/// Starts the run's services in order, each when the one before is ready. Dropping a handle ends one.
pub(super) async fn start(
    run: &Arc<Run>,
    worker: &Arc<Worker>,
) -> Result<Vec<AbortOnDropHandle<()>>, StartError> {
    let mut monitors = Vec::new();
    for service in &run.config.services {
        let process = service.spawn(worker).await?;
        let _not_idle = run.clock.hold();
        let mut last_try = "it never ended".to_owned();
        let probed = timeout(service.timeout, service.probe(run, worker, &mut last_try));
        let ready = tokio::select! {
            _ = process.daemon.wait() => Ok(Err("it ended before it was ready".into())),
            ready = probed => ready,
        };
        let late = |_| {
            let timeout = service.timeout;
            Err(format!("`ready` did not pass within its `timeout` of {timeout:?} ({last_try})"))
        };
        if let Err(fault) = ready.unwrap_or_else(late) {
            let (name, how) = (&service.name, process.end().await);
            return Err(StartError::Service(format!(
                "service.{name}: {fault}; the service: {how}"
            )));
        }
        let monitor = keep(service.clone(), process, Arc::downgrade(run), Arc::downgrade(worker));
        monitors.push(AbortOnDropHandle::new(tokio::spawn(monitor)));
    }
    Ok(monitors)
}

async fn keep(
    service: ServiceSpec,
    mut process: ServiceProcess,
    run: Weak<Run>,
    worker: Weak<Worker>,
) {
    let (mut restarts, since) = (Restarts::default(), Instant::now());
    // A lost worker takes its services along, and the next one starts them anew.
    while process.daemon.wait().await.is_ok() {
        let cause = process.end().await;
        sleep(RESTART_AFTER).await;
        let (Some(run), Some(worker)) = (run.upgrade(), worker.upgrade()) else { return };
        let give_up =
            |why| drop(run.halt(Halt::failed(format!("service.{}: {why}", service.name))));
        if !restarts.admit(since.elapsed()) {
            return give_up(format!("it keeps ending; {cause}"));
        }
        run.log.append(Record::ServiceRestarted { name: service.name.clone(), cause });
        process = match service.spawn(&worker).await {
            Ok(process) => process,
            Err(error) => return give_up(error.to_string()),
        };
    }
}

impl ServiceSpec {
    async fn spawn(&self, worker: &Worker) -> Result<ServiceProcess, StartError> {
        let (daemon, input, output) = worker.spawn_line(&self.command, self.env.clone()).await?;
        Ok(ServiceProcess {
            daemon,
            tail: AbortOnDropHandle::new(tokio::spawn(tail(input, output))),
        })
    }

    /// Runs `ready` until it passes, and keeps in `last_try` how it has failed.
    async fn probe(&self, run: &Run, worker: &Worker, last_try: &mut String) -> Result<(), String> {
        let Some(ready) = &self.ready else { return Ok(()) };
        loop {
            let task = Task::Command { line: ready.clone(), env: self.env.clone() };
            let limits = CallLimits { timeout: self.timeout, ..CallLimits::default() };
            let tried = worker.run(task, limits, &run.halting, &|| {}).await;
            let Finished { exit, output, .. } = tried.map_err(|it| it.to_string())?;
            match exit {
                Exit::Code(0) => return Ok(()),
                Exit::Cancelled => return Err("the job was halted".into()),
                _ => {}
            }
            let words = output.lines().next_back().filter(|line| line.len() <= TAIL_BYTES);
            *last_try = words.map_or_else(|| exit.to_string(), |it| format!("{exit}: {it}"));
            sleep(PROBE_EVERY).await;
        }
    }
}

impl ServiceProcess {
    /// Stops the service if it still runs, and returns how it ended, with its last output.
    async fn end(self) -> String {
        let exit =
            self.daemon.stop().await.map_or_else(|lost| lost.to_string(), |it| it.to_string());
        let words =
            timeout(DRAIN_TIMEOUT, self.tail).await.ok().and_then(Result::ok).unwrap_or_default();
        format!("{exit}\n{words}").trim_end().to_owned()
    }
}

/// Reads all output, so that the program never stalls on it, and keeps the last whole lines.
async fn tail(_open: PipeWriter, mut all: PipeReader) -> String {
    let (mut kept, mut was_cut) = (Vec::new(), false);
    kept.reserve(64 << 10);
    while let Ok(1..) = all.read_buf(&mut kept).await {
        was_cut |= kept.drain(..kept.len().saturating_sub(TAIL_BYTES)).len() > 0;
    }
    let text = String::from_utf8_lossy(&kept);
    // Half a line may hold half a secret, which no scan would know.
    if was_cut { text.split_once('\n').map_or("", |(_, rest)| rest).into() } else { text.into() }
}
