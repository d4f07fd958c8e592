//! Messages and answers from standard input. It is read only while one is wanted, since a read would stop a
//! process that runs in the background.

use std::io::{self, BufRead, IsTerminal, Read};
use std::time::Duration;

use super::editor::Editor;
use crate::os::{self, has_line};

const MAX_LINE_BYTES: u64 = 4 << 20;
const MAX_LINES_AHEAD: usize = 10_000;
/// How often the terminal is checked for an answer. A read that waited could not be cancelled.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct LineReader {
    editor: Editor,
    /// The lines that were typed or pasted while the job ran.
    ahead: Vec<String>,
    /// Whether Ctrl-D has followed those lines.
    has_ended: bool,
}

impl LineReader {
    /// Whether a person can see a question and type an answer.
    pub(super) fn is_attended() -> bool {
        io::stderr().is_terminal() && os::has_terminal()
    }

    /// The next message, or `None` at the end of the input. From a pipe, each line is one.
    pub(super) async fn message(&mut self) -> io::Result<Option<String>> {
        os::wait_for_foreground().await?;
        if !Self::is_attended() {
            return tokio::task::spawn_blocking(read).await?;
        }
        self.set_aside()?;
        match std::mem::take(&mut self.ahead).join("\n") {
            typed if !typed.is_empty() => Ok(Some(typed)),
            _ if self.has_ended => Ok(None),
            _ => self.editor.message().await,
        }
    }

    /// The next line from the terminal, or `None` at its end. Nothing is lost if the future is dropped.
    pub(super) async fn answer(&mut self) -> io::Result<Option<String>> {
        while !has_line()? {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        read()
    }

    /// Keeps what was typed so far from answering a question that was not yet shown. Whole lines become the next
    /// message.
    pub(super) fn before_question(&mut self) -> io::Result<()> {
        self.set_aside()?;
        os::discard_typed()
    }

    /// Takes the lines that wait at the terminal.
    fn set_aside(&mut self) -> io::Result<()> {
        while !self.has_ended && self.ahead.len() < MAX_LINES_AHEAD && has_line()? {
            match read()? {
                Some(line) => self.ahead.push(line),
                None => self.has_ended = true,
            }
        }
        Ok(())
    }
}

fn read() -> io::Result<Option<String>> {
    let mut line = String::new();
    match io::stdin().lock().take(MAX_LINE_BYTES).read_line(&mut line)? as u64 {
        0 => Ok(None),
        MAX_LINE_BYTES => Err(io::Error::other("a line of input is longer than 4 MiB")),
        _ => Ok(Some(line.trim_end().to_owned())),
    }
}
