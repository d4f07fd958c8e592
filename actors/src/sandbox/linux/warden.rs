//! The process that confines one call, starts it and adopts its orphans.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, ExitStatus};

use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, setsid};
use serde_json::Value;

use super::sys;
use super::wire::{Channel, Report, Request, Wire};
use crate::sandbox::{Exit, Task};

/// The program's own tools.
pub(super) type RunTool<'a> = &'a dyn Fn(&str, Value) -> Result<String, String>;

/// What a shell gives for a command that it could not start.
const NOT_STARTED: i32 = 126;

/// One call, as its warden gets it.
pub(super) struct Assignment {
    pub request: Request,
    pub channel: Channel,
    pub output: OwnedFd,
}

impl Assignment {
    /// Runs the call, and returns when the last of its processes has ended.
    pub(super) fn carry_out(self, run_tool: RunTool) -> io::Result<()> {
        let Self { request, channel, output } = self;
        let mut output = File::from(output);
        SigSet::empty().thread_set_mask()?;
        prctl::set_child_subreaper(true)?;
        setsid()?;

        let started = match request.task {
            Task::Command { line, env } => start_command(&line, env, &output),
            Task::Tool { name, input } => match sys::fork().transpose() {
                Some(forked) => forked,
                None => {
                    drop(channel);
                    sys::exit(call_tool(|| run_tool(&name, input), output));
                }
            },
        };
        let task = match started {
            Ok(task) => task,
            Err(error) => {
                writeln!(output, "the call could not be started: {error}")?;
                return channel.send(&Report::Exited(Exit::Code(NOT_STARTED)), &[]);
            }
        };
        drop(output);

        while let Ok((pid, status)) = sys::wait_any(0) {
            if pid == task {
                // The runtime may have stopped listening, but the orphans still need their warden.
                _ = channel.send(&Report::Exited(exit_of(status)), &[]);
            }
        }
        Ok(())
    }
}

fn start_command(line: &str, env: Vec<(String, String)>, output: &File) -> io::Result<Pid> {
    let shell = Command::new("/bin/sh")
        .args(["-c", "--", line])
        .envs(env)
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?)
        // So that `kill 0`, with which scripts end their own children, spares the warden.
        .process_group(0)
        .spawn()?;
    Ok(Pid::from_raw(shell.id().cast_signed()))
}

fn call_tool(tool: impl FnOnce() -> Result<String, String>, mut output: File) -> i32 {
    let (code, text) = match catch_unwind(AssertUnwindSafe(tool)) {
        Ok(Ok(text)) => (0, text),
        Ok(Err(text)) => (1, text),
        Err(panic) => {
            let owned = panic.downcast_ref::<String>().map(String::as_str);
            let message = owned.or_else(|| panic.downcast_ref::<&str>().copied());
            (101, format!("the tool panicked: {}", message.unwrap_or("no message")))
        }
    };
    output.write_all(text.as_bytes()).map_or(1, |()| code)
}

fn exit_of(status: ExitStatus) -> Exit {
    status.code().map_or_else(|| Exit::Signal(status.signal().unwrap_or_default()), Exit::Code)
}
