//! The runtime's end of a worker.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::process::Stdio;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{Shutdown, shutdown};
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use super::wire;
use super::wire::{Channel, WORKER_NAME, Wire};
use crate::record::protection::Protection;
use crate::sandbox::environment::Variables;
use crate::sandbox::protocol::{CallEnd, CallRequest, Report, Started, Streams, WorkerNews};
use crate::sandbox::{Confinement, StartError, WorkerLost};
use crate::workspace::MadeFiles;

/// A running worker.
pub(in crate::sandbox) struct WorkerProcess {
    control: UnixStream,
    /// Receives the worker's final report, with what it quarantined as it ended.
    exit_report: UnixStream,
    reaper: Mutex<Child>,
    /// The worker's user and network namespaces, if it has any.
    namespaces: Vec<OwnedFd>,
    /// The job's own credential files. They are sent with each call, since its other workers add to them.
    made: MadeFiles,
}

/// Input that a call can read at its own pace, or not at all.
pub(in crate::sandbox) fn input_file(bytes: &[u8]) -> io::Result<OwnedFd> {
    wire::memory_file(bytes).map(Into::into)
}

impl WorkerProcess {
    /// Starts a worker, on the loopback of the one that it is `beside`.
    pub(in crate::sandbox) async fn start(
        program: &Path,
        confinement: &Confinement,
        env: &Variables,
        beside: Option<&Self>,
    ) -> Result<Started<Self>, StartError> {
        let ((ours, theirs), (exit_report, their_exit_report)) = (wire::pair()?, wire::pair()?);
        let shared = beside.iter().flat_map(|it| &it.namespaces).chain([&their_exit_report]);
        ours.send(confinement, &shared.map(AsFd::as_fd).collect::<Vec<_>>())?;
        let reaper = Command::new(program)
            .arg0(WORKER_NAME)
            .env_clear()
            .envs(env)
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| StartError::Failed(format!("{}: {error}", program.display())))?;
        let mut process = Self {
            control: watched(ours)?,
            exit_report: watched(exit_report)?,
            reaper: Mutex::new(reaper),
            namespaces: Vec::new(),
            made: confinement.made.clone(),
        };
        let silent = || {
            let path = program.display();
            StartError::Failed(format!("{path} ended without a word; does it call `worker_main`?"))
        };
        let answer = receive::<Result<Vec<Protection>, StartError>>(&process.control).await?;
        let (lost, handles) = answer.ok_or_else(silent)?;
        let mut handles = handles.into_iter();
        let proxy = handles.next().map(Into::into);
        let listeners = handles.by_ref().take(confinement.ports.len()).map(Into::into).collect();
        process.namespaces.extend(handles);
        Ok(Started { process, lost: lost?, proxy, listeners })
    }

    /// Starts a call.
    pub(in crate::sandbox) fn begin(
        &self,
        request: &CallRequest,
        streams: Streams,
    ) -> io::Result<CallHandle> {
        let (ours, theirs) = wire::pair()?;
        let fds = match streams {
            Streams::Output(output) => vec![theirs, output],
            Streams::Fed { output, input } => vec![theirs, output, input],
            Streams::Apart { output, input, errors } => vec![theirs, output, input, errors],
        };
        self.control
            .send(&(request, &self.made), &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
        Ok(CallHandle(watched(ours)?))
    }

    /// Has the worker kill all that it started, and then end.
    pub(in crate::sandbox) fn kill(&self) {
        // This fails only if the worker has already gone.
        _ = shutdown(self.control.as_raw_fd(), Shutdown::Both);
    }

    /// Waits for the worker to end, and gives its final report.
    pub(in crate::sandbox) async fn gone(&self) -> WorkerNews {
        // This fails only if something else has already collected the process.
        _ = self.reaper.lock().await.wait().await;
        // There is no report from a worker that was killed, or whose report has been read.
        self.exit_report.receive::<WorkerNews>().ok().flatten().unwrap_or_default().0
    }
}

impl Drop for WorkerProcess {
    /// Closing is not enough while a child that another thread has forked holds a copy.
    fn drop(&mut self) {
        self.kill();
    }
}

/// A call in flight. Dropping it kills the call.
pub(in crate::sandbox) struct CallHandle(UnixStream);

impl CallHandle {
    /// The next report. No report is lost if the future is dropped.
    pub(in crate::sandbox) async fn next(&self) -> Result<Report, WorkerLost> {
        match receive(&self.0).await? {
            None => Err(WorkerLost("it died".to_owned())),
            Some((Report::Broken(cause), _)) => Err(WorkerLost(cause)),
            Some((report, _)) => Ok(report),
        }
    }

    /// Ends the call, and gives what the worker has done meanwhile.
    pub(in crate::sandbox) async fn end(&self, ending: CallEnd) -> Result<WorkerNews, WorkerLost> {
        self.0.send(&ending, &[])?;
        loop {
            if let Report::Ended(news) = self.next().await? {
                return Ok(news);
            }
        }
    }
}

impl Drop for CallHandle {
    /// Closing is not enough while a child that another thread has forked holds a copy.
    fn drop(&mut self) {
        _ = shutdown(self.0.as_raw_fd(), Shutdown::Both);
    }
}

/// tokio has no type for a packet socket. Its stream type serves to wait for one.
fn watched(channel: Channel) -> io::Result<UnixStream> {
    fcntl(&channel, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    UnixStream::from_std(channel.into())
}

async fn receive<T: DeserializeOwned>(
    channel: &UnixStream,
) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
    channel.async_io(Interest::READABLE, || channel.receive()).await
}
