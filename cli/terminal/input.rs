//! Lines from standard input. It is read only while a line is wanted, since a read would stop a
//! process that runs in the background.

use std::io::{self, BufRead, IsTerminal, Read};

use nix::sys::termios::{FlushArg, tcflush};
use nix::unistd::{getpgrp, tcgetpgrp};
use tokio::task::JoinHandle;

const MAX_LINE_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct LineReader {
    /// The read in progress. A read cannot be cancelled, so one whose caller gave up serves the next caller.
    reading: Option<JoinHandle<io::Result<Option<String>>>>,
}

impl LineReader {
    /// Whether a person can see a question and type an answer.
    pub(super) fn is_attended() -> bool {
        io::stderr().is_terminal() && tcgetpgrp(io::stdin()) == Ok(getpgrp())
    }

    /// The next line, or `None` at the end of the input. Nothing is lost if the future is dropped.
    pub(super) async fn line(&mut self) -> io::Result<Option<String>> {
        let line = self.reading.get_or_insert_with(|| tokio::task::spawn_blocking(read)).await;
        self.reading = None;
        line?
    }

    /// Forgets what was typed so far, so that it cannot answer a question that was not yet shown.
    pub(super) fn discard(&mut self) -> io::Result<()> {
        self.reading.take_if(|reading| reading.is_finished());
        Ok(tcflush(io::stdin(), FlushArg::TCIFLUSH)?)
    }
}

fn read() -> io::Result<Option<String>> {
    let mut line = String::new();
    match io::stdin().lock().take(MAX_LINE_BYTES).read_line(&mut line)? as u64 {
        0 => Ok(None),
        MAX_LINE_BYTES => Err(io::Error::other("a line of input is longer than 4 MiB")),
        _ => Ok(Some(line.trim().to_owned())),
    }
}
