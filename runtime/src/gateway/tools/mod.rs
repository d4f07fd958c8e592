//! Turns an agent's calls into those that the gate judges, and the granted ones back.
//!
//! The shell and file tools of well-known agents become the built-in ones, so that one policy holds for both. This
//! folder knows what a tool does, and nothing of which calls may run.

mod foreign;
mod known;
mod patch;
mod shell;
mod translation;

pub(crate) use known::judged_as;
pub(super) use shell::shell_line;
pub(super) use translation::{Translation, translate};
