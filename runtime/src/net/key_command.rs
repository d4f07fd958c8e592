//! Runs a program that prints a key. It runs outside the sandbox, so nothing in a job's workspace may steer it.

use std::env;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use flyball_actors::os;
use flyball_actors::os::Resolve;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: u64 = 16 << 10;

/// The paths that stand in `line` as words.
pub(super) fn named_paths(line: &str) -> impl Iterator<Item = PathBuf> {
    let words = line.split(|it: char| it.is_whitespace() || "\"'=;&|()<>".contains(it));
    words.filter(|it| os::has_separator(it)).map(|word| {
        let in_home =
            ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| word.strip_prefix(start));
        in_home.map_or_else(
            || Path::new("/").join(word),
            |it| dirs::home_dir().unwrap_or_default().join(it),
        )
    })
}

/// The output of `line`. An error completes a sentence about the command, and quotes nothing that it printed.
pub(super) fn run(line: &str, workspace: Option<&Path>) -> Result<String, String> {
    let is_inside = |path: &Path| {
        workspace.is_some_and(|root| path.resolved().is_ok_and(|it| it.starts_with(root)))
    };
    if named_paths(line).any(|it| is_inside(&it)) {
        return Err("names a file in the workspace, which the job could change".into());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let outside =
        env::split_paths(&path).filter(|it| it.is_absolute() && !is_inside(it) && it.exists());
    let mut shell = os::system_shell(line).map_err(|error| format!("cannot be run: {error}"))?;
    shell.env("PATH", env::join_paths(outside).map_err(|it| it.to_string())?);
    output(shell)
}

/// The password in the desktop's keyring, such as GNOME Keyring or KWallet. The attributes are those that the
/// keyring libraries of Python and Rust write.
pub(super) fn from_desktop(service: &str, account: &str) -> Result<String, String> {
    let mut tool = Command::new("secret-tool");
    tool.args(["lookup", "--", "service", service, "username", account]);
    tool.env("PATH", "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin");
    output(tool)
}

fn output(mut command: Command) -> Result<String, String> {
    let failed = |error: io::Error| format!("cannot be run: {error}");
    os::detach(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()));
    let (mut child, deadline) = (command.spawn().map_err(failed)?, Instant::now() + TIMEOUT);
    let (pipe, (sender, printed)) = (child.stdout.take(), mpsc::channel());
    std::thread::spawn(move || {
        sender.send(pipe.map(|it| io::read_to_string(it.take(MAX_OUTPUT_BYTES))))
    });
    let text = printed.recv_timeout(TIMEOUT).ok().flatten();
    while child.try_wait().map_err(failed)?.is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    match (child.try_wait().map_err(failed)?, text) {
        (Some(status), Some(text)) if status.success() => text.map_err(failed),
        (Some(status), Some(_)) => Err(format!("failed with {status}; run it yourself to see why")),
        _ => {
            child.kill().and_then(|()| child.wait()).map_err(failed)?;
            Err(format!("did not end within {} seconds", TIMEOUT.as_secs()))
        }
    }
}
