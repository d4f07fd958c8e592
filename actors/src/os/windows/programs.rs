//! Finding and starting programs on Windows, and the pipes to them.

use std::env;
use std::fs::File;
use std::io;
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

pub use std::os::windows::io::OwnedHandle as OwnedStream;

/// An anonymous pipe cannot be polled, so it is used on the threads for blocking calls.
pub use tokio::fs::{File as PipeReader, File as PipeWriter};
use windows_sys::Win32::System::Threading::CREATE_NEW_PROCESS_GROUP;

/// The endings of the files that can be started as programs, in the order in which cmd tries them.
const PROGRAM_ENDINGS: &[&str] = &["com", "exe", "bat", "cmd"];

/// With this variable, cmd does not take a file in the present folder for a program of its name.
pub(crate) const NO_PROGRAMS_HERE: (&str, &str) = ("NoDefaultCurrentDirectoryInExePath", "1");

fn has_program_ending(path: &Path) -> bool {
    path.extension()
        .is_some_and(|own| PROGRAM_ENDINGS.iter().any(|it| own.eq_ignore_ascii_case(it)))
}

pub fn is_program(path: &Path) -> bool {
    has_program_ending(path) && path.is_file()
}

pub(in crate::os) fn program_names(name: &str) -> Vec<String> {
    match has_program_ending(Path::new(name)) {
        true => vec![name.to_owned()],
        false => PROGRAM_ENDINGS.iter().map(|ending| format!("{name}.{ending}")).collect(),
    }
}

fn system_folder() -> PathBuf {
    env::var_os("SystemRoot").map_or(r"C:\Windows".into(), PathBuf::from).join("System32")
}

/// The user's own command `line`, run by the system's shell in a folder that no job can write.
pub fn system_shell(line: &str) -> io::Result<Command> {
    let line = line.trim();
    // cmd would drop the other lines without a word.
    if line.contains(['\r', '\n']) {
        return Err(io::Error::other("cmd.exe takes a single line; join the commands with &&"));
    }
    let mut shell = Command::new(system_folder().join("cmd.exe"));
    // cmd has its own rules for quotes: under `/s` it removes the outer pair, and leaves the rest.
    shell.args(["/d", "/v:off", "/s", "/c"]).raw_arg(format!("\"{line}\""));
    shell.current_dir(system_folder()).envs([NO_PROGRAMS_HERE]);
    Ok(shell)
}

/// Keeps the terminal's Ctrl-C from a command.
pub fn detach(command: &mut Command) {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP);
}

/// A command that copies all that `from` holds into `to`, with links as links.
pub fn tree_copier(from: &Path, to: &Path) -> Command {
    let mut robocopy = Command::new(system_folder().join("robocopy.exe"));
    robocopy.args([from, to]).args(["/E", "/SL", "/SJ", "/R:0", "/NFL", "/NDL", "/NJH", "/NP"]);
    robocopy
}

/// Whether that command has copied everything. Its status is a set of bits, and those from 4 up are faults.
pub fn has_copied(status: ExitStatus) -> bool {
    matches!(status.code(), Some(0..4))
}

pub fn pipe_reader(pipe: io::PipeReader) -> io::Result<PipeReader> {
    Ok(File::from(OwnedStream::from(pipe)).into())
}

pub fn pipe_writer(pipe: io::PipeWriter) -> io::Result<PipeWriter> {
    Ok(File::from(OwnedStream::from(pipe)).into())
}

/// No Unix socket is used here.
pub(crate) fn serve_socket(_: &Path) -> io::Result<impl Sized + use<>> {
    Ok(0)
}

pub(crate) fn dial_socket(_: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
