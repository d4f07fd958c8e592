//! Signals, the terminal and the limits of this process, which each system has in its own way.

#[cfg(unix)]
mod suspend;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
#[allow(unsafe_code, reason = "the console's calls have no safe wrapper")]
mod windows;

#[cfg(unix)]
pub(crate) use self::unix::*;
#[cfg(windows)]
pub(crate) use self::windows::*;

/// A request to stop.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stop {
    /// Ctrl-C.
    Interrupt,
    /// SIGTERM, or on Windows Ctrl-Break and the closing of the console.
    Terminate,
}
