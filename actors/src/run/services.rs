//! The programs that run beside a job's calls, on their loopback, for as long as its worker does.

use std::sync::{Arc, Weak};
use std::time::Duration;

use flyball_policies::rate::Restarts;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Run;
use crate::ending::Halt;
use crate::record::Record;
use crate::sandbox::{Exit, Finished, Launch, Limits, Pipes, Resident, StartError, Task, Worker};

const PROBE_EVERY: Duration = Duration::from_millis(100);
const RESTART_AFTER: Duration = Duration::from_millis(200);
/// How much of its output tells why a service has ended.
const TAIL_BYTES: usize = 2000;
/// How long that output is awaited once it has.
const DRAIN: Duration = Duration::from_millis(200);

/// A program that a job needs running, such as a web server or a database. It has no network.
#[derive(Clone, Debug)]
pub struct Service {
    pub name: String,
    pub command: String,
    /// A command that passes once it can be used.
    pub ready: Option<String>,
    /// How long that may take.
    pub timeout: Duration,
    pub env: Vec<(String, String)>,
}

/// One start of a service.
struct Life {
    resident: Resident,
    tail: AbortOnDropHandle<String>,
}

/// Starts the run's services in order, each when the one before is ready. Dropping a handle ends one.
pub(super) async fn start(
    run: &Arc<Run>,
    worker: &Arc<Worker>,
) -> Result<Vec<AbortOnDropHandle<()>>, StartError> {
    let mut keepers = Vec::new();
    for service in &run.terms.services {
        let life = service.spawn(worker).await?;
        let _deliberate = run.clock.hold();
        let mut last_try = "it never ended".to_owned();
        let probed = timeout(service.timeout, service.probe(run, worker, &mut last_try));
        let ready = tokio::select! {
            _ = life.resident.wait() => Ok(Err("it ended before it was ready".into())),
            ready = probed => ready,
        };
        let late = |_| {
            let timeout = service.timeout;
            Err(format!("`ready` did not pass within its `timeout` of {timeout:?} ({last_try})"))
        };
        if let Err(fault) = ready.unwrap_or_else(late) {
            let (name, how) = (&service.name, life.end().await);
            return Err(StartError::Service(format!(
                "service.{name}: {fault}; the service: {how}"
            )));
        }
        let keeper = keep(service.clone(), life, Arc::downgrade(run), Arc::downgrade(worker));
        keepers.push(AbortOnDropHandle::new(tokio::spawn(keeper)));
    }
    Ok(keepers)
}

async fn keep(service: Service, mut life: Life, run: Weak<Run>, worker: Weak<Worker>) {
    let (mut restarts, since) = (Restarts::default(), Instant::now());
    // A lost worker takes its services along, and the next one starts them anew.
    while life.resident.wait().await.is_ok() {
        let cause = life.end().await;
        sleep(RESTART_AFTER).await;
        let (Some(run), Some(worker)) = (run.upgrade(), worker.upgrade()) else { return };
        let give_up =
            |why| drop(run.halt(Halt::failed(format!("service.{}: {why}", service.name))));
        if !restarts.admit(since.elapsed()) {
            return give_up(format!("it keeps ending; {cause}"));
        }
        run.log.append(Record::ServiceRestarted { name: service.name.clone(), cause });
        life = match service.spawn(&worker).await {
            Ok(life) => life,
            Err(error) => return give_up(error.to_string()),
        };
    }
}

impl Service {
    async fn spawn(&self, worker: &Worker) -> Result<Life, StartError> {
        let command = ["/bin/sh", "-c", "--", &format!("exec 2>&1\n{}", self.command)];
        let launch = Launch {
            command: command.map(Into::into).into(),
            env: self.env.clone(),
            ..Launch::default()
        };
        let (resident, pipes) = worker.spawn(launch).await?;
        Ok(Life { resident, tail: AbortOnDropHandle::new(tokio::spawn(tail(pipes))) })
    }

    /// Runs `ready` until it passes, and keeps in `last_try` how it has failed.
    async fn probe(&self, run: &Run, worker: &Worker, last_try: &mut String) -> Result<(), String> {
        let Some(ready) = &self.ready else { return Ok(()) };
        loop {
            let task = Task::Command { line: ready.clone(), env: self.env.clone() };
            let limits = Limits { timeout: self.timeout, ..Limits::default() };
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

impl Life {
    /// Ends it if it has not ended, and tells how, with its last words.
    async fn end(self) -> String {
        let exit =
            self.resident.stop().await.map_or_else(|lost| lost.to_string(), |it| it.to_string());
        let words = timeout(DRAIN, self.tail).await.ok().and_then(Result::ok).unwrap_or_default();
        format!("{exit}\n{words}").trim_end().to_owned()
    }
}

/// Reads all output, so that the program never stalls on it, and keeps the last whole lines.
async fn tail(Pipes { input: _open, output, errors }: Pipes) -> String {
    let (mut all, mut kept, mut was_cut) = (output.chain(errors), Vec::new(), false);
    kept.reserve(64 << 10);
    while let Ok(1..) = all.read_buf(&mut kept).await {
        was_cut |= kept.drain(..kept.len().saturating_sub(TAIL_BYTES)).len() > 0;
    }
    let text = String::from_utf8_lossy(&kept);
    // Half a line may hold half a secret, which no scan would know.
    if was_cut { text.split_once('\n').map_or("", |(_, rest)| rest).into() } else { text.into() }
}
