//! The line editor with which a person types a message: history, arrow keys, and a pasted block as one message.

use std::io::{self, Write};

use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use crate::os::TerminalModes;

/// Ends the mode in which a terminal marks what is pasted.
const END_BRACKETED_PASTE: &str = "\x1b[?2004l";

/// The history is kept in memory only, since a message may hold a secret.
#[derive(Default)]
pub(super) struct Editor(Option<DefaultEditor>);

/// Puts the terminal back if the process ends while a message is being typed.
struct SavedTerminal(Option<TerminalModes>);

impl Drop for SavedTerminal {
    fn drop(&mut self) {
        if let Some(modes) = &self.0 {
            // The terminal may be gone, and then needs nothing.
            _ = modes.apply();
            _ = writeln!(io::stderr(), "{END_BRACKETED_PASTE}");
        }
    }
}

impl Editor {
    /// Lets the person edit a message. It gives `None` at Ctrl-C and Ctrl-D.
    pub(super) async fn message(&mut self) -> io::Result<Option<String>> {
        let config =
            Config::builder().auto_add_history(true).behavior(Behavior::PreferTerm).build();
        let mut editor = self
            .0
            .take()
            .map_or_else(|| DefaultEditor::with_config(config), Ok)
            .map_err(io::Error::other)?;
        let mut saved = SavedTerminal(Some(TerminalModes::read()?));
        let edit = move || (editor.readline("> "), editor);
        let (message, editor) = tokio::task::spawn_blocking(edit).await?;
        (self.0, saved.0) = (Some(editor), None);
        match message {
            Ok(message) => Ok(Some(message.trim().to_owned())),
            Err(ReadlineError::Eof | ReadlineError::Interrupted) => Ok(None),
            Err(error) => Err(io::Error::other(error)),
        }
    }
}
