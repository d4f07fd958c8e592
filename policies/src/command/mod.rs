//! Reads from a shell line's text which commands it runs, and in which folders. This folder must run nothing and
//! read no file: the caller tells it where links are.

mod companions;
mod folders;
mod granted;
mod leading;
mod programs;
#[cfg(test)]
mod tests;
mod tokens;
mod words;

pub use folders::{HasLink, LocatedCommand, WorkingFolder, steps};
pub(crate) use granted::Granted;
pub use leading::leading_words;
pub use tokens::Unreadable;
pub use words::{SimpleCommand, Word};
