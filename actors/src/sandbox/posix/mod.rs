//! What the sandboxes of Linux and macOS share: which of the machine's folders a job is shown, its own
//! home folder, and the judging of what it leaves behind. This folder confines nothing.

mod certificates;
mod git_home;
mod home;
mod layout;
mod programs;
pub(super) mod quarantine;
mod signs;
pub(super) mod system;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

pub(super) use git_home::{ignore_patterns, install_git};
pub(super) use home::{set_up_home, set_up_temporary_home};
pub(super) use layout::{Layout, Visibility};
pub(super) use signs::read_signs;

use super::{Exit, ResourceLimit};

/// How a task has ended, which had a limit on file size if it was `limited`.
pub(super) fn exit_of(status: ExitStatus, limited: bool) -> Exit {
    // A shell gives 128 and the signal for a command that was killed.
    let too_large =
        status.signal() == Some(libc::SIGXFSZ) || status.code() == Some(128 + libc::SIGXFSZ);
    match status.code() {
        _ if limited && too_large => Exit::OverLimit(ResourceLimit::FileSize),
        Some(code) => Exit::Code(code),
        None => Exit::Signal(status.signal().unwrap_or_default()),
    }
}

/// Adds one to what `sandbox.max_processes` counts, which here is threads too.
pub(super) fn start_idle() -> std::io::Result<()> {
    std::thread::Builder::new()
        .spawn(|| {
            loop {
                std::thread::park()
            }
        })
        .map(drop)
}
