//! Reads from a shell line's text which commands it runs, and in which folders. This folder must run nothing and
//! read no file: the caller tells it where links are.

mod cmd;
mod cmd_names;
#[cfg(test)]
mod cmd_tests;
mod companions;
mod folders;
mod granted;
mod leading;
mod programs;
mod shell;
#[cfg(test)]
mod tests;
mod tokens;
mod words;

pub use folders::{HasLink, LocatedCommand, WorkingFolder, steps, steps_in};
pub(crate) use granted::Granted;
pub use leading::{leading_words, leading_words_in};
pub use shell::Shell;
pub use tokens::Unreadable;
pub use words::{SimpleCommand, Word};

/// The tokens of `line`, as `shell` reads it.
fn tokens_in(shell: Shell, line: &str) -> Result<Vec<tokens::ShellToken>, Unreadable> {
    match shell {
        Shell::Posix => tokens::tokens(line),
        Shell::Cmd => cmd::tokens(line),
    }
}
