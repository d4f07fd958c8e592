//! Ctrl-Z: the process hands the store over before it stops, so that other processes go on.

use std::io;

use nix::sys::signal::{Signal, raise};
use nix::unistd::{getpgrp, tcgetpgrp};
use tokio::signal::unix::{SignalKind, signal};

use crate::output::tell;

/// Takes over `SIGTSTP` for the rest of the process's life. It must be called within the runtime.
pub(crate) fn hand_over_on_ctrl_z() -> io::Result<()> {
    let mut suspends = signal(SignalKind::from_raw(Signal::SIGTSTP as i32))?;
    tokio::spawn(async move {
        while suspends.recv().await.is_some() {
            let stop = || flyball::while_suspended(|| raise(Signal::SIGSTOP));
            if !matches!(tokio::task::spawn_blocking(stop).await, Ok(Ok(()))) {
                tell("warning: the process could not be suspended");
            }
            // A further Ctrl-Z during the handover must not stop the process again after `fg`.
            _ = tokio::time::timeout(std::time::Duration::ZERO, suspends.recv()).await;
        }
    });
    Ok(())
}

/// Suspends a process in the background until it may read its terminal. A read would suspend it too, but
/// with the store in its hands.
pub(crate) async fn wait_for_foreground() -> io::Result<()> {
    if tcgetpgrp(io::stdin()).is_ok_and(|it| it != getpgrp()) {
        let stop = || flyball::while_suspended(|| raise(Signal::SIGTTIN));
        tokio::task::spawn_blocking(stop).await??;
    }
    Ok(())
}
