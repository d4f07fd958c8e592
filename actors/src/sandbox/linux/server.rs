//! The process that starts and ends a job's calls.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SIGCHLD, SigSet};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::warden::{Assignment, RunTool};
use super::wire::{Channel, Ending, Report, Request, Wire};
use super::{sys, tree};

/// Serves calls until the runtime or the keeper goes, and then kills all that is left.
pub(super) fn serve(control: Channel, lifeline: Channel, run_tool: RunTool) -> io::Result<()> {
    prctl::set_child_subreaper(true)?;
    let children = SigSet::from(SIGCHLD);
    children.thread_block()?;
    let deaths = SignalFd::with_flags(&children, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let mut server = Server { control, lifeline, deaths, calls: Vec::new() };
    match server.run() {
        Ok(Some(assignment)) => {
            // This is a new warden, which must hold no channel but its own.
            drop(server);
            assignment.carry_out(run_tool)
        }
        ended => tree::kill_all_below(Pid::this()).and(ended.map(drop)),
    }
}

struct Server {
    control: Channel,
    lifeline: Channel,
    deaths: SignalFd,
    calls: Vec<Call>,
}

/// A call that the runtime still attends, or that still has processes, or both.
struct Call {
    channel: Option<Channel>,
    warden: Option<Pid>,
}

impl Call {
    fn report(&self, report: &Report) {
        if let Some(channel) = &self.channel {
            // If the runtime has stopped listening, the closed channel ends the call.
            _ = channel.send(report, &[]);
        }
    }
}

impl Server {
    /// Returns in the server when the job is over, and in each new warden with its assignment.
    fn run(&mut self) -> io::Result<Option<Assignment>> {
        loop {
            self.calls.retain(|call| call.channel.is_some() || call.warden.is_some());
            let attended: Vec<_> =
                (0..self.calls.len()).filter(|at| self.calls[*at].channel.is_some()).collect();
            let mut fds: Vec<_> =
                [self.lifeline.as_fd(), self.deaths.as_fd(), self.control.as_fd()]
                    .into_iter()
                    .chain(
                        self.calls.iter().filter_map(|call| call.channel.as_ref()).map(AsFd::as_fd),
                    )
                    .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
                    .collect();
            poll(&mut fds, PollTimeout::NONE)?;
            let ready: Vec<_> = fds.iter().map(|fd| fd.any() != Some(false)).collect();

            if ready[0] {
                return Ok(None);
            }
            if ready[1] {
                self.deaths.read_signal()?;
                self.collect();
            }
            for (at, _) in attended.into_iter().zip(&ready[3..]).filter(|(_, ready)| **ready) {
                self.end(at)?;
            }
            if ready[2] {
                let Some((request, fds)) = self.control.receive()? else { return Ok(None) };
                if let Some(assignment) = self.begin(request, fds)? {
                    return Ok(Some(assignment));
                }
            }
        }
    }

    fn begin(&mut self, request: Request, fds: Vec<OwnedFd>) -> io::Result<Option<Assignment>> {
        let [channel, output] = fds.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
        let Some(warden) = sys::fork()? else {
            return Ok(Some(Assignment { request, channel, output }));
        };
        self.calls.push(Call { channel: Some(channel), warden: Some(warden) });
        Ok(None)
    }

    fn end(&mut self, at: usize) -> io::Result<()> {
        let ending = self.calls[at].channel.as_ref().map(Channel::receive).transpose()?.flatten();
        if !matches!(ending, Some((Ending::Release, _))) {
            self.kill(at)?;
        }
        self.calls[at].report(&Report::Ended(Vec::new()));
        self.calls[at].channel = None;
        Ok(())
    }

    /// Kills a call's processes. Its warden ends by itself once it has no child.
    fn kill(&mut self, at: usize) -> io::Result<()> {
        let Some(warden) = self.calls[at].warden else { return Ok(()) };
        tree::kill_until(warden, || {
            self.collect();
            self.calls[at].warden.is_none()
        })
    }

    fn collect(&mut self) {
        let ended = || sys::wait_any(libc::WNOHANG).ok().filter(|(pid, _)| pid.as_raw() != 0);
        while let Some((pid, status)) = ended() {
            if let Some(call) = self.calls.iter_mut().find(|call| call.warden == Some(pid)) {
                call.warden = None;
                if !status.success() {
                    call.report(&Report::Broken(format!("the call's warden ended with {status}")));
                }
            }
        }
    }
}
