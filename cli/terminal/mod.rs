//! Shows a run to the person at the terminal, and reads what that person types. This folder must not know the
//! commands or their flags.

mod editor;
pub(crate) mod format;
mod input;
mod questions;
#[cfg(feature = "cluster")]
mod relay;
mod view;
mod watcher;

pub(crate) use view::View;
pub(crate) use watcher::Watcher;
