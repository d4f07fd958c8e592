//! What a process is started for, and the roles in which this program starts itself.

use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::os::OwnedStream;
use crate::sandbox::tool::{RunTool, call_tool};

/// The first argument of this program in any role.
const FLAG: &str = "--flyball-worker";

/// Runs the tool whose name and input are on standard input.
pub(super) const TOOL: &str = "tool";
/// Prints a line and waits, outside its parent's session where the system has sessions.
pub(super) const IDLE: &str = "idle";
/// Starts a process that starts an idle one and exits, and then waits.
const DETACH: &str = "detach";
const ORPHAN: &str = "orphan";

/// How long an idle process lives if nothing ends it.
const IDLE_FOR: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    Program(Vec<String>),
    Shell(String),
}

pub(super) struct Stdio {
    pub input: Option<OwnedStream>,
    pub output: OwnedStream,
    pub errors: OwnedStream,
}

pub(super) fn command(program: &Path, role: &[&str]) -> Vec<String> {
    [&*program.to_string_lossy(), FLAG].iter().chain(role).map(|it| (*it).to_owned()).collect()
}

/// A command that leaves a process behind, which prints a line and has no living parent.
pub(in crate::sandbox) fn detaching_command(program: &Path) -> Vec<String> {
    command(program, &[DETACH])
}

/// This program in a role.
pub(super) fn again(role: &str) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([FLAG, role]);
    Ok(command)
}

/// `play` gets the arguments of an idle process before it waits, and of each role that is the system's own.
pub(super) fn play_if_asked(run_tool: RunTool, play: fn(&[&str]) -> io::Result<()>) {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|it| it != FLAG) {
        return;
    }
    let arguments: Vec<_> = arguments.collect();
    let arguments: Vec<_> = arguments.iter().filter_map(|it| it.to_str()).collect();
    let wait = || std::thread::sleep(IDLE_FOR);
    let played = match arguments[..] {
        [TOOL] => serde_json::from_reader(io::stdin().lock()).map_err(Into::into).map(
            |(name, input): (String, _)| {
                std::process::exit(call_tool(|| run_tool(&name, input), &mut io::stdout()))
            },
        ),
        [DETACH] => again(ORPHAN).and_then(|mut it| it.status()).map(|_| wait()),
        [ORPHAN] => again(IDLE).and_then(|mut it| it.spawn()).map(drop),
        [IDLE] => play(&arguments).and_then(|()| writeln!(io::stdout())).map(|()| wait()),
        _ => play(&arguments),
    };
    // The status tells of the failure even where the text cannot be written.
    let told = played.inspect_err(|error| _ = writeln!(io::stderr(), "{error}"));
    std::process::exit(told.is_err().into());
}
