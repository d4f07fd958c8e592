//! The process that starts and ends a job's calls.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SIGCHLD, SIGCONT, SigSet, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::cage::Cage;
use super::warden::{Assignment, RunTool};
use super::wire::{Channel, Ending, News, Report, Request, Wire};
use super::{sys, tree};
use crate::sandbox::Exit;

pub(super) struct Channels {
    /// Brings the runtime's requests.
    pub control: Channel,
    /// Closes when the keeper goes.
    pub lifeline: Channel,
    /// Takes the last news, when `control` has been shut.
    pub farewell: Channel,
}

/// Serves calls until the runtime or the keeper goes, and then kills all that is left.
pub(super) fn serve(channels: Channels, cage: Option<Cage>, run_tool: RunTool) -> io::Result<()> {
    prctl::set_child_subreaper(true)?;
    let children = SigSet::from(SIGCHLD);
    children.thread_block()?;
    let deaths = SignalFd::with_flags(&children, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let (calls, news) = (Vec::new(), News::default());
    let mut server =
        Server { channels, deaths, calls, cage, job_ran: false, orphaned: false, news };
    let ended = match server.run() {
        Ok(Some(assignment)) => {
            // This is a new warden, which must hold no channel but its own.
            let cage = server.cage.take();
            drop(server);
            return assignment.carry_out(cage, run_tool);
        }
        ended => ended,
    };
    if let Err(error) = &ended {
        server.calls.iter().for_each(|call| call.report(&Report::Broken(error.to_string())));
    }
    let killed = tree::kill_all_below(Pid::this());
    server.sweep()?;
    server.channels.farewell.send(&server.news, &[])?;
    killed.and(ended.map(drop))
}

struct Server {
    channels: Channels,
    deaths: SignalFd,
    calls: Vec<Call>,
    cage: Option<Cage>,
    /// Whether the job has had a process since the last sweep.
    job_ran: bool,
    /// Whether a warden was killed. Its processes are then in no call, and so under no limit.
    orphaned: bool,
    news: News,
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
        while !self.orphaned {
            self.calls.retain(|call| call.channel.is_some() || call.warden.is_some());
            let attended: Vec<_> =
                (0..self.calls.len()).filter(|at| self.calls[*at].channel.is_some()).collect();
            let Channels { control, lifeline, .. } = &self.channels;
            let mut fds: Vec<_> = [lifeline.as_fd(), self.deaths.as_fd(), control.as_fd()]
                .into_iter()
                .chain(self.calls.iter().filter_map(|call| call.channel.as_ref()).map(AsFd::as_fd))
                .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
                .collect();
            let metered = self.cage.as_ref().filter(|_| !self.calls.is_empty());
            // `poll` rounds down to a millisecond.
            let wait = metered.map(|cage| cage.meter.wait() + Duration::from_millis(1));
            let wait = wait.map(PollTimeout::try_from).transpose().map_err(io::Error::other)?;
            poll(&mut fds, PollTimeout::from(wait))?;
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
            self.keep_limits()?;
            if ready[2] {
                let Some((request, fds)) = self.channels.control.receive()? else {
                    return Ok(None);
                };
                if let Some(assignment) = self.begin(request, fds)? {
                    return Ok(Some(assignment));
                }
            }
        }
        Err(io::Error::other("a command killed the process that watched over it"))
    }

    fn begin(&mut self, request: Request, fds: Vec<OwnedFd>) -> io::Result<Option<Assignment>> {
        let mut fds = fds.into_iter();
        let (channel, output) = fds.next().zip(fds.next()).ok_or(io::ErrorKind::InvalidData)?;
        let forked = self.sweep().and_then(|()| sys::fork());
        if let Ok(None) = forked {
            let (output, input, errors) = (output.into(), fds.next(), fds.next());
            return Ok(Some(Assignment { request, channel, output, input, errors }));
        }
        self.job_ran = true;
        let warden = forked.as_ref().ok().copied().flatten();
        self.calls.push(Call { channel: Some(channel), warden });
        forked.map(|_| None)
    }

    fn end(&mut self, at: usize) -> io::Result<()> {
        let ending = self.calls[at].channel.as_ref().map(Channel::receive).transpose()?.flatten();
        match ending {
            Some((Ending::Done, _)) => self.calls[at].warden = None,
            Some((Ending::Release, _)) => {}
            Some((Ending::Kill, _)) | None => self.kill(at)?,
        }
        self.sweep()?;
        if ending.is_some() {
            let news = std::mem::take(&mut self.news);
            self.calls[at].report(&Report::Ended(news));
        }
        self.calls[at].channel = None;
        Ok(())
    }

    fn sweep(&mut self) -> io::Result<()> {
        if let Some(cage) = &mut self.cage {
            self.news.planted.extend(cage.sweep(self.job_ran)?);
        }
        self.job_ran = self.calls.iter().any(|call| call.warden.is_some());
        Ok(())
    }

    fn keep_limits(&mut self) -> io::Result<()> {
        let Some(cage) = &mut self.cage else { return Ok(()) };
        let wardens: Vec<_> = self.calls.iter().filter_map(|call| call.warden).collect();
        let Some((warden, limit)) = cage.meter.read(&wardens)? else { return Ok(()) };
        let Some(at) = self.calls.iter().position(|call| call.warden == Some(warden)) else {
            return Ok(());
        };
        // This comes before the warden's report of the signal, and the first report counts.
        self.calls[at].report(&Report::Exited { exit: Exit::OverLimit(limit), alone: false });
        if self.calls[at].channel.is_none() {
            self.news.killed.push(limit);
        }
        self.kill(at)
    }

    /// Kills a call's processes. Its warden ends by itself once it has no child.
    fn kill(&mut self, at: usize) -> io::Result<()> {
        let Some(warden) = self.calls[at].warden else { return Ok(()) };
        tree::kill_until(warden, || {
            // The call may have stopped it.
            _ = kill(warden, SIGCONT);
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
                    self.orphaned = true;
                }
            }
        }
    }
}
