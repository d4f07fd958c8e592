//! Signals and the terminal on Linux and macOS.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::termios::{FlushArg, SetArg, Termios, tcflush, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::Stop;
pub(crate) use super::suspend::{hand_over_on_ctrl_z, wait_for_foreground};

/// Whether a job's commands are run by `cmd.exe`, and at most at the level `process`.
pub(crate) const IS_WINDOWS: bool = false;

/// While this exists, a request to stop does not end the process.
pub(crate) struct Stops(Signal, Signal);

impl Stops {
    pub(crate) fn watch() -> io::Result<Self> {
        Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
    }

    pub(crate) async fn next(&mut self) -> Stop {
        tokio::select! { _ = self.0.recv() => Stop::Interrupt, _ = self.1.recv() => Stop::Terminate }
    }
}

/// The modes of the terminal on standard input.
#[derive(PartialEq)]
pub(crate) struct TerminalModes(Termios);

impl TerminalModes {
    pub(crate) fn read() -> io::Result<Self> {
        Ok(Self(tcgetattr(io::stdin())?))
    }

    pub(crate) fn apply(&self) -> io::Result<()> {
        Ok(tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0)?)
    }
}

/// Whether standard input is a terminal that this process may read.
pub(crate) fn has_terminal() -> bool {
    tcgetpgrp(io::stdin()) == Ok(getpgrp())
}

/// Whether a whole line waits at the terminal.
pub(crate) fn has_line() -> io::Result<bool> {
    // macOS cannot `poll` a terminal.
    let (input, mut ready) = (io::stdin(), nix::sys::select::FdSet::new());
    ready.insert(input.as_fd());
    match nix::sys::select::select(
        None,
        &mut ready,
        None,
        None,
        &mut nix::sys::time::TimeVal::new(0, 0),
    ) {
        Err(nix::Error::EINTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}

/// Throws away what has been typed and not read.
pub(crate) fn discard_typed() -> io::Result<()> {
    Ok(tcflush(io::stdin(), FlushArg::TCIFLUSH)?)
}

/// Copies of this process's standard input, output and error.
pub(crate) fn standard_streams() -> [io::Result<OwnedFd>; 3] {
    [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()]
        .map(|it| it.try_clone_to_owned())
}

/// Raises the limit on open files to `wanted`, or as far as the system allows.
#[cfg_attr(not(feature = "full"), expect(dead_code, reason = "only a service needs so many"))]
pub(crate) fn raise_open_files(wanted: u64) -> io::Result<()> {
    // macOS calls its hard limit infinite, and may refuse a soft one above `OPEN_MAX`.
    const OPEN_MAX: u64 = 10_240;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let raise = |most: u64| setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(most)), hard);
    Ok(raise(wanted).or_else(|_| raise(OPEN_MAX))?)
}

pub(crate) fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

/// Runs the program's main work. A main thread has enough stack for it here.
pub(crate) fn run_main<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    work()
}
