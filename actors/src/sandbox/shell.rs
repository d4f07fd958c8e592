//! The shell that runs a job's commands.

use std::path::Path;
use std::sync::LazyLock;

use flyball_policies::command::Shell;

/// Where systems install bash. Every sandbox shows these places, and no job can write to them.
const BASH: &[&str] =
    &["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/run/current-system/sw/bin/bash"];

static FOUND: LazyLock<Option<&str>> =
    LazyLock::new(|| BASH.iter().copied().find(|it| Path::new(it).is_file()));

pub fn shell_name() -> &'static str {
    match Shell::HOST {
        Shell::Cmd => "cmd.exe",
        Shell::Posix => FOUND.map_or("sh", |_| "bash"),
    }
}

/// The program and arguments that run `line`: bash if the machine has it, and otherwise `/bin/sh`.
pub(super) fn posix_command(line: &str) -> Vec<String> {
    // Without `--norc`, bash reads `~/.bashrc` when it believes that sshd has started it.
    let shell = FOUND.map_or(vec!["/bin/sh"], |bash| vec![bash, "--norc"]);
    shell.into_iter().chain(["-c", "--", line]).map(str::to_owned).collect()
}
