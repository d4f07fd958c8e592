//! The process that confines one call, starts it and adopts its orphans.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, setsid};

use super::confine::Confined;
use super::wire::{Channel, Wire};
use super::{sys, tree};
use crate::sandbox::posix::exit_of;
use crate::sandbox::protocol::{CallRequest, NOT_STARTED, Report, Work};
use crate::sandbox::tool::{RunTool, call_tool};
use crate::sandbox::{Exit, environment, shell};

/// One call, as its monitor gets it.
pub(super) struct Assignment {
    pub request: CallRequest,
    pub channel: Channel,
    /// Takes the listener for the call's operations to the server.
    pub handover: Channel,
    pub output: File,
    pub input: Option<OwnedFd>,
    pub errors: Option<OwnedFd>,
}

impl Assignment {
    /// Runs the call, and returns when the last of its processes has ended.
    pub(super) fn carry_out(self, confined: Option<Confined>, run_tool: RunTool) -> io::Result<()> {
        let Self { request, channel, handover, mut output, input, errors } = self;
        let CallRequest { work, env, allowed_paths, .. } = request;
        SigSet::empty().thread_set_mask()?;
        prctl::set_child_subreaper(true)?;
        setsid()?;
        let limited = confined.is_some();
        let mut errors = errors.map_or_else(|| output.try_clone(), |it| Ok(it.into()))?;

        let confined =
            confined.map_or(Ok(()), |confined| confined.confine_call(&allowed_paths, handover));
        let started = match (confined.and_then(|()| set_variables(env)), work) {
            (Err(error), _) => Err(error),
            (Ok(()), Work::Program(words)) => start_program(&words, input, &output, &errors),
            (Ok(()), Work::Shell(line)) => {
                start_program(&shell::posix_command(&line), input, &output, &errors)
            }
            (Ok(()), Work::Tool { name, input }) => match sys::fork().transpose() {
                Some(forked) => forked,
                None => {
                    drop(channel);
                    // The server reads a tool's paths from its memory, as it does a command's.
                    prctl::set_dumpable(true)?;
                    sys::exit(call_tool(|| run_tool(&name, input), &mut output));
                }
            },
        };
        let task = match started {
            Ok(task) => task,
            Err(error) => {
                writeln!(errors, "the call could not be started: {error}")?;
                return channel
                    .send(&Report::Exited { exit: Exit::Code(NOT_STARTED), alone: true }, &[]);
            }
        };
        drop((output, errors));

        while let Ok((pid, status)) = sys::wait_any(0) {
            if pid == task {
                let report =
                    Report::Exited { exit: exit_of(status, limited), alone: tree::is_childless() };
                // The runtime may have stopped listening, but the orphans still need their monitor.
                _ = channel.send(&report, &[]);
            }
        }
        Ok(())
    }
}

fn set_variables(env: Vec<(String, String)>) -> io::Result<()> {
    for (name, value) in env {
        let earlier = std::env::var_os(&name);
        sys::set_env(name.as_ref(), &environment::merged(&name, &value, earlier)?);
    }
    Ok(())
}

fn start_program(
    words: &[String],
    input: Option<OwnedFd>,
    output: &File,
    errors: &File,
) -> io::Result<Pid> {
    let (program, arguments) =
        words.split_first().ok_or_else(|| io::Error::other("it names no program"))?;
    let child = Command::new(program)
        .args(arguments)
        .stdin(input.map_or_else(Stdio::inherit, Stdio::from))
        .stdout(output.try_clone()?)
        .stderr(errors.try_clone()?)
        // Scripts end their children with `kill 0`. A process group of its own keeps that from the monitor.
        .process_group(0)
        .spawn()
        .map_err(|error| io::Error::other(format!("{program}: {error}")))?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}
