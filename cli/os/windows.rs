//! Signals and the console on Windows.

use std::io::{self, IsTerminal};
use std::os::windows::io::{AsHandle, AsRawHandle, OwnedHandle};
use std::path::Path;

use tokio::signal::windows::{CtrlBreak, CtrlC, CtrlClose, ctrl_break, ctrl_c, ctrl_close};
use windows_sys::Win32::System::Console::{
    FlushConsoleInputBuffer, GetConsoleMode, INPUT_RECORD, KEY_EVENT, PeekConsoleInputW,
    SetConsoleMode,
};

use super::Stop;

/// Whether a job's commands are run by `cmd.exe`, and at most at the level `process`.
pub(crate) const IS_WINDOWS: bool = true;

/// How many of the console's events are searched for the end of a line.
const MAX_EVENTS: usize = 4096;

fn checked(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// While this exists, a request to stop does not end the process.
pub(crate) struct Stops(CtrlC, CtrlBreak, CtrlClose);

impl Stops {
    pub(crate) fn watch() -> io::Result<Self> {
        Ok(Self(ctrl_c()?, ctrl_break()?, ctrl_close()?))
    }

    pub(crate) async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.0.recv() => Stop::Interrupt,
            _ = self.1.recv() => Stop::Terminate,
            _ = self.2.recv() => Stop::Terminate,
        }
    }
}

/// Does nothing, since Windows suspends no process at a key.
pub(crate) fn hand_over_on_ctrl_z() -> io::Result<()> {
    Ok(())
}

/// Does nothing, since every process of a console may read it.
pub(crate) async fn wait_for_foreground() -> io::Result<()> {
    Ok(())
}

/// The modes of the console on standard input.
#[derive(PartialEq)]
pub(crate) struct TerminalModes(u32);

impl TerminalModes {
    pub(crate) fn read() -> io::Result<Self> {
        let mut modes = 0;
        // SAFETY: `modes` is live for the system to write, and the call fails if the handle is no console.
        checked(unsafe { GetConsoleMode(io::stdin().as_raw_handle(), &raw mut modes) })?;
        Ok(Self(modes))
    }

    pub(crate) fn apply(&self) -> io::Result<()> {
        // SAFETY: the call fails if the handle is no console.
        checked(unsafe { SetConsoleMode(io::stdin().as_raw_handle(), self.0) })
    }
}

/// Whether standard input is a terminal that this process may read.
pub(crate) fn has_terminal() -> bool {
    TerminalModes::read().is_ok() && io::stdin().is_terminal()
}

/// Whether a whole line waits at the console. It shows what was typed only once that is read.
pub(crate) fn has_line() -> io::Result<bool> {
    let (mut events, mut count) = (vec![INPUT_RECORD::default(); MAX_EVENTS], 0);
    let (console, room) = (io::stdin().as_raw_handle(), MAX_EVENTS as u32);
    // SAFETY: the buffer has room for that many events, and `count` is live for the system to write.
    checked(unsafe { PeekConsoleInputW(console, events.as_mut_ptr(), room, &raw mut count) })?;
    let ends_line = |event: &INPUT_RECORD| {
        // SAFETY: every bit pattern is valid for these fields, and they count only in a key's event.
        let (is_down, unit) =
            unsafe { (event.Event.KeyEvent.bKeyDown, event.Event.KeyEvent.uChar.UnicodeChar) };
        u32::from(event.EventType) == KEY_EVENT && is_down != 0 && unit == u16::from(b'\r')
    };
    Ok(events.iter().take(count as usize).any(ends_line))
}

/// Throws away what has been typed and not read.
pub(crate) fn discard_typed() -> io::Result<()> {
    // SAFETY: the call fails if the handle is no console.
    checked(unsafe { FlushConsoleInputBuffer(io::stdin().as_raw_handle()) })
}

/// Copies of this process's standard input, output and error.
pub(crate) fn standard_streams() -> [io::Result<OwnedHandle>; 3] {
    [io::stdin().as_handle(), io::stdout().as_handle(), io::stderr().as_handle()]
        .map(|it| it.try_clone_to_owned())
}

/// Does nothing, since a process may have millions of handles.
#[cfg_attr(not(feature = "full"), expect(dead_code, reason = "only a service needs so many"))]
pub(crate) fn raise_open_files(_: u64) -> io::Result<()> {
    Ok(())
}

/// Whether cmd would run something for this path.
pub(crate) fn is_program(path: &Path) -> bool {
    ["exe", "cmd", "bat"].iter().any(|ending| path.with_added_extension(ending).is_file())
}

/// Runs the program's main work on a thread with as much stack as Linux gives, since a main thread has 1 MiB.
pub(crate) fn run_main<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
