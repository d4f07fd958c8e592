//! A worker's first process, which sees to it that nothing outlives the runtime.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::unistd::{Pid, dup2_stdin, setsid};

use super::wire::{self, Channel, WORKER_NAME, Wire};
use super::{bootstrap, fork_server, sys, tree};
use crate::record::protection::{Mechanism, Protection};
use crate::sandbox::tool::RunTool;
use crate::sandbox::{Confinement, StartError};

/// How long the server has to kill the job's processes before the reaper does.
const KILL_GRACE: Duration = Duration::from_millis(300);

/// How long the server has to exit once the job's processes are killed.
const EXIT_GRACE: Duration = Duration::from_secs(10);

/// How often other threads are polled. One that is still busy after that has finished starting.
const SETTLE_TRIES: u32 = 5000;

/// Serves a job and exits, if this process was started to.
pub(in crate::sandbox) fn serve_if_worker(run_tool: RunTool) {
    if std::env::args_os().next().is_some_and(|name| name == WORKER_NAME) {
        // There is no one to tell of an error here: the runtime sees the channel close.
        sys::exit(i32::from(supervise(run_tool).is_err()));
    }
}

fn supervise(run_tool: RunTool) -> io::Result<()> {
    let control = io::stdin().as_fd().try_clone_to_owned()?;
    dup2_stdin(File::open("/dev/null")?)?;
    sys::close_inherited()?;
    // With no terminal, a command cannot prompt on it, type into it or get its Ctrl-C.
    setsid()?;
    prctl::set_name(&CString::new(WORKER_NAME)?)?;
    prctl::set_child_subreaper(true)?;
    let Some((confinement, mut shared)) = control.receive::<Confinement>()? else { return Ok(()) };
    let exit_report = shared.pop().ok_or(io::ErrorKind::InvalidData)?;

    let_other_threads_settle()?;
    let mut lost = Vec::new();
    let (reaper_link, child) = loop {
        let (reaper_link, theirs) = wire::pair()?;
        let Some(child) = sys::fork()? else {
            drop(reaper_link);
            let channels = fork_server::Channels { control, reaper_link: theirs, exit_report };
            return bootstrap::become_server(&confinement, lost, shared, channels, run_tool);
        };
        drop(theirs);
        match bootstrap::wait_until_ready(child, &reaper_link) {
            Ok(()) => break (reaper_link, child),
            Err(StartError::Unavailable {
                mechanism: mechanism @ Mechanism::Namespaces,
                cause,
            }) if confinement.allow_weaker && lost.is_empty() => {
                lost.push(Protection { mechanism, fault: Some(cause) });
            }
            Err(error) => {
                control.send(&Err::<(), _>(error), &[])?;
                return tree::kill_all_below(Pid::this());
            }
        }
    };

    if confinement.is_trial {
        // A trial has run nothing, and its server ends by itself. Looking for processes would read all of `/proc`.
        while sys::wait_any(0).is_ok() {}
        return Ok(());
    }
    closed(&[&control, &reaper_link], None)?;
    if !closed(&[&reaper_link], Some(KILL_GRACE))? {
        // Without namespaces the child is the server, and a command can have stopped it.
        tree::Table::read()?.kill_below(child);
        _ = nix::sys::signal::kill(child, nix::sys::signal::SIGCONT);
        closed(&[&reaper_link], Some(EXIT_GRACE))?;
    }
    tree::kill_all_below(Pid::this())
}

/// Under `#[tokio::main]` the runtime's threads have only just been started. A fork would keep for
/// ever a lock that one of them holds, so this waits until all of them sleep.
fn let_other_threads_settle() -> io::Result<()> {
    let (this, mut before) = (Pid::this().to_string(), Vec::new());
    for _ in 0..SETTLE_TRIES {
        let others =
            fs::read_dir("/proc/self/task")?.flatten().filter(|it| it.file_name() != *this);
        let read = |task: fs::DirEntry| fs::read_to_string(task.path().join("status")).ok();
        let text: String = others.filter_map(read).collect();
        let tells = |line: &&str| line.starts_with("State:") || line.contains("ctxt_switches:");
        let now: Vec<_> = text.lines().filter(tells).map(str::to_owned).collect();
        if now == before
            && now.iter().all(|it| !it.starts_with("State:") || it.contains("sleeping"))
        {
            break;
        }
        before = now;
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

/// Waits for the far end of any of these to close, and says whether one did in time.
fn closed(channels: &[&Channel], within: Option<Duration>) -> io::Result<bool> {
    let within = within.map(PollTimeout::try_from).transpose().map_err(io::Error::other)?;
    let mut fds: Vec<_> =
        channels.iter().map(|it| PollFd::new(it.as_fd(), PollFlags::empty())).collect();
    Ok(poll(&mut fds, PollTimeout::from(within))? > 0)
}
