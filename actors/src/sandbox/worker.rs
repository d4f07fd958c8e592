//! The runtime's handle on one worker.

use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::os::{self, Ending, Report, Request};
use super::output::Output;
use super::{
    Confinement, Exit, Finished, Level, Limits, Notices, Program, Protection, StartError, Task,
    WorkerLost, environment,
};

/// How long a worker may take over its own work before it counts as hung.
const PATIENCE: Duration = Duration::from_secs(20);

/// How long output is awaited after a call has ended, while a background process holds the pipe.
const DRAIN: Duration = Duration::from_millis(100);

const READ_BYTES: usize = 64 << 10;

/// Tries a confinement on this machine, so that a job can be refused before it starts.
///
/// Gives what would be lost under `allow_weaker`.
pub async fn check(
    program: &Program,
    confinement: &Confinement,
) -> Result<Vec<Protection>, StartError> {
    let worker = Worker::start(program, confinement, std::sync::Arc::new(drop)).await?;
    worker.stop().await;
    Ok(worker.lost)
}

/// One job's worker. Dropping it kills all that it ever started, as does the death of this process.
pub struct Worker {
    process: os::Process,
    lost: Vec<Protection>,
    notices: Notices,
}

impl Worker {
    /// Starts `program` as a worker.
    pub async fn start(
        program: &Program,
        confinement: &Confinement,
        notices: Notices,
    ) -> Result<Self, StartError> {
        if confinement.level == Level::Full {
            return Err(StartError::Failed("level `full` is not built; use `process`".to_owned()));
        }
        let env = environment::filtered(&confinement.env);
        let started = timeout(PATIENCE, os::Process::start(program, confinement, &env)).await;
        let process = started.map_err(|_| StartError::Failed("it did not answer".to_owned()))??;
        Ok(Self { process, lost: Vec::new(), notices })
    }

    /// The protections that were given up under `allow_weaker`.
    pub fn lost(&self) -> &[Protection] {
        &self.lost
    }

    /// Runs one task. Dropping the future kills all that the task started.
    ///
    /// `on_activity` is called whenever there is output.
    pub async fn run(
        &self,
        task: Task,
        limits: Limits,
        cancel: &CancellationToken,
        on_activity: &(dyn Fn() + Sync),
    ) -> Result<Finished, WorkerLost> {
        let outcome = self.attend(task, limits, cancel, on_activity).await;
        outcome.inspect_err(|_| self.process.kill())
    }

    /// Kills all that the worker started, and waits until it is gone.
    pub async fn stop(&self) {
        self.process.kill();
        if timeout(PATIENCE, self.process.gone()).await.is_err() {
            tracing::warn!("a killed worker has not ended");
        }
    }

    async fn attend(
        &self,
        task: Task,
        limits: Limits,
        cancel: &CancellationToken,
        on_activity: &(dyn Fn() + Sync),
    ) -> Result<Finished, WorkerLost> {
        let mut output = Output::new(limits.max_output_bytes);
        if cancel.is_cancelled() {
            return Ok(Finished { exit: Exit::Cancelled, output: String::new(), hint: None });
        }
        let request = Request { task, allowed_paths: limits.allowed_paths };
        let (call, mut pipe) = self.process.begin(&request)?;

        let mut buffer = vec![0; READ_BYTES];
        let mut deadline = std::pin::pin!(sleep(limits.timeout));
        let mut open = true;
        let exit = loop {
            tokio::select! {
                read = pipe.read(&mut buffer), if open => {
                    let count = read?;
                    open = count > 0;
                    output.push(&buffer[..count]);
                    on_activity();
                }
                report = call.next() => if let Report::Exited(exit) = report? {
                    break exit;
                },
                () = &mut deadline => break Exit::TimedOut,
                () = cancel.cancelled() => break Exit::Cancelled,
            }
        };

        let by_itself = matches!(exit, Exit::Code(_) | Exit::Signal(_));
        let ended = call.end(if by_itself { Ending::Release } else { Ending::Kill });
        let hung = |_| WorkerLost("it did not answer".to_owned());
        let planted = timeout(PATIENCE, ended).await.map_err(hung)??;
        planted.into_iter().for_each(|it| (self.notices)(super::Notice::Planted(it)));

        let rest = async {
            while let count @ 1.. = pipe.read(&mut buffer).await? {
                output.push(&buffer[..count]);
            }
            std::io::Result::Ok(())
        };
        match timeout(DRAIN, rest).await {
            Ok(read) => read?,
            Err(_) => _ = tokio::spawn(discard(pipe, buffer)),
        }
        Ok(Finished { exit, output: output.into_text(), hint: None })
    }
}

/// Reads what background processes write until they end, since a closed pipe would kill them.
async fn discard(mut pipe: pipe::Receiver, mut buffer: Vec<u8>) {
    while let Ok(1..) = pipe.read(&mut buffer).await {
        // One that writes without pause must not keep the runtime busy.
        sleep(Duration::from_millis(10)).await;
    }
}
