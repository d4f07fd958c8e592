//! The runtime's end of a worker.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::Stdio;

use flyball_policies::boundary::Violation;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{Shutdown, shutdown};
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use super::wire::{self, Channel, Ending, Report, Request, WORKER_NAME, Wire};
use crate::sandbox::{Confinement, Program, StartError, WorkerLost};

/// A running worker.
pub(in crate::sandbox) struct Process {
    control: UnixStream,
    keeper: Mutex<Child>,
}

impl Process {
    pub(in crate::sandbox) async fn start(
        program: &Program,
        confinement: &Confinement,
        env: &[(OsString, OsString)],
    ) -> Result<Self, StartError> {
        let (ours, theirs) = wire::pair()?;
        ours.send(confinement, &[])?;
        let keeper = Command::new(&program.path)
            .arg0(WORKER_NAME)
            .env_clear()
            .envs(env.iter().cloned())
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| StartError::Failed(format!("{}: {error}", program.path.display())))?;
        let process = Self { control: watched(ours)?, keeper: Mutex::new(keeper) };
        let silent = || {
            let path = program.path.display();
            StartError::Failed(format!("{path} ended without a word; does it call `worker_main`?"))
        };
        let answer = receive::<Result<(), StartError>>(&process.control).await?;
        answer.ok_or_else(silent)?.0?;
        Ok(process)
    }

    /// Starts a call, and gives it with its output.
    pub(in crate::sandbox) fn begin(
        &self,
        request: &Request,
    ) -> io::Result<(Call, pipe::Receiver)> {
        let (ours, theirs) = wire::pair()?;
        let (reader, writer) = io::pipe()?;
        self.control.send(request, &[theirs.as_fd(), writer.as_fd()])?;
        Ok((Call(watched(ours)?), pipe::Receiver::from_owned_fd(reader.into())?))
    }

    /// Has the worker kill all that it started, and then end.
    pub(in crate::sandbox) fn kill(&self) {
        // This fails only if the worker has already gone.
        _ = shutdown(self.control.as_raw_fd(), Shutdown::Both);
    }

    pub(in crate::sandbox) async fn gone(&self) {
        // This fails only if something else has already collected the process.
        _ = self.keeper.lock().await.wait().await;
    }
}

impl Drop for Process {
    /// Closing is not enough while a child that another thread has forked holds a copy.
    fn drop(&mut self) {
        self.kill();
    }
}

/// A call in flight. Dropping it kills the call.
pub(in crate::sandbox) struct Call(UnixStream);

impl Call {
    /// The next report. No report is lost if the future is dropped.
    pub(in crate::sandbox) async fn next(&self) -> Result<Report, WorkerLost> {
        match receive(&self.0).await? {
            None => Err(WorkerLost("it died".to_owned())),
            Some((Report::Broken(cause), _)) => Err(WorkerLost(cause)),
            Some((report, _)) => Ok(report),
        }
    }

    /// Ends the call, and gives what it had planted.
    pub(in crate::sandbox) async fn end(
        self,
        ending: Ending,
    ) -> Result<Vec<Violation>, WorkerLost> {
        self.0.send(&ending, &[])?;
        loop {
            if let Report::Ended(planted) = self.next().await? {
                return Ok(planted);
            }
        }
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
