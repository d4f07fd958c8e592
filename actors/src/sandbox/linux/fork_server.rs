//! The process that starts and ends a job's calls.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SIGCHLD, SIGCONT, SigSet, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::call_monitor::Assignment;
use super::confine::Confined;
use super::intercept::Listener;
use super::wire::{Channel, Wire};
use super::{sys, tree, wire};
use crate::sandbox::Exit;
use crate::sandbox::protocol::{CallEnd, CallRequest, Report, WorkerNews};
use crate::sandbox::tool::RunTool;

pub(super) struct Channels {
    /// Receives the runtime's requests.
    pub control: Channel,
    /// Closes when the reaper exits.
    pub reaper_link: Channel,
    /// Carries the final report, after `control` has been shut.
    pub exit_report: Channel,
}

/// Serves calls until the runtime or the reaper goes, and then kills all that is left.
pub(super) fn serve(
    channels: Channels,
    confined: Option<Confined>,
    run_tool: RunTool,
) -> io::Result<()> {
    prctl::set_child_subreaper(true)?;
    let children = SigSet::from(SIGCHLD);
    children.thread_block()?;
    let deaths = SignalFd::with_flags(&children, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let (calls, news) = (Vec::new(), WorkerNews::default());
    let mut server =
        ForkServer { channels, deaths, calls, confined, job_ran: false, orphaned: false, news };
    let ended = match server.run() {
        Ok(Some(assignment)) => {
            // This is a new monitor, which must hold no channel but its own.
            let confined = server.confined.take();
            drop(server);
            return assignment.carry_out(confined, run_tool);
        }
        ended => ended,
    };
    if let Err(error) = &ended {
        server.calls.iter().for_each(|call| call.report(&Report::Broken(error.to_string())));
    }
    let killed = tree::kill_all_below(Pid::this());
    let logged = server.confined.as_mut().map_or(Ok(()), Confined::finish);
    server.sweep()?;
    server.channels.exit_report.send(&server.news, &[])?;
    killed.and(logged).and(ended.map(drop))
}

struct ForkServer {
    channels: Channels,
    deaths: SignalFd,
    calls: Vec<ServedCall>,
    confined: Option<Confined>,
    /// Whether the job has had a process since the last sweep.
    job_ran: bool,
    /// Whether a monitor was killed. Its processes are then in no call, and so under no limit.
    orphaned: bool,
    news: WorkerNews,
}

/// A call that the runtime still waits for, or that still has processes, or both.
struct ServedCall {
    channel: Option<Channel>,
    monitor: Option<Pid>,
    operations: Option<OperationSource>,
    in_background: bool,
}

/// Where the server learns of a call's operations on files.
enum OperationSource {
    /// The monitor is yet to send the listener.
    Handover(Channel),
    Listener(Listener),
}

impl AsFd for OperationSource {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Handover(channel) => channel.as_fd(),
            Self::Listener(listener) => listener.as_fd(),
        }
    }
}

impl ServedCall {
    fn report(&self, report: &Report) {
        if let Some(channel) = &self.channel {
            // If the runtime has stopped listening, the closed channel ends the call.
            _ = channel.send(report, &[]);
        }
    }
}

impl ForkServer {
    /// Returns in the server when the job is over, and in each new monitor with its assignment.
    fn run(&mut self) -> io::Result<Option<Assignment>> {
        while !self.orphaned {
            self.calls.retain(|call| call.channel.is_some() || call.monitor.is_some());
            let having = |has: fn(&ServedCall) -> bool| -> Vec<_> {
                (0..self.calls.len()).filter(|at| has(&self.calls[*at])).collect()
            };
            let (attended, watched) =
                (having(|it| it.channel.is_some()), having(|it| it.operations.is_some()));
            let Channels { control, reaper_link, .. } = &self.channels;
            let mut fds: Vec<_> = [reaper_link.as_fd(), self.deaths.as_fd(), control.as_fd()]
                .into_iter()
                .chain(self.calls.iter().filter_map(|call| call.channel.as_ref()).map(AsFd::as_fd))
                .chain(
                    self.calls.iter().filter_map(|call| call.operations.as_ref()).map(AsFd::as_fd),
                )
                .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
                .collect();
            let metered = self.confined.as_ref().filter(|_| !self.calls.is_empty());
            // `poll` rounds down to a millisecond.
            let wait = metered.map(|confined| confined.wait() + Duration::from_millis(1));
            let wait = wait.map(PollTimeout::try_from).transpose().map_err(io::Error::other)?;
            sys::uninterrupted(|| poll(&mut fds, PollTimeout::from(wait)))?;
            let ready: Vec<_> = fds.iter().map(|fd| fd.any() != Some(false)).collect();
            let events: Vec<_> = fds[3 + attended.len()..].iter().map(PollFd::revents).collect();

            if ready[0] {
                return Ok(None);
            }
            for (at, events) in watched.into_iter().zip(events) {
                self.attend_operations(at, events.unwrap_or(PollFlags::POLLERR))?;
            }
            if ready[1] {
                self.deaths.read_signal()?;
                self.collect();
            }
            for (at, _) in attended.into_iter().zip(&ready[3..]).filter(|(_, ready)| **ready) {
                self.end(at)?;
            }
            self.keep_limits()?;
            self.confined.iter_mut().for_each(Confined::settle);
            if ready[2] {
                let Some(((request, made), fds)) = self.channels.control.receive()? else {
                    return Ok(None);
                };
                if let Some(confined) = &self.confined {
                    confined.learn(made);
                }
                if let Some(assignment) = self.begin(request, fds)? {
                    return Ok(Some(assignment));
                }
            }
        }
        Err(io::Error::other("a command killed the process that watched over it"))
    }

    fn begin(&mut self, request: CallRequest, fds: Vec<OwnedFd>) -> io::Result<Option<Assignment>> {
        let mut fds = fds.into_iter();
        let (channel, output) = fds.next().zip(fds.next()).ok_or(io::ErrorKind::InvalidData)?;
        let (ours, handover) = wire::pair()?;
        let forked = self.sweep().and_then(|()| sys::fork());
        if let Ok(None) = forked {
            let (output, input, errors) = (output.into(), fds.next(), fds.next());
            return Ok(Some(Assignment { request, channel, handover, output, input, errors }));
        }
        self.job_ran = true;
        let monitor = forked.as_ref().ok().copied().flatten();
        let operations = self.confined.is_some().then_some(OperationSource::Handover(ours));
        let in_background = request.in_background;
        self.calls.push(ServedCall { channel: Some(channel), monitor, operations, in_background });
        forked.map(|_| None)
    }

    fn attend_operations(&mut self, at: usize, events: PollFlags) -> io::Result<()> {
        let in_background = self.calls[at].in_background || self.calls[at].channel.is_none();
        let source = &mut self.calls[at].operations;
        match (&*source, &mut self.confined) {
            _ if events.is_empty() => {}
            (Some(OperationSource::Handover(channel)), _) => {
                let listener = channel.receive::<()>()?.and_then(|((), mut fds)| fds.pop());
                *source = listener.map(Listener).map(OperationSource::Listener);
            }
            (Some(OperationSource::Listener(listener)), Some(confined))
                if events.contains(PollFlags::POLLIN) =>
            {
                confined.answer(listener, in_background)?;
            }
            // An interrupted `poll` shows as an error, and the listener is still good.
            _ if events.contains(PollFlags::POLLHUP) => *source = None,
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, at: usize) -> io::Result<()> {
        let ending = self.calls[at].channel.as_ref().map(Channel::receive).transpose()?.flatten();
        match ending {
            Some((CallEnd::Done, _)) => self.calls[at].monitor = None,
            Some((CallEnd::Release, _)) => {
                self.confined.iter_mut().try_for_each(Confined::before_release)?
            }
            Some((CallEnd::Kill, _)) | None => self.kill(at)?,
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
        if let Some(confined) = &mut self.confined {
            confined.sweep(self.job_ran, &mut self.news)?;
        }
        self.job_ran = self.calls.iter().any(|call| call.monitor.is_some());
        Ok(())
    }

    fn keep_limits(&mut self) -> io::Result<()> {
        let Some(confined) = &mut self.confined else { return Ok(()) };
        let monitors: Vec<_> = self.calls.iter().filter_map(|call| call.monitor).collect();
        let Some((monitor, limit)) = confined.meter.read(&monitors)? else { return Ok(()) };
        let Some(at) = self.calls.iter().position(|call| call.monitor == Some(monitor)) else {
            return Ok(());
        };
        // This comes before the monitor's report of the signal, and the first report counts.
        self.calls[at].report(&Report::Exited { exit: Exit::OverLimit(limit), alone: false });
        if self.calls[at].channel.is_none() {
            self.news.killed.push(limit);
        }
        self.kill(at)
    }

    /// Kills a call's processes. Its monitor ends by itself once it has no child.
    fn kill(&mut self, at: usize) -> io::Result<()> {
        let Some(monitor) = self.calls[at].monitor else { return Ok(()) };
        // A monitor that is stopped at an operation would wait for an answer, and never end.
        self.calls[at].operations = None;
        tree::kill_until(monitor, || {
            // The call may have stopped its monitor with a signal.
            _ = kill(monitor, SIGCONT);
            self.collect();
            self.calls[at].monitor.is_none()
        })
    }

    fn collect(&mut self) {
        let ended = || sys::wait_any(libc::WNOHANG).ok().filter(|(pid, _)| pid.as_raw() != 0);
        while let Some((pid, status)) = ended() {
            if let Some(call) = self.calls.iter_mut().find(|call| call.monitor == Some(pid)) {
                call.monitor = None;
                if !status.success() {
                    call.report(&Report::Broken(format!("the call's monitor ended with {status}")));
                    self.orphaned = true;
                }
            }
        }
    }
}
